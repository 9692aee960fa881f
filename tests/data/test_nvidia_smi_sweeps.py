import random

import pytest

from tests.data.reading import START_US, read_text
from trainwarden.core.errors import InputError
from trainwarden.data.nvidia_smi import cells


def log(names, rows):
    lines = (",".join([str(START_US + round(seconds * 1e6)), *map(str, rest)]) for seconds, *rest in rows)
    return f"timestamp,{names}\n" + "".join(f"{line}\n" for line in lines)


def unnamed(gpus, sweeps, query=lambda: 0.002, sleep=1.0, start=0.0):
    """Rows as nvidia-smi times them, each holding its GPU's number as its reading."""
    rows, now = [], start
    for _ in range(sweeps):
        for gpu in range(gpus):
            rows.append((now, gpu))
            now += query()
        now += sleep
    return rows


def own_numbers(gpus, sweeps):
    return {str(gpu): [gpu] * sweeps for gpu in range(gpus)}


def test_sweeps_survive_a_lost_row_a_hole_and_a_step_back(tmp_path):
    rows = [(0, 5, 1), (1, 2, 2), (1.01, 5, 3), (900, 2, 4), (900.01, 5, 5), (1.5, 2, 6), (1.51, 5, 7)]
    reading = read_text(tmp_path, log("index,utilization.gpu", rows))
    assert reading.seconds() == [0, 1, 900, 1.5]
    assert reading.values() == {"2": [None, 2, 4, 6], "5": [1, 3, 5, 7]}


@pytest.mark.parametrize(
    ("column", "names"),
    [("uuid", ["GPU-b1e0-77", "GPU-09ac-12"]), ("pci.bus_id", ["00000000:CA:00.0", "00000000:18:00.0"])],
)
def test_named_gpus_are_numbered_as_they_appear(tmp_path, column, names):
    rows = [(0, names[0], 1), (0, names[1], 2), (1, names[1], 3), (2, names[0], 4), (2, names[1], 5)]
    assert read_text(tmp_path, log(f"{column},utilization.gpu", rows)).values() == {"0": [1, None, 4], "1": [2, 3, 5]}


def test_an_appended_run_on_another_card_is_still_one_gpu(tmp_path):
    rows = [(second, f"0000:{'31' if second >= 3 else 'CA'}:00.0", second) for second in range(6)]
    assert read_text(tmp_path, log("pci.bus_id,utilization.gpu", rows)).values() == {"0": [0, 1, 2, 3, 4, 5]}


def test_a_host_column_names_the_hosts(tmp_path):
    rows = [(second, host, 0, second + load) for second in (0, 1) for host, load in (("a", 10), ("b", 20))]
    reading = read_text(tmp_path, log("hostname,index,utilization.gpu", rows))
    assert (reading.values(host="a"), reading.values(host="b")) == ({"0": [10, 11]}, {"0": [20, 21]})
    assert not any(batch.host_is_file_name for batch in reading.batches)


@pytest.mark.parametrize("gpus", [1, 2, 3, 8, 16])
@pytest.mark.parametrize("sweeps", [1, 2, 3, 60])
@pytest.mark.parametrize("sleep", [0.1, 5])
def test_position_tells_gpus_apart(tmp_path, gpus, sweeps, sleep):
    reading = read_text(tmp_path, log("utilization.gpu", unnamed(gpus, sweeps, sleep=sleep)))
    assert (reading.values(), reading.notes) == (own_numbers(gpus, sweeps), [])


def test_slow_queries_do_not_cut_a_sweep(tmp_path):
    chance = random.Random(1)
    rows = unnamed(8, 100, lambda: chance.choices([0.001, 0.29, 0.9], [70, 29, 0.5])[0])
    assert read_text(tmp_path, log("utilization.gpu", rows)).values() == own_numbers(8, 100)


@pytest.mark.parametrize("sleep", [0.025, 0.1, 1])
def test_one_gpu_with_jitter_stalls_and_holes_is_one_gpu(tmp_path, sleep):
    chance = random.Random(2)
    rows = unnamed(1, 500, lambda: chance.choices([0.001, 0.004, 0.3, 600], [60, 30, 8, 2])[0], sleep)
    assert read_text(tmp_path, log("utilization.gpu", rows)).values() == own_numbers(1, 500)


def test_a_sweep_that_lost_a_row_is_not_given_to_the_wrong_gpus(tmp_path):
    rows = unnamed(4, 10)
    reading = read_text(tmp_path, log("utilization.gpu", rows[:17] + rows[18:-1]))
    assert reading.present() == own_numbers(4, 9) | {"3": [3] * 8}
    assert "3 damaged lines skipped (first: line 18: its sweep lacks a row" in reading.notes[0]


def test_a_damaged_reading_holds_its_place(tmp_path):
    rows = [(seconds, "oops" if gpu == 0 else gpu) for seconds, gpu in unnamed(3, 4)]
    assert read_text(tmp_path, log("utilization.gpu", rows)).values() == own_numbers(3, 4) | {"0": [None] * 4}


def test_appended_runs_may_differ_in_size(tmp_path):
    reading = read_text(tmp_path, log("utilization.gpu", unnamed(4, 10) + unnamed(2, 10, start=100)))
    assert reading.present() == own_numbers(4, 10) | own_numbers(2, 20)


def test_whole_seconds_make_the_count_a_guess(tmp_path):
    reading = read_text(tmp_path, log("utilization.gpu", unnamed(4, 10, lambda: 0)))
    assert reading.values() == own_numbers(4, 10)
    assert "rows that come 4 at a time" in reading.notes[0]


def test_uneven_groups_are_refused(tmp_path):
    rows = [(second, 0) for second in range(40) for _ in range(2 + second * 3 % 7)]
    with pytest.raises(InputError, match="cannot be told apart; add index"):
        read_text(tmp_path, log("utilization.gpu", rows))


@pytest.mark.parametrize("batch_rows", [97, 333])
@pytest.mark.parametrize("with_index", [True, False])
def test_no_sweep_is_cut_between_batches(tmp_path, monkeypatch, batch_rows, with_index):
    monkeypatch.setattr(cells, "BATCH_ROWS", batch_rows)
    rows = [(*row, row[1]) if with_index else row for row in unnamed(8, 100)]
    reading = read_text(tmp_path, log("utilization.gpu" + ",index" * with_index, rows))
    assert len(reading.batches) > 2
    assert (reading.values(), reading.notes) == (own_numbers(8, 100), [])
