"""The variables that start the collector and configure it."""

import operator
from collections.abc import Mapping
from typing import Any

from trainwarden.attaching import limits
from trainwarden.attaching.channel import FOLDER
from trainwarden.attaching.draft import Draft, Text, spelled
from trainwarden.collector.settings import NUMBERS, SYNCED
from trainwarden.core.errors import InputError
from trainwarden.core.text import printable


def setting_variables(values: Mapping[str, Any]) -> dict[str, str]:
    """Checks the numbers that were given, by variable. Inside the job a wrong one could only be ignored."""
    variables = {}
    for name, value in values.items():
        if value is None:
            continue
        _, lowest, highest = NUMBERS[name]
        if isinstance(value, bool) or not hasattr(value, "__index__") or not lowest <= value <= highest:
            argument = name.removeprefix("TRAINWARDEN_").lower()
            raise InputError(f"{argument}={printable(repr(value))}: expected a whole number from {lowest} to {highest}")
        variables[name] = str(operator.index(value))
    return variables


def environment_with(draft: Draft, variables: Mapping[str, Text]) -> dict[str, Text]:
    added = {**variables, "PYTHONPATH": _python_path(draft)}
    for name, value in added.items():
        if isinstance(value, str):
            limits.require_room(name, len(value), "characters", limits.VALUE_CHARACTERS)
    # One left from when the job was isolated would keep the traces on its disk.
    environment = {name: value for name, value in draft.environment.items() if name != SYNCED} | added
    most = limits.TUNED_VARIABLES if draft.is_tuned else limits.VARIABLES
    limits.require_room("the job", len(environment), "environment variables", most)
    return environment


def _python_path(draft: Draft) -> Text:
    """Ours comes first, because Python runs only the first sitecustomize. Ours then runs the one that it hides."""
    path = draft.environment.get("PYTHONPATH")
    if not path:
        # A trailing colon would add the working directory.
        return FOLDER
    if isinstance(path, str):
        return ":".join([FOLDER, *(entry for entry in path.split(":") if entry.rstrip("/") != FOLDER)])
    return path if f"{FOLDER}:" in spelled(path) else draft.joined(f"{FOLDER}:", path)
