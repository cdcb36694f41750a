"""Whether the process that took a job still lives. It holds a flock, which a reused pid cannot fake."""

import fcntl
import os
from pathlib import Path

from sr_poll.errors import StateError


class Owners:
    """Use it inside a write transaction, so that nobody looks between the making of a file and its locking."""

    def __init__(self, state_file: Path) -> None:
        self._directory = state_file.with_name(state_file.name + "-owners")
        self._name = f"{os.getpid()}-{os.urandom(6).hex()}"
        self.descriptor: int | None = None

    def me(self) -> str:
        if self.descriptor is None:
            try:
                self._directory.mkdir(mode=0o700, exist_ok=True)
                self.descriptor = os.open(self._directory / self._name, os.O_CREAT | os.O_RDWR, 0o600)
                fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise StateError(f"cannot lock a file in {self._directory}: {error}") from error
        return self._name

    def living(self) -> set[str]:
        """Also clears away the files of the dead."""
        try:
            return {path.name for path in self._directory.glob("*") if _is_locked(path)}
        except OSError as error:
            raise StateError(f"cannot read {self._directory}: {error}") from error

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    path.unlink()
    return False
