"""Opens a source as runs of windows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainwarden.core.aws import AWS_ERRORS, Clients, error_line
from trainwarden.core.clock import Clock
from trainwarden.core.errors import InputError
from trainwarden.core.jobs import JOB_NAME, Job, Run
from trainwarden.core.metrics import MetricsUnavailableError
from trainwarden.core.sagemaker import describe_job, with_hardware
from trainwarden.core.text import printable
from trainwarden.core.times import spoken_duration
from trainwarden.data.files import read_files
from trainwarden.data.live.feed import Feed, Origins
from trainwarden.data.live.metric_source import PointReader, period_kept
from trainwarden.data.model import Window
from trainwarden.data.notes import Notes
from trainwarden.data.recording import Recording, spool
from trainwarden.data.stores import S3Store
from trainwarden.data.windows import WINDOW_S

JOB_SCHEME = "sagemaker://"

# Told the stage's name, and how much of it is done out of how much.
Progress = Callable[[str, float, float], None]
Runs = Iterator[tuple[Run, Iterator[Window]]]


@dataclass(frozen=True)
class Request:
    source: str
    notes: Notes
    clock: Clock
    clients: Callable[[], Clients]
    progress: Progress
    columns: Sequence[str] | None = None

    @property
    def is_job(self) -> bool:
        return self.source.lower().startswith(JOB_SCHEME)

    @property
    def name(self) -> str:
        if self.is_job:
            return self.source[len(JOB_SCHEME) :].rstrip("/")
        path = Path(self.source) if "://" in self.source else Path(self.source).absolute()
        return printable(re.sub(r"(?i)(?<=.)(\.(csv|tsv|log|txt|json|twc))?(\.gz)?$", "", path.name, count=1))


def open_runs(request: Request) -> Runs:
    return _job_runs(request) if request.is_job else _file_runs(request)


def _file_runs(request: Request) -> Runs:
    with spool() as scratch:
        recording = Recording(request.name, scratch, request.notes)
        for batch in read_files(
            request.source,
            request.notes,
            columns=request.columns,
            s3=lambda: request.clients().s3,
            progress=lambda done, total: request.progress("Reading", done, total),
        ):
            recording.add(batch)
        yield recording.run, recording.windows()


def _job_runs(request: Request) -> Runs:
    if not re.fullmatch(JOB_NAME, request.name):
        raise InputError(f"{printable(request.source)}: a job's name has 1 to 63 letters, digits and hyphens")
    try:
        clients = request.clients()
        job = describe_job(clients, request.name)
        if job is None:
            raise InputError(f"{request.source}: no such training job in {clients.sagemaker.meta.region_name}")
        job = with_hardware(clients, job)
    except AWS_ERRORS as error:
        raise InputError(f"{request.source}: {error_line(error)}") from error
    if not job.runs:
        raise InputError(f"{request.source}: the job has not trained; its status is {job.secondary_status}")
    now = request.clock.now()
    for run in job.runs:
        yield run, _job_windows(request, clients, job, run, now)


def _job_windows(request: Request, clients: Clients, job: Job, run: Run, now: float) -> Iterator[Window]:
    """The evaluator's own feed, advanced until it has nothing more."""
    chunks, debugger = (
        S3Store(clients.s3, uri) if uri and uri.startswith("s3://") else None
        for uri in (job.traces_uri, job.debugger_uri)
    )
    origins = Origins(PointReader(clients.cloudwatch), chunks, debugger)
    window_s = period_kept(now - run.start)
    if window_s > WINDOW_S:
        remark = f"keeps only one point every {spoken_duration(window_s)} for a job of this age"
        request.notes.say("CloudWatch", remark)
    feed = Feed(job, run, origins, request.notes, window_s)
    try:
        yield from feed.advance(now)
        while feed.is_behind:
            yield from feed.advance(now)
    except (*AWS_ERRORS, MetricsUnavailableError) as error:
        raise InputError(f"{request.source}: {error_line(error)}") from error
