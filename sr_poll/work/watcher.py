"""Finding the files in the watched directories, by notices and by scanning."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from sr_poll.health import Health
from sr_poll.store.items import Items
from sr_poll.work.notices import Change, Notice, Notices
from sr_poll.work.settling import Settling
from sr_poll.work.stage import Stage


class Watcher:
    """A scan goes a little at a time, so that a large tree holds up neither jobs nor the renewal of leases."""

    def __init__(
        self,
        stage: Stage,
        notices: Notices | None,
        settling: Settling,
        items: Items,
        health: Health,
        clock: Callable[[], float],
    ) -> None:
        self._stage, self._notices, self._settling, self._health, self._clock = stage, notices, settling, health, clock
        self._items = items
        self._scans: deque[Iterator[None]] = deque()
        self._roots: dict[str, tuple[int, int] | None] = {}
        self._rescan_at = 0.0
        self._rescanning = False
        self._problems: dict[str, str] = {}
        self.troubled = False

    @property
    def scanning(self) -> bool:
        return bool(self._scans)

    def rescan_if_due(self, now: float) -> None:
        """Also when a watched directory has been replaced, or its symlink points elsewhere."""
        self._stage.resolve()
        roots = {root: _identity(root) for root in self._stage.roots}
        if not self._rescanning and (roots != self._roots or now >= self._rescan_at):
            self._roots, self._rescanning = roots, True
            self._scans.append(self._scan_all())

    def scan_some(self, entries: int) -> None:
        while self._scans and entries:
            entries -= sum(1 for _ in islice(self._scans[0], entries))
            if entries:
                self._scans.popleft()

    def listen(self) -> None:
        for notice in self._notices.read() if self._notices else ():
            self._heed(notice)

    def _heed(self, notice: Notice) -> None:
        change, path, is_directory = notice
        stage = self._stage
        if change is Change.OVERFLOW or path in stage.roots:
            self._roots = {}
        elif not (root := stage.locate(path)[0]) or self._is_ignored(path, root):
            return
        elif is_directory:
            self._scans.appendleft(self._scan(path, whole=change is Change.MOVED_IN))
        else:
            if change in (Change.WRITTEN, Change.CLOSED):
                self._settling.writing(path, change is Change.WRITTEN and stage.item_path(path) == path)
            self._found(path, whole=change is Change.MOVED_IN)

    def _is_ignored(self, path: str, root: str) -> bool:
        while path != root:
            if self._stage.ignores(path):
                return True
            path = os.path.dirname(path)
        return False

    def _found(self, path: str, whole: bool, inode: int | None = None) -> None:
        """A file that no step matches may be one on record, which a subscriber has kept under another name."""
        item = self._stage.item_path(path)
        if self._stage.wants(item) or (item == path and (self._items.with_inode(inode) if inode else whole)):
            self._settling.note(item, self._clock(), whole and item == path)
        else:
            self._settling.writing(path, False)

    def _scan_all(self) -> Iterator[None]:
        self._problems.clear()
        for root in self._roots:
            yield from self._scan(root)
        self._rescanning, self._rescan_at = False, self._clock() + self._stage.settings.rescan
        self.troubled = bool(self._problems)
        if self._problems:
            self._health.failing("watch", "; ".join(islice(self._problems.values(), 3)))
        else:
            self._health.fine("watch")

    def _scan(self, top: str, whole: bool = False) -> Iterator[None]:
        """`whole` is for a directory that was renamed into place, and so for everything in it."""
        waiting = [top]
        while waiting:
            directory = waiting.pop()
            entries = self._list(directory)
            # A look at a directory item walks all of it, so it is noted once and not for each file.
            in_item = self._stage.settings.directories and directory not in self._stage.roots
            if in_item and directory in (top, self._stage.item_path(directory)):
                self._found(directory, whole)
            yield
            for entry in entries:
                if self._stage.ignores(entry.path):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
                elif entry.is_file(follow_symlinks=False) and not in_item:
                    self._found(entry.path, whole, entry.inode())
                yield

    def _list(self, directory: str) -> list[os.DirEntry[str]]:
        is_root = directory in self._stage.roots
        try:
            if self._notices:
                self._notices.watch(directory, is_root)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # the listing says so
        except OSError as error:
            self._problems["notices"] = (
                f"cannot watch {directory} ({error.strerror}), so its files wait for a rescan:"
                " raise fs.inotify.max_user_watches"
            )
        try:
            with os.scandir(directory) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError as error:
            if is_root or not isinstance(error, FileNotFoundError | NotADirectoryError):
                self._problems[directory] = f"cannot read the watched directory {directory}: {error.strerror}"
            return []


def _identity(directory: str) -> tuple[int, int] | None:
    try:
        status = os.stat(directory)
    except OSError:
        return None
    return status.st_dev, status.st_ino
