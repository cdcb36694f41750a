"""Waking another process, by a named pipe. One that nobody reads shows that its owner has died."""

import errno
import logging
import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sr_poll.system.places import make_private_dir

log = logging.getLogger(__name__)

PREFIX = "wakeup."


class WakeupPipe:
    def __init__(self, path: Path) -> None:
        self._path = path
        with suppress(FileExistsError):  # its last owner was killed
            os.mkfifo(path, 0o600)
        self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)

    def wait(self, seconds: float | None = None) -> bytes:
        """Returns what was written meanwhile."""
        if self._poll.poll(None if seconds is None else seconds * 1000):
            with suppress(BlockingIOError):
                return os.read(self._pipe, 65536)
        return b""

    def wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._pipe, b"!")

    def close(self) -> None:
        os.close(self._pipe)
        with suppress(OSError):
            self._path.unlink()


def wake_reader(path: Path, data: bytes = b"!") -> bool:
    """Whether its owner lives. With no data, the owner is not woken."""
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    with suppress(BlockingIOError, BrokenPipeError):
        os.write(pipe, data)
    os.close(pipe)
    return True


def wake(state_dir: Path, instance: int | None = None, feed: str = "") -> None:
    """Tell the workers of a config, or one of them, that their state has changed, or only that of one feed.

    They also look every few seconds, so a wake that is lost only costs time.
    """
    with suppress(OSError):
        for name in os.listdir(state_dir) if instance is None else [f"{PREFIX}{instance}"]:
            if name.startswith(PREFIX):
                wake_reader(state_dir / name, f"{feed}\n".encode() if feed else b"!")


@contextmanager
def listening(state_dir: Path, instance: int, on_wake: Callable[..., None]) -> Iterator[None]:
    """Meanwhile, `wake` in any process has `on_wake` called here, on a thread of its own, with any feeds it names."""
    ended = threading.Event()

    def listen() -> None:
        while not ended.is_set():
            written = pipe.wait().decode(errors="replace")
            on_wake() if "!" in written else on_wake(*set(written.splitlines()))

    with ExitStack() as cleanup:
        try:
            make_private_dir(state_dir)
            pipe = cleanup.enter_context(closing(WakeupPipe(state_dir / f"{PREFIX}{instance}")))
        except OSError as error:
            log.warning("cannot make a pipe in %s (%s), so commands take some seconds", state_dir, error.strerror)
        else:
            thread = threading.Thread(target=listen, name="wakeup", daemon=True)
            thread.start()
            cleanup.callback(thread.join, 1)
            cleanup.callback(pipe.wake)
            cleanup.callback(ended.set)
        yield
