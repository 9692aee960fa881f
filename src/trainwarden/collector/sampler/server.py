"""The sampler's end of the host's socket."""

from __future__ import annotations

import fcntl
import os
import selectors
import shutil
import socket
from contextlib import suppress
from typing import Any, Iterator

from trainwarden.collector import wire
from trainwarden.collector.sampler.processes import Process


class Peer:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.received = bytearray()
        self.process: Process | None = None

    def send(self, kind: str, **fields: Any) -> None:
        with suppress(OSError):
            self.connection.send(wire.pack({"kind": kind, **fields}))


class Server:
    def __init__(self, listener: socket.socket, folder: str) -> None:
        self.peers: list[Peer] = []
        self._listener = listener
        self._folder = folder
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def receive(self, timeout_s: float) -> Iterator[tuple[Peer, dict[str, Any]]]:
        """Waits for messages. A peer's last is of the kind "closed"."""
        for key, _ in self._selector.select(max(timeout_s, 0.0)):
            if key.data is None:
                self._accept()
                continue
            peer = key.data
            try:
                received = peer.connection.recv(1 << 18)
            except BlockingIOError:
                continue
            except OSError:
                received = b""
            peer.received += received
            yield from ((peer, message) for message in wire.unpack(peer.received))
            if not received:
                self._selector.unregister(peer.connection)
                peer.connection.close()
                self.peers.remove(peer)
                yield peer, {"kind": "closed"}

    def close_unless_called(self) -> bool:
        """Under the lock of the election, so that a new process either reaches this sampler or starts the next."""
        with suppress(OSError):
            lock = os.open(self._folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if self._accept():
                    return False
                os.unlink(os.path.join(self._folder, wire.SOCKET))
                self._listener.close()
            finally:
                os.close(lock)
        return True

    def clear_folder(self) -> None:
        """Unless the next sampler has moved in."""
        with suppress(OSError):
            fcntl.flock(os.open(self._folder, os.O_RDONLY), fcntl.LOCK_EX)
            if not os.path.exists(os.path.join(self._folder, wire.SOCKET)):
                shutil.rmtree(self._folder, ignore_errors=True)

    def _accept(self) -> bool:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return False
        connection.setblocking(False)
        self.peers.append(Peer(connection))
        self._selector.register(connection, selectors.EVENT_READ, self.peers[-1])
        return True
