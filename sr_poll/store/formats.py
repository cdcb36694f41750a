"""The formats of state files: making a new file, and bringing an older one up to date.

The tables of a new file are the `*.sql` of one folder. `migrations/N/*.sql` turns format N-1 into format N.
"""

import os
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from sr_poll.errors import StateError
from sr_poll.system.files import locked, sync
from sr_poll.system.places import make_private_dir

APPLICATION_ID = int.from_bytes(b"srpl")
PATIENCE = 5.0  # for a command that only looks at the file to let go of it
_HERE = Path(__file__).parent


class Format(NamedTuple):
    schema: Path
    version: int
    migrations: Path = _HERE / "migrations"


STATE = Format(_HERE / "schema", 2)
LOCAL_QUEUES = Format(_HERE / "local_schema", 1, _HERE / "local_migrations")
_BLANKS: dict[Format, bytes] = {}  # to copy one is much quicker than to make the tables


def version_of(connection: sqlite3.Connection) -> int | None:
    """None if the file is not one of ours."""
    ((application, version),) = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version")
    return int(version) if application == APPLICATION_ID and version > 0 else None


def make_tables(connection: sqlite3.Connection, format: Format) -> None:
    _run(connection, _script(format.schema) + f"PRAGMA application_id = {APPLICATION_ID};", format.version)


def create(path: Path, format: Format) -> None:
    """The file appears whole or not at all, so one that lacks our marks is damaged and never just new."""
    make_private_dir(path.parent)
    draft = path.with_name(f"{path.name}.{os.getpid()}.{threading.get_ident()}.new")
    draft.touch(mode=0o600)
    try:
        if format in _BLANKS:
            with draft.open("wb") as file:
                file.write(_BLANKS[format])
                file.flush()
                sync(file.fileno())
        else:
            with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                make_tables(connection, format)
                connection.execute("PRAGMA journal_mode = WAL")
            _BLANKS[format] = draft.read_bytes()
        os.link(draft, path)
    except FileExistsError:
        pass  # another process was first
    finally:
        draft.unlink()


def migrate(connection: sqlite3.Connection, format: Format) -> None:
    """In one transaction, so that a crash or a full disk leaves the older format whole."""
    steps = range((version_of(connection) or 0) + 1, format.version + 1)
    if steps:
        from sr_poll.store import migration_functions

        migration_functions.define_in(connection)
        _run(connection, "".join(_script(format.migrations / str(step)) for step in steps), format.version)


def migrate_file(path: Path, format: Format) -> None:
    """Only while nothing else has it open: an older release that still runs would go on to write the older format."""
    with (
        locked(Path(f"{path}-migrating")),
        closing(sqlite3.connect(path, PATIENCE, isolation_level=None)) as connection,
    ):
        if version_of(connection) == format.version:
            return  # another process was first
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA locking_mode = EXCLUSIVE")
        try:
            migrate(connection, format)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            raise StateError(
                f"{path} is still open in an older release of sr_poll, so it cannot be brought up to format "
                f"{format.version}. Stop the programs that use it, then try again"
            ) from None
        with suppress(sqlite3.OperationalError):  # on a full disk the file only stays large
            connection.execute("VACUUM")  # a table that was made anew has doubled its size


def _script(folder: Path) -> str:
    return "".join(part.read_text() for part in sorted(folder.glob("*.sql")))


def _run(connection: sqlite3.Connection, script: str, version: int) -> None:
    connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {version}; COMMIT;")
