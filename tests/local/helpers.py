import contextlib
import os
from pathlib import Path

import pytest
from botocore.exceptions import ClientError


@contextlib.contextmanager
def refused(code, message=None):
    with pytest.raises(ClientError, match=message) as raised:
        yield
    assert raised.value.response["Error"]["Code"] == code


def is_alive(pid):
    """An orphan that nobody has reaped does not count."""
    try:
        os.kill(pid, 0)
        return not Path("/proc").is_dir() or "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (ProcessLookupError, FileNotFoundError):
        return False
