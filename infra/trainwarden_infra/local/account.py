"""The one account that the local cloud holds, and the ways in which a call to it fails."""

from collections.abc import Callable, Mapping
from typing import Any

ACCOUNT = "123456789012"
REGION = "us-east-1"
ADMIN = f"arn:aws:iam::{ACCOUNT}:root"

# Real seconds after which a child process that neither answers nor exits counts as hung.
PATIENCE_S = 180.0

Json = dict[str, Any]
# A service's modelled operations by name. Each takes and returns what boto3 does, with times as epoch seconds.
Operations = Mapping[str, Callable[[Json], Json]]


class AwsError(Exception):
    """An error that the caller receives as AWS would send it."""

    def __init__(self, code: str, message: str = "", status: int = 400) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
        self.status = status


class LocalCloudError(Exception):
    """The local cloud cannot do what was asked of it. It reaches the test, where no product code can swallow it."""


def arn_of(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"
