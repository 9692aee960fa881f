import json

import numpy as np
import pytest

from tests.data.reading import read
from tests.shared_data import DATA, needs_real_data
from trainwarden.core.errors import InputError
from trainwarden.core.signals import GPU_MEMORY_USED, GPU_POWER, GPU_UTIL

pytestmark = needs_real_data

LOGS = DATA / "nvidia-smi"
EXPECTED = json.loads((LOGS / "expected.json").read_text()) if LOGS.is_dir() else {}
FREE_TEXT = "4gpu-one-unused.txt"
HEADERLESS = "1gpu-long-pauses.csv"
ITS_COLUMNS = "timestamp,utilization.gpu,utilization.memory,memory.used,memory.total,temperature.gpu,power.draw"


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {FREE_TEXT}))
def test_a_real_log_gives_its_counts_and_means(name):
    expected = EXPECTED[name]
    reading = read(LOGS / name, columns=ITS_COLUMNS.split(",") if name == HEADERLESS else None)
    signal = GPU_MEMORY_USED if expected["util_mean"] is None else GPU_UTIL
    gpus, seconds = reading.present(signal), reading.seconds(signal)

    assert list(gpus) == [str(index) for index in range(expected["gpus"])]
    assert sum(map(len, gpus.values())) == expected["sample_rows"]
    assert len(seconds) == max(map(len, gpus.values()))
    # A sweep bears the time of its first row, so the last one ends a little later.
    assert max(seconds) - min(seconds) == pytest.approx(expected["duration_s"], abs=0.5)
    assert np.median(np.diff(seconds)) == pytest.approx(expected["median_interval_s"], abs=0.01)
    damaged = expected["unreadable_lines"]
    assert [note.split(": ")[1][:22] for note in reading.notes] == [f"{damaged} damaged line skipped"] * bool(damaged)
    if expected["util_mean"] is None:
        assert GPU_UTIL not in reading.signals
        return
    assert np.concatenate(list(gpus.values())).mean() == pytest.approx(expected["util_mean"], abs=0.006)
    assert [np.mean(gpu) for gpu in gpus.values()] == pytest.approx(expected["util_mean_per_gpu"], abs=0.006)
    if expected["median_power_w_util_under_5"]:
        util, power = (np.concatenate(list(reading.present(each).values())) for each in (GPU_UTIL, GPU_POWER))
        assert np.median(power[util < 5]) == pytest.approx(expected["median_power_w_util_under_5"], abs=0.06)


def test_the_log_without_a_header_shows_its_first_line():
    first = (LOGS / HEADERLESS).read_text().splitlines()[0]
    with pytest.raises(InputError, match="--columns") as refusal:
        read(LOGS / HEADERLESS)
    assert first in str(refusal.value)


def test_free_text_is_refused():
    with pytest.raises(InputError, match=r"unknown format, beginning .*expected nvidia-smi's CSV or table"):
        read(LOGS / FREE_TEXT)
