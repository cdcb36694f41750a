"""The `transfers` log: moving events from the state into a file for each day, and letting old days go."""

import gzip
import logging
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from sr_poll.errors import StateError
from sr_poll.model import DAY
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.history import BLOCK, KEPT, VERSION_BYTES, log_file, marks_of, times_of
from sr_poll.store.name_query import words_of
from sr_poll.store.receipts import Receipts
from sr_poll.store.rejections import Rejections
from sr_poll.system.files import locked, sync, sync_path
from sr_poll.system.places import make_private_dir, transfers_dir

log = logging.getLogger(__name__)

MOST_BYTES = 2 << 30  # of one state's log
MOST_MEMBERS = 50  # of a block, as each slows reading it
AT_ONCE = 8 << 20  # bytes of lines
APPENDING = "transfers_appending"  # the fact that holds a time of the day whose file is being added to, and its length


class _Spooled(NamedTuple):
    id: int
    at: float
    versions: bytes
    names: bytes
    lines: bytes
    times: bytes


class Transfers:
    """Each event is in the log once, whenever a crash comes. Safe between processes."""

    def __init__(self, database: Database) -> None:
        self._database, self._facts, self._directory = database, Facts(database), transfers_dir(database.path)

    def write(self) -> None:
        """All that waits."""
        try:
            while self._database.recall("SELECT 1 FROM history_spool LIMIT 1"):
                make_private_dir(self._directory)
                with locked(self._directory / ".lock"):
                    self._undo_unfinished()
                    if spooled := self._oldest():
                        self._append(spooled)
        except OSError as error:
            raise StateError(f"cannot write the transfers log in {self._directory}: {error.strerror}") from error

    def expire(self, now: float) -> None:
        """Whole days go: those that are too old, and the oldest of a log that is too large."""
        before = (now - KEPT) // DAY * DAY
        Receipts(self._database).forget_delivered(before)
        Rejections(self._database).forget(before)
        self._database.execute("DELETE FROM history_spool WHERE at < ?", before)
        sql = f"SELECT CAST(at / {DAY} AS INTEGER) * {DAY}, sum(length) FROM history_block GROUP BY 1 ORDER BY 1 DESC"
        total = 0
        for day, length in self._database.query(sql):
            if total and total + length > MOST_BYTES and day >= before:
                log.warning("%s has reached %d MiB, so its oldest days go early", self._directory, MOST_BYTES >> 20)
                before = min(day + DAY, now // DAY * DAY)
                break
            total += length
        self._database.execute("DELETE FROM history_block WHERE at < ?", before)
        for path in self._directory.glob("????-??-??.jsonl.gz"):
            if path < log_file(self._database.path, before):
                with suppress(OSError):
                    path.unlink()

    def _undo_unfinished(self) -> None:
        if unfinished := self._facts.get(APPENDING):
            path = log_file(self._database.path, unfinished[0])
            if _length(path) > unfinished[1]:
                os.truncate(path, unfinished[1])

    def _oldest(self) -> list[_Spooled]:
        """Of one day."""
        last = size = 0
        for id, length in self._database.query("SELECT id, length(lines) FROM history_spool ORDER BY id LIMIT 20000"):
            last, size = id, size + length
            if size > AT_ONCE:
                break
        rows = self._database.query("SELECT * FROM history_spool WHERE id <= ? ORDER BY id", last)
        return list(
            takewhile(
                lambda each: each.at // DAY == rows[0][1] // DAY,
                (_Spooled._make((*row, times_of(row[1], row[2]))) for row in rows),
            )
        )

    def _append(self, spooled: Sequence[_Spooled]) -> None:
        path = log_file(self._database.path, spooled[0].at)
        start, blocks = _length(path), _in_blocks(spooled)
        members = [gzip.compress(block.lines, 1, mtime=0) for block in blocks]
        self._facts.set(APPENDING, [spooled[0].at, start])
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            file.writelines(members)
            file.flush()
            sync(file.fileno())
        if not start:
            sync_path(self._directory)
        rows = []
        for block, member in zip(blocks, members, strict=True):
            rows.append(self._indexed(block, start, len(member)))
            start += len(member)
        with self._database.transaction():
            for row in rows:
                self._database.execute("REPLACE INTO history_block VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
            self._database.execute("DELETE FROM history_spool WHERE id <= ?", spooled[-1].id)
            self._facts.set(APPENDING, None)

    def _indexed(self, block: _Spooled, start: int, length: int) -> tuple[object, ...]:
        """Files that trickle in join the block before them, or a search would have a row to read for each."""
        id, members, versions, times, names = None, 1, block.versions, block.times, block.names
        for earlier in self._database.query(
            f"""SELECT id, start, length, members, versions, times, names FROM history_block
                WHERE id = (SELECT max(id) FROM history_block) AND start + length = ? AND members < {MOST_MEMBERS}
                AND CAST(at / {DAY} AS INTEGER) = ? AND length(versions) < {BLOCK * VERSION_BYTES}""",
            start,
            block.at // DAY,
        ):
            id, start, length, members = earlier[0], earlier[1], earlier[2] + length, earlier[3] + 1
            versions = earlier[4] + versions
            times, names = zlib.decompress(earlier[5]) + times, zlib.decompress(earlier[6]) + names
        packed = zlib.compress(times, 1), zlib.compress(names, 1)
        return id, block.at, start, length, members, versions, marks_of(names), words_of(names), *packed


def _in_blocks(spooled: Sequence[_Spooled]) -> list[_Spooled]:
    groups: list[list[_Spooled]] = []
    size = BLOCK
    for each in spooled:
        if size >= BLOCK:
            groups.append([])
            size = 0
        groups[-1].append(each)
        size += len(each.versions) // VERSION_BYTES
    return [
        _Spooled(group[-1].id, group[-1].at, *map(b"".join, list(zip(*group, strict=True))[2:])) for group in groups
    ]


def _length(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
