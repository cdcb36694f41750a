"""The files that have come to a stage's watched directories while it was not running."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sr_poll.store.items import Item, Items
from sr_poll.work.stage import Stage

MOST_LOOKED_AT = 10_000  # names, as a report must be quick however many finished files stay there


class Unseen(NamedTuple):
    since: dict[str, float]  # by path
    is_all: bool


def unseen(stage: Stage, items: Items) -> Unseen:
    found, entries = {}, _entries(stage)
    for entry in islice(entries, MOST_LOOKED_AT):
        with suppress(OSError):
            if (entry.is_file(follow_symlinks=False) or _is_an_item(stage, entry)) and stage.wants(entry.path):
                status = entry.stat(follow_symlinks=False)
                if not is_taken_up(items.get(entry.path), status):
                    found[entry.path] = status.st_ctime
    return Unseen(found, next(entries, None) is None)


def awaits(stage: Stage, items: Items, path: str) -> bool:
    """Whether the file is in a watched directory, and the stage has yet to come to it."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return bool(stage.locate(path)[0]) and stage.wants(path) and not is_taken_up(items.get(path), os.lstat(path))
    return False


def is_taken_up(item: Item | None, status: os.stat_result) -> bool:
    """Whether the item is about the file as it is now."""
    if not item or item.left or item.stamp.inode != status.st_ino:
        return False
    return item.stamp.is_directory or item.stamp.mtime == status.st_mtime_ns


def _is_an_item(stage: Stage, entry: os.DirEntry[str]) -> bool:
    return stage.settings.directories and entry.is_dir(follow_symlinks=False)


def _entries(stage: Stage) -> Iterator[os.DirEntry[str]]:
    waiting = list(stage.roots)
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in (entry for entry in entries if not stage.ignores(entry.path)):
                yield entry
                if entry.is_dir(follow_symlinks=False) and not stage.settings.directories:
                    waiting.append(entry.path)
