"""Tells which GPU a row is about: by its index, by its UUID or bus id, or by its position in a sweep."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from trainwarden.core.errors import InputError
from trainwarden.data.model import Times
from trainwarden.data.notes import Notes
from trainwarden.data.readings import Integers

# Twice the most that one machine holds. More means that a column was misunderstood.
MAX_GPUS = 32
UNKNOWN = -1

_INDEX = re.compile(r"(?:(?:gpu|cuda)[ :_-]?)?([0-9]{1,6})(?:[.,]0+)?")
_IDENTITY = re.compile(r"(gpu|mig)-[\w-]+|[0-9a-f-]{36}|([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-9]|[0-9]{10,}")

_ADD_INDEX = "add index to --query-gpu"
# Rows of one GPU are hardly ever this close, and rows of one sweep mostly are.
_AT_ONCE_US = 20_000
_SLOWEST_QUERY_US = 500_000


def indexes(cells: Sequence[str]) -> Integers:
    matches = {cell: _INDEX.fullmatch(cell.strip().lower()) for cell in set(cells)}
    numbers = {cell: int(match[1]) if match else UNKNOWN for cell, match in matches.items()}
    return np.array([numbers[cell] for cell in cells], np.int64)


def identities(cells: Sequence[str]) -> list[str]:
    """UUIDs, bus ids or serial numbers; empty where a cell is none."""
    texts = {cell: cell.strip().lower() for cell in set(cells)}
    valid = {cell: text for cell, text in texts.items() if _IDENTITY.fullmatch(text)}
    return [valid.get(cell, "") for cell in cells]


class Identities:
    """Numbers one host's GPUs in order of first appearance."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._latest = 0

    def number(self, names: list[str], times: Times) -> Integers:
        numbers = []
        for row, (name, time) in enumerate(zip(names, times.tolist(), strict=True)):
            if name not in self._numbers:
                # A later run, appended to the log, got other GPUs. They replace the earlier ones.
                later = time > self._latest + _SLOWEST_QUERY_US
                if later and self._numbers.keys().isdisjoint(names[row : row + 2 * MAX_GPUS]):
                    self._numbers.clear()
                self._numbers[name] = len(self._numbers)
            numbers.append(self._numbers[name])
            self._latest = max(self._latest, time)
        return np.array(numbers, np.int64)


class Positions:
    """Numbers GPUs by their position in a sweep. nvidia-smi queries all in turn and then sleeps, which times show."""

    def __init__(self, name: str, notes: Notes) -> None:
        self._name = name
        self._notes = notes
        # A longer gap ends a sweep. None: every row is a sweep.
        self._pause: float | None = None
        self._size = 0

    def number(self, times: Times, lines: Integers) -> Integers:
        """UNKNOWN marks the rows of a sweep that lost one, since any of them could be any GPU."""
        gaps = np.abs(np.diff(times))
        # The few rows at the end of a long log say too little.
        if not self._size or len(times) > 8 * MAX_GPUS:
            self._learn(gaps, int(lines[0]))
        if self._pause is None:
            return np.zeros(len(times), np.int64)
        sizes = _group_sizes(gaps, self._pause).tolist()
        numbers: list[int] = []
        at = 0
        while at < len(sizes):
            size = sizes[at]
            if size != self._size and sizes[at : at + 3] == [size] * 3:
                self._size = size
            elif size < self._size and sum(sizes[at : at + 2]) == self._size:
                # One slow query cut a sweep in two.
                size, at = self._size, at + 1
            at += 1
            whole = size % self._size == 0 or at >= len(sizes)
            numbers += [row % self._size for row in range(size)] if whole else [UNKNOWN] * size
        return np.array(numbers, np.int64)

    def _learn(self, gaps: Times, line: int) -> None:
        self._pause, self._size = None, 1
        if not len(gaps):
            return
        if len(gaps) < MAX_GPUS and gaps.max() < _AT_ONCE_US:
            self._pause, self._size = _AT_ONCE_US, len(gaps) + 1
            return
        longest = np.sort(gaps)[::-1]
        pauses = {0.7 * float(longest[len(gaps) // (2 * gpus)]) for gpus in range(2, MAX_GPUS + 1)}
        regularity, pause = max((_regularity(gaps, pause), pause) for pause in pauses)
        if regularity >= 0.6:
            sizes = _group_sizes(gaps, pause)
            self._pause, self._size = pause, Counter(sizes[sizes > 1][:9].tolist()).most_common(1)[0][0]
            whole_seconds = not (gaps % 1_000_000).any()
            if whole_seconds or np.median(gaps[gaps <= pause]) > _AT_ONCE_US:
                guess = f"no column names the GPU, so rows that come {self._size} at a time are read as so many GPUs"
                self._notes.say(self._name, f"{guess}; to be sure, {_ADD_INDEX}")
        elif np.mean(gaps <= min(_AT_ONCE_US, 0.1 * longest[len(gaps) // 100])) > 0.3:
            raise InputError(
                f"{self._name}: from line {line}: no column names the GPU, and rows come in groups of uneven size, "
                f"so the GPUs cannot be told apart; {_ADD_INDEX}"
            )


def _group_sizes(gaps: Times, pause: float) -> Integers:
    return np.diff(np.flatnonzero(np.concatenate([[True], gaps > pause, [True]])))


def _regularity(gaps: Times, pause: float) -> float:
    """The share of rows in groups that look like sweeps: quick, well apart, and as large as one nearby."""
    inner, outer = gaps[gaps <= pause], gaps[gaps > pause]
    if not len(inner) or not len(outer) or np.median(inner) > min(_SLOWEST_QUERY_US, np.median(outer) / 3):
        return 0.0
    sizes = _group_sizes(gaps, pause)
    # The log may end in the middle of a sweep.
    alike = np.append(sizes[1:] == sizes[:-1], False) | np.insert(sizes[1:] == sizes[:-1], 0, False)
    alike[-2:] |= sizes[-1] < sizes[-2] and len(sizes) == 2
    alike[1:-1] |= len(sizes) > 2 and sizes[1:-1] == np.bincount(sizes).argmax()
    return float(sizes[alike & (sizes > 1) & (sizes <= MAX_GPUS)].sum() / sizes.sum())
