"""Mail that waits for the mail server."""

from collections.abc import Iterable

from sr_poll.store.database import Database
from sr_poll.store.text import readable


class MailQueue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, recipients: Iterable[str], subject: str, body: str) -> None:
        rows = [(recipient, readable(subject), readable(body)) for recipient in recipients]
        self._database.execute_rows("INSERT INTO letter (recipient, subject, body) VALUES {rows}", rows)

    def waiting(self) -> list[tuple[str, int, int]]:
        """Each recipient, how many letters wait for them, and the id of the newest."""
        return self._database.query("SELECT recipient, count(*), max(id) FROM letter GROUP BY recipient")

    def oldest(self, recipient: str, limit: int) -> list[tuple[str, str]]:
        """Subjects and bodies."""
        sql = "SELECT subject, body FROM letter WHERE recipient = ? ORDER BY id LIMIT ?"
        return self._database.query(sql, recipient, limit)

    def remove(self, recipient: str, newest: int) -> None:
        self._database.execute("DELETE FROM letter WHERE recipient = ? AND id <= ?", recipient, newest)
