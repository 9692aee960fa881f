from dataclasses import replace

import pytest

from tests.fakes import make_job
from trainwarden.core.jobs import JobKey, Run
from trainwarden.core.metrics import METRIC_NAMES, MetricsUnavailableError, metrics_of, read_points
from trainwarden.data.live.metric_source import PointReader
from trainwarden_infra.local import LocalCloud


@pytest.fixture
def cloud():
    with LocalCloud() as cloud:
        yield cloud


def record_calls(cloud):
    calls = []
    cloud.intercept("cloudwatch", "GetMetricData", lambda call: calls.append(len(call.params["MetricDataQueries"])))
    return calls


def test_many_jobs_share_calls_of_500_metrics(cloud):
    jobs = [replace(make_job(Run(cloud.now)), key=JobKey(f"job-{number}", 1)) for number in range(130)]
    for number, job in enumerate(jobs):
        cloud.metrics.put(job.name, "algo-1", "GPUUtilization", cloud.now - 120, number)
    calls, reader = record_calls(cloud), PointReader(cloud.client("cloudwatch"))
    reader.prefetch(jobs, cloud.now)
    for number, job in enumerate(jobs):
        points = reader.read(metrics_of(job), cloud.now - 600, cloud.now, 60)
        assert [values for values in points.values() if values] == [{cloud.now - 120: number}]
    assert calls == [500, 150]


def test_every_page_is_read(cloud):
    metrics = metrics_of(make_job(Run(cloud.now), hosts=2))
    minutes = range(int(cloud.now) - 1800, int(cloud.now) - 60, 60)
    for metric in metrics:
        for minute in minutes:
            cloud.metrics.put("job", metric.host, METRIC_NAMES[metric.signal], minute, 7)
    calls, cloud.metrics.page_size = record_calls(cloud), 40
    points = read_points(cloud.client("cloudwatch"), metrics, cloud.now - 3600, cloud.now)
    assert points == {metric: dict.fromkeys(minutes, 7) for metric in metrics}
    assert len(calls) > 5


@pytest.mark.parametrize("status", ["InternalError", "Forbidden", "PartialData"])
def test_an_incomplete_answer_is_not_taken_for_silence(cloud, status):
    result = {"Id": "m0", "Timestamps": [], "Values": [], "StatusCode": status}
    cloud.intercept("cloudwatch", "GetMetricData", lambda call: {"MetricDataResults": [result]})
    with pytest.raises(MetricsUnavailableError, match=status):
        read_points(cloud.client("cloudwatch"), metrics_of(make_job(Run(cloud.now))), cloud.now - 600, cloud.now)


def test_a_cpu_instance_is_not_asked_about_gpus():
    signals = {metric.signal for metric in metrics_of(make_job(Run(0), "ml.c5.xlarge"))}
    assert signals == {"cpu.util", "memory.used_pct", "disk.used_pct"}
