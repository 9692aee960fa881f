"""In-memory stand-ins for tests that make thousands of reads, and Debugger's record format."""

import io
import json

from trainwarden.core.hardware import instance_types
from trainwarden.core.jobs import Job, JobKey
from trainwarden.core.times import utc
from trainwarden.data.stores import Entry


def make_job(run, instance_type="ml.g5.12xlarge", hosts=1, **fields):
    arn = "arn:aws:sagemaker:us-east-1:123456789012:training-job/job"
    described = {"status": "InProgress", "secondary_status": "Training", "modified": run.start, "runs": (run,)}
    resources = {
        "instance_count": hosts,
        "instance_types": (instance_type,),
        "hardware": instance_types()[instance_type],
    }
    return Job(JobKey("job", int(run.start - 120) * 1000), arn, **described | resources | fields)


class MemoryStore:
    """Each object appears at its own time."""

    def __init__(self):
        self.now = float("inf")
        self.objects = {}
        self.opened = []
        self.listed = 0

    def put(self, key, body, at=0.0):
        self.objects[key] = (at, body)

    def entries(self, folder="", after=""):
        for key in self._visible(folder):
            if key > after:
                self.listed += 1
                yield Entry(key, len(self.objects[key][1]))

    def folders(self, folder=""):
        return sorted({key[len(folder) :].split("/")[0] for key in self._visible(folder) if "/" in key[len(folder) :]})

    def open(self, key):
        self.opened.append(key)
        return io.BytesIO(self.objects[key][1])

    def _visible(self, folder):
        return sorted(key for key, (at, _) in self.objects.items() if at <= self.now and key.startswith(folder))


class MemoryPoints:
    """Stands in for a PointReader."""

    def __init__(self):
        self.now = float("inf")
        self.points = {}
        self.reads = 0

    def put(self, host, signal, minute, total, at=0.0):
        self.points.setdefault((host, signal), {})[int(minute)] = (at, total)

    def read(self, metrics, start, end, period):
        self.reads += 1
        return {
            metric: {
                minute: total
                for minute, (at, total) in self.points.get((metric.host, metric.signal), {}).items()
                if at <= self.now and start <= minute < end
            }
            for metric in metrics
        }


def debugger_file(host, minute, samples):
    """The key under profiler-output/ and the body of one host's minute."""
    dimensions = {"gpu.util": ("gpu", "GPUUtilization"), "cpu.util": ("cpu", "CPUUtilization")}
    lines = [
        json.dumps(
            {
                "Type": kind,
                "Name": f"{kind}{device}",
                "Dimension": dimension,
                "Value": value,
                "NodeId": host,
                "Timestamp": time / 1e6,
            }
        )
        for series in samples
        for kind, dimension in [dimensions[series.signal]]
        for time, row in zip(series.times.tolist(), series.values.tolist(), strict=True)
        for device, value in zip(series.devices, row, strict=True)
    ]
    return f"system/incremental/{utc(minute):%Y%m%d%H}/{minute:.0f}.{host}.json", "\n".join([*lines, ""]).encode()
