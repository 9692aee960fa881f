"""What a handler works with, made once per Lambda process."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from traceback import format_exc

from trainwarden.core.aws import Clients, error_line
from trainwarden.core.clock import Clock, clock_from_environment
from trainwarden.core.deployment import Deployment
from trainwarden.core.table import Table

# How often a lost race is read again before the next scheduled run is left to do it.
ATTEMPTS = 5


@dataclass(frozen=True)
class Runtime:
    deployment: Deployment
    clients: Clients
    clock: Clock
    table: Table


@functools.cache
def runtime() -> Runtime:
    deployment, clients, clock = Deployment.from_environment(), Clients(), clock_from_environment()
    return Runtime(deployment, clients, clock, Table(clients.dynamodb, deployment.table, clock))


class Failures:
    """Serves the other jobs when one fails, and still fails the invocation, so that it is retried and alarmed."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    @contextmanager
    def isolated(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(json.dumps({"level": "error", "subject": subject, "traceback": format_exc()}))
            self._lines.append(f"{subject}: {error_line(error)}")

    def raise_if_any(self) -> None:
        if self._lines:
            raise RuntimeError("; ".join(self._lines[:5]))
