"""Keeps the developer's own AWS settings out of this process's reach."""

import contextlib
import os
from collections.abc import Iterator, Mapping

READ_NOTHING = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "BOTO_CONFIG": os.devnull,
}


@contextlib.contextmanager
def replaced_by(settings: Mapping[str, str]) -> Iterator[None]:
    own = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_") or name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            os.environ.pop(name, None)
        os.environ.update(own)
