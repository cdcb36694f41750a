"""`announcements`, and the examples of docs/api.md."""

import hashlib
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from sr_poll import api
from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, Checksum, Message
from sr_poll.subscribe.inbox import Inbox
from sr_poll.wire import Encoder
from tests.rig.commands import Program, put, tree
from tests.rig.processes import CHECKOUT, free_port
from tests.rig.proxy import Proxy


class Models:
    """A subscriber's config with its queue bound, and a directory of files to announce to it."""

    def __init__(self, broker, directory, url=None):
        self.remote, self.data, self.exchange = directory / "remote", directory / "data", broker.exchange
        self.publisher = broker.connect()
        self.publisher.declare_exchange(broker.exchange)
        queue = f"broker {url or broker.url}", f"exchange {broker.exchange}", f"queue_name {broker.queue}"
        self.config = Program("subscribe", "models", *queue, f"base_dir {self.remote}", f"directory {self.data}")
        assert names() == []

    def announce(self, *names, **facts):
        encoder = Encoder(Settings(post_exchange=self.exchange, post_format="v02"), "localhost")
        paths = [str(put(self.remote, name, name.encode())) for name in names]
        facts = {"published": time.time(), **facts}
        self.publisher.publish([encoder.encode(Announcement("file:", path, **facts)) for path in paths]).result()


@pytest.fixture
def models(local, tmp_path):
    return Models(local, tmp_path)


def names(done=True, **settings):
    found = []
    for file in api.announcements("models", **settings):
        found.append(file.name)
        if done:
            file.done()
    return found


def test_only_what_is_not_done_comes_again_however_much_that_is(broker, tmp_path, request):
    models = Models(broker, tmp_path)
    leaves_nothing = request.getfixturevalue("leaves_nothing")
    every = [f"{number:02}" for number in range(30)]
    models.announce("rejected", *every)
    came = []
    for file in api.announcements("models", prefetch=3, reject=".*rejected", accept=".*"):
        came.append(file.name)
        if int(file.name) % 2:
            assert file.download().read_text() == file.name
            file.done()
    assert came == every
    assert sorted(tree(models.data)) == every[1::2]
    assert names() == every[::2]

    models.announce("x", "y", "z")
    for file in api.announcements("models"):
        if file.name == "y":
            break
        file.done()
    with pytest.raises(api.BrokerError, match="back in the queue"):
        file.done()
    leaves_nothing()
    assert names() == ["y", "z"]
    assert names() == []


def test_files_outlast_their_loop(models, tmp_path, leaves_nothing):
    models.announce("a", "b", "c")
    files = list(api.announcements("models"))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda file: (file.download(tmp_path / "${0}"), file.done(), file.done()), files[:2]))
    leaves_nothing()
    assert tree(tmp_path / "${0}") == {"a": b"a", "b": b"b"}
    assert [(row.backlog, row.files_total) for row in api.status()] == [(1, 2)]
    models.config.run("once")
    assert tree(models.data) == {"c": b"c"}


def test_a_crash_loses_nothing(models):
    models.announce("done", "passed", "current", "waiting")
    code = """
import os
from sr_poll import api
for file in api.announcements("models"):
    if file.name == "done":
        file.done()
    if file.name == "current":
        os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert set(names()) == {"passed", "current", "waiting"}


def test_what_is_done_stays_done_if_its_acknowledgement_never_leaves(broker, tmp_path, monkeypatch):
    models = Models(broker, tmp_path)
    models.announce("a", "b")
    with monkeypatch.context() as patch:
        patch.setattr(Inbox, "acknowledge", lambda *_: None)
        for file in api.announcements("models"):
            file.done()
            break
    assert names() == ["b"]
    models.announce("a")
    assert names() == ["a"]


def test_narrower_rules_leave_the_files_that_wait(models):
    models.announce("a", "b", "c")
    assert names(done=False) == ["a", "b", "c"]
    assert names(accept=".*/b") == ["b"]
    assert names() == ["a", "c"]


def test_a_version_that_is_done_has_a_story_and_does_not_come_again(models):
    models.announce("a", version="0123456789abcdef")
    for file in api.announcements("models"):
        path, version = file.download(), file.version
        file.done()
    models.announce("a", version=version, replay="missing")
    assert names() == []
    (answer,) = models.config.json("why", "a")
    assert (answer["state"], answer["version"]) == ("downloaded", "0123456789abcdef")
    assert [event["text"] for event in answer["events"]][1:3] == [
        f"downloaded to {path}",
        "done: taken by a program through the API",
    ]
    models.announce("a", version=version, replay="1")
    assert names() == ["a"]


def test_why_does_not_call_a_retry_done_that_the_rules_have_dropped(models):
    models.announce("a")
    assert names(done=False) == ["a"]
    models.config.run("once", "--reject", ".*")
    assert "rejected: reject .* (command line)" in models.config.run("why", "a").stdout


def test_an_unreadable_message_is_set_aside(models):
    models.publisher.publish([Message(models.exchange, "v02.post.x", b"{nonsense")]).result()
    models.announce("a")
    files = api.announcements("models")
    next(files).done()
    with pytest.raises(api.BadMessage):
        next(files)
    assert names() == []
    assert [job["status"] for job in models.config.json("jobs")] == ["failed"]


def test_duplicates_and_removals_are_not_yielded(models):
    for name in "aab":
        models.announce(name, published=1e9)
    models.announce("c", operation="remove")
    assert names(done=False, suppress_duplicates=True) == ["a", "b"]
    assert names(suppress_duplicates=True) == ["a", "b"]
    models.announce("a", published=1e9)
    assert names(suppress_duplicates=True) == []


def test_a_wrong_checksum_is_not_stored_and_holds_up_no_other_file(models):
    models.announce("bad", checksum=Checksum("sha512", hashlib.sha512(b"other").hexdigest()))
    models.announce("good", checksum=Checksum("sha512", hashlib.sha512(b"good").hexdigest()))
    for stored in ({}, {"good": b"good"}):
        with pytest.raises(api.RemoteError, match="checksum"):
            for file in api.announcements("models"):
                file.download()
                file.done()
        assert tree(models.data) == stored
    assert names() == ["bad"]
    assert names() == []


def test_a_download_stays_in_its_directory(models, tmp_path):
    mine, outside = tmp_path / "mine", tmp_path / "outside"
    mine.mkdir()
    outside.mkdir()
    (mine / "link").symlink_to(outside)
    models.announce("a", rename="link/a")
    (file,) = api.announcements("models", mirror=True)
    with pytest.raises(api.BadMessage, match="leads out"):
        file.download(mine)
    assert tree(outside) == {}


def test_it_waits_if_told_to(models):
    with closing(api.announcements("models", wait=True)) as files, ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, files)
        with pytest.raises(TimeoutError):
            coming.result(0.5)
        models.announce("late")
        coming.result().done()
    assert names() == []


def test_the_loop_outlasts_a_lost_connection(amqp, tmp_path):
    with Proxy(amqp.port) as proxy:
        models, came = Models(amqp, tmp_path, amqp.url_through(proxy)), []
        models.announce("a", "b", "c")
        for file in api.announcements("models"):
            if not came:
                proxy.cut()
                proxy.restore()
            came.append(file.name)
            file.done()
        assert set(came) == {"a", "b", "c"}
        assert names() == []


def test_a_broker_that_is_away(leaves_nothing):
    port = free_port()
    Program("subscribe", "models", f"broker amqp://nobody:secret@127.0.0.1:{port}/")
    with pytest.raises(api.BrokerError, match=str(port)):
        names()
    leaves_nothing()


def test_a_queue_that_was_lost(models, local):
    models.publisher.delete_queue(local.queue, force=True)
    with pytest.raises(api.BrokerError, match="was gone"):
        names()


@pytest.mark.parametrize("source", ["mlsd"], indirect=True)
def test_the_examples_of_the_manual(source, models):
    examples = dict(re.findall(r"^```python\n# (\S+)\n(.*?)^```", (CHECKOUT / "docs/api.md").read_text(), re.S | re.M))

    def run(name):
        code = examples.pop(name).replace("sftp://me@files.example.org/radar", source.url + source.path)
        argv = [sys.executable, "-c", code.replace('"/data"', repr(str(models.data)))]
        return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()

    Program("poll", "radar", f"destination {source.url}", f"directory {source.path}")
    mtime = float(int(put(source.root, "a.gif").stat().st_mtime))
    assert run("poll.py") == [f"a.gif file 4 {mtime}", "poll radar stopped 0", "subscribe models stopped 0"]
    models.announce("b.grib2", "c.txt", "d.grib2")
    (models.remote / "d.grib2").unlink()
    assert run("subscribe.py") == [f"{models.data}/b.grib2", f"file:{models.remote}/d.grib2 is gone"]
    assert tree(models.data) == {"a.gif": b"data", "b.grib2": b"b.grib2"}
    assert (names(), examples) == ([], {})
