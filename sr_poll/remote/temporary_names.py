"""What a remote file is called until it is whole, and who may use that name."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import posixpath
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

from sr_poll.errors import InUse
from sr_poll.model import to_bytes
from sr_poll.remote.failures import RequestOnlyError
from sr_poll.system import places
from sr_poll.system.files import TEMPORARY

LONGEST_STEM = 200
MACHINE = socket.gethostname()


def temporary_name(origin: str, target: str, inflight: str, turn: int) -> str:
    """In the form that `inflight` asks for, and marked, so that it is never the name of a real file.

    It is the same after a restart, so a leftover is used again. Whoever does not share our lock on the path,
    such as another machine or login, has another.
    """
    directory, _, name = target.rpartition("/")
    stem = to_bytes(name)[:LONGEST_STEM].decode(errors="ignore")
    marked = f"{stem}{TEMPORARY}{_digest(f'{MACHINE} {turn} {origin}{target}')[:4].hex()}"
    if inflight.endswith("/"):
        return posixpath.join(f"{directory}/", inflight, marked)
    return f"{directory}/{marked}{inflight}" if len(inflight) > 1 and inflight[0] == "." else f"{directory}/.{marked}"


class Locks:
    """Keeps two uploads of this machine from one remote path, where one could rename what the other has half written.

    Each path has a byte of one file. The system tells processes apart, and the set tells this one's threads.
    """

    def __init__(self, path: Path) -> None:
        places.make_private_dir(path.parent)
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)  # closing it would end every lock
        self._guard = threading.Lock()
        self._held: set[int] = set()

    @contextlib.contextmanager
    def holding(self, url: str) -> Iterator[None]:
        byte = int.from_bytes(_digest(url)[:7])
        with self._guard:
            is_ours = byte in self._held
            self._held.add(byte)
        if is_ours:
            raise _in_use(url)
        try:
            self._lock(byte, url)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)
        finally:
            self._held.discard(byte)

    def _lock(self, byte: int, url: str) -> None:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except OSError as error:
            raise (_in_use(url) if error.errno in (errno.EAGAIN, errno.EACCES) else RequestOnlyError(error)) from None


_opening = threading.Lock()
_locks_in = functools.cache(Locks)


def the_locks() -> Locks:
    with _opening:
        try:
            return _locks_in(places.state_root() / "uploads.lock")
        except OSError as error:
            raise RequestOnlyError(error) from error


def _in_use(url: str) -> InUse:
    return InUse(f"{url} is being written by another upload from this machine")


def _digest(text: str) -> bytes:
    return hashlib.blake2b(to_bytes(text), digest_size=8).digest()
