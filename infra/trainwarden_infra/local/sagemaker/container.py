"""One instance of a Processing job: its entry point as a real process, in lock step with the virtual clock."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trainwarden_infra.local.account import PATIENCE_S, Json, LocalCloudError
from trainwarden_infra.local.child_clock import ASLEEP, TURNS_VARIABLE
from trainwarden_infra.local.isolation import Connections

_ROOT = "/opt/ml/"
_MAX_EXIT_MESSAGE_BYTES = 1024


@dataclass(frozen=True)
class Machine:
    """What stands in for the image and the instance."""

    python: Path
    folder: Path
    connections: Connections


class Container:
    """Runs only while it has the turn. It gives the turn back by sleeping on its clock, or by ending."""

    def __init__(self, machine: Machine, job: Json, host: str, hosts: list[str]) -> None:
        self._machine = machine
        self._job = job
        self._folder: Path = machine.folder / job["ProcessingJobName"] / host
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = 0
        self.wakes_at: float | None = None  # None while it has the turn, and when it has ended
        self.path(f"{_ROOT}output").mkdir(parents=True)
        self.path(f"{_ROOT}config").mkdir()
        self.path(f"{_ROOT}config/processingjobconfig.json").write_text(json.dumps(job))
        self.path(f"{_ROOT}config/resourceconfig.json").write_text(json.dumps({"current_host": host, "hosts": hosts}))

    @property
    def exit_status(self) -> int | None:
        """As a container's: 128 and the signal's number when one ended it."""
        status = self._process.returncode if self._process else None
        return 128 - status if status is not None and status < 0 else status

    @property
    def log(self) -> str:
        file = self._folder / "log"
        return file.read_text(errors="replace") if file.exists() else ""

    @property
    def exit_message(self) -> str:
        file = self.path(f"{_ROOT}output/message")
        return file.read_bytes()[:_MAX_EXIT_MESSAGE_BYTES].decode(errors="ignore") if file.exists() else ""

    def path(self, container_path: str) -> Path:
        return Path(self._mapped(container_path))

    def download_inputs(self) -> None:
        """Under the job's role, so a missing permission or object raises."""
        s3 = self._machine.connections.client("s3", self._job["RoleArn"])
        for source in (each["S3Input"] for each in self._job.get("ProcessingInputs", [])):
            if source["S3DataType"] != "S3Prefix" or source.get("S3InputMode", "File") != "File":
                raise LocalCloudError(f"the local cloud takes only S3Prefix inputs in File mode: {source}")
            bucket, _, prefix = source["S3Uri"].removeprefix("s3://").partition("/")
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
            keys = [each["Key"] for page in pages for each in page.get("Contents", []) if each["Key"][-1] != "/"]
            if not keys:
                raise FileNotFoundError(f"No S3 objects found under S3 URL {source['S3Uri']}")
            for key in keys:
                below = key.removeprefix(prefix)
                name = below.lstrip("/") if prefix.endswith("/") or below[:1] == "/" else key[prefix.rfind("/") + 1 :]
                file = self.path(source["LocalPath"]) / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(s3.get_object(Bucket=bucket, Key=key)["Body"].read())

    def start(self) -> None:
        """The process has the first turn."""
        specification = self._job["AppSpecification"]
        if "ContainerEntrypoint" not in specification:
            raise LocalCloudError("the local cloud pulls no image, so a Processing job needs a ContainerEntrypoint")
        command = specification["ContainerEntrypoint"] + specification.get("ContainerArguments", [])
        own = {name: self._mapped(value) for name, value in self._job.get("Environment", {}).items()}
        self._turns, childs_end = socket.socketpair()
        self._turns.settimeout(PATIENCE_S)
        environment = own | self._machine.connections.bare_environment(self._job["RoleArn"], own.get("PYTHONPATH", ""))
        environment |= {
            "PATH": f"{self._link_python()}{os.pathsep}{environment['PATH']}",
            "PYTHONUNBUFFERED": "1",
            TURNS_VARIABLE: str(childs_end.fileno()),
        }
        with childs_end, (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [self._mapped(word) for word in command],
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[childs_end.fileno()],
                start_new_session=True,
            )
        self._wait_for_turn_to_end(self._process)

    def give_turn(self) -> None:
        """Returns when the process sleeps again or has ended."""
        if self._process is None or self._turns.fileno() < 0:
            return
        self._turn = (self._turn + 1) % 256
        self.wakes_at = None
        with contextlib.suppress(ConnectionError):
            self._turns.sendall(bytes([self._turn]))
        self._wait_for_turn_to_end(self._process)

    def send_signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def kill(self) -> None:
        """Safe from any thread, also while the process has the turn."""
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self) -> None:
        self.kill()
        if self._process:
            self._turns.close()

    def _wait_for_turn_to_end(self, process: subprocess.Popen[bytes]) -> None:
        try:
            with contextlib.suppress(ConnectionError):
                while report := self._turns.recv(ASLEEP.size):
                    turn, deadline = ASLEEP.unpack(report)
                    if turn == self._turn:
                        self.wakes_at = deadline
                        return
            process.wait(PATIENCE_S)
        except (TimeoutError, subprocess.TimeoutExpired):
            name = self._job["ProcessingJobName"]
            raise LocalCloudError(f"{name} neither sleeps on its clock nor ends:\n{self.log[-4000:]}") from None

    def _link_python(self) -> Path:
        # A script, because a symbolic link would take Python out of its virtual environment.
        folder = self._folder / "bin"
        folder.mkdir()
        for name in ("python", "python3"):
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(self._machine.python))} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def _mapped(self, text: str) -> str:
        return text.replace(_ROOT, f"{self._folder}{_ROOT}")
