"""Telling a file from one that was sent in its place with the same size and time."""

import hashlib
import tempfile
from typing import IO

from sr_poll.model import MINUTE, Entry
from sr_poll.remote.request import BIG

METHOD = "sha256"
BLOCK = 1 << 20


def needs_a_second_read(url: str, fetched: Entry, now: float, lately: float) -> bool:
    """A big file is spared that if the server seems to have dated it, as it would then date a correction anew."""
    if url.startswith("s3:") and fetched.tag:  # which follows from the content
        return False
    mtime = fetched.mtime
    return (fetched.size or 0) < BIG or mtime is None or mtime % MINUTE == 0 or abs(now - mtime) > lately


class Fingerprint:
    """A `Sink` that keeps only the digest."""

    def __init__(self, method: str) -> None:
        self._hash, self._length = hashlib.new(method), 0
        self._ahead: IO[bytes] | None = None

    def kept(self) -> None:
        return None

    def begin(self, stamp: str | None, offset: int) -> None:
        self._hash, self._length = hashlib.new(self._hash.name), 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._length += len(data)

    def write_ahead(self, offset: int, data: bytes) -> None:
        self._ahead = self._ahead or tempfile.TemporaryFile()  # noqa: SIM115
        self._ahead.seek(offset)
        self._ahead.write(data)

    def catch_up(self, length: int) -> None:
        if self._ahead:
            self._ahead.seek(self._length)
            while block := self._ahead.read(min(BLOCK, length - self._length)):
                self.write(block)

    def digest(self) -> str:
        return self._hash.hexdigest()

    def close(self) -> None:
        if self._ahead:
            self._ahead.close()
