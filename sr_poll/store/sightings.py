"""What has been learned about files that are listed and not announced, so that it outlasts a restart."""

from collections.abc import Mapping
from typing import NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database


class Sighting(NamedTuple):
    # As the listing showed it.
    size: int | None
    size_exact: bool
    mtime: float | None
    precision: int
    tag: str | None
    other_mtime: float | None
    since: float  # when it was first seen like this
    seen_at: float  # renewed only now and then
    stamp: str | None = None  # the server's own answer about it
    written: float | None = None  # the latest that it can have been written, once that has been looked into
    arrived: bool = False  # it came while we watched
    unmarked: bool = False  # it was seen with no `done_file` beside it
    stray: bool = False  # it is a `done_file` that was seen with no file beside it, or dated ahead
    verdict: str | None = None  # what keeps it back, in a word or two, for as long as something does
    reason: str = ""

    @property
    def was_released(self) -> bool:
        return bool(self.reason) and not self.verdict


FIELDS = ", ".join(Sighting._fields)


class Sightings:
    def __init__(self, database: Database) -> None:
        self._database = database

    def within(self, directory: str) -> dict[str, Sighting]:
        rows = self._database.query(f"SELECT name, {FIELDS} FROM sightings WHERE directory = ?", to_bytes(directory))
        return {to_text(row[0]): Sighting._make(row[1:]) for row in rows}

    def withheld(self, directory: str, name: str) -> Sighting | None:
        sql = f"SELECT {FIELDS} FROM sightings WHERE directory = ? AND name = ? AND verdict IS NOT NULL"
        rows = self._database.query(sql, to_bytes(directory), to_bytes(name))
        return Sighting._make(rows[0]) if rows else None

    def withholding(self) -> set[str]:
        """The directories in which a file is kept back."""
        rows = self._database.query("SELECT DISTINCT directory FROM sightings WHERE verdict IS NOT NULL")
        return {to_text(directory) for (directory,) in rows}

    def release(self, directory: str) -> None:
        """It is no longer listed."""
        self._database.execute("UPDATE sightings SET verdict = NULL WHERE directory = ?", to_bytes(directory))

    def save(self, directory: str, changes: Mapping[str, Sighting | None]) -> None:
        """None forgets one."""
        self._database.execute_rows(
            f"REPLACE INTO sightings (name, {FIELDS}, directory) SELECT *, ?1 FROM (VALUES {{rows}})",
            [(to_bytes(name), *sighting) for name, sighting in changes.items() if sighting],
            to_bytes(directory),
        )
        self._database.execute_rows(
            "DELETE FROM sightings WHERE directory = ?1 AND name IN (VALUES {rows})",
            [(to_bytes(name),) for name, sighting in changes.items() if sighting is None],
            to_bytes(directory),
        )

    def forget(self, before: float) -> None:
        self._database.execute("DELETE FROM sightings WHERE seen_at < ?", before)
