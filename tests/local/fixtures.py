"""Fixtures for any test folder. tests/conftest.py imports them."""

import fcntl
import hashlib
import json
import os
from pathlib import Path

import pytest

from trainwarden_infra.local import Assembly, synthesize

ROOT = Path(__file__).resolve().parents[2]
IMAGE_PYTHON = ROOT / ".venv-image" / "bin" / "python"
LAMBDA_PYTHON = ROOT / ".venv-lambda" / "bin" / "python"
FRAMEWORKS_PYTHON = ROOT / ".venv-frameworks" / "bin" / "python"
EMAIL = "team@example.com"


@pytest.fixture(scope="session")
def synthesized(tmp_path_factory):
    """`synthesized(email=..., dry_run="true")`: each context is synthesized once a test run, for all workers."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def assembly_for(**context):
        folder = shared / f"assembly-{hashlib.sha256(json.dumps(context, sort_keys=True).encode()).hexdigest()[:12]}"
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.with_suffix(".done").exists():
                synthesize(context, folder)
                folder.with_suffix(".done").touch()
        return Assembly(folder)

    return assembly_for


@pytest.fixture(scope="session")
def assembly(synthesized):
    """The stack with its default settings and one email subscription."""
    return synthesized(email=EMAIL)
