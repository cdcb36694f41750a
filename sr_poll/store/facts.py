"""Single named values."""

import json
from typing import Any

from sr_poll.store.database import Database


class Facts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str, default: Any = None) -> Any:
        rows = self._database.recall("SELECT value FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def set(self, name: str, value: Any) -> bool:
        """Whether it had another value before."""
        sql = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2 WHERE value != ?2"
        return bool(self._database.execute(sql, name, json.dumps(value)))

    def add(self, name: str, amount: int) -> int:
        """Raise a counter, and return its new value."""
        sql = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = value + ?2"
        with self._database.transaction():
            self._database.execute(sql, name, amount)
            return int(self.get(name))
