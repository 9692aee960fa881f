"""The tag that has a job watched."""

import re

from trainwarden.attaching import limits
from trainwarden.attaching.draft import Json, spelled
from trainwarden.core.catalogue import NOTIFY
from trainwarden.core.errors import InputError
from trainwarden.core.policy import TAG
from trainwarden.core.text import printable


def with_policy(tags: list[Json], policy: str | None) -> list[Json]:
    """Only the deployment knows its policies. It tells the job's owner of a name that it lacks."""
    if policy is not None and not (isinstance(policy, str) and re.fullmatch(r"[\w.-]{1,256}", policy)):
        raise InputError(f"policy={printable(repr(policy))}: expected a policy's name, such as notify or stop-idle")
    others = [tag for tag in tags if spelled(tag.get("Key")).lower() != TAG]
    if policy is None and len(others) < len(tags):
        return list(tags)
    limits.require_room("the job", len(others) + 1, "tags", limits.TAGS)
    return [*others, {"Key": TAG, "Value": policy or NOTIFY}]
