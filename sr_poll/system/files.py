"""Making what was written outlast a power cut."""

import errno
import fcntl
import os

TEMPORARY = ".srpart-"  # in the name of each file that is not whole yet
_NOT_OFFERED = (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY)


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
