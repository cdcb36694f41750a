"""Whether a service runs, and what its supervisor has to say.

A service runs while its lock is held. The kernel ends a lock with its holders, so a stale pid file or a reused
pid misleads nobody.
"""

import atexit
import fcntl
import json
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sr_poll.errors import Error, StateError
from sr_poll.system.files import try_lock, write_whole
from sr_poll.system.places import make_private_dir

LOCK_PATIENCE = 2.0  # `status` holds the lock for a moment, and the workers of a killed supervisor take one to end
BORROWER = "api "  # before the pid of a process that is not ours to signal


class AlreadyRunning(Error):
    pass


class Pidfile:
    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir
        self._pid_file, self._notes_file = state_dir / "pid", state_dir / "service.json"
        self.log_file = state_dir / "log"

    def claim(self) -> int:
        """Returns the lock's descriptor. Whoever inherits it holds the lock too."""
        _survive_signals()
        return self._lock(str(os.getpid()))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Keeps services off the state, from within somebody else's program. To commands it is stopped."""
        lock = self._lock(f"{BORROWER}{os.getpid()}")
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # that program may have forked meanwhile
            os.close(lock)

    def was_borrowed(self) -> bool:
        """By whoever held it last."""
        with suppress(OSError):
            return self._pid_file.read_text().startswith(BORROWER)
        return False

    def pid(self) -> int | None:
        """None if it is stopped."""
        try:
            with self._pid_file.open() as file:
                if try_lock(file.fileno(), shared=True):
                    return None
                return int(file.read() or 0)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def signal(self, number: int) -> bool:
        """False if it is stopped."""
        import psutil

        pid = self.pid()
        with suppress(psutil.Error):
            # The pid may be that of a killed supervisor whose workers are just ending, and so anybody's by now.
            if pid and (process := psutil.Process(pid)) and self._is_held_by(process.open_files()):
                process.send_signal(number)
        return pid is not None

    def notes(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self._notes_file.read_text()))
        except (OSError, ValueError):
            return {}

    def write_notes(self, notes: dict[str, Any]) -> None:
        with suppress(OSError):  # a full disk must not end the service
            write_whole(self._notes_file, json.dumps(notes).encode(), synced=False)

    def _lock(self, holder: str) -> int:
        try:
            make_private_dir(self._directory)
            lock = os.open(self._pid_file, os.O_RDWR | os.O_CREAT, 0o600)
            deadline = time.monotonic() + LOCK_PATIENCE
            while not try_lock(lock):
                if time.monotonic() > deadline:
                    other, name = os.pread(lock, 64, 0).decode(errors="replace").strip(), self._directory.name
                    os.close(lock)
                    if other.startswith(BORROWER):
                        pid = other.removeprefix(BORROWER)
                        who = "this process; `close()` its earlier loop" if pid == str(os.getpid()) else f"pid {pid}"
                        raise StateError(f"{name} is in use through sr_poll.api, by {who}")
                    raise AlreadyRunning(f"{name} is already running, as pid {other}")
                time.sleep(0.02)
            # Over the old text, which needs no new space on a full disk.
            os.ftruncate(lock, os.pwrite(lock, f"{holder:<10}\n".encode(), 0))
        except OSError as error:
            raise StateError(f"cannot use the state directory {self._directory}: {error}") from error
        return lock

    def _is_held_by(self, open_files: list[Any]) -> bool:
        return any(file.path == os.path.realpath(self._pid_file) for file in open_files)


def _survive_signals() -> None:
    """`reload` signals whoever holds the lock, as other commands of 0.1.0 do. By default these signals kill."""
    for number in (signal.SIGUSR1, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda _number, _frame: None)  # programs that we run would inherit SIG_IGN
            atexit.register(signal.signal, number, signal.SIG_IGN)  # Python drops its handlers as it ends
