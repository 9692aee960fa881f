"""Holds the virtual clock back for a real collector, which would otherwise seem to have gone silent."""

from collections.abc import Iterable

from trainwarden.collector import settings
from trainwarden.collector.chunks import FOLDER, SUFFIX
from trainwarden.data.stores import split_s3_uri
from trainwarden_infra.local.cloud import LocalCloud
from trainwarden_infra.local.iam import Call
from trainwarden_infra.local.sagemaker.training import TrainingJob
from trainwarden_infra.local.sagemaker.training_container import TrainingContainer

# A chunk ends a second before it is sent, and its key holds whole seconds.
_LAG_S = 2


def keep_pace(cloud: LocalCloud, job: TrainingJob) -> None:
    """From now on, a step lasts until each host of the attached job has written the chunk that is due, or has ended."""
    pacer = _Pacer(job)
    cloud.intercept("s3", "PutObject", pacer.note_upload, after=True, role=job.request["RoleArn"])
    cloud.each_step(pacer.wait)


class _Pacer:
    def __init__(self, job: TrainingJob) -> None:
        self._job = job
        self._environment = job.request["Environment"]
        self._flush_s = int(self._environment.get(settings.FLUSH_S, settings.NUMBERS[settings.FLUSH_S][0]))
        self._uploaded: list[str] = []
        self._started_at: dict[TrainingContainer, float] = {}

    def note_upload(self, call: Call) -> None:
        prefix = split_s3_uri(self._environment[settings.TRACES])[1].rstrip("/")
        if (key := call.params["Key"]).startswith(f"{prefix}/{self._job.name}/{FOLDER}"):
            self._uploaded.append(key)

    def wait(self, now: float) -> None:
        for container in self._job.containers if self._job.secondary_status == "Training" else []:
            self._wait_for(container, now)

    def _wait_for(self, container: TrainingContainer, now: float) -> None:
        if container not in self._started_at:
            # The sampler counts from its first look at the clock, which must not be at a later step.
            container.wait_until(lambda: container.has_read_clock, "sampler")
            self._started_at[container] = now
        # The last chunk may be from any moment at which the clock stood, also one inside this step.
        if (overdue := now - self._flush_s) >= self._started_at[container]:
            container.wait_until(lambda: self._latest_end(container) + _LAG_S > overdue, "trace chunk")

    def _latest_end(self, container: TrainingContainer) -> int:
        keys: Iterable[str] = self._uploaded
        if synced := self._environment.get(settings.SYNCED):
            keys = map(str, container.path(synced).rglob(f"*{SUFFIX}"))
        names = (key.removesuffix(SUFFIX).split("/")[-2:] for key in keys)
        return max((int(file.split("_")[1]) for writer, file in names if f"_{container.host}_" in writer), default=0)
