"""What all of one user's processes know about a server. It is kept in a small file, and so outlasts each of them."""

import json
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from sr_poll.system import places
from sr_poll.system.files import try_lock

log = logging.getLogger(__name__)

FRESH = 0.2  # seconds for which a reading serves
LOCK_TRIES = 200  # a millisecond apart. A holder that was suspended must not stop the others
LARGEST = 1 << 20


class Note(NamedTuple):
    until: float  # by the wall clock, which outlasts a reboot
    value: Any = None


Notes = dict[str, Note]
NO_NOTE = Note(0.0)


class SharedNotes:
    """With no path, or a file that cannot be used, they hold for this process alone."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.me = os.urandom(6).hex()
        self._lock = threading.Lock()
        self._notes: Notes = {}
        self._read_at, self._written_at = -FRESH, 0.0
        self._has_failed = False

    def read(self) -> Notes:
        """Some may have run out a moment ago."""
        if time.monotonic() - self._read_at >= FRESH:
            with self._lock:
                data = b""
                with suppress(OSError):
                    data = self.path.read_bytes() if self.path else b""
                self._load(data)
        return self._notes

    def left(self, name: str) -> float:
        note = self.read().get(name)
        return max(0.0, note.until - time.time()) if note else 0.0

    @contextmanager
    def changing(self) -> Iterator[Notes]:
        with self._lock, ExitStack() as stack:
            descriptor, data = None, b""
            with self._surviving():
                if self.path:
                    places.make_private_dir(self.path.parent)
                    descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
                    stack.callback(os.close, descriptor)
                    _lock(descriptor)
                    data = os.pread(descriptor, LARGEST, 0)
            self._load(data)
            yield (notes := dict(self._notes))
            self._notes, self._written_at = notes, time.time()
            with self._surviving():
                if descriptor is not None:
                    os.ftruncate(descriptor, os.pwrite(descriptor, json.dumps([self._written_at, notes]).encode(), 0))

    def _load(self, data: bytes) -> None:
        self._read_at, now, notes = time.monotonic(), time.time(), self._notes
        with suppress(ValueError, TypeError, AttributeError):  # there is none, or it is being written
            written_at, found = json.loads(data)
            if not (self._has_failed and written_at < self._written_at):
                notes = {name: Note(float(until), value) for name, (until, value) in found.items()}
                self._written_at = float(written_at)
        is_clock_set_back = self._written_at > now + 1
        self._notes = {name: note for name, note in notes.items() if note.until > now and not is_clock_set_back}

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._has_failed:
                log.warning("cannot share a server's limits with other processes through %s: %s", self.path, error)
            self._has_failed = True


def _lock(descriptor: int) -> None:
    for _ in range(LOCK_TRIES):
        if try_lock(descriptor):
            return
        time.sleep(0.001)
