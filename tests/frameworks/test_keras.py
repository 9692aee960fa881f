import pytest

from tests.frameworks.running import SCRIPTS, run_both_ways

pytestmark = pytest.mark.frameworks


def test_steps_and_the_time_in_each_callback(job):
    traces = run_both_ways(job, "with_keras.py", same_errors=False)
    assert (traces.steps(), traces.steps("eval")) == (list(range(10)), [5] * 3 + [10] * 3)
    measured = [traces.ms_per_step(name) for name in ("callback:SlowLogger", "callback:SlowStarter", "step")]
    assert measured == pytest.approx([200, 100, 300], rel=0.1)


def test_a_profile_that_yields_when_the_script_starts_its_own(job):
    environment = {"TRAINWARDEN_PROFILE_START_STEP": 3, "TRAINWARDEN_PROFILE_NUM_STEPS": 5}
    status, _, errors = job.run(
        command=[job.python, SCRIPTS / "with_keras.py", "own-profiler"], environment=environment
    )
    assert status == 0, errors
    assert job.traces.steps("step:profiled") == [3, 4]
    [ours], [theirs] = ((folder.rglob("*.xplane.pb")) for folder in (job.out / "profiles", job.folder / "theirs"))
    assert (ours.stat().st_size > 1000, theirs.stat().st_size > 1000) == (True, True)
