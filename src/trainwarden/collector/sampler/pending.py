"""Holds what has been measured until it goes into a chunk."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from typing import Any

from trainwarden.collector.chunks import ChunkWriter
from trainwarden.collector.sampler.host import Readings

METRIC_PREFIX = "metric."

# Whole numbers serve for the rest, and pack far better.
_DECIMALS = {"disk.used_pct": 3, "memory.used_pct": 1, "shm.used_pct": 1}
# These keep a chunk far under the reader's limits, whatever a script does.
_MOST_ROWS = 500_000
_MOST_NAMES = 2000
_MOST_EVENTS = 1000


class Pending:
    """Times are microseconds since the epoch."""

    def __init__(self, host: str, started: int) -> None:
        self._writer = ChunkWriter(host, started)
        self._series: dict[tuple[str, tuple[str, ...]], tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        self._spans: dict[tuple[int, str], list[tuple[int, list[int]]]] = defaultdict(list)
        self._events: list[tuple[int, str, int | None, dict[str, Any]]] = []
        self._rows = 0
        self._dropped = 0

    def add_readings(self, time: int, readings: Readings) -> None:
        for signal, (devices, row) in readings.items():
            times, rows = self._series[signal, devices]
            # The time of day can step back.
            times.append(max(time, times[-1]) if times else time)
            rows.append(row)

    def add_value(self, time: int, rank: int, name: str, value: float) -> None:
        signal, devices = METRIC_PREFIX + name, (str(rank),)
        if self._has_room((signal, devices) in self._series):
            self.add_readings(time, {signal: (devices, [value])})

    def add_spans(self, rank: int, name: str, numbers: list[int], offset: int) -> None:
        """`numbers` holds each span's start, end and step in turn. `offset` makes times of the first two."""
        if self._has_room((rank, name) in self._spans, len(numbers) // 3):
            self._spans[rank, name].append((offset, numbers))

    def add_event(self, time: int, kind: str, rank: int | None, detail: dict[str, Any]) -> None:
        if len(self._events) < _MOST_EVENTS or kind == "exit":
            self._events.append((time, kind, rank, detail))

    def flush(self, end: int, final: bool = False) -> tuple[str, bytes]:
        """A chunk of all up to `end`. The rest waits for the next."""
        writer = self._writer
        for (signal, devices), (times, rows) in list(self._series.items()):
            if count := bisect_right(times, end):
                decimals = None if signal.startswith(METRIC_PREFIX) else _DECIMALS.get(signal, 0)
                writer.add_series(signal, devices, times[:count], list(zip(*rows[:count])), decimals)
                del times[:count], rows[:count]
            if not times:
                del self._series[signal, devices]
        waiting, self._spans = self._spans, defaultdict(list)
        for (rank, name), reports in waiting.items():
            starts: list[int] = []
            ends: list[int] = []
            steps: list[int] = []
            for offset, numbers in reports:
                over = 3 * bisect_right(numbers[1::3], end - offset)
                starts += map(offset.__add__, numbers[0:over:3])
                ends += map(offset.__add__, numbers[1:over:3])
                steps += numbers[2:over:3]
                if over < len(numbers):
                    self._spans[rank, name].append((offset, numbers[over:]))
            if ends:
                writer.add_spans(rank, name, list(map(min, starts, ends)), ends, steps)
        for event in (event for event in self._events if event[0] <= end):
            writer.add_event(*event)
        if self._dropped:
            writer.add_event(end, "dropped", None, {"spans": self._dropped})
        self._events, self._rows, self._dropped = [event for event in self._events if event[0] > end], 0, 0
        return writer.flush(end, final)

    def _has_room(self, is_known: bool, rows: int = 1) -> bool:
        self._rows += rows
        has_room = self._rows <= _MOST_ROWS and (is_known or len(self._spans) + len(self._series) < _MOST_NAMES)
        self._dropped += 0 if has_room else rows
        return has_room
