"""Local files: where one lies, making it outlast a power cut, and locking it."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sr_poll.errors import BadMessage

TEMPORARY = ".srpart-"  # in the name of each file that is not whole yet
_NOT_OFFERED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


class Stamp(NamedTuple):
    """A file as stat shows it. For a directory, `mtime` is a checksum of the names, sizes and times in it."""

    size: int
    mtime: int
    inode: int
    device: int
    ctime: int
    is_directory: bool


def is_inside(path: str, directory: str) -> bool:
    """Or is that directory. It goes by the text alone, so it serves for remote paths too."""
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def sync(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache. Some network mounts there offer nothing stronger."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
    os.fsync(descriptor)


def sync_path(path: str | os.PathLike[str]) -> None:
    """Of a file, or of a directory's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, data: bytes, synced: bool = True) -> None:
    """A reader sees the old content or the new, and only this user can."""
    draft = path.with_name(f".{path.name}{TEMPORARY}{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
        if synced:
            sync_path(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if synced:
        sync_path(path.parent)


def try_lock(descriptor: int, shared: bool = False) -> bool:
    """The lock ends with the last process that has the descriptor, so a reused pid cannot fake it."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """One process at a time is in the block. The file is made if it is missing."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def confine(path: str, root: str) -> str:
    """The real path, unless a link takes it out of the root."""
    real = os.path.realpath(path)
    if not is_inside(real, os.path.realpath(root)):
        raise BadMessage(f"{path} leads out of {root}")
    return real


def starts_with(path: str, start: str) -> bool:
    """Whether the file has all the bytes of the file `start`, and so none is lost if it takes its place."""
    with open(path, "rb") as whole, open(start, "rb") as part:
        while block := part.read(1 << 16):
            if whole.read(len(block)) != block:
                return False
    return True
