"""Waiting until a file is closed and has held still."""

import fcntl
import heapq
import logging
import os
import signal
import stat
import sys
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.system.files import TEMPORARY, Stamp
from sr_poll.watch.stamps import contents, look

log = logging.getLogger(__name__)

LOOK_AGAIN = 0.25
NETWORK = ("nfs", "cifs", "smb", "afp", "fuse", "9p", "ceph", "lustre", "gpfs", "afs", "virtiofs", "beegfs")


class Candidate(NamedTuple):
    due: float
    whole: bool = False  # it was renamed into place
    stamp: Stamp | None = None  # at the last look
    since: float = 0  # when it was first seen with that stamp


class SettlingFiles:
    def __init__(self, settings: Settings, patient: bool) -> None:
        """Unless `patient`, a file that is still changing after one wait is given up."""
        self._settings, self._patient = settings, patient
        self._candidates: dict[str, Candidate] = {}
        self._due: list[tuple[float, str]] = []
        self._writing: set[str] = set()

    def __len__(self) -> int:
        return len(self._candidates)

    def note(self, path: str, now: float, whole: bool = False) -> None:
        if whole or path not in self._candidates:
            self._expect(path, Candidate(now, whole))

    def writing(self, path: str, is_open: bool) -> None:
        (self._writing.add if is_open else self._writing.discard)(path)
        if (candidate := self._candidates.get(path)) and candidate.whole:
            self._candidates[path] = candidate._replace(whole=False)

    def next_due(self) -> float | None:
        return self._due[0][0] if self._due else None

    def settled(self, now: float, busy: Container[str | None], limit: int) -> list[tuple[str, Stamp]]:
        """Oldest first. Those that are `busy` wait until they are not."""
        found = []
        while limit and self._due and self._due[0][0] <= now:
            limit -= 1
            due, path = heapq.heappop(self._due)
            candidate = self._candidates.get(path)
            if candidate is None or candidate.due != due:
                continue
            del self._candidates[path]
            if path in busy:
                self._expect(path, candidate._replace(due=now + LOOK_AGAIN))
            elif stamp := self._check(path, candidate, now):
                found.append((path, stamp))
            if path not in self._candidates:
                self._writing.discard(path)
        return found

    def _check(self, path: str, candidate: Candidate, now: float) -> Stamp | None:
        try:
            stamp = look(path)
        except OSError as error:
            log.warning("cannot look at %s: %s", path, error.strerror)
            return None
        if stamp is None or (stamp.is_directory and not self._settings.directories):
            return None
        since = candidate.since if stamp == candidate.stamp else now
        # The clock of a file server may be anywhere, so there only what we saw ourselves counts.
        still = max(now - since, now - stamp.ctime / 1e9 if is_local(stamp.device) else 0)
        wait = 0 if candidate.whole else self._settings.settle - still
        if wait <= 0 and not self._is_open(path, stamp, still):
            return stamp
        if self._patient or candidate.stamp is None:
            self._expect(path, Candidate(now + (wait if wait > 0 else LOOK_AGAIN), False, stamp, since))
        else:
            log.info("%s is still being written, and is left for another time", path)
        return None

    def _is_open(self, path: str, stamp: Stamp, still: float) -> bool:
        overdue = still > self._settings.settle_max
        certain = is_written_to(path, stamp)
        if stamp.is_directory:
            return certain or (not overdue and any(TEMPORARY in inner[len(path) :] for inner in _files_in(path)))
        return path in self._writing and not overdue if certain is None else certain

    def _expect(self, path: str, candidate: Candidate) -> None:
        self._candidates[path] = candidate
        heapq.heappush(self._due, (candidate.due, path))


def is_written_to(path: str, stamp: Stamp) -> bool | None:
    """Whether a process has it, or a file in it, open to write. None if there is no telling."""
    if not is_local(stamp.device):
        return None
    return any(map(_has_writer, _files_in(path))) if stamp.is_directory else _has_writer(path)


def _files_in(directory: str) -> Iterator[str]:
    return (path for path, facts in contents(directory) if stat.S_ISREG(facts.st_mode))


def _has_writer(path: str) -> bool | None:
    """Linux refuses a read lease on a file that any process has open to write. None if it will not say."""
    if sys.platform != "linux":
        return None
    try:
        file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer in this instant would send a fatal SIGIO
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        finally:
            os.close(file)
    except OSError as error:
        return isinstance(error, BlockingIOError) or None
    return False


@lru_cache(256)
def is_local(device: int) -> bool:
    """Read from the table of mounts, as asking each mount would hang on a dead one."""
    try:
        with open("/proc/self/mountinfo", errors="replace") as mounts:
            wanted = f"{os.major(device)}:{os.minor(device)}"
            kinds = [line.partition(" - ")[2] for line in mounts if line.split()[2] == wanted]
    except OSError:
        return False
    return not any(kind.startswith(NETWORK) for kind in kinds)
