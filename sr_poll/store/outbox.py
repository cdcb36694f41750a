"""The announcements that have not left yet."""

import json
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sr_poll.model import USUAL_PRIORITY, Listed, Operation, rank_of, to_bytes, to_text
from sr_poll.store.database import Database, Row
from sr_poll.store.facts import Facts
from sr_poll.store.history import Event, History
from sr_poll.store.record import ANNOUNCED_ELSEWHERE, NO_REMOVAL_OWED, TURNS, Origin, Record
from sr_poll.system import places

AFTER_ERROR = ""  # the hold of what a plugin or the broker failed on
READY = "turn IS NOT NULL AND hold IS NULL"
RANK_OF_A_REPLAY = f"{rank_of(0, is_backlog=True)} - 2 * coalesce(priority, {USUAL_PRIORITY})"


class Pending(NamedTuple):
    turn: int
    path: str
    size: int | None
    mtime: float | None  # in UTC, as far as we can tell
    rename: str | None
    changed: bool
    details: str | None
    prepared: str | None
    listed: Listed
    precision: int  # of mtime
    seen_at: float  # `Known.arrived_at`
    replay: str | None
    url: str  # where it was listed
    version: str
    priority: int | None = None
    is_backlog: bool = False
    removal: Operation | None = None


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    def ready(self, after: int, most: int) -> list[Pending]:
        if not self._has(READY):
            return []
        rows = self._database.query(
            f"""SELECT turn, path, name, post_size, iif(other_mtime IS NULL, mtime - shift, post_mtime), rename,
                       changed, details, prepared, size, post_mtime, post_precision, zone_known, post_tag, restless,
                       whole, precision, arrived_at, replay, priority, is_backlog, removal
                FROM files CROSS JOIN directories ON directory = id
                WHERE {READY} AND turn > ? ORDER BY turn LIMIT ?""",
            after,
            most,
        )
        origin = Record(self._database).origin() if rows else Origin()
        return [_pending(row, origin) for row in rows]

    def next_batch(self, cursors: Mapping[int, int], most: int) -> list[Pending]:
        """Of one rank, the best that has any. `cursors` has the last turn that was taken of each rank."""
        after = 0
        while rows := self._database.query(
            f"SELECT turn FROM files WHERE {READY} AND turn > ? ORDER BY turn LIMIT 1", after
        ):
            rank = rows[0][0] // TURNS
            if rows[0][0] > cursors.get(rank, 0):
                return [file for file in self.ready(rows[0][0] - 1, most) if file.turn // TURNS == rank]
            after = cursors[rank]
        return []

    def confirm(self, first: int, last: int, now: float) -> None:
        """All that is still ready in this range has been announced."""
        self._database.execute(
            "UPDATE files SET turn = NULL, prepared = NULL, note = NULL, replay = NULL, left_at = ? "
            f"WHERE {READY} AND turn BETWEEN ? AND ?",
            now,
            first,
            last,
        )

    def drop(self, file: Pending, note: str, now: float) -> None:
        with self._database.transaction():
            self._database.execute(
                f"UPDATE files SET turn = NULL, prepared = NULL, note = ?, left_at = ? WHERE {READY} AND turn = ?",
                *(note, now, file.turn),
            )
            History(self._database).add([Event(now, "not announced", file.version, file.url, file.size, text=note)])

    def hold(self, turn: int, hold: str, note: str | None = None, prepared: str | None = None) -> None:
        """Only while its file is listed. The record of one that has gone goes too, as in `Record.mark_gone`."""
        with self._database.transaction():
            if self._database.execute(
                f"UPDATE files SET hold = ?, note = ?, prepared = ? WHERE {READY} AND turn = ?",
                *(hold, note, prepared, turn),
            ):
                is_gone = f"gone_at AND details IS NULL AND {NO_REMOVAL_OWED}"
                self._database.execute(f"DELETE FROM files WHERE hold = ? AND turn = ? AND {is_gone}", hold, turn)

    def withdraw_held(self, versions: Container[str | None], note: str, now: float) -> None:
        """Of what a relay has stored: these versions no longer wait for a queue to be bound."""
        rows = self._database.rows(
            f"SELECT hold, turn, details FROM files WHERE hold > '{AFTER_ERROR}' AND details > ''"
        )
        if held := [(hold, turn) for hold, turn, details in rows if json.loads(details).get("version") in versions]:
            self._database.execute_rows(
                """UPDATE files SET turn = NULL, hold = NULL, prepared = NULL, note = ?1, left_at = ?2
                   FROM (VALUES {rows}) WHERE hold = column1 AND turn = column2""",
                *(held, note, now),
            )

    def release(self, hold: str) -> None:
        self._database.execute("UPDATE files SET hold = NULL WHERE hold = ?", hold)

    def release_any(self, hold: str) -> int:
        """Let one go, by chance, so that a hopeless one stands in nobody's way. Returns its turn."""
        with self._database.transaction():
            for (turn,) in self._database.query(
                "SELECT turn FROM files WHERE hold = ? ORDER BY random() LIMIT 1", hold
            ):
                self._database.execute("UPDATE files SET hold = NULL WHERE hold = ? AND turn = ?", hold, turn)
                return int(turn)
        return 0

    def release_all(self) -> None:
        """For a start: the config, and so the route and the plugins, may have changed."""
        self._database.execute("UPDATE files SET hold = NULL, prepared = NULL WHERE hold IS NOT NULL")

    def release_probes(self) -> dict[int, str]:
        """Let the oldest of each unbound route go, to learn whether somebody is bound now. Returns their holds."""
        probes: dict[int, str] = {}
        hold = AFTER_ERROR
        with self._database.transaction():
            while rows := self._database.query(
                "SELECT hold, turn FROM files WHERE hold > ? ORDER BY hold, turn LIMIT 1", hold
            ):
                hold, turn = rows[0]
                probes[turn] = hold
                self._database.execute("UPDATE files SET hold = NULL WHERE hold = ? AND turn = ?", hold, turn)
        return probes

    def replay(self, files: Sequence[tuple[str, str]], replay: str) -> None:
        """Put files, given as directory and name, back in."""
        with self._database.transaction():
            first = Facts(self._database).add("turns", len(files)) - len(files) + 1
            self._database.execute_rows(
                f"""UPDATE files SET replay = ?1, turn = column3 + {TURNS} * ({RANK_OF_A_REPLAY})
                   FROM (VALUES {{rows}}) JOIN directories ON path = column1
                   WHERE directory = id AND name = column2 AND NOT overtaken AND turn IS NULL""",
                [(to_bytes(path), to_bytes(name), turn) for turn, (path, name) in enumerate(files, first)],
                replay,
            )

    def listed_still(self, now: float, shortest: float, longest: float) -> list[tuple[str, str]]:
        """The files that were last announced as long ago as they had been there by then, within those bounds."""
        rows = self._database.query(
            f"""SELECT path, name FROM directories CROSS JOIN files ON directory = id
                WHERE coalesce(directories.gone_at, files.gone_at) IS NULL AND turn IS NULL
                AND (note IS NULL OR note LIKE '{ANNOUNCED_ELSEWHERE}%')
                AND abs(?1 - left_at) >= max(?2, min(?3, left_at - arrived_at))
                AND (path, name) NOT IN
                    (SELECT sightings.directory, sightings.name FROM sightings WHERE verdict IS NOT NULL)""",
            *(now, shortest, longest),
        )
        return [(to_text(path), to_text(name)) for path, name in rows]

    def waiting_since(self) -> float:
        """Of the oldest that waits for the broker or has failed. Infinity if there is none."""
        times = (
            self._database.query(f"SELECT min(arrived_at) FROM files WHERE {condition}")[0][0]
            for condition in (READY, f"hold = '{AFTER_ERROR}'")
        )
        return min(filter(None, times), default=math.inf)

    def backlog(self) -> int:
        return self._count(READY)

    def held(self) -> int:
        return self._count(f"hold > '{AFTER_ERROR}'")

    def held_since(self, since: float) -> int:
        sql = f"SELECT count(*) FROM files WHERE hold > '{AFTER_ERROR}' AND arrived_at >= ?"
        return int(self._database.query(sql, since)[0][0])

    def failed(self) -> int:
        return self._count(f"hold = '{AFTER_ERROR}'")

    def holds_any(self) -> bool:
        return self._has(f"hold >= '{AFTER_ERROR}'")

    def _has(self, condition: str) -> bool:
        return bool(self._database.recall(f"SELECT 1 FROM files WHERE {condition} LIMIT 1"))

    def _count(self, condition: str) -> int:
        return int(self._database.recall(f"SELECT count(*) FROM files WHERE {condition}")[0][0])


def outboxes(state_file: Path) -> Iterator[Outbox]:
    """A program's own, and that of each of its brokers. Each can be read until the next is taken."""
    for path in (state_file, *places.broker_outboxes(state_file)):
        with Database(path, read_only=True) as database:
            yield Outbox(database)


def unannounced_since(state_file: Path) -> float:
    return min(outbox.waiting_since() for outbox in outboxes(state_file))


def _pending(row: Row, origin: Origin) -> Pending:
    turn, path, name, size, mtime, rename, changed, details, prepared = row[:9]
    shown, when, step, zone, tag, grew, whole, precision, seen_at, replay, priority, is_backlog, removal = row[9:]
    exact = size is not None
    listed = Listed(size if exact else shown, exact, when, step, zone == 1, tag, 1 in (changed, grew), whole == 1)
    rename = rename and to_text(rename)
    version = origin.version(path := path + b"/" + name, seen_at, size, when, tag)
    path = to_text(path)
    facts = listed, precision, seen_at, replay, origin.url(path), version, priority, is_backlog == 1, removal
    return Pending(turn, path, size, mtime, rename, changed, details, prepared, *facts)
