import contextlib

import pytest
from botocore.exceptions import ClientError


@contextlib.contextmanager
def refused(code, message=None):
    with pytest.raises(ClientError, match=message) as raised:
        yield
    assert raised.value.response["Error"]["Code"] == code
