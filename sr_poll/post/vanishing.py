"""What has left the watched directories: found by events and sweeps of the record, and announced through the guard."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from sr_poll.model import MINUTE
from sr_poll.post.selection import Selection
from sr_poll.post.versions import DIRECTORY, LocalRecord, across_a_rename, by_directory, file_tag, split
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record
from sr_poll.store.removals import Removals
from sr_poll.system.files import Stamp, is_inside

SHORTEST_WAIT = 0.5  # for the other half of a rename
LONGEST_WAIT = MINUTE  # where files go all the time
MOUNTS = "mounts"  # a fact: those that the watched directories were on


class Vanishing:
    """Removals wait until none has come for a while, so that the guard sees all of an `rm -r` at once."""

    def __init__(self, database: Database, selection: Selection, files: LocalRecord) -> None:
        self._database, self._selection, self._files = database, selection, files
        self._record, self._removals, self._facts = Record(database), Removals(database), Facts(database)
        self._tells = selection.tells_of("remove")
        self._missed: set[str] = set()
        self._sources: dict[str, str] = {}  # those paths, by what a rename leaves of their tags
        self._to_sweep: deque[str] = deque()
        self._to_review: set[str] = set()  # directories with deletions that are held
        self._first_at = self._last_at = 0.0
        self.replaced: set[str] = set()  # these were seen to go, so what is there now is news even if it is alike
        self._removals.set_announced(self._tells)

    @property
    def is_sweeping(self) -> bool:
        return bool(self._to_sweep)

    @property
    def due(self) -> float | None:
        """On the monotonic clock."""
        if not (self._missed or self._to_review):
            return None
        return min(self._last_at + max(self._selection.settings.settle, SHORTEST_WAIT), self._first_at + LONGEST_WAIT)

    def note(self, paths: Iterable[str]) -> None:
        """They were seen to go."""
        for path, known in self._files.look_up(paths).items():
            self._miss(path, known.tag or "")
            self.replaced.add(path)

    def note_directory(self, top: str) -> None:
        """It was seen to go, and with it all that was in it."""
        for directory in self._record.directories(top):
            self._sweep(directory)

    def sweep_all(self) -> None:
        self._to_sweep = deque(self._record.directories())

    def sweep_some(self, names: int) -> None:
        while self._to_sweep and names > 0:
            names -= 20 + self._sweep(self._to_sweep.popleft())

    def note_mounts(self) -> None:
        """After a good sweep that leaves nothing missed or held."""
        if self.due is None and not self._removals.count_held():
            self._facts.set(MOUNTS, sorted(set(map(_mount_of, self._selection.roots))))

    def source_of(self, stamp: Stamp) -> str | None:
        """The path that this file may have had."""
        return self._sources.pop(across_a_rename(file_tag(stamp)), None)

    def review(self) -> list[str]:
        """Look again at all that was missed, and announce what is still gone. Returns the paths of that."""
        now, missed, directories = time.time(), self._missed, self._to_review
        self._missed, self._sources, self._to_review = set(), {}, set()  # if this fails, the next sweep finds them
        self._files.forget_tags()
        gone = {
            path: known.tag for path, known in self._files.look_up(missed).items() if self._is_gone(path, known.tag)
        }
        self.replaced -= gone.keys()
        lacking = by_directory((path, split(path)[1]) for path, tag in gone.items() if tag != DIRECTORY)
        emptied = sorted((path for path, tag in gone.items() if tag == DIRECTORY), reverse=True)
        with self._database.transaction():
            removed = self._remove(lacking, directories, now)
            if not self._removals.count_held():
                for directory, name in map(split, emptied):
                    if self._selection.tells_of("remove_directory"):
                        self._removals.queue(directory, [name], now, "remove_directory")
                    else:
                        self._removals.write_off(directory, [name], "`events` has no rmdir", now)
                removed += emptied
        return removed

    def _remove(self, lacking: dict[str, list[str]], directories: set[str], now: float) -> list[str]:
        if not self._tells:
            for directory, names in lacking.items():
                self._record.mark_gone(directory, names, now)
            return []
        for directory in directories | lacking.keys():
            absent = (name for name, absence in self._removals.unlisted(directory).items() if absence)
            still = (name for name in absent if self._is_gone(f"{directory}/{name}", ""))
            lacking[directory] = list({*lacking.get(directory, ()), *still})
        is_unmounted = not all(map(os.path.ismount, self._facts.get(MOUNTS, ())))
        # The two looks that the guard asks for are the one that missed them, and the one just now.
        looks = [self._removals.review(lacking, now, now, is_suspect=is_unmounted) for _ in range(2)]
        return [f"{directory}/{name}" for queued in looks for directory, names in queued.items() for name in names]

    def _sweep(self, directory: str) -> int:
        """Returns how many names it has compared."""
        tags = self._files.tags(directory)
        if not self._selection.reaches(directory or "/"):  # what is no longer watched has not been deleted
            self._record.mark_gone(directory, list(tags), time.time())
            return len(tags)
        try:
            with os.scandir(directory or "/") as entries:
                is_directory = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
        except (FileNotFoundError, NotADirectoryError):
            is_directory = {}
        except OSError:  # which proves nothing, and the scan tells of
            return 0
        for name, tag in tags.items():
            if is_directory.get(name) != (tag == DIRECTORY):
                self._miss(f"{directory}/{name}", tag)
        if self._tells and directory not in self._to_review and any(self._removals.unlisted(directory).values()):
            self._wait()
            self._to_review.add(directory)
        return len(tags)

    def _miss(self, path: str, tag: str) -> None:
        if path not in self._missed:
            self._wait()
        self._missed.add(path)
        self._sources[across_a_rename(tag)] = path

    def _wait(self) -> None:
        self._last_at = time.monotonic()
        if self.due is None:
            self._first_at = self._last_at

    def _is_gone(self, path: str, tag: str | None) -> bool:
        """Or a directory has taken a file's place, or the reverse. A missing watched directory proves nothing."""
        roots = [root for root in self._selection.roots if is_inside(path, root)]
        try:
            return stat.S_ISDIR(os.lstat(path).st_mode) != (tag == DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):
            return bool(roots) and all(map(os.path.isdir, roots))
        except OSError:
            return False


def _mount_of(directory: str) -> str:
    path = Path(os.path.realpath(directory))
    return str(next(each for each in (path, *path.parents) if os.path.ismount(each)))
