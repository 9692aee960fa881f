import venv

import pytest

from tests.collector.harness import Job


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """No package is installed, not even pip."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python"


@pytest.fixture
def job(tmp_path, bare_python):
    job = Job(tmp_path, bare_python)
    yield job
    job.close()
