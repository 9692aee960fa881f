import pytest

from tests.collector.harness import Job
from tests.local.fixtures import FRAMEWORKS_PYTHON


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path, FRAMEWORKS_PYTHON)
    quiet = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_OFFLINE": "1"}
    job.plain |= quiet
    job.attached |= quiet
    yield job
    job.close()
