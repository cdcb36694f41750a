"""What is wrong, and what has arrived lately. Bounded, so that reports cost the same however much is on record."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sr_poll.model import DAY, printable
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts

PERIOD = 600
RECENT = 50
KEPT = 8 * DAY


class Trouble(NamedTuple):
    topic: str
    kind: str  # failing or late
    text: str
    since: float


class Arrival(NamedTuple):
    name: str
    size: int | None = None
    delay: float | None = None


class Period(NamedTuple):
    start: int
    files: int
    bytes: float
    delay_mean: float | None
    delay_most: float


def unwritable_mark(state_file: Path) -> Path:
    """An empty file that says that the state cannot be written. It can still be made on a full disk."""
    return state_file.with_suffix(".unwritable")


def overall(troubles: Sequence[Trouble]) -> str:
    return min((trouble.kind for trouble in troubles), default="ok")  # "failing" sorts before "late"


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts = Facts(database)

    def troubles(self) -> list[Trouble]:
        return [Trouble(*row) for row in self._database.query("SELECT * FROM troubles ORDER BY kind, since")]

    def note_trouble(self, topic: str, kind: str, text: str, now: float) -> None:
        changed = self._database.execute(
            "INSERT INTO troubles VALUES (?1, ?2, ?3, ?4) ON CONFLICT (topic) DO UPDATE SET text = ?3 WHERE text != ?3",
            topic,
            kind,
            text,
            now,
        )
        if changed:
            self._database.execute("INSERT INTO recent_errors (at, text) VALUES (?, ?)", now, text)
            self._trim("recent_errors")

    def end_trouble(self, topic: str) -> None:
        self._database.execute("DELETE FROM troubles WHERE topic = ?", topic)

    def note_arrivals(self, files: Sequence[Arrival], now: float) -> None:
        delays = [max(0.0, file.delay) for file in files if file.delay is not None]
        self._database.execute(
            """INSERT INTO arrivals VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (start) DO UPDATE
               SET files = files + ?2, bytes = bytes + ?3, timed = timed + ?4, delay_total = delay_total + ?5,
               delay_most = max(delay_most, ?6)""",
            int(now // PERIOD * PERIOD),
            len(files),
            float(sum(file.size or 0 for file in files)),
            len(delays),
            sum(delays),
            max(delays, default=0),
        )
        self._database.execute("DELETE FROM arrivals WHERE start < ?", now - KEPT)
        self._database.execute_rows(
            "INSERT INTO recent_files (at, name, size, delay) VALUES {rows}",
            [(now, printable(file.name), file.size, file.delay) for file in files[-RECENT:]],
        )
        self._trim("recent_files")
        self._facts.add(Fact.FILES_TOTAL, len(files))

    def recent_errors(self) -> list[tuple[float, str]]:
        return self._database.query("SELECT at, text FROM recent_errors ORDER BY id DESC")

    def recent_files(self, most: int = RECENT) -> list[tuple[float, Arrival]]:
        rows = self._database.query("SELECT at, name, size, delay FROM recent_files ORDER BY id DESC LIMIT ?", most)
        return [(row[0], Arrival(*row[1:])) for row in rows]

    def periods(self, since: float, length: int) -> list[Period]:
        rows = self._database.query(
            """SELECT start / ?2 * ?2, sum(files), sum(bytes), sum(delay_total) / sum(timed), max(delay_most)
               FROM arrivals WHERE start >= ?1 GROUP BY 1 ORDER BY 1""",
            since,
            length,
        )
        return [Period(*row) for row in rows]

    def _trim(self, table: str) -> None:
        self._database.execute(f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {RECENT}")
