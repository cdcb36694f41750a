"""One state file: opening it, and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from sr_poll.errors import StateError
from sr_poll.store import formats
from sr_poll.store.formats import STATE, Format

OLDEST_SQLITE = (3, 34)  # that of RHEL 9. It has no RETURNING, and its ON CONFLICT must name the columns
MOST_VARIABLES = 30_000
REMEMBERED_FOR = 300  # seconds, as a file system with coarse times may hide a change
TRUSTED_FOR = 0.5  # seconds after a look at the file
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Row = tuple[Any, ...]

_COPYING = threading.Lock()
_COPIES: dict[Path, tuple[object, sqlite3.Connection]] = {}


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found, oldest = (".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, OLDEST_SQLITE))
        raise StateError(
            f"this Python has SQLite {found}, and sr_poll needs {oldest} or later. "
            "Install sr_poll under a Python that has a newer one, such as conda-forge's"
        )


def readable(text: str) -> str:
    """For text that is only ever shown. SQLite refuses the surrogates that stand for bytes which are not UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()


class OpenFiles:
    """Keeps all but a few of many databases closed. Each opens again when it is used."""

    def __init__(self, most: int) -> None:
        self._most, self._lock = most, threading.Lock()
        self._open: dict[Database, None] = {}
        self.questions: set[Row] = set()  # all that `recall` was asked. What one is asked, the others will be

    def add(self, database: "Database") -> None:
        with self._lock:
            oldest = list(self._open)[: max(0, len(self._open) + 1 - self._most)]
            for each in oldest:
                del self._open[each]
            self._open[database] = None
        for each in oldest:
            if not each.suspend():
                with self._lock:
                    self._open[each] = None

    def discard(self, database: "Database") -> None:
        with self._lock:
            self._open.pop(database, None)


class Database:
    """A connection that threads share. Every failure is a StateError."""

    def __init__(
        self,
        path: Path,
        read_only: bool = False,
        format: Format = STATE,
        statements: int = 128,
        among: OpenFiles | None = None,
    ) -> None:
        """A file that does not exist is created, and an older one is migrated. A reader changes neither: it gets an
        empty stand-in, or a migrated copy.

        `statements` is how many are kept prepared, at a few kilobytes each.
        """
        require_sqlite()
        self.path = path
        self._lock = threading.RLock()
        self._statements, self._format, self._read_only, self._among = statements, format, read_only, among
        self.is_a_copy = False  # of an older format, migrated for readers to share
        self._answers: dict[Row, list[Row]] = {}  # to the questions, as of the suspension
        self._trusted_until = 0.0
        self._suspended: tuple[object, float] | None = None  # how the file was left, and when
        self._cursors = 0
        with self._translated():
            if not read_only and not path.exists():
                formats.create(path, format)
            if path.exists():
                self._take(self._open(format, read_only))
            else:
                formats.make_tables(stand_in := self._connect(":memory:"), format)
                self._take(stand_in)

    def suspend(self) -> bool:
        """Close it until it is next used, which frees its descriptors and its memory. False if it is in use."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            with suppress(sqlite3.ProgrammingError):  # it is closed for good
                if self._cursors or self._handle.in_transaction:
                    return False
                stamp = None
                with suppress(StateError):
                    version = self.query("PRAGMA data_version")
                    questions = list(self._among.questions if self._among else ())
                    self._answers = {question: self.query(*question) for question in questions}
                    self.query("PRAGMA wal_checkpoint")  # or closing would change the file
                    stamp = self._stamp()
                    if version != self.query("PRAGMA data_version"):
                        stamp = None
                self._handle.close()
                self._trusted_until = 0
                self._suspended = stamp or object(), time.monotonic()
            return True
        finally:
            self._lock.release()

    def is_untouched(self) -> bool:
        """It is suspended, and no other process has written to it since."""
        left, now = self._suspended, time.monotonic()
        is_so = left is not None and now - left[1] < REMEMBERED_FOR and left[0] == self._stamp()
        is_so = is_so and not _size_of(f"{self.path}-wal")
        self._trusted_until = now + TRUSTED_FOR if is_so else 0
        return is_so

    def recall(self, sql: str, *values: Any) -> list[Row]:
        """As `query`, for the few small questions that an idle program keeps asking. They leave it suspended."""
        if not self._among:
            return self.query(sql, *values)
        with self._lock:
            question = (sql, *values)
            if (
                self._suspended
                and question in self._answers
                and (time.monotonic() < self._trusted_until or self.is_untouched())
            ):
                return self._answers[question]
            self._among.questions.add(question)
            return self.query(sql, *values)

    def verify(self) -> None:
        """Read every page, so that damage is found at the start and not on some later night."""
        ((verdict,),) = self.query("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise self._damaged(verdict.replace("\n", " "))
        self.rest()

    def rest(self) -> None:
        """Give back the cached pages. Two hundred idle feeds would each keep up to 2 MB."""
        # An empty cache is filled with a block of twenty pages, unless it is tiny at its first read.
        for sql in (
            "PRAGMA cache_size = 2",
            "PRAGMA shrink_memory",
            "PRAGMA user_version",
            "PRAGMA cache_size = -2000",
        ):
            self.query(sql)

    def query(self, sql: str, *values: Any) -> list[Row]:
        with self._lock:
            try:
                return self._connection.execute(sql, values).fetchall()
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def rows(self, sql: str, *values: Any) -> Iterator[Row]:
        """As `query`, for a reader that may stop early, or cannot keep them all."""
        with self._translated():
            with self._lock:
                cursor = self._connection.execute(sql, values)
                self._cursors += 1
            try:
                while True:
                    with self._lock:
                        rows = cursor.fetchmany(32)
                    if not rows:
                        return
                    yield from rows
            finally:
                with self._lock:
                    self._cursors -= 1

    def execute(self, sql: str, *values: Any) -> int:
        """Returns how many rows it changed, not counting the work of triggers."""
        return self._write(sql, values).rowcount

    def insert(self, sql: str, *values: Any) -> int:
        """Returns the id of the new row."""
        return self._write(sql, values).lastrowid or 0

    def execute_rows(self, sql: str, rows: Sequence[Row], *first: Any) -> list[Row]:
        """Run `sql` with `{rows}` standing for the rows, as in `INSERT INTO t VALUES {rows}`, and return its results.

        `first` are the values of ?1, ?2..., which must all stand before `{rows}`.
        `executemany` gives up the interpreter lock at each row, and so crawls beside a busy thread.
        """
        results: list[Row] = []
        if not rows:
            return results
        one = "(" + ",".join("?" * len(rows[0])) + ")"
        most = min(500, MOST_VARIABLES // len(rows[0]))
        start = 0
        while start < len(rows):
            # Few distinct lengths, so that the prepared statements are few and stay cached.
            count = next(size for size in (most, 50, 5, 1) if size <= len(rows) - start)
            values = chain(first, *rows[start : start + count])
            results += self.query(sql.replace("{rows}", ",".join([one] * count)), *values)
            start += count
        return results

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, and on disk when the block ends. An inner block joins the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection.in_transaction:
                    self.query("ROLLBACK")

    def close(self) -> None:
        with self._lock:
            self._suspended = None
            if self._among:
                self._among.discard(self)
            if not self.is_a_copy:
                self._handle.close()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _connection(self) -> sqlite3.Connection:
        """With the lock."""
        if self._suspended:
            with self._translated():
                self._take(self._open(self._format, self._read_only))
        return self._handle

    def _take(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA query_only = ON" if self._read_only else "PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # matters on macOS
        connection.execute("PRAGMA journal_size_limit = 16000000").close()
        self._handle, self._suspended, self._answers = connection, None, {}
        if self._among:
            self._among.add(self)

    def _stamp(self) -> object:
        with suppress(OSError):
            facts = os.stat(self.path)
            return facts.st_ino, facts.st_size, facts.st_mtime_ns
        return None

    def _write(self, sql: str, values: Row) -> sqlite3.Cursor:
        with self._lock:
            try:
                cursor = self._connection.execute(sql, values)
                cursor.close()  # while the lock is held: another thread may be next to use the prepared statement
                return cursor
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from error

    def _open(self, format: Format, read_only: bool) -> sqlite3.Connection:
        # SQLite takes an empty file for a new database, and would then delete its journal.
        if self.path.stat().st_size == 0:
            raise self._damaged("it is empty")
        with ExitStack() as unless_current:
            connection = unless_current.enter_context(closing(self._connect(self.path)))
            version = formats.version_of(connection)
            if version is None:
                raise self._damaged("it is not one of our state files")
            if version > format.version:
                raise StateError(
                    f"{self.path} has format {version} and this release reads up to {format.version}: upgrade sr_poll"
                )
            if version == format.version:
                _COPIES.pop(self.path, None)
                unless_current.pop_all()
                return connection
            if read_only:
                self.is_a_copy = True
                with _COPYING:
                    return _migrated_copy(self.path, format)
        formats.migrate_file(self.path, format)
        return self._connect(self.path)

    def _connect(self, path: Path | str) -> sqlite3.Connection:
        return sqlite3.connect(
            path, timeout=30, isolation_level=None, check_same_thread=False, cached_statements=self._statements
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error
        except OSError as error:
            raise StateError(f"cannot use the state file {self.path}: {error}") from error

    def _explained(self, error: sqlite3.DatabaseError) -> StateError:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED:
            return self._damaged(str(error))
        return StateError(f"cannot use the state file {self.path}: {error}")

    def _damaged(self, why: str) -> StateError:
        return StateError(
            f"the state file {self.path} is damaged ({why}). Restore it from a backup, or move it and its -wal file "
            "away to start afresh. A fresh poller announces everything again, unless you first run `sr_poll baseline`"
        )


def _size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def _migrated_copy(path: Path, format: Format) -> sqlite3.Connection:
    """Kept until the file changes: it takes seconds for a million files, and the status page reads again and again."""
    written = [each.stat() for each in (path, Path(f"{path}-wal")) if each.exists()]
    stamp = [(facts.st_ino, facts.st_size, facts.st_mtime_ns) for facts in written if facts.st_size]
    if path not in _COPIES or _COPIES[path][0] != stamp:
        # No name makes a private file that goes at the end. Threads must not share prepared statements.
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False, cached_statements=0)
        with closing(sqlite3.connect(path, timeout=30)) as original:
            original.backup(copy)
        formats.migrate(copy, format)
        _COPIES[path] = stamp, copy
    return _COPIES[path][1]
