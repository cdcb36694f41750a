"""Reading files for their checksums. None waits behind one that is much larger, or less urgent."""

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.model import Checksum
from sr_poll.system.files import Stamp
from sr_poll.watch.stamps import look, sample

METHODS = {"d": "md5", "s": "sha512"}
SMALL = 1 << 17  # bytes, which take less time to read than to hand to a thread
CHUNK = 1 << 20
THREADS = 2  # for each rank and order of size


class Content(NamedTuple):
    """What reading a file adds to its stamp."""

    checksum: Checksum | None
    sample: int
    mode: int
    atime: float


class Reading(NamedTuple):
    path: str
    stamp: Stamp
    outcome: Content | OSError | None  # None: it has changed meanwhile


class Checksums:
    def __init__(self, settings: Settings, wake: Callable[[], None]) -> None:
        """`wake` is called, from any thread, when there is something to `take`."""
        self._method, self._wake = METHODS.get(settings.sum), wake
        self._pools: dict[tuple[int, int], ThreadPoolExecutor] = {}
        self._done: deque[Future[Reading] | Reading] = deque()
        self._closed = threading.Event()
        self.in_hand: set[str | None] = set()
        self.progress = 0

    def begin(self, path: str, stamp: Stamp, rank: int) -> None:
        self.in_hand.add(path)
        if not self._method or stamp.size <= SMALL:
            self._done.append(self.read(path, stamp))
            return
        if (key := (rank, stamp.size.bit_length() // 4)) not in self._pools:
            self._pools[key] = ThreadPoolExecutor(THREADS, "checksum")
        self._pools[key].submit(self.read, path, stamp).add_done_callback(self._finished)

    def take(self) -> list[Reading]:
        done = (self._done.popleft() for _ in range(len(self._done)))
        readings = [each.result() if isinstance(each, Future) else each for each in done]
        self.in_hand.difference_update(each.path for each in readings)
        return readings

    def read(self, path: str, stamp: Stamp, with_checksum: bool = True) -> Reading:
        try:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                status = os.fstat(file)
                checksum = self._checksum(self._method, file, path, stamp) if self._method and with_checksum else None
            finally:
                os.close(file)
            content = Content(checksum, sample(path, stamp), status.st_mode & 0o7777, status.st_atime)
            return Reading(path, stamp, content if look(path) == stamp and not self._closed.is_set() else None)
        except FileNotFoundError:
            return Reading(path, stamp, None)
        except OSError as error:
            return Reading(path, stamp, error)

    def close(self) -> None:
        self._closed.set()
        for pool in self._pools.values():
            pool.shutdown(wait=False, cancel_futures=True)

    def _checksum(self, method: str, file: int, path: str, stamp: Stamp) -> Checksum:
        """It is broken off if the file changes, which the caller then sees too."""
        digest, left = hashlib.new(method, usedforsecurity=False), stamp.size
        while left and (chunk := os.read(file, min(left, CHUNK))):
            digest.update(chunk)
            left, self.progress = left - len(chunk), self.progress + 1
            if left and (self._closed.is_set() or look(path) != stamp):
                break
        return Checksum(method, digest.hexdigest())

    def _finished(self, future: Future[Reading]) -> None:
        if not future.cancelled():
            self._done.append(future)
            self._wake()
