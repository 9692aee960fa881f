"""An HTTP server on the loopback interface that keeps connections alive, which moto's own does not."""

import contextlib
import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any

HOST = "127.0.0.1"


@dataclass(frozen=True)
class HttpRequest:
    method: str
    target: str  # the path and the query, still percent-encoded
    headers: Mapping[str, str]  # names in lower case
    body: bytes


@dataclass(frozen=True)
class HttpReply:
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""


class LoopbackServer:
    """Answers each connection in a thread of its own, on a free port."""

    def __init__(self, answer: Callable[[HttpRequest], HttpReply]) -> None:
        self.answer = answer
        self._listener = socket.create_server((HOST, 0), backlog=128)
        self.port: int = self._listener.getsockname()[1]
        self._connections: set[socket.socket] = set()
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self._closing = True
        # Closing a socket does not wake a thread that waits in accept() on every system; a connection does.
        with socket.create_connection((HOST, self.port)):
            self._acceptor.join()
        self._listener.close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self._closing:
            with contextlib.suppress(ConnectionError):
                connection, address = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        # A client may be killed at any moment.
        with connection, contextlib.suppress(OSError):
            _Connection(connection, address, self)  # type: ignore[arg-type]
        self._connections.discard(connection)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: LoopbackServer  # type: ignore[assignment]

    def _respond(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        chunked = "chunked" in headers.pop("transfer-encoding", "")
        body = self._read_chunks() if chunked else self._read(int(headers.get("content-length", 0)))
        reply = self.server.answer(HttpRequest(self.command, self.path, headers, body))

        sent = {name.lower(): value for name, value in reply.headers.items()}
        if self.command != "HEAD" or "content-length" not in sent:
            sent["content-length"] = str(len(reply.body))
        lines = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
        head = f"HTTP/1.1 {reply.status} {self.responses[reply.status][0]}\r\n{lines}\r\n".encode("latin-1")
        self.wfile.write(head if self.command == "HEAD" else head + reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _respond  # noqa: N815

    def _read(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionAbortedError
        return data

    def _read_chunks(self) -> bytes:
        chunks = []
        while size := int(self.rfile.readline().split(b";")[0] or b"0", 16):
            chunks.append(self._read(size + 2)[:-2])
        while self.rfile.readline().strip():
            pass
        return b"".join(chunks)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are recorded as calls, not logged."""
