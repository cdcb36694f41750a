"""A note of the renames under way, so that a file whose worker is killed before its receipt still gets one.

The note is not synced, and need not be there. It is believed only with proof: the very file has the name, or the
rename was marked as made and the machine has not gone down since.
"""

import marshal
import os
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO

from sr_poll.config.model import Config
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.system.files import sync_path, try_lock
from sr_poll.system.places import make_private_dir

SAME_BOOT = 1.0  # seconds by which two readings of the time of boot may differ


class Renames:
    """A process keeps its own note locked. Safe from any thread."""

    def __init__(self, config: Config, database: Database) -> None:
        self._directory, self._history = config.state_dir / "renames", config.settings.history
        self._database, self._receipts = database, Receipts(database)
        self._path = self._directory / os.urandom(8).hex()
        self._note: int | None = None
        self._lock = threading.Lock()

    @contextmanager
    def under_way(self, files: Sequence[tuple[Receipt, int]]) -> Iterator[None]:
        """Each with its descriptor. In the block, say which are `made`. The note stays until the next replaces it."""
        with self._lock:
            try:
                rows = [(tuple(receipt), _identity(os.fstat(descriptor))) for receipt, descriptor in files]
                self._note = self._note or self._open()
                os.ftruncate(self._note, 0)
                if os.write(self._note, note := marshal.dumps((_booted(), rows))) < len(note):
                    self.close()
            except (OSError, ValueError):  # a full disk, or a name of some plugin's own type
                self.close()
            yield

    def made(self, place: int) -> None:
        if self._note:
            with suppress(OSError):
                os.write(self._note, array("I", [place]))

    def recover(self) -> None:
        """Give the receipts that dead processes owe."""
        for path in self._directory.glob("[!.]*"):
            with suppress(OSError), path.open("rb") as note:
                if path != self._path and try_lock(note.fileno(), shared=True):
                    self._add(_stored(note))
                    path.unlink()

    def close(self) -> None:
        note, self._note = self._note, None
        if note:
            with suppress(OSError):
                self._path.unlink()
            os.close(note)

    def _open(self) -> int:
        make_private_dir(self._directory)
        hidden = self._path.with_name(f".{self._path.name}")  # until it is locked
        note = os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try_lock(note)
        hidden.rename(self._path)
        return note

    def _add(self, stored: Sequence[tuple[Receipt, bool]]) -> None:
        for directory in {os.path.dirname(receipt.target) for receipt, _ in stored}:
            sync_path(directory)
        with self._database.transaction():
            now, owed = time.time(), []
            for receipt, is_there in stored:
                if not (known := self._receipts.at(receipt.target)) or known.at < receipt.at:
                    # A receipt vouches only for a file that has not been touched since its time, as a rename does.
                    owed.append(receipt._replace(at=now) if is_there else receipt)
            self._receipts.add(owed, now + self._history)


def _stored(note: BinaryIO) -> list[tuple[Receipt, bool]]:
    """Those that were renamed, each with whether it is still there."""
    try:
        booted, rows = marshal.load(note)
        made = set(array("I", note.read())) if abs(booted - _booted()) < SAME_BOOT else set()
        files = [(Receipt(*fields), identity) for fields, identity in rows]
    except (EOFError, ValueError, TypeError):  # it was cut short
        return []
    found = [(receipt, _is_there(receipt.target, identity)) for receipt, identity in files]
    return [(receipt, is_there) for place, (receipt, is_there) in enumerate(found) if is_there or place in made]


def _is_there(path: str, identity: tuple[int, ...]) -> bool:
    with suppress(OSError):
        return _identity(os.lstat(path)) == identity
    return False


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _booted() -> float:
    return time.time() - time.monotonic()
