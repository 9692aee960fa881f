import io
import json
import random

import numpy as np
import pytest

from tests.data.reading import START_US, Reading, read
from tests.shared_data import DATA, needs_real_data
from trainwarden.core import signals
from trainwarden.core.errors import InputError
from trainwarden.data import debugger, decoding
from trainwarden.data.model import WHOLE_HOST
from trainwarden.data.notes import Notes


class OneWay:
    """Like an S3 body, it can only be read."""

    def __init__(self, data):
        self.read = io.BytesIO(data).read


def record(seconds=0.0, value=1.0, kind="gpu", name="gpu0", dimension="GPUUtilization", host="algo-1"):
    fields = {"Type": kind, "Name": name, "Dimension": dimension, "Value": value, "NodeId": host}
    fields = {key: field for key, field in fields.items() if field is not None}
    return json.dumps({**fields, "Timestamp": START_US / 1e6 + seconds}).encode() + b"\n"


def read_bytes(data):
    notes = Notes()
    return Reading(debugger.read_debugger(OneWay(data), "system.json", notes), notes)


@pytest.mark.parametrize("end", [b"", b"\n"], ids=["at once", "by line"])
@pytest.mark.parametrize(
    ("kind", "name", "dimension", "signal", "device"),
    [
        ("cpu", "cpu17", "CPUUtilization", signals.CPU_UTIL, "17"),
        ("cpu", "cpu0", "I/OWaitPercentage", signals.CPU_IOWAIT, "0"),
        ("cpu", None, "CPUUtilization", signals.CPU_UTIL, WHOLE_HOST),
        ("gpu", "gpu3", "GPUUtilization", signals.GPU_UTIL, "3"),
        ("gpu", "gpu3", "GPUMemoryUtilization", signals.GPU_MEMORY_ACTIVITY, "3"),
        ("memory", "MemoryUsedPercent", "", signals.MEMORY_PCT, WHOLE_HOST),
        ("i/o", "IOPS", None, signals.DISK_IOPS, WHOLE_HOST),
        ("i/o", "ReadThroughputInBytesPerSecond", "", signals.DISK_READ, WHOLE_HOST),
        ("i/o", "WriteThroughputInBytesPerSecond", "", signals.DISK_WRITE, WHOLE_HOST),
        ("network", "ReceiveBytesPerSecond", "Algorithm", signals.NET_RECEIVE, "Algorithm"),
        ("network", "TransmitBytesPerSecond", "Platform", signals.NET_TRANSMIT, "Platform"),
    ],
)
def test_every_type_of_record(kind, name, dimension, signal, device, end):
    reading = read_bytes(record(0.123, 42, kind, name, dimension) + end)
    assert reading.everything() == {signal: ([0.123], {device: [42]})}
    assert (reading.hosts, reading.notes) == (["algo-1"], [])


@pytest.mark.parametrize(("block_bytes", "batch_records"), [(1 << 20, 150_000), (1000, 30)])
def test_records_some_milliseconds_apart_are_one_sweep(monkeypatch, block_bytes, batch_records):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(debugger, "BATCH_RECORDS", batch_records)
    chance = random.Random(1)
    data = b"".join(
        record(sweep / 10 + place / 1000, sweep + gpu, name=f"gpu{gpu}")
        for sweep in range(20)
        for place, gpu in enumerate(chance.sample(range(12), 12))
    )
    reading = read_bytes(data)
    assert reading.seconds() == pytest.approx([sweep / 10 for sweep in range(20)], abs=1e-6)
    assert list(reading.values().items()) == [(str(gpu), list(range(gpu, gpu + 20))) for gpu in range(12)]


def test_a_device_read_twice_in_one_sweep_loses_neither_record():
    reading = read_bytes(record(0, 1) + record(0, 2, name="gpu1") + record(0.01, 3))
    assert (reading.seconds(), reading.values()) == ([0, 0.01], {"0": [1, 3], "1": [2, None]})


def test_hosts_stay_apart():
    reading = read_bytes(record(0, 1) + record(0, 2, host="algo-2"))
    assert (reading.values(host="algo-1"), reading.values(host="algo-2")) == ({"0": [1]}, {"0": [2]})


@pytest.mark.parametrize(
    "damage",
    [
        record()[:50] + b"\n",
        record()[30:],
        record()[:-1] + record(),
        record()[:50] + bytes(5000),
        record(value="high"),
        record(value=None),
        record(value=True),
        record(host=None),
        record(host=["a"]),
        record(name="gpu99999"),
        record(kind="tpu"),
        record(seconds=1e300),
        record().replace(b"algo", b"\xff"),
        b"null\n",
        b'{"Value":' + b"[" * 30_000 + b"]" * 30_000 + b"}\n",
        record(host="x" * 100_000),
    ],
    ids=range(16),
)
def test_a_damaged_line_costs_no_other(damage):
    reading = read_bytes(record(0, 10) + damage + record(1, 20))
    assert (reading.seconds(), reading.values()) == ([0, 1], {"0": [10, 20]})
    assert len(reading.notes) == 1
    assert reading.notes[0].startswith("system.json: 1 damaged line skipped (line 2: ")


def test_an_impossible_value_is_missing_and_counted():
    reading = read_bytes(record(0, 10) + record(1, 101))
    assert reading.values() == {"0": [10, None]}
    assert reading.notes == ["system.json: 1 impossible value ignored (line 2: gpu.util of 101)"]


def test_an_empty_object_is_no_error():
    reading = read_bytes(b"")
    assert (reading.batches, reading.notes) == ([], [])


def test_too_many_hosts_are_refused_by_name():
    with pytest.raises(InputError, match="limit of 512 hosts"):
        read_bytes(b"".join(record(host=f"algo-{number}") for number in range(513)))


def test_scattered_records_do_not_make_a_huge_batch():
    reading = read_bytes(b"".join(record(second, name=f"gpu{second % 1000}") for second in range(3000)))
    assert sum(np.isfinite(series.values).sum() for series in reading.series) == 3000
    assert max(sum(series.values.nbytes for series in batch.series) for batch in reading.batches) <= 8 << 20


@needs_real_data
def test_the_real_traces_give_their_counts_and_means():
    folder = DATA / "debugger" / "test_traces"
    expected = json.loads((folder / "expected.json").read_text())
    cases = {f"{expected['folder']}/{name}": figures for name, figures in expected["files"].items()}
    cases |= {".": expected["all_files"], expected["cut_off_last_line"]["file"]: expected["cut_off_last_line"]}
    dimensions = {
        signals.CPU_UTIL: "CPUUtilization",
        signals.GPU_UTIL: "GPUUtilization",
        signals.GPU_MEMORY_ACTIVITY: "GPUMemoryUtilization",
    }
    for source, figures in cases.items():
        reading = read(folder / source)
        assert {dimensions[signal] for signal in reading.signals} == figures["dimensions"].keys()
        for signal in reading.signals:
            values = np.concatenate(list(reading.present(signal).values()))
            found = {"records": len(values), "mean": values.mean(), "min": values.min(), "max": values.max()}
            assert found == pytest.approx(figures["dimensions"][dimensions[signal]], abs=1e-6)
    frame = expected["pandas_frame"]
    times = np.concatenate([series.times for series in read(folder).series]) - frame["time_origin_us"]
    assert (times.min(), times.max()) == (frame["timestamp_us_min"], frame["timestamp_us_max"])
