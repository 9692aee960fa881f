"""Takes the training thread's Python stack while a step is unusually long."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import sys

from trainwarden.collector import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from trainwarden.collector.agent import Agent

_UNUSUAL_FACTOR = 3
_LEAST_UNUSUAL_US = 150_000
_UNUSUAL_AT_FIRST_US = 10_000_000
_LONGEST_GAP_US = 30_000_000
_STEPS_REMEMBERED = 21
# On average one stack this often, in bursts of ten at most.
_SPACING_US = 3_000_000
_BURST = 10


class StallWatcher:
    def __init__(self, now: int) -> None:
        self._progressed = now
        self._durations: list[int] = []
        self._last_taken = 0
        self._budget_from = 0

    def progressed(self, time: int, duration: int) -> None:
        self._progressed = time
        self._durations.append(duration)
        if len(self._durations) > _STEPS_REMEMBERED:
            del self._durations[0]

    def check(self, now: int, thread: int) -> dict[str, Any] | None:
        """As a stall lasts, the time between its stacks doubles, up to 30 seconds."""
        since, durations = self._progressed, sorted(self._durations)
        usual = durations[len(durations) // 2] if len(durations) >= 3 else None
        unusual = _UNUSUAL_AT_FIRST_US if usual is None else max(_UNUSUAL_FACTOR * usual, _LEAST_UNUSUAL_US)
        due = since + min(unusual, _LONGEST_GAP_US)
        if self._last_taken > since:
            due = self._last_taken + min(self._last_taken - since, _LONGEST_GAP_US)
        if now < due or now < self._budget_from:
            return None
        self._last_taken = now
        self._budget_from = max(self._budget_from, now - _BURST * _SPACING_US) + _SPACING_US
        return {"stalled_s": round((now - since) / 1e6, 2), "frames": _frames(sys._current_frames().get(thread))}


def _frames(frame: FrameType | None) -> list[list[Any]]:
    """Outermost first. Only places: no source text and no values, which could hold secrets."""
    frames = []
    while frame is not None:
        frames.append([frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name])
        frame = frame.f_back
    return frames[::-1]


def allow_frozen_dumps(agent: Agent) -> dict[str, Any]:
    """Lets the sampler get the stacks while native code holds the GIL and this thread cannot run.

    It sends a spare signal to this very thread, so no sleep of the training thread is cut short, and only while the
    heartbeat stands still: a dump while Python runs can crash it. A timer could not tell that from Ctrl-Z.
    """
    if sys.platform != "linux" or _signal.getsignal(number := _signal.SIGRTMAX - 5) != _signal.SIG_DFL:
        return {}
    try:
        faulthandler.register(number, agent.open_own_file(wire.FROZEN_STACK), all_threads=True)
    except (OSError, RuntimeError):
        return {}
    return {"dump_signal": number, "dump_thread": _thread.get_native_id()}
