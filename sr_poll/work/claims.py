"""The leases by which workers that share a directory keep off each other's files."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sr_poll.errors import Error, LockError
from sr_poll.lease import Lease, Locks
from sr_poll.system.files import TEMPORARY
from sr_poll.watch.tree import LEASES

log = logging.getLogger(__name__)

CLEARED_TOGETHER = 50


class Claims:
    """Tokens start with `owner`. A lease whose owner `is_dead` is broken without waiting for it to expire."""

    def __init__(self, seconds: float, owner: str = "send", is_dead: Callable[[str], bool] = lambda _: False) -> None:
        self.seconds, self._owner, self._is_dead = seconds, owner, is_dead
        self._locks: dict[str, Locks] = {}
        self._used: set[str] = set()
        self._vacated: dict[Locks, list[str]] = {}
        self._clearing = ThreadPoolExecutor(1, "leases")
        self.held: dict[str, Lease] = {}

    def take(self, directory: str, name: str, patience: float = 0) -> Lease | None:
        """The caller renews and releases it."""
        locks, label = self._locks_in(directory), hashlib.sha256(os.fsencode(name)).hexdigest()
        self._used.add(directory)
        token = locks.take(label, self.seconds, patience, f"{self._owner}_")
        if not token and (holder := locks.holder(label)) and self._is_dead(holder.token.partition("_")[0]):
            locks.release(label, holder.token)
            token = locks.take(label, self.seconds, 0, f"{self._owner}_")
        return Lease(locks, label, token) if token else None

    def hold(self, key: str, directory: str, name: str) -> Lease | None:
        """It is renewed until `release(key)`."""
        if key not in self.held and (lease := self.take(directory, name)):
            self.held[key] = lease
        return self.held.get(key)

    def release(self, key: str) -> None:
        """Removing a directory may wait for the disk, so the empty locks go later: in a thread, or by `tidy`."""
        if not (lease := self.held.pop(key, None)):
            return
        try:
            lease.locks.vacate(lease.label, lease.token)
        except LockError as error:
            log.warning("the lease on %s is left to expire: %s", key, error)
        self._vacated.setdefault(lease.locks, []).append(lease.label)
        if len(self._vacated[lease.locks]) >= CLEARED_TOGETHER:
            self._clearing.submit(lease.locks.clear_away, self._vacated.pop(lease.locks))

    def renew(self) -> set[str]:
        """Returns the keys of those that are lost."""
        lost = set(self.held)
        for key, lease in self.held.items():
            with suppress(LockError):
                if lease.renew(self.seconds):
                    lost.remove(key)
        for key in lost:
            del self.held[key]
        return lost

    def sweep(self, directory: str) -> None:
        """Clear away what dead workers left: expired leases, and the half copies made under them."""
        locks = self._locks_in(directory)
        if os.path.islink(locks.directory):
            return  # whoever can write in a watched directory could point it anywhere
        with suppress(Error, OSError):
            locks.zing()
            for name in os.listdir(locks.directory):
                label, temporary, token = name.partition(TEMPORARY)
                if temporary and not locks.alive(label, token):
                    remove(f"{locks.directory}/{name}")
            os.rmdir(locks.directory)

    def tidy(self) -> None:
        """Leave nothing of ours in the directories that were used since the last call."""
        self._vacated.clear()
        while self._used:
            self.sweep(self._used.pop())

    def close(self) -> None:
        for key in list(self.held):
            self.release(key)
        self._clearing.shutdown()
        self.tidy()

    def _locks_in(self, directory: str) -> Locks:
        if directory not in self._locks:
            self._locks[directory] = Locks(os.path.join(directory, LEASES), make=True)
        return self._locks[directory]


def scratch_path(lease: Lease) -> str:
    """Out of every stage's sight, and swept away once the lease is over."""
    return f"{lease.locks.directory}/{lease.label}{TEMPORARY}{lease.token}"


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)
