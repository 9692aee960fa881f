"""The one source of time and sleep."""

import os
import pkgutil
import time
from typing import Protocol

CLOCK_VARIABLE = "TRAINWARDEN_CLOCK"


class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the epoch."""

    def sleep(self, seconds: float) -> None:
        """Waits. An exception raised by a signal handler ends the wait."""


class SystemClock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(seconds, 0.0))


def clock_from_environment() -> Clock:
    """The system's clock, unless TRAINWARDEN_CLOCK names the `module:factory` of another."""
    factory = os.environ.get(CLOCK_VARIABLE)
    clock: Clock = pkgutil.resolve_name(factory)() if factory else SystemClock()
    return clock
