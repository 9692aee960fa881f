"""The collector as two files for a folder on PYTHONPATH: nothing is installed, and no package is shadowed."""

from __future__ import annotations

import importlib.metadata
from pathlib import Path

from trainwarden.archives import zipped

ARCHIVE = "trainwarden-collector.zip"
# Only the sampler looks here. In a training process, a pynvml that appeared would change what PyTorch does.
VENDOR = "trainwarden/vendor"


def bundle_files() -> dict[str, bytes]:
    here = Path(__file__).parent
    sources = [here.parent / "__init__.py", here.parent / "durations.py", *here.rglob("*.py")]
    files = {f"trainwarden/{path.relative_to(here.parent).as_posix()}": path.read_bytes() for path in sources}
    # NVIDIA's licence stands at the top of the file.
    files[f"{VENDOR}/pynvml.py"] = Path(
        str(importlib.metadata.distribution("nvidia-ml-py").locate_file("pynvml.py"))
    ).read_bytes()
    return {"sitecustomize.py": (here / "sitecustomize.py").read_bytes(), ARCHIVE: zipped(files)}


def write_bundle(folder: Path) -> Path:
    for name, body in bundle_files().items():
        (folder / name).write_bytes(body)
    return folder
