"""Watermarks, late data and cursors."""

import json

import pytest

from tests.builders import START, series
from tests.fakes import MemoryPoints, MemoryStore, debugger_file, make_job
from trainwarden.collector.chunks import ChunkWriter
from trainwarden.core.jobs import Run
from trainwarden.data.live.feed import Feed, Origins
from trainwarden.data.notes import Notes
from trainwarden.data.windows import micros

RUN = Run(START)


class Bench:
    """A feed that is saved and restored around every advance."""

    def __init__(self, source=None, hosts=1):
        self.points, self.store, self.notes, self.saved = MemoryPoints(), MemoryStore(), Notes(), None
        self.origins = Origins(self.points, **({source: self.store} if source else {}))
        self.job = make_job(RUN, hosts=hosts)
        self.writer = ChunkWriter("algo-1", micros(START))

    def at(self, minute, run=RUN):
        """The GPU use in each window that closes, or None for an empty one."""
        self.points.now = self.store.now = now = START + 60 * minute
        feed = Feed(self.job, run, self.origins, self.notes)
        if self.saved:
            feed.restore(json.loads(self.saved))
        self.windows = list(feed.advance(now))
        self.saved = json.dumps(feed.save())
        return [gpus and float(gpus.means[0]) for gpus in (w.get("algo-1", "gpu.util") for w in self.windows)]

    def point(self, minute, total, at=None, host="algo-1", signal="gpu.util"):
        self.points.put(host, signal, START + 60 * minute, total, START + 60 * (at or minute + 1))

    def chunk(self, minute, use, at=None):
        samples = series("gpu.util", [[use] * 4] * 2, minute)
        self.writer.add_series("gpu.util", samples.devices, samples.times.tolist(), samples.values.T.tolist())
        key, body = self.writer.flush(micros(START + 60 * minute + 60))
        self.store.put(key, body, START + 60 * (at or minute + 1))
        return key

    def file(self, minute, use, at=None):
        key, body = debugger_file("algo-1", START + 60 * minute, [series("gpu.util", [[use] * 4] * 2, minute)])
        self.store.put(key, body, START + 60 * (at or minute + 1))
        return key


def test_sums_become_means_by_instance_type():
    bench = Bench()
    for signal, total in (("gpu.util", 160), ("cpu.util", 2400), ("gpu.memory_pct", 40), ("memory.used_pct", 30)):
        bench.point(0, total, signal=signal)
    assert bench.at(2) == [40]
    assert {signal: (each.means[0], each.pooled) for (_, signal), each in bench.windows[0].series.items()} == {
        "gpu.util": (40, 4),
        "cpu.util": (50, 48),
        "gpu.memory_pct": (10, 4),
        "memory.used_pct": (30, 1),
    }


def test_a_late_point_is_waited_for_and_a_later_one_is_only_counted():
    bench = Bench()
    for minute in range(30):
        bench.point(minute, 4 * minute, at={1: 8, 10: 23}.get(minute))
    assert bench.at(7) == [0]
    assert bench.at(8) == [1, 2, 3, 4, 5, 6]
    assert bench.at(20) == [7, 8, 9]
    assert bench.at(21)[:2] == [None, 11]
    bench.at(23), bench.at(24)
    assert bench.notes.lines() == ["CloudWatch: 1 point came too late to be judged"]


def test_a_window_waits_for_every_host_and_every_metric_that_has_been_coming():
    bench = Bench(hosts=2)
    for minute in range(3):
        bench.point(minute, 0)
        bench.point(minute, 0, host="algo-2", at=9 if minute == 2 else None)
        bench.point(minute, 99, signal="cpu.util", at=7 if minute == 1 else None)
    assert [len(bench.at(minute)) for minute in (6, 7, 9)] == [1, 1, 1]


def test_a_failed_read_is_not_silence():
    bench = Bench()
    bench.points.read = lambda *_: 1 / 0
    feed = Feed(bench.job, RUN, bench.origins, bench.notes)
    with pytest.raises(ZeroDivisionError):
        list(feed.advance(START + 3600))
    assert feed.closed == START


def test_the_last_partial_window_counts_when_the_run_ends():
    bench = Bench()
    bench.point(0, 40), bench.point(1, 80)
    assert bench.at(5, Run(START, START + 90)) == [10, 20]
    assert bench.windows[-1].seconds == 30


@pytest.mark.parametrize(("source", "send"), [("chunks", Bench.chunk), ("debugger", Bench.file)])
class TestTraces:
    def test_cloudwatch_is_not_paid_for_while_traces_flow_and_takes_over_when_they_stop(self, source, send):
        bench = Bench(source)
        for minute in range(20):
            bench.point(minute, 200)
        for minute in (0, 1, 2):
            send(bench, minute, 90)
        assert (bench.at(3), bench.points.reads) == ([90] * 3, 0)
        assert bench.at(20)[:5] == [50] * 5

    def test_a_file_that_was_overtaken_is_waited_for(self, source, send):
        bench = Bench(source)
        for minute in range(3):
            send(bench, minute, minute, at=4 if minute == 1 else None)
        assert (bench.at(3), bench.at(4)) == ([0], [1, 2])
        assert bench.notes.lines() == []

    def test_late_samples_are_counted_once_and_reopen_nothing(self, source, send):
        bench = Bench(source)
        bench.point(0, 200)
        send(bench, 0, 90, at=8)
        assert (bench.at(7), bench.at(8), bench.at(9)) == ([50], [], [])
        [line] = bench.notes.lines()
        assert line.startswith("traces: 8 samples came too late to be judged")

    def test_a_damaged_file_is_counted_once_and_costs_only_itself(self, source, send):
        bench = Bench(source)
        keys = [send(bench, minute, 90) for minute in range(3)]
        bench.store.put(keys[1], b"\0junk")
        assert bench.at(3) + bench.at(4) + bench.at(12) == [90, None, 90]
        [line] = bench.notes.lines()
        assert keys[1] in line
        assert line.startswith("traces: 1 ")

    def test_hour_8_costs_what_hour_1_does(self, source, send):
        bench, costs = Bench(source), []
        for minute in range(8 * 60):
            send(bench, minute, 90)
            if minute % 60 >= 57:
                bench.store.opened, bench.store.listed = [], 0
                assert bench.at(minute + 1)
                costs.append((len(bench.store.opened), bench.store.listed, len(bench.saved)))
        assert costs[-1] == costs[2]
        assert costs[-1][0] <= 2


def test_samples_of_a_host_that_the_job_lacks_are_ignored():
    bench = Bench("chunks")
    bench.writer.host = "algo-9"
    bench.chunk(0, 90)
    assert bench.at(11) == [None]
    assert "of a host that the job does not have" in bench.notes.lines()[0]


def test_an_earlier_runs_chunks_are_not_even_fetched():
    bench = Bench("chunks")
    keys = [bench.chunk(minute, 90) for minute in range(10)]
    assert bench.at(10, Run(START + 8.5 * 60)) == [90, 90]
    assert bench.store.opened == keys[8:]
