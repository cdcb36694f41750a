"""What sr_work has done to each file."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database, Row
from sr_poll.system.files import Stamp

MOVE = "(move)"  # the job that hands a file to `move_to` or `failed_to`
THEN = "(then)"  # in the params of a job that was added by hand: the steps that follow it
RUN = "(run)"  # in the params of a job for a whole run: the path and the source of each file
FORMER = "\0"  # parts a path from the inode of a file that it used to name. No path has this character


class ChainOrigin(NamedTuple):
    """Where a version entered the first stage of its chain."""

    source: str | None  # the remote file, if a subscriber's receipt shows it
    path: str
    at: float
    version: str = ""  # as in `Item`
    url: str = ""
    priority: int | None = None

    def follows(self, other: "ChainOrigin") -> bool:
        """Whether it is a later version of the same remote file, or else a later file at the same local path."""
        return self.source == other.source and bool(self.source or self.path == other.path) and self.at > other.at


@dataclass
class Item:
    """One version of a file, or of a whole directory."""

    path: str
    name: str  # its path under the watched directory, which it keeps in the next stage
    stamp: Stamp
    sample: int  # a checksum of its two ends
    done: dict[str, float] = field(default_factory=dict)  # when each step succeeded
    jobs: dict[str, int] = field(default_factory=dict)  # of the steps that are queued, failed or were dropped
    left: bool = False  # seen to be gone, so whatever comes to its path is new
    generation: int = 0  # tells it from a later file with its inode, on file systems that say
    arrived: int = 0  # its ctime when it was first seen
    first_path: str = ""  # if it was displaced from there. It keeps the steps of that name
    origin: ChainOrigin | None = None  # kept once it is in `failed_to`
    version: str = ""  # its name in the history, which it has from the program before us if there is one
    url: str = ""  # where it came from: a remote file, or else its path in the first stage
    completions: int = 0  # how often its last step has succeeded: more than once after a reset, or with a new step
    priority: int | None = None  # of its announcement

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.first_path) if self.first_path else (self.path,)


class Items:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, path: str) -> Item | None:
        rows = self._database.query("SELECT path, record FROM item WHERE path = ?", to_bytes(path))
        return _item(rows[0]) if rows else None

    def named(self, base_name: str, limit: int) -> list[Item]:
        sql = "SELECT path, record FROM item WHERE base_name = ? LIMIT ?"
        return [_item(row) for row in self._database.query(sql, to_bytes(base_name), limit)]

    def alike(self, path: str, stamp: Stamp) -> list[Item]:
        """Those that may be this file under an earlier path."""
        rows = self._database.query(
            "SELECT path, record FROM item WHERE base_name = ? AND mark = ? LIMIT 50",
            to_bytes(os.path.basename(path)),
            _mark(stamp),
        )
        return [_item(row) for row in rows]

    def with_inode(self, inode: int, stamp: Stamp | None = None) -> list[Item]:
        """With `stamp`, only those of its size and time."""
        sql = "SELECT path, record FROM item WHERE inode = ?1 AND (?2 IS NULL OR mark = ?2) LIMIT 50"
        return [_item(row) for row in self._database.query(sql, _storable(inode), stamp and _mark(stamp))]

    def put(self, item: Item, now: float) -> None:
        """It keeps the inode that is on record, so remove that of another file first."""
        path, *record = vars(item).values()
        self._database.query(
            "INSERT INTO item VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, ?7)"
            " ON CONFLICT (path) DO UPDATE SET mark = ?3, record = ?4, version = ?7",
            *(to_bytes(path), to_bytes(os.path.basename(path)), _mark(item.stamp), json.dumps(record), now),
            *(_storable(item.stamp.inode), item.version or None),
        )

    def relocate(self, item: Item, path: str) -> None:
        """Point an item and its jobs at the place where its file now is. The caller puts it."""
        old, new, name = to_bytes(item.path), to_bytes(path), to_bytes(os.path.basename(path))
        item.path = path
        for id in item.jobs.values():
            self._database.query("UPDATE job SET file = ?, name = ? WHERE id = ?", new, name, id)
        # Both lines have changed. `Jobs.take` blocks again those that still have to wait.
        for file in (old, new):
            self._database.query("UPDATE job SET blocked = 0 WHERE file = ? AND ordered AND finished IS NULL", file)

    def remove(self, path: str) -> None:
        self._database.query("DELETE FROM item WHERE path = ?", to_bytes(path))


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, path: str, version: str, origin: ChainOrigin, now: float) -> None:
        sql = "REPLACE INTO delivery VALUES (?, ?, ?, ?, 0)"
        self._database.query(sql, to_bytes(path), version, json.dumps(origin), now)

    def origin(self, path: str, version: str) -> ChainOrigin | None:
        sql = "SELECT origin FROM delivery WHERE path = ? AND version = ?"
        rows = self._database.query(sql, to_bytes(path), version)
        return ChainOrigin(*json.loads(rows[0][0])) if rows else None

    def keep_only(self, path: str, version: str) -> None:
        self._database.query("DELETE FROM delivery WHERE path = ? AND version != ?", to_bytes(path), version)


def forget(database: Database, before: float, now: float, exists: Callable[[str], bool], limit: int = 500) -> bool:
    """Look for the items and deliveries last checked before then. Returns whether there may be more.

    A record goes only when its file is absent twice running, so a mount that is away for a while reruns nothing.
    """
    more = False
    for table in ("item", "delivery"):
        sql = f"SELECT path, missed FROM {table} WHERE checked < ? LIMIT ?"
        rows = [(path, missed, exists(to_text(path))) for path, missed in database.query(sql, before, limit)]
        with database.transaction():
            for path, missed, there in rows:
                if missed and not there:
                    database.query(f"DELETE FROM {table} WHERE path = ?", path)
                else:
                    database.query(f"UPDATE {table} SET checked = ?, missed = ? WHERE path = ?", now, not there, path)
        more |= len(rows) == limit
    return more


def real_path(path: str | os.PathLike[str]) -> str:
    """The one spelling under which a file is recorded, whatever symlinks lead to its directory."""
    directory, name = os.path.split(os.path.abspath(path))
    return os.path.join(os.path.realpath(directory), name)


def _mark(stamp: Stamp) -> str:
    return f"{stamp.size} {stamp.mtime}"


def _storable(inode: int) -> int:
    """SQLite's integers are signed."""
    return inode % (1 << 63)


def _item(row: Row) -> Item:
    name, stamp, *rest = json.loads(row[1])
    item = Item(to_text(row[0]), name, Stamp(*stamp), *rest)
    item.origin = item.origin and ChainOrigin(*item.origin)
    return item
