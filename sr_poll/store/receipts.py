"""A subscriber's history: what it stored where, which versions it has had, and its unfinished downloads."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from sr_poll.identity import canonical
from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database, Row
from sr_poll.system.files import try_lock

DOWNLOADED, SENT, MOVED, LINKED = "Downloaded", "Sent", "moved", "linked"
COMMIT_TAKES = 5.0
PAGE = 1000


class Receipt(NamedTuple):
    target: str
    name: str
    url: str
    path: str
    outcome: str
    at: float
    published: float | None = None
    size: int | None = None
    checksum: str | None = None
    mtime: float | None = None
    identity: str | None = None
    displaced: str | None = None
    version: str | None = None
    priority: int | None = None

    @property
    def source(self) -> str:
        """The same for all versions of one remote file, and for no other file."""
        return self.identity or canonical(self.url)

    @property
    def whole_url(self) -> str:
        """With the mark of its query."""
        mark = self.source.removeprefix(canonical(self.url))
        return self.url + mark if mark.startswith("?") else self.url

    @property
    def holds_a_file(self) -> bool:
        return self.outcome.startswith((DOWNLOADED, MOVED, LINKED))


COLUMNS = ", ".join(Receipt._fields)


class Receipts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, receipts: Sequence[Receipt], review_at: float) -> None:
        rows = [(*_converted(receipt, to_bytes), review_at) for receipt in receipts]
        self._database.execute_rows(f"REPLACE INTO receipts ({COLUMNS}, review_at) VALUES {{rows}}", rows)

    def remove(self, target: str) -> None:
        self._database.execute("DELETE FROM receipts WHERE target = ?", to_bytes(target))

    def at(self, target: str) -> Receipt | None:
        rows = self._database.query(f"SELECT {COLUMNS} FROM receipts WHERE target = ?", to_bytes(target))
        return _receipt(rows[0]) if rows else None

    def named(self, name: str, most: int) -> list[Receipt]:
        """The newest with that announced name."""
        sql = f"SELECT {COLUMNS} FROM receipts WHERE name = ? LIMIT ?"
        rows = self._database.query(sql, to_bytes(name), 100 * most)
        return sorted(map(_receipt, rows), key=lambda receipt: -receipt.at)[:most]

    def stored_before(self, before: float) -> Iterator[list[Receipt]]:
        """Those that hold a file, a little at a time, so that others can use the state meanwhile."""
        after = b""
        sql = f"SELECT {COLUMNS} FROM receipts WHERE target > ? AND at < ? ORDER BY target LIMIT {PAGE}"
        while rows := self._database.query(sql, after, before):
            after = rows[-1][0]
            if page := [receipt for receipt in map(_receipt, rows) if receipt.holds_a_file]:
                yield page

    def amend(self, receipts: Sequence[Receipt], outcome: str) -> None:
        self._set(receipts, "outcome", outcome)

    def renew(self, receipts: Sequence[Receipt], now: float) -> None:
        self._set(receipts, "at", now)

    def _set(self, receipts: Sequence[Receipt], column: str, value: object) -> None:
        """Unless a later one has taken its place."""
        self._database.execute_rows(
            f"UPDATE receipts SET {column} = ?1 FROM (VALUES {{rows}}) WHERE target = column1 AND at = column2",
            [(to_bytes(receipt.target), receipt.at) for receipt in receipts],
            value,
        )

    def review(self, now: float, next_review: float, is_there: Callable[[str], bool], most: int = 2000) -> None:
        """A receipt lasts as long as its file, as it is what keeps another file from overwriting that."""
        due = self._database.query("SELECT target FROM receipts WHERE review_at < ? LIMIT ?", now, most)
        kept = {row for row in due if is_there(to_text(row[0]))}
        these = "review_at < ?1 AND target IN (VALUES {rows})"
        with self._database.transaction():
            self._database.execute_rows(
                f"UPDATE receipts SET review_at = ?2 WHERE {these}", list(kept), now, next_review
            )
            self._database.execute_rows(f"DELETE FROM receipts WHERE {these}", list(set(due) - kept), now)

    def is_duplicate(self, thing: str, version: str, now: float) -> bool:
        sql = "SELECT 1 FROM versions WHERE thing = ? AND version = ? AND until > ?"
        return bool(self._database.query(sql, to_bytes(thing), version, now))

    def versions_of(self, things: Iterable[str]) -> list[tuple[str, str]]:
        sql = "SELECT thing, version FROM versions WHERE thing IN (VALUES {rows})"
        rows = self._database.execute_rows(sql, [(to_bytes(thing),) for thing in things])
        return [(to_text(thing), version) for thing, version in rows]

    def remember_versions(self, versions: Sequence[tuple[str, str, float]]) -> None:
        rows = [(to_bytes(thing), version, until) for thing, version, until in versions]
        self._database.execute_rows("REPLACE INTO versions VALUES {rows}", rows)

    def forget_versions(self, now: float) -> None:
        self._database.execute("DELETE FROM versions WHERE until < ?", now)

    def was_delivered(self, key: int) -> bool:
        return bool(self.delivered_among([key]))

    def delivered_among(self, keys: Iterable[int]) -> set[int]:
        sql = "SELECT key FROM delivered WHERE key IN (VALUES {rows})"
        return {key for (key,) in self._database.execute_rows(sql, [(key,) for key in keys])}

    def remember_delivered(self, keys: Iterable[int], now: float) -> None:
        self._database.execute_rows("REPLACE INTO delivered VALUES {rows}", [(key, int(now)) for key in keys])

    def forget_delivery_of(self, keys: Iterable[int]) -> None:
        self._database.execute_rows("DELETE FROM delivered WHERE key IN (VALUES {rows})", [(key,) for key in keys])

    def forget_delivered(self, before: float) -> None:
        self._database.execute("DELETE FROM delivered WHERE at < ?", before)

    def partial(self, path: str) -> tuple[str, int] | None:
        rows = self._database.query("SELECT stamp, length FROM partials WHERE path = ?", to_bytes(path))
        return (rows[0][0], rows[0][1]) if rows else None

    def keep_partial(self, path: str, stamp: str, length: int) -> None:
        self._database.execute("REPLACE INTO partials VALUES (?, ?, ?)", to_bytes(path), stamp, length)

    def drop_partial(self, path: str) -> None:
        self._database.execute("DELETE FROM partials WHERE path = ?", to_bytes(path))


@contextmanager
def until_its_receipt(name: str) -> Iterator[None]:
    """Have `await_receipt` wait for a stored file that gets another name in the block."""
    with ExitStack() as stack:
        with suppress(OSError):  # NFS lets only a writer lock it
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            try_lock(descriptor)
        yield


def await_receipt(name: str) -> None:
    """A subscriber keeps a file locked from before its rename until its receipt is committed."""
    with suppress(OSError):
        found = os.lstat(name)
        if stat.S_ISREG(found.st_mode) and (left := COMMIT_TAKES - abs(time.time() - found.st_ctime)) > 0:
            with open(name, "rb") as file:
                for _ in range(int(left / 0.01)):
                    if try_lock(file.fileno(), shared=True):
                        return
                    time.sleep(0.01)


def _receipt(row: Row) -> Receipt:
    return Receipt._make(_converted(row, to_text))


def _converted(row: Row, convert: Callable[[Any], Any]) -> Row:
    """Names need not be UTF-8, so they are stored as bytes."""
    return (*map(convert, row[:4]), *row[4:10], row[10] and convert(row[10]), row[11] and convert(row[11]), *row[12:])
