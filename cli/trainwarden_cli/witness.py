"""Tells a signal that was sent to this process alone from one that the command has received too."""

import resource
import signal
import subprocess
from collections.abc import Collection

# A scheduler signals a job's processes one after another.
_SAME_MOMENT_S = 0.1


class Witness:
    """An idle process beside the command. Ctrl-C, a kill of the group and a scheduler all reach it, and it dies."""

    def __init__(self, numbers: Collection[signal.Signals]) -> None:
        self._numbers = numbers
        self._process = self._start()

    def also_got(self, number: int) -> bool:
        if self._process is None:
            return False
        try:
            status = self._process.wait(_SAME_MOMENT_S)
        except subprocess.TimeoutExpired:
            return False
        self.close()
        self._process = self._start()
        return status == -number

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _start(self) -> subprocess.Popen[bytes] | None:
        def prepare() -> None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in self._numbers:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

        try:
            # It also ends when this process does, and its input with it.
            quiet = subprocess.DEVNULL
            return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, preexec_fn=prepare)
        except OSError:
            return None
