"""IAM's wildcards, in plain strings and in ARNs."""

import re
from functools import cache
from typing import Any

from trainwarden_infra.local.iam.request import UnsupportedPolicyError

_ARN_FIELDS = 6


def matches(pattern: str, text: str) -> bool:
    return _compiled(pattern).fullmatch(text) is not None


def matches_arn(pattern: str, arn: str) -> bool:
    """Compares field by field, so a wildcard in the region cannot swallow the account."""
    if pattern == "*":
        return True
    fields = _fields(arn)
    return len(fields) == _ARN_FIELDS and all(map(matches, _fields(pattern), fields))


def check_arn_pattern(pattern: str) -> None:
    if pattern != "*" and not (pattern.startswith("arn:") and len(_fields(pattern)) == _ARN_FIELDS):
        raise UnsupportedPolicyError(f"{pattern!r} is neither * nor a complete ARN")


def strings(value: object) -> tuple[str, ...]:
    """A policy element that holds one string or a list of them."""
    items: list[Any] = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) for item in items):
        raise UnsupportedPolicyError(f"expected one or more strings, not {value!r}")
    if any("${" in item for item in items):
        raise UnsupportedPolicyError(f"policy variables are not supported: {value!r}")
    return tuple(items)


def _fields(arn: str) -> list[str]:
    return arn.split(":", _ARN_FIELDS - 1)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # Not fnmatch, which gives brackets a meaning that they do not have in IAM.
    return re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.DOTALL)
