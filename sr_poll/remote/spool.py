"""Collects a listing as it arrives, within the stated limits."""

import tempfile
import time

from sr_poll.errors import NotAListing
from sr_poll.remote.request import Request

MOST_BYTES = 768 << 20
MOST_ENTRIES = 5_000_000
MOST_TIMEOUTS = 30  # the time for a whole listing, in multiples of `timeout`
IN_MEMORY = 32 << 20  # the rest goes to a temporary file, so that an endless listing costs no memory


class Spool:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 - closed by __exit__
        self._bytes = self._entries = 0
        self._seconds = MOST_TIMEOUTS * request.settings.timeout
        self._due = time.monotonic() + self._seconds

    def count(self, size: int, entries: int = 0) -> None:
        self._request.answered = True
        self._bytes += size
        self._entries += entries
        if self._bytes > MOST_BYTES:
            raise self._refusal(f"is larger than the limit of {MOST_BYTES >> 20} MiB")
        if self._entries > MOST_ENTRIES:
            raise self._refusal(f"has more than the limit of {MOST_ENTRIES:,} entries")
        if time.monotonic() > self._due:
            raise self._refusal(f"has not ended after {self._seconds:g} s")

    def add(self, data: bytes | memoryview, entries: int = 0) -> None:
        self.count(len(data), entries)
        try:
            self._file.write(data)
        except OSError as error:
            raise self._refusal(f"does not fit in {tempfile.gettempdir()}: {error.strerror}") from error

    def rewind(self) -> "Spool":
        self._file.seek(0)
        return self

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def _refusal(self, why: str) -> NotAListing:
        return NotAListing(f"the listing of {self._request.path} {why}")

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
