"""Finding the files in the watched directories, by events and by scanning."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from sr_poll.watch.fs_events import FsChange, FsEvent, FsEvents
from sr_poll.watch.settle import SettlingFiles
from sr_poll.watch.tree import WatchedTree


class FoundFile(NamedTuple):
    path: str  # with `directories`, that of the directory which it is part of
    whole: bool  # it was renamed into place
    inode: int | None  # of a file that a scan found


class Watcher:
    """A scan goes a little at a time, so that a large tree holds up none of its caller's other work."""

    def __init__(
        self,
        tree: WatchedTree,
        events: FsEvents | None,
        settling: SettlingFiles,
        on_scanned: Callable[[str], None],
        wants: Callable[[FoundFile], bool] = lambda _: True,
        on_other: Callable[[FsEvent], object] = lambda _: None,
    ) -> None:
        """What it finds and `wants` goes to `settling`, which gives it up when it is whole.

        `on_scanned` is told after each whole scan what was wrong, if anything.
        `on_other` is told of removals, of subdirectories, and of the links that a scan finds.
        """
        self._tree, self._events, self._settling = tree, events, settling
        self._on_scanned, self._wants, self._on_other = on_scanned, wants, on_other
        self._scans: deque[Iterator[None]] = deque()
        self._roots: dict[str, tuple[int, int] | None] = {}
        self._rescan_at = 0.0
        self._rescanning = False
        self._problems: dict[str, str] = {}
        self.troubled = False

    @property
    def scanning(self) -> bool:
        return bool(self._scans)

    def rescan_soon(self) -> None:
        """After any that is under way, which may have passed by what is wanted."""
        self._roots = {}

    def rescan_if_due(self, now: float) -> None:
        """Also when a watched directory has been replaced, or its symlink points elsewhere."""
        self._tree.resolve()
        roots = {root: _identity(root) for root in self._tree.roots}
        if not self._rescanning and (roots != self._roots or now >= self._rescan_at):
            self._roots, self._rescanning = roots, True
            self._scans.append(self._scan_all(list(roots)))

    def scan_some(self, entries: int) -> None:
        while self._scans and entries:
            entries -= sum(1 for _ in islice(self._scans[0], entries))
            if entries:
                self._scans.popleft()

    def listen(self) -> None:
        for event in self._events.read() if self._events else ():
            self._handle(event)

    def _handle(self, event: FsEvent) -> None:
        change, path, is_directory = event
        tree = self._tree
        if change is FsChange.OVERFLOW or path in tree.roots:
            self.rescan_soon()
        elif not (root := tree.locate(path)[0]) or self._is_ignored(path, root):
            return
        elif change is FsChange.REMOVED:
            self._on_other(event)
        elif is_directory:
            if tree.enters(path):
                self._scans.appendleft(self._scan(path, whole=change is FsChange.MOVED_IN))
        else:
            if change in (FsChange.WRITTEN, FsChange.CLOSED):
                self._settling.writing(path, change is FsChange.WRITTEN and tree.item_path(path) == path)
            self._found(path, whole=change is FsChange.MOVED_IN)

    def _is_ignored(self, path: str, root: str) -> bool:
        while path != root:
            if self._tree.ignores(path):
                return True
            path = os.path.dirname(path)
        return False

    def _found(self, path: str, whole: bool, inode: int | None = None) -> None:
        item = self._tree.item_path(path)
        found = FoundFile(path, whole, inode) if item == path else FoundFile(item, False, None)
        if self._wants(found):
            self._settling.note(found.path, time.time(), found.whole)
        else:
            self._settling.writing(path, False)

    def _scan_all(self, roots: list[str]) -> Iterator[None]:
        self._problems.clear()
        try:
            for root in roots:
                yield from self._scan(root)
        finally:
            self._rescanning = False
        self._rescan_at = time.time() + self._tree.settings.rescan
        self.troubled = bool(self._problems)
        self._on_scanned("; ".join(islice(self._problems.values(), 3)))

    def _scan(self, top: str, whole: bool = False) -> Iterator[None]:
        """`whole` is for a directory that was renamed into place, and so for everything in it."""
        waiting = [top]
        while waiting:
            directory = waiting.pop()
            entries = self._list(directory)
            # A look at a directory item walks all of it, so it is noted once and not for each file.
            in_item = self._tree.settings.directories and directory not in self._tree.roots
            if in_item and directory in (top, self._tree.item_path(directory)):
                self._found(directory, whole)
            if directory not in self._tree.roots:
                self._on_other(FsEvent(FsChange.TOUCHED, directory, True))
            yield
            for entry in entries:
                if self._tree.ignores(entry.path):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if self._tree.enters(entry.path):
                        waiting.append(entry.path)
                elif entry.is_symlink():
                    self._on_other(FsEvent(FsChange.TOUCHED, entry.path))
                elif entry.is_file(follow_symlinks=False) and not in_item:
                    self._found(entry.path, whole, entry.inode())
                yield

    def _list(self, directory: str) -> list[os.DirEntry[str]]:
        is_root = directory in self._tree.roots
        try:
            if self._events:
                self._events.watch(directory, is_root)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # the listing says so
        except OSError as error:
            self._problems["events"] = (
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
