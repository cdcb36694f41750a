"""Records renames many at a time. One by one, those of a large directory would take ten times the statements."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

from sr_poll.post.versions import LocalRecord, Version, by_directory, split
from sr_poll.store.database import Database
from sr_poll.store.record import Record
from sr_poll.store.removals import Removals


class Renames:
    def __init__(self, database: Database, files: LocalRecord) -> None:
        self._database, self._files = database, files
        self._record, self._removals = Record(database), Removals(database)
        self._unsaved: list[tuple[Version, Version, str]] = []
        self._paths: set[str] = set()  # old and new

    @contextmanager
    def together(self) -> Iterator[None]:
        """A transaction, which has all that are added in it."""
        self._unsaved, self._paths = [], set()
        with self._database.transaction():
            yield
            self._save()

    def add(self, old: Version, new: Version, announcement: str) -> None:
        self._unsaved.append((old, new, announcement))
        self._paths.update((old.path, new.path))

    def save_if_about(self, path: str) -> None:
        """Before its record is read or written."""
        if path in self._paths:
            self._save()

    def _save(self) -> None:
        record, now = self._record, time.time()
        for directory, olds in by_directory(old for old, _, _ in self._unsaved).items():
            record.refresh(directory, olds)
            self._removals.queue(directory, [old.name for old in olds], now)
        for directory, run in groupby(self._unsaved, lambda rename: split(rename[1].path)[0]):
            renames = [new.known._replace(details=announcement) for _, new, announcement in run]
            record.retire(directory, [each.name for each in renames if each.changed], now)
            record.append(directory, renames, now, in_order=True)
            record.keep_waiting(directory, [each.name for each in renames], now)
        # The record has each as a plain file, so that no later change replaces the rename, and no replay repeats it.
        self._files.pass_over([new for _, new, _ in self._unsaved], "", now)
        self._files.forget_tags_of(*self._paths)
        self._unsaved, self._paths = [], set()
