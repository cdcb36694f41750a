"""The local side of every upload: reading, counting, pacing, and the checks at the end."""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from sr_poll.errors import ChangedMeanwhile
from sr_poll.model import SECOND, Entry
from sr_poll.remote.download import CHUNK
from sr_poll.remote.failures import RequestOnlyError, Requeued
from sr_poll.remote.request import BIG, Request
from sr_poll.remote.scheduler import Carrier

SHORTEST_PIECE = 1024

P = ParamSpec("P")
T = TypeVar("T")


class Outgoing:
    """A small file is read and checked at once, so that a thousand under way hold no descriptors."""

    size: int
    version: object  # differs for another content
    facts: Entry  # once all of it has been read

    def __init__(self, request: Request, carrier: Carrier) -> None:
        assert request.upload
        self._request, self._upload, self._carrier = request, request.upload, carrier
        self._descriptor: int | None = None
        self._opened: os.stat_result | None = None
        self._whole: bytes | None = None
        self._position = 0
        try:
            self._locally(self._open)
            if self.size >= BIG and not request.big and not carrier.host.admits_big(request, self.size):
                raise Requeued
        except BaseException:
            self.close()
            raise
        request.size_hint = self.size

    def rewind(self) -> None:
        self._position = self._upload.sent = 0
        self._hash = hashlib.new(self._upload.digest) if self._upload.digest else None

    def read(self, most: int) -> bytes:
        """Nothing at the end. The last bytes are given only if the file has held still, and passes the check."""
        start = self._position
        data = self._locally(self._read, most) if self._whole is None else self._whole[start : start + most]
        self._position = self._upload.sent = start + len(data)
        return data

    def paced(self, most: int = CHUNK) -> bytes:
        """As `read`, but sleeps to keep to `kbytes_ps`."""
        if not (rate := self._request.settings.kbytes_ps * 1024):
            return self.read(most)
        if data := self.read(min(most, max(SHORTEST_PIECE, int(rate / 4)))):
            self._carrier.count_bytes(len(data), rate)
        return data

    def pieces(self) -> Iterator[bytes]:
        return iter(self.paced, b"")

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> None:
        self.rewind()
        content = self._upload.content
        if isinstance(content, bytes):
            self.size, self.version, self._whole = len(content), hash(content), content
            self._take_in(content, is_last=True)
            return
        self._require_regular(os.stat(content))  # merely opening a device can set it off
        self._descriptor = os.open(content, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self._opened = opened = os.fstat(self._descriptor)
        self._require_regular(opened)
        if self._upload.inode not in (None, (opened.st_dev, opened.st_ino)):
            raise self._changed()
        self.size, self.version = opened.st_size, (opened.st_ino, opened.st_size, opened.st_ctime_ns)
        if self.size <= CHUNK:
            self._whole = self._read(CHUNK)
            self.close()

    def _require_regular(self, facts: os.stat_result) -> None:
        if not stat.S_ISREG(facts.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", self._upload.content)

    def _read(self, most: int) -> bytes:
        assert self._descriptor is not None
        if not (wanted := min(most, self.size - self._position)) and self.size:
            return b""
        data = os.pread(self._descriptor, wanted, self._position)
        while len(data) < wanted:
            if not (more := os.pread(self._descriptor, wanted - len(data), self._position + len(data))):
                raise self._changed()
            data += more
        is_last = self._position + wanted == self.size
        if is_last and not self._has_held_still(os.fstat(self._descriptor)):
            raise self._changed()
        self._take_in(data, is_last)
        return data

    def _take_in(self, data: bytes, is_last: bool) -> None:
        if self._hash:
            self._hash.update(data)
        if is_last:
            mtime = self._opened.st_mtime if self._opened else None
            digest = self._hash.hexdigest() if self._hash else None
            self.facts = Entry(self._request.name, "file", self.size, True, mtime, SECOND if mtime else 0, tag=digest)
            if self._upload.check:
                self._upload.check(self.facts)

    def _has_held_still(self, now: os.stat_result) -> bool:
        """Only the ctime shows a writer that puts the mtime back. But a new name or link changes it too."""
        before = self._opened
        assert before
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            return False
        if now.st_ctime_ns != before.st_ctime_ns and now.st_nlink == before.st_nlink:
            with contextlib.suppress(FileNotFoundError):
                return not os.path.samestat(now, os.stat(self._upload.content))
        return True

    def _changed(self) -> ChangedMeanwhile:
        return ChangedMeanwhile(f"{os.fsdecode(self._upload.content)} changed while it was being sent")

    def _locally(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The deadline runs on, since a local mount may be dead too."""
        self._carrier.deadline.check()
        try:
            return call(*args, **kwargs)
        except Exception as error:
            raise RequestOnlyError(error) from error
