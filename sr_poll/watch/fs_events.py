"""Hearing of changes from the kernel. These are hints: the rescan finds whatever they miss."""

import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple, Protocol


class FsChange(Enum):
    MOVED_IN = auto()  # so it is whole
    WRITTEN = auto()  # and a CLOSED will follow
    CLOSED = auto()
    REMOVED = auto()  # or moved away
    TOUCHED = auto()  # anything else
    OVERFLOW = auto()  # some were lost


class FsEvent(NamedTuple):
    change: FsChange
    path: str
    is_directory: bool = False


class FsEvents(Protocol):
    descriptor: int | None  # readable when there are some

    def watch(self, directory: str, is_root: bool) -> None:
        """Called for each directory before each listing of it."""

    def read(self) -> list[FsEvent]: ...
    def close(self) -> None: ...


def open_fs_events(wake: Callable[[], None], removals: bool = False) -> FsEvents:
    return Inotify(removals) if sys.platform == "linux" else Watchdog(wake, removals)


class Inotify:
    """Not through watchdog, which holds all events back for half a second after each move out of a directory."""

    def __init__(self, removals: bool = False) -> None:
        from inotify_simple import INotify, flags

        self._flags, self._inotify = flags, INotify()
        self._changes = {
            flags.MOVED_TO: FsChange.MOVED_IN,
            flags.MODIFY: FsChange.WRITTEN,
            flags.CLOSE_WRITE: FsChange.CLOSED,
            flags.CREATE: FsChange.TOUCHED,
            **dict.fromkeys((flags.DELETE, flags.MOVED_FROM) if removals else (), FsChange.REMOVED),
        }
        self._directories: dict[int, str] = {}
        self.descriptor: int | None = self._inotify.fileno()

    def watch(self, directory: str, is_root: bool) -> None:
        self._directories[self._inotify.add_watch(directory, sum(self._changes) | self._flags.ONLYDIR)] = directory

    def read(self) -> list[FsEvent]:
        events = []
        for watch, mask, _, name in self._inotify.read(timeout=0):
            if mask & self._flags.Q_OVERFLOW:
                events.append(FsEvent(FsChange.OVERFLOW, ""))
            elif mask & self._flags.IGNORED:
                events.append(FsEvent(FsChange.TOUCHED, self._directories.pop(watch, ""), True))
            elif watch in self._directories and (change := self._changes.get(mask & ~self._flags.ISDIR)):
                path = os.path.join(self._directories[watch], name)
                events.append(FsEvent(change, path, bool(mask & self._flags.ISDIR)))
        return events

    def close(self) -> None:
        self._inotify.close()


class Watchdog:
    """For macOS, where a file that is moved in from outside looks like one that was just created."""

    descriptor: int | None = None

    def __init__(self, wake: Callable[[], None], removals: bool = False) -> None:
        from watchdog.events import FileSystemEvent, FileSystemEventHandler
        from watchdog.observers import Observer
        from watchdog.observers.api import ObservedWatch

        heard: deque[FsEvent] = deque()

        class Handler(FileSystemEventHandler):
            def on_any_event(self, event: FileSystemEvent) -> None:
                if removals and event.event_type in ("moved", "deleted"):
                    heard.append(FsEvent(FsChange.REMOVED, os.fsdecode(event.src_path), event.is_directory))
                    wake()
                if event.event_type in ("moved", "created") or (
                    event.event_type == "modified" and not event.is_directory
                ):
                    change = FsChange.MOVED_IN if event.dest_path else FsChange.TOUCHED
                    heard.append(FsEvent(change, os.fsdecode(event.dest_path or event.src_path), event.is_directory))
                    wake()

        self._heard, self._handler, self._observer = heard, Handler(), Observer()
        self._watches: dict[str, ObservedWatch] = {}
        self._observer.start()

    def watch(self, directory: str, is_root: bool) -> None:
        if is_root:
            with suppress(KeyError):  # watch it afresh, as it may have been deleted and made again
                self._observer.unschedule(self._watches.pop(directory))
            self._watches[directory] = self._observer.schedule(self._handler, directory, recursive=True)

    def read(self) -> list[FsEvent]:
        return [self._heard.popleft() for _ in range(len(self._heard))]

    def close(self) -> None:
        self._observer.stop()
        self._observer.join()
