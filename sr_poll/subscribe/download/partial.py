"""A download's temporary file.

Its name follows from the target's, and it is locked from before the download until after the rename. So two
workers never fetch one path at once, the later one leaves the later content, and a leftover is used again.
"""

import errno
import fcntl
import hashlib
import os
import stat
import time
import zlib
from contextlib import suppress

from sr_poll.config.settings import Settings
from sr_poll.errors import StateError
from sr_poll.model import to_bytes, to_text
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.download import directories
from sr_poll.system import places
from sr_poll.system.files import TEMPORARY, confine, sync

LONGEST_STEM = 200
WRITE_BEHIND = 8 << 20
CHECKPOINT_EVERY = 5.0
WORTH_KEEPING = 1 << 20
_NO_NAME = getattr(os, "O_TMPFILE", 0)


def temporary_path(target: str, inflight: str) -> str:
    """In the form that `inflight` asks for, and marked, so that it is never the name of a real file."""
    directory, _, name = target.rpartition("/")
    stem = f"{to_text(to_bytes(name)[:LONGEST_STEM])}{TEMPORARY}{zlib.crc32(to_bytes(target)):08x}"
    if inflight.endswith("/"):
        return os.path.join(directory or "/", inflight, stem)
    suffix = inflight if inflight.startswith(".") and inflight != "." else ""
    return f"{directory}/.{stem}{suffix}"


class Partial:
    """A Sink. Raises BlockingIOError if another worker has the file."""

    def __init__(self, path: str, method: str | None, receipts: Receipts) -> None:
        self.path, self._receipts = path, receipts
        self.size = 0
        self.began: float | None = None
        self._digest = hashlib.new(method) if method else None
        self._stamp: str | None = None
        self._flushed, self._unflushed_ahead, self._checkpoint_at = 0, 0, 0.0
        while True:
            self.descriptor, writable = _open(path)
            try:
                # NFS gives an exclusive lock only to a writer.
                fcntl.flock(self.descriptor, (fcntl.LOCK_EX if writable else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                opened = os.fstat(self.descriptor)
                with suppress(FileNotFoundError):
                    if os.path.samestat(opened, os.lstat(path)):  # else its last holder has renamed it meanwhile
                        if writable:
                            break
                        _make_writable(self.descriptor, path, opened)
            except OSError:
                os.close(self.descriptor)
                raise
            os.close(self.descriptor)
        self._on_disk = opened.st_size
        self._on_record = opened.st_size > 0

    def kept(self) -> tuple[str, int] | None:
        kept = self._receipts.partial(self.path) if self._on_record else None
        return kept if kept and kept[1] <= self._on_disk else None

    def begin(self, stamp: str | None, offset: int) -> None:
        if not offset:
            self._forget()
        if self._on_disk != offset:
            os.ftruncate(self.descriptor, offset)
        self._stamp, self.began = stamp, time.monotonic()
        self._checkpoint_at = self.began + CHECKPOINT_EVERY
        self._take_in(offset)

    def write(self, data: bytes | memoryview) -> None:
        if self._digest:
            self._digest.update(data)
        self._put(self.size, data)
        self._grow_to(self.size + len(data))

    def write_ahead(self, offset: int, data: bytes) -> None:
        self._put(offset, data)
        self._unflushed_ahead += len(data)
        if self._unflushed_ahead >= WRITE_BEHIND:
            self.start_flush()

    def catch_up(self, length: int) -> None:
        self._hash(self.size, length)
        self._grow_to(length)

    def adopt(self) -> None:
        """Take the file as a plugin left it, which may be another one under the same name."""
        replacement = os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW)
        if os.path.samestat(os.fstat(replacement), os.fstat(self.descriptor)):
            os.close(replacement)
        else:
            fcntl.flock(replacement, fcntl.LOCK_SH)
            os.close(self.descriptor)
            self.descriptor = replacement
        self._take_in(os.fstat(self.descriptor).st_size)

    def digest(self) -> str:
        assert self._digest
        return self._digest.hexdigest()

    def start_flush(self) -> None:
        """Have the disk start on it now, so that the sync has little left to wait for."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.descriptor, self._flushed, 0, os.POSIX_FADV_DONTNEED)
        self._flushed, self._unflushed_ahead = self.size, 0

    @property
    def content_path(self) -> str:
        return self.path

    def store_as(self, destination: str) -> None:
        os.replace(self.path, destination)

    def close(self) -> None:
        """After the rename."""
        with suppress(OSError):  # it has been synced, so there is nothing left to go wrong
            os.close(self.descriptor)
        if self._on_record:
            with suppress(StateError):
                self._forget()

    def abandon(self, keep: bool) -> None:
        """`keep` leaves a large beginning for the next try to continue from."""
        with suppress(OSError, StateError):
            if keep and self._stamp and self.size >= WORTH_KEEPING:
                self._checkpoint()
        with suppress(OSError, StateError):
            if not (keep and self.kept()):
                os.unlink(self.path)
                self._forget()
        with suppress(OSError):  # NFS reports a failed write here once more
            os.close(self.descriptor)

    def _take_in(self, length: int) -> None:
        self._on_disk = self.size = self._flushed = length
        self._digest = self._digest and hashlib.new(self._digest.name)
        self._hash(0, length)

    def _hash(self, start: int, end: int) -> None:
        if self._digest:
            for offset in range(start, end, WRITE_BEHIND):
                self._digest.update(os.pread(self.descriptor, min(WRITE_BEHIND, end - offset), offset))

    def _put(self, offset: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self.descriptor, rest, offset)
            rest, offset = rest[written:], offset + written
            self._on_disk = max(self._on_disk, offset)

    def _grow_to(self, size: int) -> None:
        self.size = size
        if size - self._flushed >= WRITE_BEHIND:
            self.start_flush()
        if size >= WORTH_KEEPING and time.monotonic() >= self._checkpoint_at:
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Only what has been synced may be continued from: after a power cut the rest may be anything."""
        self._checkpoint_at = time.monotonic() + CHECKPOINT_EVERY
        if self._stamp:
            sync(self.descriptor)
            self._receipts.keep_partial(self.path, self._stamp, self.size)
            self._on_record = True

    def _forget(self) -> None:
        if self._on_record:
            self._receipts.drop_partial(self.path)
            self._on_record = False


class Unnamed(Partial):
    """For `inflight none`: a watcher of the directory sees a whole file created, and no other name and no rename.

    The bytes are in a file with no name. `path` is outside the tree, and serves as the lock and for plugins.
    """

    def __init__(self, target: str, method: str | None, receipts: Receipts) -> None:
        places.make_private_dir(folder := places.state_root() / ".inflight")
        unnamed = os.open(os.path.dirname(target), os.O_RDWR | _NO_NAME, 0o666)
        try:
            super().__init__(f"{folder}/{hashlib.sha256(to_bytes(target)).hexdigest()[:32]}", method, receipts)
        except OSError:
            os.close(unnamed)
            raise
        self._lock, self.descriptor = self.descriptor, unnamed
        os.ftruncate(self._lock, 0)
        self._on_disk, self._on_record = 0, False

    @property
    def content_path(self) -> str:
        return f"/proc/self/fd/{self.descriptor}"

    def begin(self, stamp: str | None, offset: int) -> None:
        super().begin(None, offset)  # it does not outlast us, so there is nothing to continue from

    def adopt(self) -> None:
        with open(self.path, "rb") as written:
            while block := written.read(WRITE_BEHIND):
                self.write(block)

    def store_as(self, destination: str) -> None:
        with suppress(FileExistsError):
            return self._link(destination)
        # A rename from outside the tree is a creation too. From another file system there is none.
        outside = f"{self.path}.whole"
        with suppress(FileNotFoundError):
            os.unlink(outside)
        try:
            self._link(outside)
        except OSError:
            os.unlink(destination)
            return self._link(destination)
        return os.replace(outside, destination)

    def close(self) -> None:
        self.abandon(keep=False)

    def abandon(self, keep: bool) -> None:
        super().abandon(keep=False)
        os.close(self._lock)

    def _link(self, path: str) -> None:
        # Only with a directory's descriptor does Python follow the link in /proc. An absolute path ignores it.
        os.link(self.content_path, path, src_dir_fd=self._lock, follow_symlinks=True)


def open_partial(target: str, root: str, settings: Settings, receipts: Receipts, method: str | None = None) -> Partial:
    """The target's directory must exist."""
    if settings.inflight == "none" and _NO_NAME:
        try:
            return Unnamed(target, method, receipts)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):  # as on NFS
                raise
    path = temporary_path(target, settings.inflight)
    if settings.inflight.endswith("/"):
        directories.make_directory(os.path.dirname(path), settings.chmod_dir)
        if not os.path.isabs(settings.inflight):
            confine(os.path.dirname(path), root)
    return Partial(path, method, receipts)


def _open(path: str) -> tuple[int, bool]:
    """The descriptor, and whether it is for writing. A file is given its final mode just before its rename."""
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), True
    except PermissionError:
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW), False
        raise


def _make_writable(descriptor: int, path: str, facts: os.stat_result) -> None:
    """Not by removing it, unless it is another user's: a second worker may be doing the same."""
    if facts.st_uid == os.geteuid() and not facts.st_mode & stat.S_IWUSR:
        os.fchmod(descriptor, facts.st_mode | stat.S_IWUSR)
    else:
        os.unlink(path)


def sweep(root: str, before: float, receipts: Receipts) -> None:
    """Remove the temporary files that nobody has written to since then and nobody holds."""
    for directory, _, names in os.walk(root):
        for path in (f"{directory}/{name}" for name in names if is_temporary(name)):
            with suppress(OSError, StateError):
                if os.lstat(path).st_mtime < before:
                    Partial(path, None, receipts).abandon(keep=False)


def is_temporary(name: str) -> bool:
    tail = name.rpartition(TEMPORARY)[2].partition(".")[0]
    return TEMPORARY in name and len(tail) == 8 and not tail.strip("0123456789abcdef")
