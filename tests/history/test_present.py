"""What `why` and the page say of a file that is not through yet."""

import os
import shutil
import signal
import time

import pytest

from sr_poll.config.load import load
from sr_poll.model import DAY
from sr_poll.operations import inspect, status
from sr_poll.web.app import create_app
from tests.history.test_stories import stories, way
from tests.rig.commands import Program, poller, put, run, subscriber

only_files = pytest.mark.parametrize("source", ["file"], indirect=True)


def states(name):
    return [version["state"] for story in stories(name) for version in story["versions"]]


def searched(name):
    return create_app(None).test_client().get("/search", query_string={"q": name}, base_url="http://localhost").text


@only_files
@pytest.mark.parametrize(
    ("line", "state", "words"),
    [
        ("file_age_max 1h", "too old", "older than file_age_max"),
        ("file_age_min 9d", "too young", "younger than file_age_min"),
        ("done_file ${name}.done", "not done", "obs.dat.done is not there"),
    ],
)
def test_a_file_that_is_kept_back_is_told_for_as_long_as_it_is_there(source, line, state, words):
    feed = poller(source, None, line)
    file = put(source.root, "north/obs.dat")
    aside = source.root.with_name(source.root.name + ".aside")
    put(source.root, "south/obs.dat")
    feed.run("once")
    for name in ("north/obs.dat", "NORTH/ob"):
        assert states(name) == [state]
    assert words in searched("north/obs.dat")
    file.rename(aside)
    shutil.rmtree(source.root / "south")
    feed.run("once")
    assert states("obs.dat") == []
    aside.rename(file)
    feed.run("once")
    assert states("obs.dat") == [state]
    poller(source, None).run("once")
    assert states("obs.dat") == ["announced"]


@only_files
def test_a_file_that_settles_for_long_is_told_and_so_is_a_pause(source):
    put(source.root, "f", age=None)
    feed = poller(source, None, "settle 1h")
    feed.run("start")
    feed.wait(lambda: states("f") == ["settling"])
    feed.run("pause")
    assert feed.json("why", "f")[0]["text"].endswith("; but poll/feed is paused")
    feed.run("stop")
    assert "; but poll/feed is not running" in run("sr", "why", "f").stdout


@only_files
def test_an_overdue_name_is_told_beside_yesterdays_file(source):
    put(source.root, "yesterday/gfs.f000", age=2 * DAY)
    poller(source, None, "expect gfs.f{000..001} by 00:00").run("once", expect=None)
    told = run("sr", "why", "gfs.f000").stdout
    assert "gfs.f000 is overdue: poll/feed expects it" in told and "f001" not in told
    assert "is expected, and overdue" in searched("f001")


@only_files
def test_one_subscriber_does_not_speak_for_another(source, local, tmp_path):
    (tmp_path / "later.py").write_text(
        "def on_message(parent):\n    return 'b' != parent.msg.new_file or parent.postpone(900)"
    )
    first = subscriber(source, local, tmp_path / "1", f"plugin {tmp_path}/later.py", name="first")
    second = subscriber(source, local, tmp_path / "2", "reject .*/a$", "accept .*", name="second")
    for name in "ab":
        put(source.root, name)
    for each in (poller(source, local), first):
        each.run("once")
    for told in (run("sr", "why", "a").stdout, searched("a")):
        assert told.count("it may be in its queue, which has 2 messages") == 1
    second.run("once")
    assert "in its queue" not in searched("a")
    assert way(stories("a")[0]) == [(4, ["announced", "downloaded", "rejected"])]
    assert (states("a"), states("b")) == (["downloaded"], ["pending"])


@only_files
def test_a_subscriber_of_another_exchange_is_not_said_to_be_behind(source, local, tmp_path):
    for name in ("radar", "models"):
        lines = f"broker {local.url}", f"exchange {local.exchange}_{name}"
        put(tmp_path / name, f"{name}.dat")
        poll = Program("poll", name, *lines, f"destination file:{tmp_path}/{name}", "settle 0")
        poll.run("declare")
        Program("subscribe", name, *lines, f"directory {tmp_path}/in").run("setup")
        poll.run("once")
    told = run("sr", "why", "models.dat").stdout
    assert "subscribe/models: it may be in its queue" in told and "subscribe/radar" not in told


def test_asking_one_feed_reads_the_state_of_no_other(tmp_path, monkeypatch):
    put(tmp_path / "data", "a")
    lines = "broker: 'local:'", f"destination: file:{tmp_path}/data", "feeds: [{name: f1}, {name: f2}, {name: f3}]"
    Program("poll", "many", *lines, suffix=".yaml").run("once")
    read, with_state = set(), status._with_state
    monkeypatch.setattr(status, "_with_state", lambda each, notes: read.add(each.feed) or with_state(each, notes))
    (story,) = inspect.why(load("poll", "many").members[1], "b").stories
    assert (story.versions[0].state, read) == ("absent", {"f2"})


def test_the_step_of_a_killed_worker_is_not_running(tmp_path):
    put(tmp_path, "in/f")
    steps = "steps: [{name: hang, run: [sh, -c, 'sleep 100']}]"
    work = Program("work", "stage", f"watch: [{tmp_path}/in]", "settle: 0", steps, suffix=".yaml")
    work.run("start")
    work.wait(lambda: states("f") == ["running"])
    os.kill(work.status()["pid"], signal.SIGKILL)
    work.wait(lambda: states("f") == ["pending"])
    assert work.json("why", "f")[0]["text"].endswith("but work/stage is not running")


@pytest.mark.parametrize("source", ["ftp"], indirect=True)
def test_the_time_of_writing_is_to_the_second_where_the_server_told_that(source):
    written = time.time() // 60 * 60 - 43
    os.utime(put(source.root, "f"), (written, written))
    poller(source, None, "settle 0").run("once")
    assert stories("f")[0]["versions"][0]["mtime"].endswith(":17Z")
