"""One state file: opening it, its version, and transactions."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from sr_poll.config.places import make_private_dir
from sr_poll.errors import StateError

SCHEMA = Path(__file__).with_name("schema")
SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"srpl")
MOST_VARIABLES = 30_000
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

Row = tuple[Any, ...]


class Database:
    """A connection that threads share. Every failure is a StateError."""

    def __init__(self, path: Path, read_only: bool = False, schema: Path = SCHEMA, statements: int = 128) -> None:
        """A file that does not exist is created; or, for a reader, stood in for by an empty one.

        `statements` is how many are kept prepared, at a few kilobytes each.
        """
        self.path = path
        self._lock = threading.RLock()
        with self._translated():
            if path.exists():
                self._check_header()
            elif not read_only:
                _create(path, schema)
            exists = path.exists()
            self._connection = sqlite3.connect(
                path if exists else ":memory:",
                timeout=30,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=statements,
            )
            if not exists:
                _apply_schema(self._connection, schema)
        self.execute("PRAGMA query_only = ON" if read_only else "PRAGMA synchronous = FULL")
        self.execute("PRAGMA journal_size_limit = 16000000")
        ((application,),), ((version,),) = self.query("PRAGMA application_id"), self.query("PRAGMA user_version")
        if application != APPLICATION_ID:
            raise self._damaged("it is not one of our state files")
        if version != SCHEMA_VERSION:
            raise StateError(f"{path} has format {version} and this release reads {SCHEMA_VERSION}: upgrade sr_poll")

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

    def execute(self, sql: str, *values: Any) -> int:
        """Returns how many rows it changed."""
        with self._lock:
            before = self._connection.total_changes
            self.query(sql, *values)
            return self._connection.total_changes - before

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
            self._connection.close()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_header(self) -> None:
        # SQLite takes an empty file for a new database, and would then delete its journal.
        if self.path.stat().st_size == 0:
            raise self._damaged("it is empty")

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


def _apply_schema(connection: sqlite3.Connection, schema: Path) -> None:
    tables = "".join(part.read_text() for part in sorted(schema.glob("*.sql")))
    connection.executescript(
        f"BEGIN; {tables} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;"
    )


def _create(path: Path, schema: Path) -> None:
    """The file appears whole or not at all, so one that lacks our marks is damaged and never just new."""
    make_private_dir(path.parent)
    draft = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}.new")
    draft.touch(mode=0o600)
    try:
        connection = sqlite3.connect(draft, isolation_level=None)
        try:
            _apply_schema(connection, schema)
            connection.execute("PRAGMA journal_mode = WAL")
        finally:
            connection.close()
        os.link(draft, path)
    except FileExistsError:
        pass  # another process was first
    finally:
        draft.unlink()
