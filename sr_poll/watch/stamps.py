"""Telling one version of a file from another."""

import fcntl
import os
import stat
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress

from sr_poll.system.files import Stamp

SAMPLE = 65536
FS_IOC_GETVERSION = 0x80007601 | struct.calcsize("l") << 16


def stamp_of(status: os.stat_result) -> Stamp:
    """Of a regular file."""
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino, status.st_dev, status.st_ctime_ns, False)


def look(path: str) -> Stamp | None:
    """None unless there is a regular file or a directory. A symlink is neither."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(status.st_mode):
        return stamp_of(status)
    if not stat.S_ISDIR(status.st_mode):
        return None
    size, checksum, ctime = 0, 0, status.st_ctime_ns
    for inner, facts in contents(path):
        ctime = max(ctime, facts.st_ctime_ns)
        if stat.S_ISREG(facts.st_mode):
            size += facts.st_size
            checksum += zlib.crc32(os.fsencode(f"{inner[len(path) :]} {facts.st_size} {facts.st_mtime_ns}"))
    return Stamp(size, checksum, status.st_ino, status.st_dev, ctime, True)


def contents(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    for parent, directories, files in os.walk(directory):
        for name in directories + files:
            try:
                yield f"{parent}/{name}", os.lstat(f"{parent}/{name}")
            except FileNotFoundError:
                continue


def sample(path: str, stamp: Stamp) -> int:
    """Inodes are used again and times are copied, so those alone can mistake a new file for a finished one."""
    if stamp.is_directory:
        return 0
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            tail = os.pread(file, SAMPLE, stamp.size - SAMPLE) if stamp.size > SAMPLE else b""
            return zlib.crc32(tail, zlib.crc32(os.read(file, SAMPLE)))
        finally:
            os.close(file)
    except OSError:
        return -1  # its steps will say what is wrong with it


def generation(path: str) -> int:
    """It differs each time that an inode is used again. 0 where the file system does not say."""
    if sys.platform == "linux":
        with suppress(OSError):
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                return int.from_bytes(fcntl.ioctl(file, FS_IOC_GETVERSION, bytes(8)), "little")
            finally:
                os.close(file)
    return 0
