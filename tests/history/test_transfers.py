"""The transfers log."""

import gzip
import json
import os
import time

import pytest

from sr_poll.identity import hashed
from sr_poll.model import DAY
from sr_poll.store import transfers
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History, log_file
from sr_poll.store.name_query import NameQuery
from sr_poll.store.transfers import Transfers
from tests.rig.commands import poller, put

NOW = time.time()


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "state.db") as database:
        yield database


def add(database, *names, at=NOW, **more):
    events = [Event(at, "stored", hashed(os.fsencode(name)), f"ftp://host/{name}", **more) for name in names]
    History(database).add(events)
    return [event.version for event in events]


def lines(database, at=NOW):
    return [json.loads(line) for line in gzip.decompress(log_file(database.path, at).read_bytes()).splitlines()]


def logged(database, at=NOW):
    return [line["url"].rpartition("/")[2] for line in lines(database, at)]


def indexed(database):
    return [each.url.rpartition("/")[2] for each in History(database).mentions(NameQuery("*", whole=False))][::-1]


def test_any_name_is_one_line_of_json_and_no_secret_is_kept(database):
    names = ['"quoted\\', "new\nline\r\x0b", "prévision\u2028", os.fsdecode(b"latin1-\xe9")]
    versions = add(database, *names, size=3, text="ftp://me:hunter2@host/ and https://host/f?token=hunter3 failed")
    Transfers(database).write()
    assert logged(database) == indexed(database) == names
    assert [event.url for event in History(database).events(versions)] == [f"ftp://host/{name}" for name in names]
    path = log_file(database.path, NOW)
    assert "prévision".encode() in (text := gzip.decompress(path.read_bytes())) and b"hunter" not in text
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_crash_while_it_is_written_neither_loses_nor_repeats_a_line(database, monkeypatch, kept):
    def die(descriptor):
        os.ftruncate(descriptor, before + int(kept * (os.fstat(descriptor).st_size - before)))
        raise KeyboardInterrupt

    versions = add(database, "a")
    Transfers(database).write()
    before, versions = log_file(database.path, NOW).stat().st_size, versions + add(database, "b")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfers, "sync", die)
        Transfers(database).write()
    assert len(History(database).events(versions)) == 2
    add(database, "c")
    Transfers(database).write()
    assert logged(database) == indexed(database) == ["a", "b", "c"]


def test_files_that_trickle_in_share_rows_of_the_index(database):
    database.execute("PRAGMA synchronous = OFF")
    versions = []
    for number in range(60):
        versions += add(database, str(number), at=NOW // DAY * DAY + number)
        Transfers(database).write()
    assert database.query("SELECT members FROM history_block") == [(50,), (10,)]
    assert [event.version for event in History(database).events(versions)] == versions


def test_a_fresh_state_adds_to_the_log_and_a_removed_log_is_begun_again(database, tmp_path):
    with Database(tmp_path / "other" / "state.db") as other:
        add(other, "a")
        Transfers(other).write()
    (tmp_path / "other/transfers").rename(tmp_path / "transfers")
    (gone,) = add(database, "b")
    Transfers(database).write()
    assert logged(database) == ["a", "b"]
    log_file(database.path, NOW).unlink()
    versions = add(database, *map(str, range(20)))
    Transfers(database).write()
    assert [event.version for event in History(database).events([gone, *versions])] == versions


def test_days_go_after_35_or_when_the_log_is_too_large(database, monkeypatch):
    for age in (37, 35, 2, 1, 0):
        add(database, str(age), at=NOW - age * DAY)
    Transfers(database).write()
    Transfers(database).expire(NOW)
    days = sorted(log_file(database.path, NOW).parent.glob("*.gz"))
    assert (len(days), indexed(database)) == (4, ["35", "2", "1", "0"])
    monkeypatch.setattr(transfers, "MOST_BYTES", sum(day.stat().st_size for day in days[-2:]))
    Transfers(database).expire(NOW)
    assert ([day.exists() for day in days], indexed(database)) == ([False, False, True, True], ["1", "0"])


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_log_that_cannot_be_written_is_a_trouble_and_loses_nothing(source):
    put(source.root, "f")
    feed = poller(source, None)
    put(feed.state, "transfers")
    assert feed.run("once").stdout.endswith("/f\n")
    assert "cannot write the transfers log" in feed.status()["troubles"][0]["text"]
    assert feed.json("why", "f")[0]["state"] == "announced"
    (feed.state / "transfers").unlink()
    feed.run("once")
    (day,) = (feed.state / "transfers").glob("*.gz")
    assert json.loads(gzip.decompress(day.read_bytes()))["event"] == "announced"
    assert not feed.status()["troubles"]
