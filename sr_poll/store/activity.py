"""When each directory had news, so that a restart forgets none of it."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database, Row


class Activity(NamedTuple):
    shown: float | None = None  # its time in its parent's listing
    stirred_at: float = 0  # when it was new, or its parent showed it changed
    news_at: float = 0
    earlier_at: float = 0  # the news before that


class Activities:
    """In what is saved, None forgets a path."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def load(self) -> tuple[dict[str, Activity], dict[str, list[int]]]:
        query = self._database.query
        return (
            {to_text(row[0]): Activity._make(row[1:]) for row in query("SELECT * FROM activity")},
            {to_text(path): json.loads(quarters) for path, quarters in query("SELECT * FROM habits")},
        )

    def save(self, activity: Mapping[str, Activity | None], habits: Mapping[str, Sequence[int] | None]) -> None:
        self._save("activity", activity)
        self._save("habits", {path: (json.dumps(quarters),) if quarters else None for path, quarters in habits.items()})

    def _save(self, table: str, changes: Mapping[str, Row | None]) -> None:
        kept = [(to_bytes(path), *row) for path, row in changes.items() if row]
        self._database.execute_rows(f"REPLACE INTO {table} VALUES {{rows}}", kept)
        dropped = [(to_bytes(path),) for path, row in changes.items() if not row]
        self._database.execute_rows(f"DELETE FROM {table} WHERE path IN (VALUES {{rows}})", dropped)
