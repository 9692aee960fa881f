"""One Lambda execution environment: AWS's own runtime client in a process that sees only the function's zip."""

import functools
import hashlib
import io
import json
import queue
import shutil
import subprocess
import tempfile
import threading
import time
import uuid
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainwarden_infra.local.account import PATIENCE_S, LocalCloudError
from trainwarden_infra.local.server import HOST, HttpReply, HttpRequest, LoopbackServer

_RUNTIME_MODULES = ("awslambdaric", "runtime_client", "simplejson", "snapshot_restore_py")
_FIND_MODULES = "import importlib.util, sys\nfor name in sys.argv[1:]: print(importlib.util.find_spec(name).origin)"
_MAX_UNPACKED_BYTES = 250 * 2**20


@dataclass(frozen=True)
class Outcome:
    payload: Any  # the handler's result, or errorType and errorMessage
    failed: bool


def link_runtime(python: Path, folder: Path) -> None:
    """Fills a folder with that Python's runtime client and what it imports, and with nothing else that is installed."""
    folder.mkdir()
    for source in _runtime_sources(python):
        (folder / source.name).symlink_to(source)


@functools.cache
def _runtime_sources(python: Path) -> list[Path]:
    found = subprocess.run(
        [python, "-c", _FIND_MODULES, *_RUNTIME_MODULES], capture_output=True, text=True, check=False
    )
    if found.returncode:
        raise LocalCloudError(f"{python} lacks awslambdaric, which trainwarden[local] installs")
    origins = map(Path, found.stdout.splitlines())
    return [origin.parent if origin.name == "__init__.py" else origin for origin in origins]


def unpack(code: bytes, cache: Path) -> Path:
    """Unpacks a zip once for all who share the cache, which also keeps its compiled modules."""
    folder = cache / hashlib.sha256(code).hexdigest()
    if not folder.exists():
        with zipfile.ZipFile(io.BytesIO(code)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                raise LocalCloudError(f"Unzipped size must be smaller than {_MAX_UNPACKED_BYTES} bytes")
            partial = Path(tempfile.mkdtemp(dir=cache))
            archive.extractall(partial)
        try:
            partial.rename(folder)
        except OSError:  # another process was first
            shutil.rmtree(partial)
    return folder


class Sandbox:
    """Serves Lambda's runtime API to one process, one invocation at a time."""

    def __init__(self, python: Path, handler: str, code: Path, environment: Mapping[str, str], logs: Path) -> None:
        self.usable = True
        self._invocations: queue.SimpleQueue[HttpReply] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._initialised = threading.Event()
        self._server = LoopbackServer(self._answer)
        self._log_file = logs / f"{uuid.uuid4()}.log"
        self._log_offset = 0
        with self._log_file.open("wb") as log:
            # -S leaves site-packages off the path, and with it the development environment.
            self._process = subprocess.Popen(
                [python, "-S", "-m", "awslambdaric", handler],
                cwd=code,
                env={**environment, "AWS_LAMBDA_RUNTIME_API": f"{HOST}:{self._server.port}"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=self._report_exit, daemon=True).start()

    def wait_until_initialised(self) -> None:
        if not self._initialised.wait(PATIENCE_S):
            raise LocalCloudError(f"a Lambda function hangs while it starts:\n{self.new_log()}")

    def begin(self, request_id: str, function_arn: str, event: object, timeout_s: float) -> None:
        headers = {
            "Content-Type": "application/json",
            "Lambda-Runtime-Aws-Request-Id": request_id,
            "Lambda-Runtime-Invoked-Function-Arn": function_arn,
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + timeout_s) * 1000)),
        }
        self._invocations.put(HttpReply(200, headers, json.dumps(event).encode()))

    def finish(self, timeout_s: float) -> Outcome:
        try:
            return self._outcomes.get(timeout=timeout_s)
        except queue.Empty:
            self.usable = False
            return _fault("Sandbox.Timedout", f"Task timed out after {timeout_s:.2f} seconds")

    def new_log(self) -> str:
        with self._log_file.open("rb") as log:
            log.seek(self._log_offset)
            text = log.read()
        self._log_offset += len(text)
        # The runtime ends the lines of one log record with a carriage return.
        return text.decode(errors="replace").replace("\r", "\n")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._invocations.put(HttpReply(410))
        self._server.close()

    def _answer(self, request: HttpRequest) -> HttpReply:
        if request.target.endswith("/invocation/next"):
            self._initialised.set()
            return self._invocations.get()
        if request.target.endswith("/init/error"):
            self.usable = False
        self._outcomes.put(Outcome(json.loads(request.body or b"null"), failed=request.target.endswith("/error")))
        return HttpReply(202)

    def _report_exit(self) -> None:
        status = self._process.wait()
        self.usable = False
        self._outcomes.put(_fault("Runtime.ExitError", f"Runtime exited with error: exit status {status}"))
        self._initialised.set()


def _fault(error_type: str, message: str) -> Outcome:
    return Outcome({"errorType": error_type, "errorMessage": message}, failed=True)
