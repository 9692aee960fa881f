"""Prints the path of a Python of the given minor version, or the bare version so that uv fetches one."""

import os
import subprocess
import sys
from pathlib import Path


def works(python: Path, version: str) -> bool:
    # A pyenv shim is on PATH even when its version is not selected, and then fails.
    try:
        answer = subprocess.run([python, "--version"], capture_output=True, text=True, check=False)
    except OSError:
        return False
    return (answer.stdout or answer.stderr).startswith(f"Python {version}.")


def find(version: str) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*map(Path, os.get_exec_path()), *sorted(pyenv.glob(f"versions/{version}.*/bin"))]
    candidates = (folder / f"python{version}" for folder in folders)
    return next((str(python) for python in candidates if works(python, version)), version)


if __name__ == "__main__":
    print(find(sys.argv[1]))
