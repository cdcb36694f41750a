import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sr_poll.errors import StateError
from sr_poll.store import formats
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts

FORMAT_1 = formats.Format(Path(__file__).with_name("schema_1"), 1)


@pytest.fixture
def older(tmp_path):
    with Database(path := tmp_path / "state.db", format=FORMAT_1) as database:
        database.execute("INSERT INTO facts VALUES ('turns', '7')")
    return path


def version(path):
    with closing(sqlite3.connect(path)) as connection:
        return formats.version_of(connection)


def shape(database):
    """Each table's columns, in order, and the text of all else."""
    found = {}
    for kind, name, sql in database.query("SELECT type, name, sql FROM sqlite_master"):
        text = " ".join(re.sub("--.*", "", sql or "").split())
        found[name] = (
            (database.query(f"PRAGMA table_info({name})"), "WITHOUT ROWID" in text) if kind == "table" else text
        )
    return found


def test_a_migrated_file_has_the_tables_of_a_new_one(older, tmp_path):
    with Database(older) as migrated, Database(tmp_path / "new.db") as new:
        assert shape(migrated) == shape(new)
        assert Facts(migrated).get("turns") == 7
    assert version(older) == formats.STATE.version


def test_a_reader_sees_the_new_format_and_leaves_the_file_alone(older, tmp_path):
    with Database(older, read_only=True) as copy, Database(tmp_path / "new.db") as new:
        assert shape(copy) == shape(new)
        assert Facts(copy).get("turns") == 7
    assert version(older) == 1


def test_readers_share_one_copy_until_the_older_file_changes(older, monkeypatch):
    migrate, copies = formats.migrate, []
    monkeypatch.setattr(formats, "migrate", lambda *args: copies.append(migrate(*args)))

    def turns():
        with Database(older, read_only=True) as copy:
            return Facts(copy).get("turns")

    assert (turns(), turns(), len(copies)) == (7, 7, 1)
    with Database(older, format=FORMAT_1) as release:
        Facts(release).set("turns", 8)
        assert turns() == 8


def test_a_file_that_an_older_release_has_open_is_not_migrated(older, monkeypatch):
    monkeypatch.setattr(formats, "PATIENCE", 0.1)
    with Database(older, format=FORMAT_1), pytest.raises(StateError, match="still open in an older release"):
        Database(older)
    assert version(older) == 1
    Database(older).close()


def test_instances_that_start_together_migrate_once(older):
    with ThreadPoolExecutor(6) as threads:
        opened = list(threads.map(Database, [older] * 6))
    assert [Facts(database).get("turns") for database in opened] == [7] * 6


def test_a_migration_that_fails_leaves_the_older_format_whole(older, monkeypatch):
    with Database(older, format=FORMAT_1) as database:
        before = shape(database)
    script = formats._script
    monkeypatch.setattr(formats, "_script", lambda folder: script(folder) + "INSERT INTO nowhere VALUES (1);")
    with pytest.raises(StateError, match="nowhere"):
        Database(older)
    with Database(older, format=FORMAT_1) as database:
        assert shape(database) == before


def test_a_later_format_is_refused(older):
    with closing(sqlite3.connect(older)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StateError, match=r"has format 99 .* upgrade sr_poll"):
        Database(older)
