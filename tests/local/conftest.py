import pytest

from trainwarden_infra.local import LocalCloud


@pytest.fixture
def cloud():
    """An account with nothing deployed."""
    with LocalCloud() as cloud:
        yield cloud
