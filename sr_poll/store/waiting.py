"""Messages that were taken ahead from the broker: a durable line for each server.

A message is not handed out while an earlier one about the same path is here, whatever their lines and ranks.
"""

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database, Row

READY = "waiting INDEXED BY waiting_ready WHERE owner IS NULL AND behind IS NULL"
AMONG = "IN (SELECT value FROM json_each(?))"
LAST = 2**63 - 1
LONGEST_PATH = 4096


class Spot(NamedTuple):
    """Where a message stands, and what it must keep its order with."""

    line: str
    rank: int
    path: str
    other: str | None = None  # with it, all that is beneath either path is touched too


class Kept(NamedTuple):
    spot: Spot
    received: float
    again: bool
    version: str
    url: str
    message: bytes


COLUMNS = ", ".join([*Spot._fields, *Kept._fields[1:]])


class Waiting:
    """Every method is atomic, safe between threads and processes, and joins an outer transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, messages: Sequence[Kept]) -> None:
        self._database.execute_rows(f"INSERT INTO waiting ({COLUMNS}) VALUES {{rows}}", list(map(_row, messages)))

    def add_in_hand(self, messages: Sequence[Kept], owner: str) -> range:
        """Of those whose work has started, and which therefore go before all others. Returns their ids."""
        with self._database.transaction():
            ((first,),) = self._database.query("SELECT coalesce(min(id), 0) FROM waiting")
            ids = range(first - len(messages), first)
            sql = f"INSERT INTO waiting ({COLUMNS}, id, owner) VALUES {{rows}}"
            self._database.execute_rows(sql, [(*_row(each), id, owner) for id, each in zip(ids, messages, strict=True)])
        return ids

    def heads(self, most: int) -> dict[str, int]:
        """The lines that have a message to hand out, each with its best rank."""
        heads, line = dict[str, int](), ""
        sql = f"SELECT line, rank FROM {READY} AND line > ? ORDER BY line, rank LIMIT 1"
        while len(heads) < most and (rows := self._database.query(sql, line)):
            line, heads[line] = rows[0]
        return heads

    def take(self, line: str, rank: int, most: int, owner: str) -> dict[int, Kept]:
        """The first of that rank, by their ids. One that must wait lends its rank to the message that it waits for."""
        taken = {}
        latest = "SELECT max(id) FROM waiting earlier WHERE earlier.path = waiting.path AND earlier.id < waiting.id"
        sql = f"SELECT id, ({latest}), {COLUMNS} FROM {READY} AND line = ? AND rank = ? ORDER BY id LIMIT ?"
        with self._database.transaction():
            has_wide = self._has_wide()
            for id, earlier, *row in self._database.query(sql, line, rank, most):
                kept = _kept(row)
                if (earlier := self._touching(kept.spot, id) if has_wide else earlier) is None:
                    taken[id] = kept
                else:
                    self._database.execute("UPDATE waiting SET behind = ? WHERE id = ?", earlier, id)
                    self._lend(rank, earlier)
            self._set_owner(taken, owner)
        return taken

    def take_last(self, most: int, owner: str) -> dict[int, Kept]:
        """Of the latest, those whose order does not matter."""
        alone = "NOT EXISTS (SELECT 1 FROM waiting twin WHERE twin.path = waiting.path AND twin.id != waiting.id)"
        sql = f"SELECT id, {COLUMNS} FROM waiting WHERE owner IS NULL AND {alone} ORDER BY id DESC LIMIT ?"
        with self._database.transaction():
            taken = {} if self._has_wide() else {id: _kept(row) for id, *row in self._database.query(sql, most)[::-1]}
            self._set_owner(taken, owner)
        return taken

    def first(self, most: int) -> dict[int, Kept]:
        """In hand or not."""
        rows = self._database.query(f"SELECT id, {COLUMNS} FROM waiting ORDER BY id LIMIT ?", most)
        return {id: _kept(row) for id, *row in rows}

    def touches(self, spot: Spot) -> bool:
        """Whether a message with this spot would have to wait for one that is here."""
        if spot.other is not None or self._has_wide():
            return self._touching(spot, LAST) is not None
        return bool(self._database.query("SELECT 1 FROM waiting WHERE path = ? LIMIT 1", to_bytes(spot.path)))

    def release(self, ids: Collection[int]) -> None:
        """They were not begun, and have their old places."""
        self._set_owner(ids, None)

    def remove(self, ids: Collection[int]) -> None:
        if ids:
            with self._database.transaction():
                self._database.execute(f"DELETE FROM waiting WHERE id {AMONG}", listed := json.dumps(list(ids)))
                self._database.execute(f"UPDATE waiting SET behind = NULL WHERE behind {AMONG}", listed)

    def owners(self) -> set[str]:
        return {owner for (owner,) in self._database.query("SELECT DISTINCT owner FROM waiting WHERE owner NOT NULL")}

    def recover(self, owner: str) -> None:
        """From a process that has ended."""
        self._database.execute("UPDATE waiting SET owner = NULL, again = 1 WHERE owner = ?", owner)

    def urls(self) -> list[str]:
        return [to_text(url) for (url,) in self._database.query("SELECT url FROM waiting")]

    def count(self) -> int:
        return int(self._database.query("SELECT count(*) FROM waiting")[0][0])

    def since(self) -> float | None:
        """When the first of them came. None if there are none."""
        either = (f"(SELECT min(id) FROM waiting WHERE id >= {least})" for least in (-LAST, 0))
        ((since,),) = self._database.query(f"SELECT min(received) FROM waiting WHERE id IN ({', '.join(either)})")
        return None if since is None else float(since)

    def _set_owner(self, ids: Collection[int], owner: str | None) -> None:
        if ids:
            self._database.execute(f"UPDATE waiting SET owner = ? WHERE id {AMONG}", owner, json.dumps(list(ids)))

    def _lend(self, rank: int, id: int | None) -> None:
        sql = "SELECT behind FROM waiting WHERE id = ? AND rank > ?"
        while rows := self._database.query(sql, id, rank):
            self._database.execute("UPDATE waiting SET rank = ? WHERE id = ?", rank, id)
            ((id,),) = rows

    def _has_wide(self) -> bool:
        return bool(self._database.query("SELECT 1 FROM waiting WHERE other IS NOT NULL LIMIT 1"))

    def _touching(self, spot: Spot, before: int) -> int | None:
        """The latest message before that one which is about its paths, a directory above, or what it takes along."""
        found = []
        for path in {to_bytes(path) for path in (spot.path, spot.other) if path is not None}:
            above = [path, *(path[:end] for end in range(1, min(len(path), LONGEST_PATH)) if path[end] == ord("/"))]
            for column in ("path", "other"):
                sql = f"SELECT max(id) FROM waiting INDEXED BY waiting_{column} WHERE id < ?1 AND {column} NOT NULL"
                rows = [(each,) for each in above]
                found += self._database.execute_rows(f"{sql} AND {column} IN (VALUES {{rows}})", rows, before)
                if spot.other is not None:
                    beneath = f"{sql} AND {column} >= ?2 AND {column} < ?3"
                    found += self._database.query(beneath, before, path + b"/", path + b"0")
        return max((id for (id,) in found if id is not None), default=None)


def _row(kept: Kept) -> Row:
    (line, rank, path, other), received, again, version, url, message = kept
    return line, rank, to_bytes(path), other and to_bytes(other), received, int(again), version, to_bytes(url), message


def _kept(row: Sequence[Any]) -> Kept:
    line, rank, path, other, received, again, version, url, message = row
    spot = Spot(line, rank, to_text(path), other and to_text(other))
    return Kept(spot, received, bool(again), version, to_text(url), message)
