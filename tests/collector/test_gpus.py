"""The bundle's own nvidia-ml-py, against a stand-in for NVIDIA's library."""

import math

import pytest

from tests.collector import nvml

SCRIPT = "import time, trainwarden\nwith trainwarden.step(): time.sleep(0.6)"


def sample(job, utilization, environment=None, **options):
    variables = (
        nvml.stand_in(job.folder, utilization, **options) | {"TRAINWARDEN_INTERVAL_MS": 50} | (environment or {})
    )
    assert job.run(SCRIPT, environment=variables) == (0, "", "")
    traces = job.traces
    rows = {signal: rows[-1] for signal, rows in traces.readings.items() if signal.startswith("gpu.")}
    return traces, {signal: [None if math.isnan(value) else value for value in row] for signal, row in rows.items()}


def test_every_reading(job):
    traces, readings = sample(job, [87, 0], xid=79)
    assert readings == {
        "gpu.util": [87, 0],
        "gpu.memory_activity": [7, 7],
        "gpu.memory_used": [30720] * 2,
        "gpu.memory_total": [81920] * 2,
        "gpu.power": [312] * 2,
        "gpu.power_limit": [700] * 2,
        "gpu.temperature": [61] * 2,
        "gpu.throttle": [0x44] * 2,
        "gpu.ecc_errors": [2] * 2,
    }
    assert traces.of("gpu-error") == [{"rank": None, "gpu": "1", "xid": 79}]
    assert traces.of("collector")[0]["gpus"] == {"0": "Stand-in", "1": "Stand-in"}


def test_what_a_device_does_not_report_is_missing_never_zero(job):
    traces, readings = sample(job, [50, -nvml.NOT_SUPPORTED, -nvml.NO_PERMISSION, -nvml.GPU_IS_LOST, -nvml.UNKNOWN])
    assert readings["gpu.util"] == [50, None, None, None, None]
    assert readings["gpu.memory_used"] == [30720, 30720, None, None, None]
    assert traces.of("gpu-error") == [{"rank": None, "gpu": "3", "lost": True}]


@pytest.mark.parametrize(
    "options",
    [{"init_error": nvml.DRIVER_NOT_LOADED}, {"environment": {"TRAINWARDEN_GPUS": "off"}}],
    ids=["no driver", "off"],
)
def test_with_no_driver_the_rest_is_still_sampled(job, options):
    traces, readings = sample(job, [50], **options)
    assert (readings, len(traces.readings["cpu.util"]) > 0) == ({}, True)


@pytest.mark.parametrize(("job_name", "devices"), [(None, ("1", "3")), ("paid-for", ("0", "1", "2", "3"))])
def test_on_a_shared_machine_only_the_visible_gpus_count(job, job_name, devices):
    traces, _ = sample(job, [1, 2, 3, 4], {"CUDA_VISIBLE_DEVICES": "1,GPU-3abc", "TRAINING_JOB_NAME": job_name})
    assert traces.devices["gpu.util"] == devices
