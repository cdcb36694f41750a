"""The exchanges, queues and messages of the embedded broker."""

import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sr_poll.store.database import Database
from sr_poll.store.formats import LOCAL_QUEUES

WAITING = "FROM message WHERE queue = ? AND holder IS NULL"


class LocalQueues:
    def __init__(self, path: Path, synced: bool = True) -> None:
        self._db = Database(path, format=LOCAL_QUEUES)
        self._db.execute("PRAGMA foreign_keys = ON")
        if not synced:
            self._db.execute("PRAGMA synchronous = NORMAL")

    def transaction(self) -> AbstractContextManager[None]:
        return self._db.transaction()

    def close(self) -> None:
        self._db.close()

    def add_exchange(self, name: str) -> bool:
        return bool(self._db.execute("INSERT OR IGNORE INTO exchange VALUES (?)", name))

    def has_exchange(self, name: str) -> bool:
        return bool(self._db.query("SELECT 1 FROM exchange WHERE name = ?", name))

    def remove_exchange(self, name: str) -> None:
        self._db.execute("DELETE FROM exchange WHERE name = ?", name)

    def add_queue(self, name: str, expire: float | None, message_ttl: float | None, now: float) -> bool:
        """True if it is new."""
        if self._db.execute("UPDATE queue SET last_used = ? WHERE name = ?", now, name):
            return False
        self._db.execute("INSERT INTO queue VALUES (?, ?, ?, ?)", name, expire or None, message_ttl, now)
        return True

    def has_queue(self, name: str) -> bool:
        return bool(self._db.query("SELECT 1 FROM queue WHERE name = ?", name))

    def remove_queue(self, name: str) -> None:
        self._db.execute("DELETE FROM queue WHERE name = ?", name)

    def bind(self, queue: str, exchange: str, topic: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO binding VALUES (?, ?, ?)", exchange, topic, queue)

    def unbind(self, queue: str, exchange: str, topic: str) -> None:
        self._db.execute("DELETE FROM binding WHERE (exchange, topic, queue) = (?, ?, ?)", exchange, topic, queue)

    def bindings(self, exchange: str) -> list[tuple[str, str, float | None]]:
        """The topic, the queue and that queue's message_ttl."""
        return self._db.query(
            "SELECT topic, queue, message_ttl FROM binding JOIN queue ON name = queue WHERE exchange = ?", exchange
        )

    def add_consumer(self, name: str, queue: str) -> None:
        self._db.execute("INSERT INTO consumer VALUES (?, ?)", name, queue)

    def consumers(self, queues: Iterable[str]) -> list[str]:
        sql = "SELECT name FROM consumer WHERE queue IN (SELECT value FROM json_each(?))"
        return [name for (name,) in self._db.query(sql, json.dumps(list(queues)))]

    def remove_consumer(self, name: str, now: float) -> None:
        """What it held waits again, in its old place."""
        with self.transaction():
            for (queue,) in self._db.query("SELECT queue FROM consumer WHERE name = ?", name):
                self._db.execute("DELETE FROM consumer WHERE name = ?", name)
                self._db.execute("UPDATE queue SET last_used = ? WHERE name = ?", now, queue)
                self._db.execute(
                    "UPDATE message SET holder = NULL, redelivered = 1 WHERE queue = ? AND holder = ?", queue, name
                )

    def add_messages(self, rows: Sequence[tuple[str, float | None, str]]) -> None:
        """Each is a queue, a time of expiry and the message as JSON."""
        self._db.execute_rows("INSERT INTO message (queue, expires, fields) VALUES {rows}", rows)

    def has_waiting(self, queue: str) -> bool:
        return bool(self._db.query(f"SELECT 1 {WAITING} LIMIT 1", queue))

    def count_waiting(self, queue: str) -> int:
        return int(self._db.query(f"SELECT count(*) {WAITING}", queue)[0][0])

    def first_waiting(self, queue: str) -> list[Any] | None:
        """Its decoded JSON."""
        rows = self._db.query(f"SELECT fields {WAITING} ORDER BY id LIMIT 1", queue)
        return json.loads(rows[0][0]) if rows else None

    def claim(self, queue: str, consumer: str, most: int, now: float) -> list[list[Any]]:
        """The oldest that wait: for each, its id, whether it was delivered before, and its decoded JSON."""
        oldest = f"{WAITING} ORDER BY id LIMIT ?"
        with self.transaction():
            self.remove_expired(now)
            # One row for them all: sqlite3 gives up the interpreter lock at each row, and crawls beside a busy thread.
            ((claimed,),) = self._db.query(
                "SELECT group_concat('[' || id || ',' || redelivered || ',' || fields || ']') "
                f"FROM (SELECT * {oldest})",
                queue,
                most,
            )
            self._db.execute(f"UPDATE message SET holder = ? WHERE id IN (SELECT id {oldest})", consumer, queue, most)
        return sorted(json.loads(f"[{claimed or ''}]"))

    def remove_messages(self, ids: Iterable[int]) -> None:
        self._db.execute("DELETE FROM message WHERE id IN (SELECT value FROM json_each(?))", json.dumps(list(ids)))

    def remove_expired(self, now: float) -> None:
        self._db.execute("DELETE FROM message WHERE expires < ? AND holder IS NULL", now)
        self._db.execute(
            "DELETE FROM queue WHERE last_used + expire < ? AND name NOT IN (SELECT queue FROM consumer)", now
        )
