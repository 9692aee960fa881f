"""Delivers chunks and profiles on a thread of its own, in order, holding a bounded amount while that fails."""

from __future__ import annotations

import gzip
import io
import json
import os
import shutil
import threading
from collections import deque
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from trainwarden.collector.settings import PROFILE_REQUEST

if TYPE_CHECKING:
    from trainwarden.collector.sampler.s3 import S3Prefix

# Several hours of a large host's chunks.
MOST_HELD_BYTES = 16 * 1024 * 1024
_MOST_HELD_PROFILES = 64
_LONGEST_BACKOFF_S = 30.0
_FAILURES_WORTH_A_WARNING = 4


class Folder:
    def __init__(self, path: str) -> None:
        self._path = path

    def put(self, key: str, body: IO[bytes]) -> None:
        """Whoever reads or syncs the folder sees only whole files."""
        path = os.path.join(self._path, key)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            _write_unnamed(path, body)
        except (OSError, AttributeError):
            body.seek(0)
            self._write_and_rename(path, body)

    def _write_and_rename(self, path: str, body: IO[bytes]) -> None:
        partial = os.path.join(self._path, f".{os.getpid()}.partial")
        try:
            with open(partial, "wb") as file:
                shutil.copyfileobj(body, file)
            os.replace(partial, path)
        finally:
            with suppress(OSError):
                os.unlink(partial)

    def get(self, key: str) -> bytes:
        with open(os.path.join(self._path, key), "rb") as file:
            return file.read(65536)


def _write_unnamed(path: str, body: IO[bytes]) -> None:
    """Where Linux allows it, no temporary name appears that SageMaker's sync would upload and then have to delete."""
    folder = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o666, dir_fd=folder), "wb") as file:
            shutil.copyfileobj(body, file)
            file.flush()
            os.link(f"/proc/self/fd/{file.fileno()}", os.path.basename(path), dst_dir_fd=folder)
    finally:
        os.close(folder)


def open_destination(out: str) -> Folder | S3Prefix:
    if out.startswith("s3://"):
        from trainwarden.collector.sampler.s3 import S3Prefix

        return S3Prefix(out)
    if "://" in out:
        raise ValueError("it is neither a folder nor s3://BUCKET/PREFIX")
    return Folder(out)


class Uploads:
    def __init__(self, out: str) -> None:
        self.failures = 0
        self.last_error = ""
        # The latest profile request that was found, as its writer left it.
        self.request: object = None
        self._out = out
        self._chunks: deque[tuple[str, bytes]] = deque()
        self._files: deque[tuple[str, str]] = deque()
        self._held_bytes = 0
        self._lock = threading.Lock()
        self._has_news = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_empty(self) -> bool:
        return not self._chunks and not self._files

    @property
    def has_files(self) -> bool:
        return bool(self._files)

    @property
    def is_failing(self) -> bool:
        return self.failures >= _FAILURES_WORTH_A_WARNING

    def add_chunk(self, key: str, body: bytes) -> None:
        with self._lock:
            self._chunks.append((key, body))
            self._held_bytes += len(body)
            # The latest minutes matter most.
            while self._held_bytes > MOST_HELD_BYTES and len(self._chunks) > 1:
                self._held_bytes -= len(self._chunks.popleft()[1])
        self._has_news.set()

    def add_file(self, key: str, path: str) -> None:
        """The file is deleted once it is delivered."""
        if len(self._files) >= _MOST_HELD_PROFILES or self.is_failing:
            os.unlink(path)
            return
        self._files.append((key, path))
        self._has_news.set()

    def _run(self) -> None:
        destination = None
        while True:
            self._has_news.wait(min(0.1 * 2 ** min(self.failures, 10), _LONGEST_BACKOFF_S) if self.failures else None)
            self._has_news.clear()
            try:
                destination = destination or open_destination(self._out)
                while not self.is_empty:
                    self._deliver_one(destination)
                    self.failures = 0
            except Exception as error:
                self.last_error = str(getattr(error, "reason", None) or error) or type(error).__name__
                self.failures += 1
                continue
            # Usually there is none.
            with suppress(Exception):
                self.request = json.loads(destination.get(PROFILE_REQUEST))

    def _deliver_one(self, destination: Folder | S3Prefix) -> None:
        if self._chunks:
            key, body = first = self._chunks[0]
            destination.put(key, io.BytesIO(body))
            with self._lock:
                if self._chunks[0] is first:
                    self._held_bytes -= len(self._chunks.popleft()[1])
            return
        key, path = self._files[0]
        with suppress(FileNotFoundError):
            if path.endswith(".json"):
                with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", compresslevel=1) as packed:
                    shutil.copyfileobj(plain, packed)
                os.unlink(path)
                key, path = self._files[0] = (f"{key}.gz", f"{path}.gz")
            with open(path, "rb") as file:
                destination.put(key, file)
            os.unlink(path)
        self._files.popleft()
