"""Virtual time, and what is due when."""

import heapq
import itertools
import os
import threading
from collections.abc import Callable
from pathlib import Path

from trainwarden_infra.local.child_clock import TIME

Action = Callable[[], object]


class Agenda:
    """Actions in the order of their times, and of their arrival where times are equal."""

    def __init__(self) -> None:
        self._entries: list[tuple[float, int, Action]] = []
        self._arrivals = itertools.count()
        self._lock = threading.Lock()

    def add(self, time: float, action: Action) -> None:
        with self._lock:
            heapq.heappush(self._entries, (time, next(self._arrivals), action))

    def pop_due(self, now: float) -> tuple[float, Action] | None:
        with self._lock:
            if not self._entries or self._entries[0][0] > now:
                return None
            time, _, action = heapq.heappop(self._entries)
            return time, action


class Timeline:
    """The clock. Child processes read it from `file`."""

    def __init__(self, start: float, file: Path) -> None:
        self.file = file
        self._descriptor = os.open(file, os.O_WRONLY | os.O_CREAT)
        self._agenda = Agenda()
        self._set(start)

    def at(self, time: float, action: Action) -> None:
        self._agenda.add(time, action)

    def advance_to(self, target: float) -> None:
        """Runs each action on the way with the clock at that action's own time."""
        while due := self._agenda.pop_due(target):
            time, action = due
            self._set(max(time, self.now))
            action()
        self._set(target)

    def close(self) -> None:
        os.close(self._descriptor)

    def _set(self, now: float) -> None:
        self.now: float = now
        os.pwrite(self._descriptor, TIME.pack(now), 0)
