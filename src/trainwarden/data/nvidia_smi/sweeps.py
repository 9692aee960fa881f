"""Groups one host's rows, one per GPU, into sweeps over all its GPUs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from trainwarden.core.errors import InputError
from trainwarden.data.decoding import Content
from trainwarden.data.model import Series, Times, Values
from trainwarden.data.notes import Notes
from trainwarden.data.nvidia_smi.gpus import MAX_GPUS, UNKNOWN, Identities, Positions
from trainwarden.data.readings import Integers, grid

# Between two rows of one sweep lies one query, which takes under a second even on a busy host.
_LONGEST_GAP_US = 2_000_000
# Falling back to a lower index after this long begins the next sweep, even if the last one lacks that GPU.
_PAUSE_US = 90_000


@dataclass(frozen=True)
class Rows:
    """A row of `values` per line, and a column per signal. `gpus` is None where only position tells them apart."""

    signals: tuple[str, ...]
    lines: Integers
    times: Times
    values: Values
    gpus: Integers | None

    def take(self, rows: slice | Integers) -> Self:
        gpus = None if self.gpus is None else self.gpus[rows]
        return replace(self, lines=self.lines[rows], times=self.times[rows], values=self.values[rows], gpus=gpus)


class HostSweeps:
    def __init__(self, host: str, content: Content, notes: Notes) -> None:
        self.identities = Identities()
        self._host = host
        self._content = content
        self._positions = Positions(content.name, notes)
        self._gpus = np.empty(0, np.int64)
        # The last sweep so far, which the next rows may complete.
        self._held: Rows | None = None

    def add(self, rows: Rows) -> list[Series]:
        held = self._held
        if held is None or held.signals != rows.signals or (held.gpus is None) != (rows.gpus is None):
            return self.finish() + self._series(rows, more_to_come=True)
        joined = Rows(
            rows.signals,
            np.concatenate([held.lines, rows.lines]),
            np.concatenate([held.times, rows.times]),
            np.concatenate([held.values, rows.values]),
            None if held.gpus is None or rows.gpus is None else np.concatenate([held.gpus, rows.gpus]),
        )
        return self._series(joined, more_to_come=True)

    def finish(self) -> list[Series]:
        held, self._held = self._held, None
        return self._series(held, more_to_come=False) if held else []

    def _series(self, rows: Rows, more_to_come: bool) -> list[Series]:
        gpus = rows.gpus
        if gpus is None:
            gpus = self._positions.number(rows.times, rows.lines)
            if len(lost := rows.lines[gpus == UNKNOWN]):
                self._content.skip(int(lost[0]), "its sweep lacks a row, and no column names the GPU", len(lost))
                rows, gpus = rows.take(np.flatnonzero(gpus != UNKNOWN)), gpus[gpus != UNKNOWN]
            begins = gpus == 0
        else:
            begins = _sweep_begins(rows.times, gpus)
        self._gpus = np.union1d(self._gpus, gpus)
        if len(self._gpus) > MAX_GPUS:
            raise InputError(
                f"{self._content.name}: by line {rows.lines[-1]} it names over {MAX_GPUS} GPUs on one host; "
                "if its index or gpu column holds something else, rename that column"
            )
        end = int(np.flatnonzero(begins)[-1]) if more_to_come else len(gpus)
        self._held = rows.take(np.arange(end, len(gpus))) if more_to_come else None
        if not end:
            return []
        times, devices = rows.times[:end][begins[:end]], tuple(map(str, self._gpus))
        places = (np.cumsum(begins[:end]) - 1, np.searchsorted(self._gpus, gpus[:end]))
        return [
            Series(self._host, signal, devices, times, grid((len(times), len(devices)), *places, rows.values[:end, at]))
            for at, signal in enumerate(rows.signals)
        ]


def _sweep_begins(times: Times, gpus: Integers) -> np.ndarray:
    gaps = np.abs(np.diff(times))
    begins = np.insert((gaps > _LONGEST_GAP_US) | ((np.diff(gpus) < 0) & (gaps > _PAUSE_US)), 0, True)
    seen: set[int] = set()
    for row, (gpu, is_first) in enumerate(zip(gpus.tolist(), begins.tolist(), strict=True)):
        if is_first or gpu in seen:
            begins[row] = True
            seen.clear()
        seen.add(gpu)
    return begins
