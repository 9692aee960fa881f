"""Builds the stand-in for NVIDIA's library, which the real nvidia-ml-py then loads."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, UNKNOWN = 3, 4, 9, 15, 999


def stand_in(folder, utilization, xid=0, init_error=0, noisy=False):
    """Returns the variables that make a process find it. A negative utilisation is that error code."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in for NVML needs Linux and a C compiler")
    library = Path(folder, "libnvidia-ml.so.1")
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    return {
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN_GPUS": ",".join(map(str, utilization)),
        "STAND_IN_XID": str(xid),
        "STAND_IN_INIT_ERROR": str(init_error),
        "STAND_IN_NOISY": str(int(noisy)),
    }
