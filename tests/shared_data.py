"""Real traces that may not be redistributed here. They lie beside the checkout, or the tests that need them skip."""

from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

needs_real_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real traces are not in ../shared/data")
