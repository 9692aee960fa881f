"""A call, and the permissions that IAM is asked for on its behalf."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# Condition keys, in lower case, with their values in one request. A key that is left out is one that AWS does not
# support for the action; () means supported but absent; None means present with a value that cannot be worked out.
# A family of tag keys is marked as supported by its prefix, such as "aws:requesttag/".
Context = Mapping[str, tuple[str, ...] | None]


class UnsupportedPolicyError(Exception):
    """A policy or a call whose outcome on AWS cannot be told from here."""


@dataclass(frozen=True)
class Call:
    """One API call: botocore's service and operation names, and the parameters as a boto3 client takes them."""

    role_arn: str
    service: str
    operation: str
    params: Mapping[str, Any]


@dataclass(frozen=True)
class Permission:
    """One action on one resource, which is "*" for an action that has no resource-level permissions."""

    action: str
    resource: str = "*"
    context: Context = field(default_factory=dict)
    # The resource that holds the policy and the tags, where that is another: an object's bucket, an index's table.
    parent: str | None = None

    @property
    def service(self) -> str:
        return self.action.partition(":")[0]

    @property
    def holder(self) -> str:
        return self.parent or self.resource


def tag_context(prefix: str, tags: Mapping[str, str]) -> Context:
    """Key names ignore case, so tags whose keys differ only in case share one condition key."""
    context: dict[str, tuple[str, ...]] = {prefix: ()}
    for key, value in tags.items():
        name = prefix + key.lower()
        context[name] = (*context.get(name, ()), value)
    return context
