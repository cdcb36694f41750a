"""The stored listing: what we know of each remote file."""

import os
import re
import struct
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from enum import IntEnum
from itertools import accumulate
from typing import Any, NamedTuple

from sr_poll.identity import QUERY_MARK, hashed
from sr_poll.model import HOUR, rank_of, to_bytes, to_text
from sr_poll.store.database import Database, Row
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import Event, History
from sr_poll.store.name_query import without_mark

LONGEST_RECHECK = HOUR
PAGE = 20_000
TURNS = 1 << 48  # of each rank
IN_ORDER = "turn in order"  # a fact
ANNOUNCED_ELSEWHERE = "announced by the node "  # starts a stored note
OVERTAKEN = "replaced in the outbox by a later version"
WRITTEN_OFF = "written off"  # the removal that is never announced
# Where deletions are announced, a row must last until its removal: subscribers may have an earlier version.
NO_REMOVAL_OWED = (
    "removal IS NULL AND NOT EXISTS "
    f"(SELECT 1 FROM facts WHERE facts.name = '{Fact.ANNOUNCES_DELETIONS}' AND value = 'true')"
)
_pack = struct.Struct("<ddd").pack
_MARKED = re.compile(rf"({QUERY_MARK})(/[^/]*)\Z")


class Known(NamedTuple):
    """One version of a file."""

    name: str
    # As the listing showed it.
    size: int | None
    size_exact: bool
    mtime: float | None
    precision: int
    tag: str | None
    arrived_at: float  # when we saw this version; for the backlog of a first pass, its mtime
    # What to announce.
    post_size: int | None = None
    rename: str | None = None
    details: str | None = None  # the whole announcement, when it cannot be made from the path
    changed: bool = False
    # For changes that the listing cannot show.
    shift: int = 0  # how far listed times were ahead of UTC
    stamp: str | None = None  # the server's own answer about this file
    watch_from: float | None = None  # on the monotonic clock; None once a rewrite would show in the listing
    recheck_at: float | None = None  # on the monotonic clock
    # What a download is checked against: see `Listed`.
    post_mtime: float | None = None
    post_precision: int = 0
    post_tag: str | None = None
    zone_known: bool = False
    restless: bool = False  # it changed while it settled
    whole: bool = False
    marker: str | None = None  # the stamp of its `done_file` when it was announced
    other_mtime: float | None = None  # as the listing showed it
    other_times: str | None = None  # JSON: the versions that were announced at this size, if it is not the first
    # Its place in the outbox: see `rank_of`.
    priority: int | None = None
    is_backlog: bool = False
    removal: str | None = None  # it stands for the file's end: the operation to announce, or `WRITTEN_OFF`


class Absence(IntEnum):
    """How far a file that is gone has come towards its removal."""

    NONE = 0
    SEEN_ONCE = 1
    HELD = 2
    CONFIRMED = 3


class Origin(NamedTuple):
    """What a record's paths and versions are relative to."""

    server: str = ""  # empty until a poller of this format has had the record
    salt: str = ""  # so that to a poller that starts afresh, every file is a new version

    def url(self, path: str) -> str:
        """What came ready-made is recorded under its URL, with the mark of any query before its name."""
        return self.server + path if path.startswith("/") else _MARKED.sub(r"\2\1", path)

    def places(self, url: str) -> list[tuple[str, str]]:
        """The reverse: each directory and name under which it may be recorded."""
        directory, _, name = (plain := without_mark(url)).rpartition("/")
        listed = [directory.removeprefix(self.server)] if self.server and url.startswith(self.server + "/") else []
        return [(each, name) for each in (*listed, directory + url.removeprefix(plain))]

    def version(self, path: bytes, arrived_at: float, size: int | None, mtime: float | None, tag: str | None) -> str:
        """From what never changes in a version's row, so it holds through replays and on every failover node."""
        return hashed(_pack(arrived_at, size or 0, mtime or 0) + path + f"\0{self.server}{self.salt}{tag!a}".encode())


class FileHistory(NamedTuple):
    """A file's record and what became of its announcement."""

    directory: str
    known: Known
    waiting: bool
    hold: str | None
    left_at: float | None
    note: str | None
    gone_at: float | None
    absence: int = Absence.NONE

    @property
    def is_listed(self) -> bool:
        """Passes look for it. What came ready-made is recorded under its URL, and is `gone` from the start."""
        return self.directory[:1] in ("", "/")

    @property
    def was_announced(self) -> bool:
        return self.left_at is not None and (not self.note or self.note.startswith(ANNOUNCED_ELSEWHERE))


KNOWN = ", ".join(Known._fields)
FLAGS = [field for field, kind in Known.__annotations__.items() if kind is bool]
STORY = f"path, {KNOWN}, turn IS NOT NULL, hold, left_at, note, files.gone_at, absence"


def known_row(known: Known) -> Row:
    return (to_bytes(known.name), *known[1:8], known.rename and to_bytes(known.rename), *known[9:])


def _columns_in_use(files: Sequence[Known]) -> dict[str, Sequence[object]]:
    """Python is slow to bind None and bool, and most of a first pass's values are one or the other."""
    columns: dict[str, Sequence[Any]] = {
        field: bytes(values) if field in FLAGS else values
        for field, values in zip(Known._fields, zip(*files, strict=True), strict=False)
        if values.count(None) < len(values)
    }
    for field in columns.keys() & {"name", "rename"}:
        columns[field] = [None if text is None else to_bytes(text) for text in columns[field]]
    return columns


def known_from(row: Row) -> Known:
    return Known._make((to_text(row[0]), *row[1:8], row[8] and to_text(row[8]), *row[9:]))


class Record:
    def __init__(self, database: Database) -> None:
        self._database = database

    def origin(self) -> Origin:
        return Origin(*Facts(self._database).get(Fact.ORIGIN, ()))

    def set_origin(self, server: str, is_shared: bool) -> None:
        """`is_shared` with other nodes, which must name each version as we do."""
        salt = "" if is_shared else self.origin().salt or os.urandom(8).hex()
        Facts(self._database).set(Fact.ORIGIN, [server, salt])

    def summary_rows(self, directory: str, clock: float) -> Iterator[list[Row]]:
        """Name as bytes, size, mtime, tag and whether a recheck is due, of the files that were there, in pages."""
        key, last = self._id(directory), b""
        while key is not None:
            # A recheck further off than any we set was set before the machine restarted.
            rows = self._database.query(
                f"""SELECT name, size, mtime, tag, recheck_at <= ?3 OR recheck_at > ?3 + {LONGEST_RECHECK} FROM files
                    WHERE directory = ?1 AND name > ?2 AND gone_at IS NULL ORDER BY name LIMIT {PAGE}""",
                key,
                last,
                clock,
            )
            yield rows
            if len(rows) < PAGE:
                return
            last = rows[-1][0]

    def look_up(self, directory: str, names: Sequence[str]) -> dict[str, Known]:
        """Those of the names that are remembered, gone or not, unless they have been removed."""
        key = self._id(directory)
        if key is None:
            return {}
        rows = self._database.execute_rows(
            f"SELECT {KNOWN} FROM files WHERE directory = ?1 AND name IN (VALUES {{rows}}) AND NOT overtaken "
            "AND removal IS NULL",
            _rows(names),
            key,
        )
        return {known.name: known for known in map(known_from, rows)}

    def earlier_markers(self, directory: str, names: Sequence[str]) -> set[tuple[str, str]]:
        """Each name with the stamps of the markers that released its earlier versions, removed ones too."""
        rows = self._database.execute_rows(
            "SELECT name, marker FROM files WHERE directory = ?1 AND name IN (VALUES {rows}) AND marker IS NOT NULL",
            _rows(names),
            self._id(directory),
        )
        return {(to_text(name), marker) for name, marker in rows}

    def queue(
        self, directory: str, files: Sequence[Known], gone_at: float | None = None, ranks: Sequence[int] = ()
    ) -> None:
        """Record new versions and put them in the outbox, in place of any older version that still waits."""
        with self._database.transaction():
            if not ranks:
                best = self._rank_kept_in_order()
                ranks = [max(rank_of(known.priority, known.is_backlog), best) for known in files]
            if changed := {known.name: known.arrived_at for known in files if known.changed}:
                self._tell_of_overtaken(directory, changed)
            first = Facts(self._database).add("turns", len(files)) - len(files) + 1
            columns = _columns_in_use(files)
            self._database.execute_rows(
                f"REPLACE INTO files ({', '.join(columns)}, turn, directory, gone_at) "
                "SELECT *, ?1, ?2 FROM (VALUES {rows})",
                list(zip(*columns.values(), (rank * TURNS + n for n, rank in enumerate(ranks, first)), strict=True)),
                self._made_id(directory),
                gone_at,
            )

    def append(self, directory: str, files: Sequence[Known], now: float, in_order: bool = False) -> None:
        """As `queue`, for announcements that come ready-made. Each one counts, so none takes another's place.

        None passes an earlier one of its name. Those `in_order`, such as renames, pass none and are passed by none.
        """
        with self._database.transaction():
            best = self._worst_rank() if in_order else self._rank_kept_in_order()
            for run in _without_repeats(files):
                sql = (
                    "SELECT name, turn FROM files WHERE directory = ?1 AND name IN (VALUES {rows}) AND turn ORDER BY 2"
                )
                rows = self._database.execute_rows(sql, _rows([known.name for known in run]), self._made_id(directory))
                earlier = {to_text(name): turn // TURNS for name, turn in rows}
                ranks = [max(rank_of(each.priority, each.is_backlog), earlier.get(each.name, 0), best) for each in run]
                self.keep_waiting(directory, [known.name for known in run], now)
                self.queue(directory, run, now, list(accumulate(ranks, max)) if in_order else ranks)
                if in_order:
                    facts = Facts(self._database)
                    facts.set(IN_ORDER, (best := max(ranks)) * TURNS + facts.get("turns"))

    def keep_waiting(self, directory: str, names: Collection[str], now: float) -> None:
        """Those that are in the outbox stay there, whatever is recorded under their names next."""
        self._database.execute_rows(
            """UPDATE files SET overtaken = turn, gone_at = coalesce(gone_at, ?2)
               WHERE directory = ?1 AND name IN (VALUES {rows}) AND NOT overtaken AND turn IS NOT NULL""",
            _rows(names),
            self._made_id(directory),
            now,
        )

    def take_as_done(
        self, found: Sequence[tuple[str, Sequence[Known]]], note: str, now: float, listed: bool = True
    ) -> None:
        """Record versions that are not ours to announce, given by directory."""
        with self._database.transaction():
            ids = self._made_ids({directory for directory, _ in found})
            columns = _columns_in_use([known for _, files in found for known in files])
            self._database.execute_rows(
                f"REPLACE INTO files ({', '.join(columns)}, directory, note, left_at, gone_at) "
                "SELECT *, ?1, ?2, ?3 FROM (VALUES {rows})",
                list(
                    zip(*columns.values(), (ids[directory] for directory, files in found for _ in files), strict=True)
                ),
                note,
                now,
                None if listed else now,
            )

    def refresh(self, directory: str, files: Sequence[Known]) -> None:
        """Store newer facts about versions that have not changed."""
        self._database.execute_rows(
            f"INSERT INTO files ({KNOWN}, directory) SELECT *, ?1 FROM (VALUES {{rows}}) "
            "WHERE true ON CONFLICT (directory, name, overtaken) DO UPDATE SET gone_at = NULL, absence = 0, "
            + ", ".join(f"{field} = excluded.{field}" for field in Known._fields[1:]),
            [known_row(known) for known in files],
            self._made_id(directory),
        )

    def mark_gone(self, directory: str, names: Sequence[str], now: float) -> None:
        """A held announcement goes with its record, so that the file is news again if it comes back."""
        rows, key = _rows(names), self._id(directory)
        these = "directory = ?1 AND name IN (VALUES {rows})"
        held = f"hold IS NOT NULL AND {NO_REMOVAL_OWED}"
        self._database.execute_rows(f"DELETE FROM files WHERE {these} AND {held}", rows, key)
        self._database.execute_rows(f"UPDATE files SET gone_at = ?2 WHERE {these} AND gone_at IS NULL", rows, key, now)

    def retire(self, directory: str, names: Collection[str], now: float) -> None:
        """Make way for their removals. They leave the outbox, and stay on record for `why` and `expect`."""
        with self._database.transaction():
            self._tell_of_overtaken(directory, dict.fromkeys(names, now))
            self._database.execute_rows(
                """UPDATE files SET overtaken = ?2, gone_at = coalesce(gone_at, ?3), note = iif(left_at, note, ?4),
                       left_at = coalesce(left_at, ?3), turn = NULL, hold = NULL, prepared = NULL, absence = 0
                   WHERE directory = ?1 AND name IN (VALUES {rows}) AND NOT overtaken""",
                _rows(names),
                self._id(directory),
                Facts(self._database).add("turns", 1),
                now,
                OVERTAKEN,
            )

    def renew(self, directory: str, names: Collection[str], now: float, unless_since: float) -> None:
        """For files that are never listed: count their `history` from now. Rarely, to spare the writes."""
        self._database.execute_rows(
            """UPDATE files SET gone_at = ?2
               WHERE directory = ?1 AND coalesce(gone_at, 0) < ?3 AND name IN (VALUES {rows})""",
            _rows(names),
            self._id(directory),
            now,
            unless_since,
        )

    def directories(self, top: str | None = None) -> dict[str, bool]:
        """Each path, or each from `top` down, and whether the last pass came to it."""
        sql = "SELECT path, gone_at IS NULL FROM directories"
        if top is None:
            rows = self._database.query(sql)
        else:
            start = to_bytes(top)
            rows = self._database.query(
                f"{sql} WHERE path = ? OR path > ? AND path < ?", start, start + b"/", start + b"0"
            )
        return {to_text(path): here for path, here in rows}

    def lists_files_under(self, directory: str) -> bool:
        is_listed = "coalesce(directories.gone_at, files.gone_at) IS NULL"
        return self._has_under(directory, "directories CROSS JOIN files ON directory = id", is_listed)

    def mark_as_own(self, paths: Container[str]) -> None:
        """These web directories have answered for themselves."""
        unmarked = self._database.query("SELECT path FROM directories WHERE NOT is_own")
        self._database.execute_rows(
            "UPDATE directories SET is_own = 1 WHERE path IN (VALUES {rows})",
            [row for row in unmarked if to_text(row[0]) in paths],
        )

    def had_its_own_files(self, directory: str) -> bool:
        return self._has_under(directory, "directories", "is_own AND gone_at IS NULL")

    def _has_under(self, directory: str, tables: str, condition: str) -> bool:
        sql = f"SELECT 1 FROM {tables} WHERE (path = ? OR path BETWEEN ? AND ?) AND {condition} LIMIT 1"
        return bool(self._database.query(sql, path := to_bytes(directory), path + b"/", path + b"/\xff"))

    def mark_directories(self, paths: Collection[str], gone_at: float | None) -> None:
        self._database.execute_rows(
            "UPDATE directories SET gone_at = ?1 WHERE path IN (VALUES {rows})", _rows(paths), gone_at
        )

    def forget(self, before: float, spare: Collection[str] = ()) -> None:
        """Drop what has been gone since then, except in the directories to spare: it may be back in those.

        An announcement that waits for the broker is never dropped, nor a file whose removal is yet to come.
        """
        done = "(turn IS NULL OR hold > '' OR hold IS NOT NULL AND removal IS NULL) AND NOT absence"
        with self._database.transaction():
            self._database.execute(
                f"DELETE FROM files WHERE gone_at < ? AND {done} AND directory NOT IN (SELECT value FROM json_each(?))",
                before,
                str([self._id(path) or 0 for path in spare]),
            )
            self._database.execute(
                f"DELETE FROM files WHERE directory IN (SELECT id FROM directories WHERE gone_at < ?) AND {done}",
                before,
            )
            self._database.execute(
                "DELETE FROM directories WHERE NOT EXISTS (SELECT 1 FROM files WHERE directory = id)"
            )

    def forget_announced(self, before: float) -> None:
        """Sooner than `forget`, for a program that cannot replay them."""
        self._database.execute("DELETE FROM files WHERE gone_at < ? AND turn IS NULL", before)

    def stories(self, directory: str, name: str) -> list[FileHistory]:
        """Its latest version, and then any that were overtaken and are still on record."""
        rows = self._database.query(
            f"SELECT {STORY} FROM directories JOIN files ON directory = id WHERE path = ? AND name = ? "
            "ORDER BY overtaken",
            to_bytes(directory),
            to_bytes(name),
        )
        return [_story(row) for row in rows]

    def pages(self, size: int) -> Iterator[list[FileHistory]]:
        """The whole record, a little at a time, so that others can use it meanwhile."""
        after: Row = (0, b"")
        while rows := self._database.query(
            f"""SELECT {STORY}, directory FROM files CROSS JOIN directories ON directory = id
                WHERE (directory, name) > (?, ?) AND NOT overtaken ORDER BY directory, name LIMIT ?""",
            *after,
            size,
        ):
            yield [_story(row[:-1]) for row in rows]
            after = (rows[-1][-1], rows[-1][1])

    def in_turns(self, first: int, last: int) -> list[FileHistory]:
        rows = self._database.query(
            f"SELECT {STORY} FROM files JOIN directories ON directory = id WHERE turn BETWEEN ? AND ? AND hold IS NULL",
            first,
            last,
        )
        return [_story(row) for row in rows]

    def _worst_rank(self) -> int:
        ((turn,),) = self._database.query("SELECT max(turn) FROM files WHERE turn IS NOT NULL AND hold IS NULL")
        return int(turn or 0) // TURNS

    def _rank_kept_in_order(self) -> int:
        """That of the last which may not be passed, while it or one before it waits."""
        turn: int = Facts(self._database).get(IN_ORDER, 0)
        sql = "SELECT 1 FROM files WHERE turn BETWEEN ? AND ? AND hold IS NULL LIMIT 1"
        return turn // TURNS if turn and self._database.query(sql, turn - turn % TURNS, turn) else 0

    def _tell_of_overtaken(self, directory: str, names: Mapping[str, float]) -> None:
        """`names` have the times of their next versions."""
        rows = self._database.execute_rows(
            """SELECT name, arrived_at, post_size, post_mtime, post_tag FROM files WHERE directory = ?1
               AND name IN (VALUES {rows}) AND NOT overtaken AND turn IS NOT NULL AND left_at IS NULL""",
            _rows(names),
            self._id(directory),
        )
        origin, events = self.origin(), []
        for name, arrived_at, size, mtime, tag in rows:
            path = f"{directory}/{to_text(name)}"
            version = origin.version(to_bytes(path), arrived_at, size, mtime, tag)
            at = max(arrived_at, names[to_text(name)] - 0.001)
            events.append(Event(at, "overtaken", version, origin.url(path), size, mtime, text=OVERTAKEN))
        History(self._database).add(events)

    def _id(self, directory: str) -> int | None:
        rows = self._database.query("SELECT id FROM directories WHERE path = ?", to_bytes(directory))
        return int(rows[0][0]) if rows else None

    def _made_id(self, directory: str) -> int:
        return self._id(directory) or self._made_ids([directory])[directory]

    def _made_ids(self, directories: Collection[str]) -> dict[str, int]:
        paths = {to_bytes(directory): directory for directory in directories}
        rows = [(path,) for path in sorted(paths)]
        self._database.execute_rows("INSERT OR IGNORE INTO directories (path) VALUES {rows}", rows)
        found = self._database.execute_rows("SELECT path, id FROM directories WHERE path IN (VALUES {rows})", rows)
        return {paths[path]: key for path, key in found}


def _without_repeats(files: Sequence[Known]) -> Iterator[list[Known]]:
    """In order, cut into runs in which no name comes twice."""
    run: dict[str, Known] = {}
    for known in files:
        if known.name in run:
            yield list(run.values())
            run.clear()
        run[known.name] = known
    yield list(run.values())


def _story(row: Row) -> FileHistory:
    return FileHistory(to_text(row[0]), known_from(row[1:-6]), *row[-6:])


def _rows(names: Collection[str]) -> list[Row]:
    return [(to_bytes(name),) for name in names]
