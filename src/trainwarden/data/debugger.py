"""Reads the system records of SageMaker Debugger's profiler: one JSON object a line."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, Any

import numpy as np

from trainwarden.core import signals
from trainwarden.core.errors import InputError
from trainwarden.core.limits import MAX_DEVICES, MAX_HOSTS
from trainwarden.core.text import printable
from trainwarden.data.decoding import LOST, MAX_LINE_BYTES, Block, Content
from trainwarden.data.model import EARLIEST_US, LATEST_US, MICROS, WHOLE_HOST, Batch, Series, Values
from trainwarden.data.notes import Notes
from trainwarden.data.readings import Integers, blank_impossible, grid

# Records wait until there are this many, so a minute's file is grouped as a whole, in whatever order it is.
BATCH_RECORDS = 150_000
_BATCH_CELLS = 500_000
# pyarrow shares a block among its threads in parts of this size, which must hold the longest line.
_THREAD_BYTES = 4 * MAX_LINE_BYTES
# Half of Debugger's shortest interval.
_SWEEP_GAP_US = 50_000

_LABELS = ("NodeId", "Type", "Name", "Dimension")
_SIGNALS = {
    ("cpu", "CPUUtilization"): signals.CPU_UTIL,
    ("cpu", "I/OWaitPercentage"): signals.CPU_IOWAIT,
    ("gpu", "GPUUtilization"): signals.GPU_UTIL,
    ("gpu", "GPUMemoryUtilization"): signals.GPU_MEMORY_ACTIVITY,
    ("memory", "MemoryUsedPercent"): signals.MEMORY_PCT,
    ("i/o", "IOPS"): signals.DISK_IOPS,
    ("i/o", "ReadThroughputInBytesPerSecond"): signals.DISK_READ,
    ("i/o", "WriteThroughputInBytesPerSecond"): signals.DISK_WRITE,
    ("network", "ReceiveBytesPerSecond"): signals.NET_RECEIVE,
    ("network", "TransmitBytesPerSecond"): signals.NET_TRANSMIT,
}
_DEVICES = (*map(str, range(MAX_DEVICES)), "Algorithm", "Platform", WHOLE_HOST)
_DEVICE_NUMBERS = {device: number for number, device in enumerate(_DEVICES)}
_RECORD = np.dtype([("line", np.int64), ("time", np.int64), ("device", np.int64), ("value", np.float64)])
_LOOKS_LIKE_RECORD = re.compile(r'\s*\{(?=.*"Type"\s*:)(?=.*"NodeId"\s*:)')


def read_debugger(stream: IO[bytes], name: str, notes: Notes) -> Iterator[Batch]:
    """Reads one file, which need not be seekable. Damage is counted in `notes`; only a limit raises InputError."""
    content = Content(stream, name)
    yield from read_records(content, notes)
    content.report(notes)


def is_debugger(content: Content) -> bool:
    return any(_LOOKS_LIKE_RECORD.match(line) for line in content.head_lines[:20])


def read_records(content: Content, notes: Notes) -> Iterator[Batch]:
    waiting = _Waiting(content, notes)
    for block in content.blocks():
        waiting.add(_parse_at_once(block) or _parse_by_line(block, content))
        if waiting.count >= BATCH_RECORDS:
            yield from _batches(waiting.drain(more_to_come=True))
    yield from _batches(waiting.drain(more_to_come=False))


@dataclass(frozen=True)
class _Parsed:
    """A block's records. `kinds` index `labels`, the distinct combinations of NodeId, Type, Name and Dimension."""

    labels: list[tuple[str, ...]]
    kinds: Integers
    lines: Integers
    seconds: Values
    values: Values


def _parse_at_once(block: Block) -> _Parsed | None:
    """None unless every line is a whole record."""
    codes = np.frombuffer(block.data, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if not len(ends) or codes[0] != ord("{") or (codes[ends[:-1] + 1] != ord("{")).any():
        return None

    import pyarrow
    import pyarrow.json

    numbers = [("Timestamp", pyarrow.float64()), ("Value", pyarrow.float64())]
    schema = pyarrow.schema([*((label, pyarrow.string()) for label in _LABELS), *numbers])
    try:
        table = pyarrow.json.read_json(
            pyarrow.BufferReader(block.data),
            pyarrow.json.ReadOptions(block_size=_THREAD_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
        columns = {name: table[name].combine_chunks() for name in schema.names}
        if len(table) != len(ends) or any(columns[name].null_count for name in ("Timestamp", "Value")):
            return None
        encoded = [columns[label].dictionary_encode(null_encoding="encode") for label in _LABELS]
        words = [[word or "" for word in column.dictionary.to_pylist()] for column in encoded]
    except (pyarrow.ArrowInvalid, UnicodeDecodeError):
        return None
    sizes = [len(column) for column in words]
    indices = [np.from_dlpack(column.indices).astype(np.int64) for column in encoded]
    combined = np.ravel_multi_index(indices, sizes)
    distinct, kinds = np.unique(combined, return_inverse=True)
    places = np.unravel_index(distinct, sizes)
    labels = [[column[at] for at in place.tolist()] for column, place in zip(words, places, strict=True)]
    seconds, values = (np.from_dlpack(columns[name]).astype(np.float64) for name in ("Timestamp", "Value"))
    return _Parsed(list(zip(*labels, strict=True)), kinds, block.first_line + np.arange(len(ends)), seconds, values)


def _parse_by_line(block: Block, content: Content) -> _Parsed:
    labels: dict[tuple[str, ...], int] = {}
    rows = []
    for number, line in enumerate(block.data.split(b"\n"), block.first_line):
        if LOST in line:
            content.skip(number, "it is overlong or holds NUL bytes")
            line = line.rpartition(LOST)[2]
            if not line.startswith(b"{"):
                continue
        if not line.strip():
            continue
        try:
            record = json.loads(line.decode())
            seconds, value = _number(record["Timestamp"]), _number(record["Value"])
            words = tuple(record.get(label) or "" for label in _LABELS)
            if not all(isinstance(word, str) for word in words):
                raise TypeError("a label is not text")
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            content.skip(number, "not a whole Debugger record")
        else:
            rows.append((labels.setdefault(words, len(labels)), number, seconds, value))
    kinds, lines, times, values = np.array(rows, np.float64).reshape(-1, 4).T
    return _Parsed(list(labels), kinds.astype(np.int64), lines.astype(np.int64), times, values)


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError("not a number")
    return float(value)


@lru_cache(maxsize=2048)
def _meaning(kind: str, name: str, dimension: str) -> tuple[str, int] | None:
    """A record's signal and device number. Cores and GPUs name their metric in Dimension, the rest in Name."""
    if signal := _SIGNALS.get((kind, dimension)):
        device = name.removeprefix(kind) if name else WHOLE_HOST
    elif signal := _SIGNALS.get((kind, name)):
        device = dimension if dimension and kind == "network" else WHOLE_HOST
    else:
        return None
    return (signal, _DEVICE_NUMBERS[device]) if device in _DEVICE_NUMBERS else None


class _Waiting:
    """Records by host and signal, until they are grouped into sweeps."""

    def __init__(self, content: Content, notes: Notes) -> None:
        self.count = 0
        self._content = content
        self._notes = notes
        self._hosts: dict[str, str] = {}
        self._records: dict[tuple[str, str], list[np.ndarray]] = {}

    def add(self, parsed: _Parsed) -> None:
        keys: dict[tuple[str, str], int] = {}
        key_of, device_of = np.full((2, len(parsed.labels)), -1)
        for kind, (host, *words) in enumerate(parsed.labels):
            # The length is checked first so that the cache stays small.
            if host and sum(map(len, words)) < 100 and (meaning := _meaning(*words)):
                key_of[kind] = keys.setdefault((self._host(host), meaning[0]), len(keys))
                device_of[kind] = meaning[1]
        timely = (parsed.seconds >= EARLIEST_US / MICROS) & (parsed.seconds <= LATEST_US / MICROS)
        if not timely.all():
            lines = parsed.lines[~timely]
            self._content.skip(int(lines[0]), "its Timestamp is not epoch seconds from 2000 to 2100", len(lines))
        record_keys = key_of[parsed.kinds]
        if len(unknown := np.flatnonzero(timely & (record_keys < 0))):
            host, *words = parsed.labels[parsed.kinds[unknown[0]]]
            why = f"unknown metric {printable(' '.join(filter(None, words)), 60)!r}" if host else "it has no NodeId"
            self._content.skip(int(parsed.lines[unknown[0]]), why, len(unknown))

        for key, number in keys.items():
            if len(chosen := np.flatnonzero(timely & (record_keys == number))):
                records = np.empty(len(chosen), _RECORD)
                records["line"], records["time"] = parsed.lines[chosen], parsed.seconds[chosen] * MICROS
                records["device"], records["value"] = device_of[parsed.kinds[chosen]], parsed.values[chosen]
                self._records.setdefault(key, []).append(records)
                self.count += len(chosen)

    def drain(self, more_to_come: bool) -> Iterator[Series]:
        waiting, self._records, self.count = self._records, {}, 0
        for (host, signal), parts in waiting.items():
            records = np.concatenate(parts)
            records = records.take(np.argsort(records["time"], kind="stable"))
            pauses = np.diff(records["time"], prepend=records["time"][0]) > _SWEEP_GAP_US
            samples = pauses.astype(np.int64).cumsum()
            last = int(np.searchsorted(samples, samples[-1]))
            # The next block may hold the rest of the last sweep.
            if more_to_come and len(records) - last <= MAX_DEVICES:
                self._records[host, signal] = [records[last:].copy()]
                records, samples = records[:last], samples[:last]
            if len(records):
                blank_impossible(records["value"], signal, records["line"], self._content.name, self._notes)
                yield from _sweeps(host, signal, records, samples)

    def _host(self, node: str) -> str:
        node = node[:200]
        if node not in self._hosts:
            if len(self._hosts) == MAX_HOSTS:
                raise InputError(f"{self._content.name}: over the limit of {MAX_HOSTS} hosts")
            self._hosts[node] = printable(node, 128)
        return self._hosts[node]


def _sweeps(host: str, signal: str, records: np.ndarray, samples: Integers) -> Iterator[Series]:
    """A row per sample. A device that is read twice in one sample gets a further row, so no record is lost."""
    numbers, columns = np.unique(records["device"], return_inverse=True)
    cells = samples * len(numbers) + columns
    order = np.argsort(cells, kind="stable")
    repeats = np.empty_like(cells)
    repeats[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    _, firsts, rows = np.unique(samples * len(cells) + repeats, return_index=True, return_inverse=True)
    times, devices = records["time"][firsts], tuple(_DEVICES[number] for number in numbers)
    step = math.ceil(_BATCH_CELLS / len(devices))
    for start in range(0, len(times), step):
        part = times[start : start + step]
        inside = (rows >= start) & (rows < start + step)
        values = grid((len(part), len(devices)), rows[inside] - start, columns[inside], records["value"][inside])
        yield Series(host, signal, devices, part, values)


def _batches(all_series: Iterator[Series]) -> Iterator[Batch]:
    batch, cells = Batch(), 0
    for series in all_series:
        batch.series.append(series)
        cells += series.values.size
        if cells >= _BATCH_CELLS:
            yield batch
            batch, cells = Batch(), 0
    if batch.series:
        yield batch
