"""State that was written in format 1, and today's commands. format_1/README.md says what is in it."""

import base64
import json
import os
import posixpath
import re
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from sr_poll.config.programs import PROGRAMS
from sr_poll.store import formats
from sr_poll.store.database import Database
from sr_poll.store.totals import PERIOD, Totals, combined
from sr_poll.system import places
from sr_poll.web.app import create_app
from tests.rig.commands import Program, run, tree
from tests.rig.mail import MailServer
from tests.store.format_1.make import KEY, PASSWORD
from tests.store.format_1.partner import CUT_AT, LARGE, Partner, content, oddly_named
from tests.store.format_1.restore import columns_of, restore

POLLERS = ("partner", "unbound", "posts")


@pytest.fixture(autouse=True)
def partner(home, monkeypatch):
    restore(home)
    with Partner(home) as server:
        server.files.update(json.loads((home / "files.json").read_text()))
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def report(program, *words):
    output = run(f"sr_{program}", *words, "--json", expect=None).stdout
    return [json.loads(line) for line in output.splitlines()]


def state_files():
    return sorted(places.state_root().glob("*/*/*.db"))


def contents(path, columns=None):
    """The format, the columns of each table, and its rows."""
    with closing(sqlite3.connect(path)) as database:
        columns = columns or columns_of(database)
        rows = {
            table: Counter(database.execute(f"SELECT {', '.join(names)} FROM {table}"))
            for table, names in columns.items()
        }
        return formats.version_of(database), columns, rows


def own_bytes(value):
    return value.replace("\udce9".encode(errors="surrogatepass"), b"\xe9") if isinstance(value, bytes) else value


def named(partner, *starts):
    return {path for path in partner.files if posixpath.basename(path).startswith(starts)}


def test_every_row_survives():
    filled = set()
    for path in state_files():
        was, columns, before = contents(path)
        arrivals = sorted(before.pop("arrivals"))
        del columns["arrivals"]
        with Database(path) as database:
            database.verify()
            periods = Totals(database).periods(0, PERIOD)
            assert [(p.start, p.files, p.bytes, p.timed, p.delay_total, p.delay_most) for p in periods] == arrivals
            assert combined(Totals(database).days())[1:3] == combined(periods)[1:3]
        now, _, after = contents(path, columns)
        assert (was, now) == (1, formats.STATE.version)
        for table, rows in before.items():
            if table in ("job", "item"):
                rows = Counter(tuple(map(own_bytes, row)) for row in rows.elements())
            changed = [row for row in rows - after[table] if not re.search(f"{KEY}|ftp://bob", str(row))]
            assert not changed and after[table].total() >= rows.total(), f"{table} in {path}"
        filled |= {table for table, rows in before.items() if rows}
    assert columns.keys() - filled == {"versions"}


def test_reports_read_it_and_leave_it_in_format_1():
    before = [contents(path) for path in state_files()]
    feeds = {
        (feed["name"], feed["feed"]): (feed["backlog"], feed["held"], feed["failed"], bool(feed["paused_until"]))
        for program in PROGRAMS
        for feed in report(program, "status")
    }
    assert feeds == {
        ("partner", "files"): (7, 0, 0, False),
        ("partner", "dated"): (1, 0, 0, False),
        ("partner", "pinned"): (0, 0, 0, False),
        ("partner", "paused"): (0, 0, 0, True),
        ("posts", ""): (7, 0, 0, False),
        ("unbound", ""): (0, 7, 0, False),
        ("fetch", ""): (9, 0, 2, False),
        ("relay", ""): (15, 0, 0, False),
        ("forward", ""): (0, 1, 0, False),
        ("decode", ""): (7, 0, 1, False),
    }
    for program, config, name, states in (
        ("poll", "partner", "done\udce9.dat", ["announced"]),
        ("poll", "partner", "waiting\nline", ["waiting"]),
        ("poll", "unbound", "held100%41", ["held"]),
        ("poll", "posts", "waiting-post.dat", ["waiting"]),
        ("subscribe", "fetch", "level.csv", ["downloaded", "downloaded"]),
        ("subscribe", "fetch", "retry#1?a=b", ["pending"]),
        ("subscribe", "fetch", "aside.dat", ["failed"]),
        ("sarra", "relay", "done.dat", ["downloaded", "waiting"]),
        ("work", "decode", "done\udce9.dat", ["done"]),
        ("work", "decode", "stored two  words ", ["pending"]),
        ("work", "decode", "bad.dat", ["failed"]),
    ):
        assert [answer["state"] for answer in report(program, "why", config, name)] == states, name
    jobs = report("subscribe", "jobs", "fetch")
    assert Counter(job["status"] for job in jobs) == {"pending": 9, "failed": 2}
    assert Counter(job["status"] for job in report("work", "jobs", "decode")) == {"done": 15, "pending": 7, "failed": 1}
    assert [contents(path) for path in state_files()] == before


def test_a_step_that_failed_is_told_of_the_file_that_went_to_failed_to(home):
    came, went = (str(home / folder / "bad.dat") for folder in ("in", "failed"))
    with closing(sqlite3.connect(places.state_file("work", "decode"))) as database, database:
        database.execute("UPDATE item SET path = ? WHERE path = ?", (went.encode(), came.encode()))
        move = database.execute(
            """INSERT INTO job (step, file, name, params, headline, ordered, status, added, finished, attempts,
                                not_before, blocked)
               SELECT '(move)', file, name, '{}', 'move bad.dat', 1, 'done', finished, finished, 0, 0, 0
               FROM job WHERE status = 'failed'"""
        ).lastrowid
        log = "INSERT INTO job_log SELECT id, 1, finished, 'completed', ? FROM job WHERE id = ?"
        database.execute(log, (f"moved to {went}", move))
        database.execute("UPDATE job SET file = ? WHERE status = 'failed'", (went.encode(),))
    stories = map(json.loads, run("sr", "why", "bad.dat", "--json").stdout.splitlines())
    at_work = [(story["url"], stop) for story in stories for stop in story["stops"] if stop["program"] == "sr_work"]
    assert [stop["state"] for url, stop in at_work if "://" in url] == ["failed"]


def test_a_story_begins_with_a_poller_that_has_not_run_since_the_upgrade():
    stories = map(json.loads, run("sr", "why", "aside.dat", "--json").stdout.splitlines())
    assert [[stop["program"] for stop in story["stops"]] for story in stories] == [["sr_poll", "sr_subscribe"]]


def test_a_password_is_dropped_and_a_key_is_not_shown():
    def messages():
        with closing(sqlite3.connect(path)) as database:
            return [json.loads(params)["message"] for (params,) in database.execute("SELECT params FROM job")]

    path = places.state_file("subscribe", "fetch")
    (with_password,) = [message for message in messages() if PASSWORD.encode() in base64.b64decode(message)]
    page = create_app().test_client()
    for shown in (
        str(report("subscribe", "jobs", "fetch")),
        str(report("subscribe", "why", "fetch", "done.key") + report("subscribe", "why", "fetch", "retry.key")),
        *(page.get(address).text for address in ("/feed/subscribe/fetch", "/jobs", "/search?q=retry.key")),
    ):
        assert ".key" in shown and KEY not in shown and PASSWORD not in shown
    Database(path).close()
    assert with_password.encode() not in path.read_bytes()
    assert PASSWORD.encode() not in b"".join(map(base64.b64decode, messages()))


def test_all_that_waited_is_delivered_and_nothing_is_repeated(home, partner):
    (yesterday,) = {posixpath.dirname(path) for path in named(partner, "waiting.gif")}
    partner.files |= {"/files/new.dat", f"{yesterday}/new.gif", "/pinned/new.pin", "/paused/unseen.dat"}
    (home / "mended").touch()
    bindings = ["exchange xs_unbound", "subtopic #", "exchange xs_relayed", "subtopic #"]
    late = Program("subscribe", "late", "broker local:", *bindings, f"directory {home}/late", "accept .*")
    late.run("setup")
    counted_before = (home / "counted").read_bytes()

    # The pollers go first, so that what they send finds only the queues and bindings that were there.
    for name in POLLERS:
        run("sr_poll", "once", name)
    (aside,) = report("subscribe", "jobs", "fetch", "--file", "aside.dat")
    run("sr_subscribe", "retry", "fetch", aside["id"])
    run("sr_subscribe", "once", "fetch")
    fetched = named(partner, "retry", "aside", "queued", "waiting", "new", "large")
    assert Counter((path, start) for _, path, start in partner.downloads) == {
        (path, CUT_AT if path == LARGE else 0): 1 for path in fetched
    }
    stored = {posixpath.basename(path): content(path) for path in fetched | named(partner, "done", "stored", "bad")}
    assert tree(home / "in") == stored | {"level.csv": content("/a/level.csv"), "b/level.csv": content("/b/level.csv")}
    (left,) = report("subscribe", "jobs", "fetch", "--status", "failed")
    assert left["file"].endswith("unsafe.dat")

    with MailServer() as mail:
        run("sr_work", "retry", "decode")
        run("sr_work", "once", "decode", "-smtp", mail.url)
    assert [letter["Subject"].endswith("check bad.dat failed") for letter in mail.mails] == [True]
    counted = (home / "counted").read_bytes()
    assert counted.startswith(counted_before)
    assert sorted(os.fsdecode(counted).split("\0")[:-1]) == sorted(f"{home}/in/{name}" for name in tree(home / "in"))
    assert {job["status"] for job in report("work", "jobs", "decode", "--limit", "0")} == {"done"}

    partner.downloads.clear()
    run("sr_sarra", "once", "relay")
    run("sr_sarra", "once", "forward")
    late.run("once")
    to_relay = {*oddly_named("/files/queued"), *oddly_named("/files/waiting"), "/files/new.dat"}
    relayed = {*to_relay, *oddly_named("/files/done"), *oddly_named("/files/stored"), "/files/bad.dat"}
    assert sorted(download[:2] for download in partner.downloads) == sorted(
        [("source.example", path) for path in to_relay | named(partner, "held") | {"/a/level.csv"}]
        + [("relay.example", path) for path in relayed]
    )

    partner.downloads.clear()
    run("sr_poll", "resume", "partner", "--feed", "paused")
    for name in POLLERS:
        run("sr_poll", "once", name)
    run("sr_subscribe", "once", "fetch", expect=None)
    assert partner.downloads == [("source.example", "/paused/unseen.dat", 0)]
    with closing(sqlite3.connect(places.state_root() / "local-broker.db")) as broker:
        assert broker.execute("SELECT queue FROM message").fetchall() == []


def test_pins_admit_the_same_servers_and_no_others(partner):
    def listing(url):
        done = run("sr_poll", "ls", url, expect=None)
        return done.stdout + done.stderr

    assert "done.pin" in listing("https://secure.example/pinned/")
    assert "login" in listing("sftp://me:wrong@ssh.example/")
    partner.seed = 2
    assert "NOT the one that was pinned" in listing("https://secure.example/pinned/")
    assert "has CHANGED" in listing("sftp://me:wrong@ssh.example/")
