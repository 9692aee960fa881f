"""What attaching reads and changes in a job, whichever API describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Json = dict[str, Any]
# A string or, in a pipeline, one of the SDK's variables.
Text = Any


@dataclass(frozen=True)
class Checkpoints:
    s3_uri: Text | None
    local_path: Text | None


@dataclass(frozen=True, kw_only=True)
class Draft:
    """One training job before it is created. Its collections may be the user's own, so they are only read."""

    environment: Mapping[str, Text]
    # As in a boto3 request.
    channels: Sequence[Json] = ()
    instance_groups: Sequence[Text] = ()
    # A pipeline's variable counts as true: what works without a network also works with one.
    is_isolated: bool
    checkpoints: Checkpoints | None
    image: Text | None
    role: Text | None
    names_algorithm: bool
    has_own_entry_point: bool
    is_tuned: bool = False
    # Channels that the SDK adds when the job starts.
    later_channels: int = 0
    # The SDK's way to join text of which a part is a pipeline's variable.
    join: Callable[[list[Text]], Text] = "".join

    def joined(self, *parts: Text) -> Text:
        return "".join(parts) if all(isinstance(part, str) for part in parts) else self.join(list(parts))


@dataclass(frozen=True)
class Changes:
    """The job's new values, whole."""

    environment: dict[str, Text]
    channel: Json
    checkpoints: Checkpoints | None


class Target(Protocol):
    """A request or an SDK's object. Only a tuning request has more than one draft."""

    @property
    def session(self) -> Any: ...

    def tags(self) -> list[Json]: ...

    def drafts(self) -> list[Draft]: ...

    def write(self, tags: list[Json], changes: list[Changes | None]) -> None:
        """Takes one entry for each draft: None for a job that gets only the tag."""


def spelled(text: Text | None) -> str:
    """For searching: a pipeline's variable refuses str(), but its expression shows its constant parts."""
    return str(getattr(text, "expr", text or ""))
