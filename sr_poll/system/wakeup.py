"""A named pipe by which processes wake a consumer. One that nobody answers shows that its owner has died."""

import errno
import os
import select
from contextlib import suppress
from pathlib import Path


class WakeupPipe:
    def __init__(self, path: Path) -> None:
        self._path = path
        os.mkfifo(path, 0o600)
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)

    def wait(self, seconds: float) -> None:
        if self._poll.poll(seconds * 1000):
            os.read(self._pipe, 65536)

    def close(self) -> None:
        os.close(self._pipe)
        self._path.unlink(missing_ok=True)


def wake_reader(path: Path, sound: bytes = b"!") -> bool:
    """Whether its owner lives. With no sound, the owner is not woken."""
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    with suppress(BlockingIOError, BrokenPipeError):
        os.write(pipe, sound)
    os.close(pipe)
    return True
