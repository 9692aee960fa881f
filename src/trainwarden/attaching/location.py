"""Finds the bundle that the stack has published."""

import os
import re
from dataclasses import dataclass
from typing import Any

from trainwarden.core.aws import AWS_ERRORS, error_line
from trainwarden.core.errors import InputError
from trainwarden.core.text import printable

DEFAULT_STACK = "Trainwarden"
COLLECTOR_OUTPUT = "Collector"
COLLECTOR_VARIABLE = "TRAINWARDEN_COLLECTOR"

_FOLDER_URI = re.compile(r"s3://(?P<bucket>[^/\s]+)/[^/\s]\S*")


@dataclass(frozen=True)
class Bundle:
    uri: str
    # The stack's bucket, which also takes the traces.
    bucket: str


def find_bundle(given: str | None, stack: str, session: Any) -> Bundle:
    if given is not None:
        return _bundle("collector", given)
    if exported := os.environ.get(COLLECTOR_VARIABLE):
        return _bundle(COLLECTOR_VARIABLE, exported)
    return _bundle(f"the output {COLLECTOR_OUTPUT} of stack {stack}", _stack_output(stack, session))


def _bundle(origin: str, uri: object) -> Bundle:
    match = _FOLDER_URI.fullmatch(uri) if isinstance(uri, str) else None
    if not match or match[0].endswith((".zip", ".py")):
        raise InputError(f"{origin} is {printable(repr(uri))}: expected s3://BUCKET/code/HASH/collector/")
    # Without the slash, the channel would take every key that merely starts alike.
    return Bundle(f"{match[0].rstrip('/')}/", match["bucket"])


def _stack_output(stack: str, session: Any) -> str:
    # Importing boto3 is slow, and not needed by those who name the bundle.
    import boto3

    where = f"stack {printable(str(stack))}"
    try:
        client = (getattr(session, "boto_session", session) or boto3.Session()).client("cloudformation")
        where += f" in {client.meta.region_name}"
        outputs = client.describe_stacks(StackName=stack)["Stacks"][0].get("Outputs", [])
    except AWS_ERRORS as error:
        raise _not_found(where, error_line(error)) from None
    for output in outputs:
        if output["OutputKey"] == COLLECTOR_OUTPUT:
            return str(output["OutputValue"])
    raise _not_found(where, f"it has no output {COLLECTOR_OUTPUT}")


def _not_found(where: str, cause: str) -> InputError:
    return InputError(
        f"cannot find the collector through {where} ({cause}). Deploy it, name another with stack=, "
        f"or give its output {COLLECTOR_OUTPUT} as collector= or in {COLLECTOR_VARIABLE}."
    )
