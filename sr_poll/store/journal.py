"""What is wrong, and what has arrived lately. Bounded, so that reports cost the same however much is on record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from sr_poll.model import printable
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.totals import Period, Totals
from sr_poll.system.marks import Marks

RECENT = 50


class Trouble(NamedTuple):
    topic: str
    kind: str  # failing or late
    text: str
    since: float


class Arrival(NamedTuple):
    """A `backlog` file was long there at the first pass, so its age is no delay. A `repeat` has come before."""

    name: str
    size: int | None = None
    delay: float | None = None
    size_rounded: bool = False
    delay_estimated: bool = False
    kind: Literal["new", "backlog", "repeat"] = "new"


def unwritable_mark(state_file: Path) -> Path:
    """An empty file that says that the state cannot be written. It can still be made on a full disk."""
    return state_file.with_suffix(".unwritable")


def of_service(state_dir: Path, feed: str) -> list[Trouble]:
    """Those that are not in the journal."""
    return [Trouble(topic, "failing", text, since) for topic, text, since in Marks(state_dir).troubles(feed)]


def overall(troubles: Sequence[Trouble]) -> str:
    return min((trouble.kind for trouble in troubles), default="ok")  # "failing" sorts before "late"


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._facts = Facts(database)

    def troubles(self) -> list[Trouble]:
        return [Trouble(*row) for row in self._database.recall("SELECT * FROM troubles ORDER BY kind, since")]

    def note_trouble(self, topic: str, kind: str, text: str, now: float, since: float | None = None) -> None:
        changed = self._database.execute(
            "INSERT INTO troubles VALUES (?1, ?2, ?3, ?4) ON CONFLICT (topic) DO UPDATE SET text = ?3 WHERE text != ?3",
            topic,
            kind,
            text,
            since or now,
        )
        if changed:
            self._database.execute("INSERT INTO recent_errors (at, text) VALUES (?, ?)", now, text)
            self._trim("recent_errors")

    def end_trouble(self, topic: str) -> None:
        self._database.execute("DELETE FROM troubles WHERE topic = ?", topic)

    def note_arrivals(self, arrivals: Sequence[Arrival], now: float) -> None:
        files = [file for file in arrivals if file.kind != "repeat"]
        sizes = [file.size for file in files if file.size is not None]
        timed = [file for file in files if file.delay is not None and file.kind == "new"]
        more = Period(
            files=len(files),
            bytes=float(sum(sizes)),
            sizes_rounded=sum(file.size_rounded for file in files),
            sizes_unknown=len(files) - len(sizes),
            delays_estimated=sum(file.delay_estimated for file in timed),
            repeats=len(arrivals) - len(files),
        )
        Totals(self._database).add(more, [max(0.0, file.delay or 0) for file in timed], now)
        self._database.execute_rows(
            f"INSERT INTO recent_files (at, {', '.join(Arrival._fields)}) VALUES {{rows}}",
            [(now, printable(file.name), *file[1:]) for file in files[-RECENT:]],
        )
        self._trim("recent_files")
        self._facts.add(Fact.FILES_TOTAL, len(files))

    def note_missed(self, deadline: float) -> None:
        """Call it once for each deadline."""
        Totals(self._database).add_missed(deadline)

    def recent_errors(self) -> list[tuple[float, str]]:
        return self._database.query("SELECT at, text FROM recent_errors ORDER BY id DESC")

    def recent_files(self, most: int = RECENT) -> list[tuple[float, Arrival]]:
        sql = f"SELECT at, {', '.join(Arrival._fields)} FROM recent_files ORDER BY id DESC LIMIT ?"
        return [
            (at, Arrival(name, size, delay, bool(rounded), bool(estimated), kind))
            for at, name, size, delay, rounded, estimated, kind in self._database.query(sql, most)
        ]

    def _trim(self, table: str) -> None:
        self._database.execute(f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - {RECENT}")
