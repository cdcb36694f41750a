"""What sr_work has done to each file."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sr_poll.store.database import Database, Row
from sr_poll.store.jobs import Job, Jobs, LogLine
from sr_poll.store.text import from_blob, to_blob

MOVE = "(move)"  # the job that hands a file to `move_to` or `failed_to`
THEN = "(then)"  # in the params of a job that was added by hand: the steps that follow it


class Stamp(NamedTuple):
    """A file as stat shows it. For a directory, `mtime` is a checksum of the names, sizes and times in it."""

    size: int
    mtime: int
    inode: int
    device: int
    ctime: int
    is_directory: bool


@dataclass
class Item:
    """One version of a file, or of a whole directory."""

    path: str
    name: str  # its path under the watched directory, which it keeps in the next stage
    stamp: Stamp
    sample: int  # a checksum of its two ends
    done: dict[str, float] = field(default_factory=dict)  # when each step succeeded
    jobs: dict[str, int] = field(default_factory=dict)  # of the steps that are queued or have failed
    left: bool = False  # seen to be gone, so whatever comes to its path is new


class Story(NamedTuple):
    path: str
    done: dict[str, float]  # when each step succeeded on the version that is on record
    jobs: list[tuple[Job, list[LogLine]]]  # oldest first


class Items:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, path: str) -> Item | None:
        rows = self._database.query("SELECT path, record FROM item WHERE path = ?", to_blob(path))
        return _item(rows[0]) if rows else None

    def named(self, base_name: str, limit: int) -> list[Item]:
        sql = "SELECT path, record FROM item WHERE base_name = ? LIMIT ?"
        return [_item(row) for row in self._database.query(sql, to_blob(base_name), limit)]

    def alike(self, path: str, stamp: Stamp) -> list[Item]:
        """Those that may be this file under an earlier path."""
        rows = self._database.query(
            "SELECT path, record FROM item WHERE base_name = ? AND mark = ? LIMIT 50",
            to_blob(os.path.basename(path)),
            _mark(stamp),
        )
        return [_item(row) for row in rows]

    def put(self, item: Item, now: float) -> None:
        record = json.dumps([item.name, item.stamp, item.sample, item.done, item.jobs, item.left])
        self._database.query(
            "INSERT INTO item VALUES (?1, ?2, ?3, ?4, ?5, 0) ON CONFLICT DO UPDATE SET mark = ?3, record = ?4",
            *(to_blob(item.path), to_blob(os.path.basename(item.path)), _mark(item.stamp), record, now),
        )

    def remove(self, path: str) -> None:
        self._database.query("DELETE FROM item WHERE path = ?", to_blob(path))

    def forget(self, before: float, now: float, exists: Callable[[str], bool], limit: int = 500) -> bool:
        """Look for files last checked before then. Returns whether there may be more.

        A record goes only when its file is absent twice running, so a mount that is away for a while reruns nothing.
        """
        sql = "SELECT path, missed FROM item WHERE checked < ? LIMIT ?"
        rows = [(path, missed, exists(from_blob(path))) for path, missed in self._database.query(sql, before, limit)]
        with self._database.transaction():
            for path, missed, there in rows:
                if missed and not there:
                    self._database.query("DELETE FROM item WHERE path = ?", path)
                else:
                    self._database.query("UPDATE item SET checked = ?, missed = ? WHERE path = ?", now, not there, path)
        return len(rows) == limit


def stories(database: Database, name: str, limit: int = 100) -> list[Story]:
    """What became of the file at this path, or of each file with this base name. It only reads."""
    items, jobs = Items(database), Jobs(database)
    if "/" in name:
        name = real_path(name)
        known = [item] if (item := items.get(name)) else []
    else:
        known = items.named(name, limit)
    found = {item.path: Story(item.path, item.done, []) for item in known}
    for job in reversed(jobs.find(name=name, limit=limit)):
        path = job.file or ""
        found.setdefault(path, Story(path, {}, [])).jobs.append((job, jobs.log(job.id)))
    return list(found.values())


def real_path(path: str | os.PathLike[str]) -> str:
    """The one spelling under which a file is recorded, whatever symlinks lead to its directory."""
    directory, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(directory), name)


def _mark(stamp: Stamp) -> str:
    return f"{stamp.size} {stamp.mtime}"


def _item(row: Row) -> Item:
    name, stamp, *rest = json.loads(row[1])
    return Item(from_blob(row[0]), name, Stamp(*stamp), *rest)
