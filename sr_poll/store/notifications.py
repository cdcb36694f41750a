"""Alerts and mail that have yet to be delivered."""

from collections.abc import Iterable
from typing import NamedTuple

from sr_poll.store.database import Database, readable


class Notification(NamedTuple):
    id: int
    subject: str
    body: str
    added: float


def channels(database: Database) -> list[str]:
    """Those in which something waits."""
    return [name for (name,) in database.recall("SELECT DISTINCT channel FROM letter")]


class Notifications:
    """Those of one channel."""

    def __init__(self, database: Database, channel: str) -> None:
        self._database, self._channel = database, channel

    def add(self, recipients: Iterable[str], subject: str, body: str, now: float) -> None:
        rows = [(self._channel, recipient, readable(subject), readable(body), now) for recipient in recipients]
        sql = "INSERT INTO letter (channel, recipient, subject, body, added) VALUES {rows}"
        self._database.execute_rows(sql, rows)

    def waiting(self) -> list[tuple[str, int, int]]:
        """Each recipient, how many wait for them, and the id of the newest."""
        sql = "SELECT recipient, count(*), max(id) FROM letter WHERE channel = ? GROUP BY recipient"
        return self._database.query(sql, self._channel)

    def oldest(self, recipient: str, limit: int, after: int = 0) -> list[Notification]:
        rows = self._database.query(
            "SELECT id, subject, body, added FROM letter"
            " WHERE channel = ? AND recipient = ? AND id > ? ORDER BY id LIMIT ?",
            *(self._channel, recipient, after, limit),
        )
        return [Notification(*row) for row in rows]

    def remove(self, recipient: str, newest: int) -> None:
        sql = "DELETE FROM letter WHERE channel = ? AND recipient = ? AND id <= ?"
        self._database.execute(sql, self._channel, recipient, newest)

    def clear(self) -> None:
        self._database.execute("DELETE FROM letter WHERE channel = ?", self._channel)
