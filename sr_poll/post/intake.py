"""From a path that was found to its row in the record and the outbox."""

import logging
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sr_poll.config.model import Config
from sr_poll.model import MINUTE, Announcement, rank_of
from sr_poll.poll.detect import Verdict
from sr_poll.post.checksums import Checksums, Content, Reading
from sr_poll.post.selection import Refusal, Selection
from sr_poll.post.versions import LocalRecord, Version, other_version, tag_at
from sr_poll.store.database import Database
from sr_poll.system.files import Stamp
from sr_poll.watch.fs_events import FsEvent
from sr_poll.watch.settle import SettlingFiles
from sr_poll.watch.watcher import FoundFile

log = logging.getLogger(__name__)

BATCH = 200  # of files between two looks at the events
MOST_IN_HAND = 20_000  # a scan waits while so many wait for their checksums


class Settled(NamedTuple):
    path: str
    stamp: Stamp
    address: Announcement


class Read(NamedTuple):
    path: str
    stamp: Stamp
    address: Announcement
    content: Content


class Intake(ABC):
    """Takes each file that it is shown. A subclass says what is news, and saves it."""

    def __init__(
        self, config: Config, database: Database, selection: Selection, patient: bool, wake: Callable[[], None]
    ) -> None:
        self._config, self._settings, self._database, self._selection = config, config.settings, database, selection
        self._files, self._patient = LocalRecord(database), patient
        self.settling, self.checksums = SettlingFiles(self._settings, patient), Checksums(self._settings, wake)
        self._addresses: dict[str, Announcement] = {}  # of those that are being read
        self._others: list[Version] = []
        self._fresh_from = time.time() - MINUTE  # what came earlier is a backlog
        self.unreadable: dict[str, str] = {}

    @property
    def has_room(self) -> bool:
        return len(self.checksums.in_hand) < MOST_IN_HAND

    @property
    def is_idle(self) -> bool:
        return not (self.settling or self.checksums.in_hand or self._others)

    def note(self, path: str) -> None:
        if self.wants(FoundFile(path, False, None)):
            self.settling.note(path, time.time())

    def note_other(self, event: FsEvent) -> None:
        """A link or a directory that a scan has found."""
        is_told = not event.is_directory or self._selection.tells_of("directory", "remove_directory")
        if is_told and self.wants(FoundFile(event.path, False, 0)):
            self.settling.note(event.path, time.time())

    def wants(self, found: FoundFile) -> bool:
        """Whether it is to settle. A link or a directory need not, and is taken at once."""
        path = found.path
        try:
            status = os.lstat(path)
            if found.inode is not None and self._is_on_record(path, tag_at(path, status)):
                pass
            elif isinstance(chosen := self._selection.choose(path, status), Refusal):
                self._refuse(path, chosen, status)
            elif stat.S_ISREG(status.st_mode):
                return True
            elif stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode):
                self._others.append(other_version(path, chosen, status, time.time()))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            self.unreadable[path] = f"cannot read {path}: {error.strerror}"
            return False
        self.unreadable.pop(path, None)
        return False

    def take(self) -> int:
        """One round: begin to read what has settled, and save what has been read. Returns how many are news."""
        settled = self.settling.settled(time.time(), self.checksums.in_hand, BATCH)
        chosen = [Settled(path, stamp, address) for path, stamp in settled if (address := self._address(path, stamp))]
        news, unread = self._without_reading(chosen) if chosen else (0, [])
        for path, stamp, address in unread:
            self._addresses[path] = address
            self.checksums.begin(path, stamp, rank_of(address.priority, address.is_backlog))
        others, self._others = self._others, []
        read = [each for reading in self.checksums.take() if (each := self._whole(reading))]
        return news + (self._save(others, read) if others or read else 0)

    @abstractmethod
    def _is_on_record(self, path: str, tag: str) -> bool:
        """Of a path that a scan has found."""

    @abstractmethod
    def _without_reading(self, files: Sequence[Settled]) -> tuple[int, Sequence[Settled]]:
        """Deals with those that need no checksum. Returns how many were news, and the others."""

    @abstractmethod
    def _save(self, others: Sequence[Version], files: Sequence[Read]) -> int:
        """Returns how many were news."""

    def _refuse(self, path: str, refusal: Refusal, status: os.stat_result) -> None:
        if refusal.verdict is Verdict.TOO_YOUNG and self._patient:
            self.settling.note(path, status.st_mtime + self._settings.file_age_min)
        elif self._settings.log_reject:
            log.info("%s: not taken: %s: %s", self._config.label, path, refusal)

    def _address(self, path: str, stamp: Stamp) -> Announcement | None:
        try:
            chosen = self._selection.choose(path, status := os.lstat(path))
        except OSError:
            return None
        if isinstance(chosen, Refusal):
            self._refuse(path, chosen, status)
            return None
        return chosen._replace(is_backlog=True) if stamp.ctime / 1e9 < self._fresh_from else chosen

    def _whole(self, reading: Reading) -> Read | None:
        path, stamp, outcome = reading
        address = self._addresses.pop(path)
        if isinstance(outcome, Content):
            self.unreadable.pop(path, None)
            return Read(path, stamp, address, outcome)
        if outcome:
            self.unreadable[path] = f"cannot read {path}: {outcome.strerror}"
        elif self._patient:
            self.settling.note(path, time.time())
        return None
