"""A process's connection to its host's sampler. The first to find none starts one. Sending never blocks."""

from __future__ import annotations

import _socket
import _thread
import fcntl
import os
import sys
import time

from trainwarden.collector import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LISTENER_FD = 3
# Set for the sampler, which must not attach to itself.
IS_SAMPLER = "TRAINWARDEN_IS_SAMPLER"

_MOST_CONNECTIONS = 4
_MOST_UNSENT_BYTES = 4 * 1024 * 1024
_ELECTION_S = 1.0
# A script may have restored SIGPIPE's default, which would kill it.
_NO_SIGNAL = getattr(_socket, "MSG_NOSIGNAL", 0)
_START = "import sys; sys.path[0] = sys.argv[1]; from trainwarden.collector.sampler.main import main; main(sys.argv[2])"
_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# Taken before `boot` wraps it.
_waitpid = os.waitpid


class Link:
    def __init__(self, out: str, hello: dict[str, Any]) -> None:
        self.folder = ""
        # Sent first on every connection, so that a new sampler learns all that a killed one knew.
        self.hello = hello
        self._out = out
        self._socket: _socket.socket | None = None
        self._identity: object = None
        self._connections = 0
        self._waiting: list[bytes] = []
        self._unsent = b""
        self._received = bytearray()
        self._lock = _thread.allocate_lock()

    @property
    def is_connected(self) -> bool:
        return self._socket is not None

    @property
    def is_drained(self) -> bool:
        return not self._unsent and not self._waiting

    def connect(self) -> None:
        """Raises OSError if there is no sampler and none can be started."""
        self._connections += 1
        if self._connections > _MOST_CONNECTIONS:
            raise OSError("the sampler keeps dying")
        deadline = time.monotonic() + _ELECTION_S
        while True:
            self.folder = wire.private_folder(self._out)
            try:
                connection = _connect_or_start(self.folder)
                break
            except (BlockingIOError, FileNotFoundError):
                # Another process is starting the sampler, or the last one is clearing up.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)
        self._identity = wire.identity(connection.fileno())
        self._unsent, self._received, self._socket = wire.pack(self.hello), bytearray(), connection
        self.exchange()

    def send(self, message: dict[str, Any]) -> bool:
        """Queues it for the next exchange. Returns False if too much is waiting already."""
        if len(self._unsent) + sum(map(len, self._waiting)) > _MOST_UNSENT_BYTES:
            return False
        self._waiting.append(wire.pack(message))
        return True

    def exchange(self, listen: bool = False) -> list[dict[str, Any]]:
        """Sends what the socket takes, and returns what has come. Safe from any thread and from a signal handler."""
        if not self._lock.acquire(False):
            return []
        try:
            if self._socket is not None:
                self._transfer(self._socket, listen)
        except BlockingIOError:
            pass
        except OSError:
            self.close()
        finally:
            messages = wire.unpack(self._received) if listen else []
            self._lock.release()
        return messages

    def close(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None and self._is_ours(connection):
            connection.close()
        elif connection is not None:
            connection.detach()

    def _is_ours(self, connection: _socket.socket) -> bool:
        return wire.identity(connection.fileno()) == self._identity

    def _transfer(self, connection: _socket.socket, listen: bool) -> None:
        if not self._is_ours(connection):
            raise ConnectionResetError
        # Listening comes first: it notices a dead sampler before a message is spent on it.
        try:
            while listen:
                received = connection.recv(65536)
                if not received:
                    raise ConnectionResetError
                self._received += received
        except BlockingIOError:
            pass
        while not self.is_drained:
            self._unsent = self._unsent or self._waiting.pop(0)
            self._unsent = self._unsent[connection.send(self._unsent, _NO_SIGNAL) :]


def _connect_or_start(folder: str) -> _socket.socket:
    path = os.path.join(folder, wire.SOCKET)
    lock = os.open(folder, os.O_RDONLY)
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        connection.setblocking(False)
        try:
            connection.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            _start_sampler(folder, path)
            connection.connect(path)
    except BaseException:
        connection.close()
        raise
    finally:
        # Closing alone would not release it if another thread has forked meanwhile.
        fcntl.flock(lock, fcntl.LOCK_UN)
        os.close(lock)
    return connection


def _start_sampler(folder: str, path: str) -> None:
    """The socket is made here and handed over, so nobody waits for the sampler's Python to start."""
    if os.path.exists(path):
        os.unlink(path)
    listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    handed_over = fcntl.fcntl(listener.fileno(), fcntl.F_DUPFD_CLOEXEC, LISTENER_FD + 1)
    try:
        listener.bind(path)
        listener.listen(1024)
        # Holding the job's pipes open would keep their readers waiting.
        files: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]
        files.append((os.POSIX_SPAWN_DUP2, handed_over, LISTENER_FD))
        # The user's own modules must not stand in for the standard library's.
        kept = ("PYTHONHOME", "PYTHONUSERBASE")
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON") or k in kept or _is_clock(k)}
        # Through a shell that exits at once, so that the sampler is no child for the job to wait for.
        command = ["sh", "-c", '"$@" &', "sh", sys.executable, "-c", _START, _PACKAGE_ROOT, folder]
        shell = os.posix_spawn("/bin/sh", command, {**environment, IS_SAMPLER: "1"}, file_actions=files, setpgroup=0)
    finally:
        os.close(handed_over)
        listener.close()
    try:
        _waitpid(shell, 0)
    except ChildProcessError:
        return


def _is_clock(name: str) -> bool:
    """A clock other than the system's is found on the path."""
    return name == "PYTHONPATH" and "TRAINWARDEN_CLOCK" in os.environ
