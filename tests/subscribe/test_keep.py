"""`keep` removes a subscriber's own files, and no others."""

import fcntl
import os
import time

import pytest

from sr_poll.store.database import Database
from sr_poll.subscribe.download.partial import temporary_path
from sr_poll.system import places
from tests.rig.commands import Program, put, subscriber, tree
from tests.subscribe.test_local_names import inline

pytestmark = pytest.mark.parametrize("source", ["file"], indirect=True)
OVER = ("-keep", "0.001s")


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def stored(announce, local, inbox):
    """A subscriber that has stored these, a moment ago and dated long ago."""

    def make(*paths, lines=()):
        fetch = subscriber(None, local, inbox, "mirror on", "keep 3d", *lines)
        for path in paths:
            inline(announce, "north", path, b"data", mtime=1e9)
        fetch.run("once")
        assert len(tree(inbox)) == len(paths)
        return fetch

    return make


def stage(name, *lines, script="true"):
    steps = "steps:", "  - name: decode", "    files: '.*\\.grib'", f"    run: {script}"
    return Program("work", name, "settle: 0", "retries: 0", *lines, *steps, suffix=".yaml")


@pytest.mark.parametrize("inflight", [".tmp", "none", "parts/"])
def test_only_its_own_unchanged_files_go_with_the_directories_that_they_leave_empty(stored, inbox, inflight):
    fetch = stored("/top", "/a/b/f", "/c/f", "/d/rewritten", lines=[f"inflight {inflight}"])
    put(inbox, "c/theirs")
    (inbox / "always empty").mkdir()
    os.utime(put(inbox, "d/rewritten", b"DATA"), (1e9, 1e9))
    assert "1 files outstay `keep`, as they changed" in fetch.run("once", *OVER).stderr
    assert list(tree(inbox)) == ["c/theirs", "d/rewritten"]
    assert {path.name for path in inbox.iterdir()} - {"parts"} == {"always empty", "c", "d"}
    assert f"removed {inbox}/a/b/f, as `keep` was over" in fetch.run("why", "/a/b/f").stdout


def test_files_that_it_has_moved_aside_go_too_unless_they_had_changed(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "keep 3d")
    for day in "123":
        for number in range(20):  # one alone might be moved within a tick of the file system's clock
            inline(announce, "north", f"/{day}/f{number}", b"data")
        fetch.run("once")
        if day == "1":
            put(inbox, "f0", b"DATA")
    inline(announce, "north", "/f1/g", b"data", mtime=1e9)
    fetch.run("once", "-mirror", "on")  # a directory takes a file's name
    assert len(tree(inbox)) == 61
    fetch.run("once", *OVER)
    assert tree(inbox) == {"1/f0": b"DATA"}


def test_a_service_removes_them_in_time_and_leaves_its_directory(stored, inbox):
    fetch = stored("/a/f")
    fetch.run("start", "-keep", "2s")
    fetch.wait(lambda: not list(inbox.iterdir()))


def test_a_file_whose_next_version_is_being_downloaded_stays(stored, inbox):
    fetch = stored("/f")
    with open(temporary_path(str(inbox / "f"), ".tmp"), "w") as download:
        fcntl.flock(download, fcntl.LOCK_EX)
        fetch.run("once", *OVER)
        assert (inbox / "f").exists()


def test_a_file_stays_until_its_steps_have_succeeded(stored, inbox, tmp_path):
    work = stage("decode", script=f"sh -c 'test -e {tmp_path}/mended'")
    fetch = stored("/a.grib", "/a.idx", lines=["work decode"])
    fetch.run("once", *OVER)
    work.run("once", expect=1)
    fetch.run("once", *OVER)
    assert list(tree(inbox)) == ["a.grib"]
    put(tmp_path, "mended")
    work.run("retry")
    work.run("once")
    fetch.run("once", *OVER)
    assert tree(inbox) == {}


@pytest.mark.parametrize("way", ["handed over", "watched", "set aside", "in a run"])
def test_a_file_that_was_moved_aside_stays_for_its_steps(announce, local, inbox, tmp_path, way):
    inbox.mkdir()
    step = f"run: sh -c 'test -e {tmp_path}/mended && cat $0 $@ >> {tmp_path}/seen'"
    wants = "runs" if way == "in a run" else "files"
    lines = ["settle: 0", "retries: 0", *[f"watch: {inbox}"] * (way == "watched")]
    work = Program(
        "work", "load", *lines, "steps:", "  - name: load", f"    {wants}: '.*'", f"    {step}", suffix=".yaml"
    )
    day = time.strftime("%Y%m%d", time.gmtime())
    lines = [*["work load"] * (way != "watched"), *["expect ${YYYYMMDD}/{1,2,3}/f by 23:59"] * (way == "in a run")]
    fetch = subscriber(None, local, inbox, *lines)
    for part in "123":
        inline(announce, "north", f"/{day}/{part}/f", part.encode())
        fetch.run("once", *OVER, expect=None)  # it is late in the last minute of the day
        if way == "set aside":
            work.run("once", expect=1)
    assert sorted(tree(inbox).values()) == [b"1", b"2", b"3"]
    put(tmp_path, "mended")
    work.run("retry")
    work.run("once")
    fetch.run("once", *OVER)
    assert (sorted((tmp_path / "seen").read_text()), tree(inbox)) == (["1", "2", "3"], {})


def test_a_file_stays_for_a_stopped_stage_that_watches_it(stored, inbox):
    fetch, work = stored("/w/a.grib", "/w/a.idx", "/b.grib"), stage("decode", f"watch: {inbox}/w")
    fetch.run("once", *OVER)
    assert list(tree(inbox)) == ["w/a.grib"]
    work.run("once")
    sound = work.path.read_text()
    work.write("steps: [")
    assert "cannot tell which files are still needed" in fetch.run("once", *OVER, expect=1).stderr
    assert "removes none" in fetch.status()["troubles"][0]["text"]
    work.write(sound)
    fetch.run("once", *OVER)
    assert (list(inbox.rglob("*")), fetch.status()["troubles"]) == ([inbox / "w"], [])


@pytest.mark.parametrize("wants_runs", [True, False])
def test_the_files_of_a_run_stay_until_it_is_whole_and_done(stored, announce, inbox, wants_runs):
    steps = f"steps: [{{name: maps, {'runs' if wants_runs else 'files'}: ['.*f.*'], run: cat}}]"
    work = Program("work", "gfs", "retries: 0", steps, suffix=".yaml")
    fetch = stored(lines=["work gfs", "expect ${YYYYMMDD}/f{000..001} by 23:59"])
    day = time.strftime("%Y%m%d", time.gmtime())
    for name, left in (("f000", [f"{day}/f000"] * wants_runs), ("f001", [])):
        inline(announce, "north", f"/{day}/{name}", b"data")
        inline(announce, "north", f"/{day}/{name}.idx", b"data")
        fetch.run("once", *OVER, expect=None)  # it is late in the last minute of the day
        work.run("once")
        fetch.run("once", *OVER, expect=None)
        assert list(tree(inbox)) == left


def test_a_file_that_nobody_was_bound_to_is_not_announced_once_it_is_gone(stored, announce, local, inbox, tmp_path):
    onward = f"{local.exchange}_onward"
    fetch = stored("/f", lines=[f"post_broker {local.url}", f"post_exchange {onward}", "post_base_url http://here/"])
    assert fetch.status()["held"] == 1
    fetch.run("once", *OVER)
    assert (tree(inbox), fetch.status()["held"]) == ({}, 0)
    assert "not announced, as no queue was bound to it before `keep` was over" in fetch.run("why", "f").stdout
    lines = f"broker {local.url}", f"exchange {onward}", f"base_dir {inbox}", f"destination file:{tmp_path}/out"
    (sender := Program("sender", "push", *lines)).run("setup")
    inline(announce, "north", "/g", b"data")
    fetch.run("once")
    sender.run("once")
    assert (tree(tmp_path / "out"), sender.status()["backlog"]) == ({"g": b"data"}, 0)


def test_a_file_stays_until_a_sender_has_sent_it(stored, local, inbox, tmp_path):
    onward = f"{local.exchange}_onward"
    local.connect().declare_exchange(onward)
    lines = f"broker {local.url}", f"exchange {onward}", f"base_dir {inbox}", f"destination file:{tmp_path}/out"
    sender = Program("sender", "push", *lines)
    sender.run("setup")
    fetch = stored("/f", lines=[f"post_broker {local.url}", f"post_exchange {onward}", "post_base_url http://here/"])
    assert "1 files outstay `keep`, as they are still needed" in fetch.run("once", *OVER).stderr
    sender.run("once")
    fetch.run("once", *OVER)
    assert (tree(inbox), tree(tmp_path / "out")) == ({}, {"f": b"data"})


def watch(local, inbox, *lines):
    route = f"post_broker {local.url}", f"post_exchange {local.exchange}_onward"
    return Program("watch", "out", *route, f"path {inbox}", "settle 0", *lines)


def test_a_file_stays_for_a_stopped_watch_and_then_for_those_who_hear_of_it(stored, local, inbox, tmp_path):
    watching = watch(local, inbox, r"reject .*\.idx")
    watching.run("setup")
    lines = f"broker {local.url}", f"exchange {local.exchange}_onward", f"base_dir {inbox}"
    (copy := Program("subscribe", "copy", *lines, f"directory {tmp_path}/out")).run("setup")
    fetch = stored("/f", "/f.idx")
    assert "still needed by watch/out" in fetch.run("once", *OVER).stderr
    watching.run("once")
    assert "still needed by subscribe/copy" in fetch.run("once", *OVER).stderr
    assert list(tree(inbox)) == ["f"]
    copy.run("once")
    fetch.run("once", *OVER)
    assert (tree(inbox), tree(tmp_path / "out")) == ({}, {"f": b"data"})


def test_a_file_that_a_watch_announced_late_is_kept_from_then_on(stored, local, inbox):
    fetch, watching = stored("/f"), watch(local, inbox)
    local.tap(exchange=f"{local.exchange}_onward")  # as a subscriber on another host
    watching.run("once")
    with Database(watching.state / places.STATE_FILE) as database:
        database.execute("UPDATE files SET left_at = left_at + 3600")
    assert "still needed by watch/out" in fetch.run("once", *OVER).stderr


def test_a_stopped_consumer_on_rabbitmq_keeps_files_only_while_its_queue_holds_any(stored, amqp, inbox, tmp_path):
    copy = subscriber(None, amqp, tmp_path / "out", f"base_dir {inbox}", name="copy")
    fetch = stored("/f", lines=[f"post_broker {amqp.url}", f"post_exchange {amqp.exchange}", "post_base_url file:"])
    assert "still needed by subscribe/copy" in fetch.run("once", *OVER).stderr
    copy.run("once")
    fetch.run("once", *OVER)
    assert (tree(inbox), tree(tmp_path / "out")) == ({}, {"f": b"data"})


@pytest.mark.parametrize("kinds", [["sarra"], ["shovel", "sarra"], ["winnow", "sender"]])
def test_a_file_stays_for_each_stopped_program_on_its_way(stored, local, inbox, tmp_path, kinds):
    chain, out = [], tmp_path / "out"
    for place, kind in enumerate(kinds):
        local.connect().declare_exchange(exchange := f"{local.exchange}_{place}")
        onward = f"post_broker {local.url}", f"post_exchange {local.exchange}_{place + 1}"
        lines = {
            "sarra": [f"base_dir {inbox}", f"directory {out}", *onward, "post_base_url file:"],
            "sender": [f"base_dir {inbox}", f"destination file:{out}"],
        }.get(kind, onward)
        chain.append(Program(kind, "on", f"broker {local.url}", f"exchange {exchange}", *lines))
        chain[-1].run("setup")
    fetch = stored("/f", lines=[f"post_broker {local.url}", f"post_exchange {local.exchange}_0", "post_base_url file:"])
    for program in chain:
        assert f"still needed by {program.kind}/on" in fetch.run("once", *OVER).stderr
        program.run("once")
    fetch.run("once", *OVER)
    assert (tree(inbox), list(tree(out).values())) == ({}, [b"data"])
