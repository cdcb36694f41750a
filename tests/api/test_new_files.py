"""`ls`, `status` and `new_files`, and the downloads of both loops."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from sr_poll import api
from tests.hooks.test_callbacks import install
from tests.rig.commands import Program, put, run, tree
from tests.rig.faulty_sources import Web, index
from tests.rig.processes import free_port

on_ftp = pytest.mark.parametrize("source", ["mlsd"], indirect=True)


@pytest.fixture
def remote(tmp_path):
    (tmp_path / "remote").mkdir()
    return tmp_path / "remote"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def radar(remote):
    return Program("poll", "radar", f"destination file:{remote}", "settle 0.1")


def finish(*config, **settings):
    """The names of the files that came, all of which are done now."""
    names = []
    for file in api.new_files(*config or ["radar"], **settings):
        names.append(file.name)
        file.done()
    return sorted(names)


@on_ftp
def test_ls(source, leaves_nothing):
    written = put(source.root, "b", b"12345")
    put(source.root, "a/inner")
    directory, file = api.ls(source.url + source.path, timeout=timedelta(minutes=1))
    assert (directory.name, directory.kind) == ("a", "dir")
    assert (file.name, file.size, file.mtime) == ("b", 5, int(written.stat().st_mtime))
    with pytest.raises(api.Missing):
        api.ls(f"{source.url}{source.path}/absent")
    leaves_nothing()


@on_ftp
def test_a_file_comes_until_it_is_done_and_again_when_it_changes(source, data, leaves_nothing):
    Program("poll", "radar", f"destination {source.url}", f"directory {source.path}", "settle 0.1")
    written = put(source.root, "a b", b"first")
    put(source.root, "c")
    for file in api.new_files("radar"):
        if file.name == "a b":
            assert (file.url, file.size) == (f"{source.url}{source.path}/a b", 5)
            assert file.mtime == int(written.stat().st_mtime)
            assert file.download(data) == data / "a b"
            file.done()
    leaves_nothing()
    assert tree(data) == {"a b": b"first"}
    assert os.access(data / "a b", os.W_OK) and (data / "a b").stat().st_mode & 0o200
    assert [(row.label, row.health, row.backlog, row.files_total) for row in api.status()] == [
        ("radar", "stopped", 1, 1)
    ]
    assert finish() == ["c"]
    assert finish() == []
    put(source.root, "a b", b"the second", age=None)
    assert [file.download(data).read_bytes() for file in api.new_files("radar")] == [b"the second"]
    assert tree(data) == {"a b": b"the second"}


def test_what_was_not_done_at_a_crash_comes_again(radar, remote):
    for name in "abc":
        put(remote, name)
    code = """
import os
from sr_poll import api
for number, file in enumerate(api.new_files("radar")):
    if number:
        os.kill(os.getpid(), 9)
    print(file.name, flush=True)
    file.done()
"""
    task = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)
    assert task.returncode == -9
    assert sorted([task.stdout.strip(), *finish()]) == ["a", "b", "c"]


@on_ftp
def test_files_outlast_their_loop_and_work_from_any_thread(source, data, leaves_nothing):
    Program("poll", "radar", f"destination {source.url}", f"directory {source.path}")
    wanted = {f"{number}": bytes(number) for number in range(20)}
    for name, content in wanted.items():
        put(source.root, name, content)
    with ThreadPoolExecutor(4) as threads:
        files = threads.submit(list, api.new_files("radar")).result()
        list(threads.map(lambda file: (file.download(data), file.done(), file.done()), files))
    leaves_nothing()
    assert tree(data) == wanted
    assert finish() == []


def test_done_on_an_old_version_leaves_the_new_one(radar, remote):
    put(remote, "a")
    (old,) = api.new_files("radar")
    put(remote, "a", b"changed")
    assert [file.size for file in api.new_files("radar")] == [7]
    old.done()
    assert finish() == ["a"]


@on_ftp
def test_leaving_the_loop_leaves_nothing(source, data, leaves_nothing):
    Program("poll", "radar", f"destination {source.url}", f"directory {source.path}")
    put(source.root, "a")
    put(source.root, "b")
    for file in api.new_files("radar"):
        file.download(data)
        break
    leaves_nothing()
    with pytest.raises(FileNotFoundError):  # the caller's own, and so not translated
        for file in api.new_files("radar"):
            file.download(data).with_name("absent").read_bytes()
    leaves_nothing()
    assert finish() == ["a", "b"]


def test_a_failed_feed_raises_after_the_files_of_the_others(remote):
    put(remote, "a")
    away, here = f"ftp://127.0.0.1:{free_port()}/", f"file:{remote}"
    feeds = [f"  - {{name: away, destination: '{away}'}}", f"  - {{name: here, destination: '{here}'}}"]
    Program("poll", "radar", "feeds:", *feeds, suffix=".yaml")
    assert [file.feed for file in api.new_files("radar", feed="here")] == ["here"]
    files = api.new_files("radar")
    assert next(files).name == "a"
    with pytest.raises(api.RemoteError, match="radar/away"):
        next(files)
    assert {row.feed: len(row.troubles) for row in api.status()} == {"away": 1, "here": 0}
    with pytest.raises(api.ConfigError, match="it has: away, here"):
        finish(feed="other")


def test_a_file_that_is_not_done_comes_again_only_while_the_rules_take_it(radar, remote):
    put(remote, "a.gif"), put(remote, "b.txt"), put(remote, "deep/c.txt")
    assert len(list(api.new_files("radar"))) == 3
    assert finish(reject=r".*\.txt", accept_unmatch=True) == ["a.gif"]
    assert finish(accept=".*/deep/.*") == ["c.txt"]
    assert finish() == ["b.txt"]


def test_a_config_by_its_path_with_keywords(remote, data, tmp_path):
    config = tmp_path / "elsewhere.conf"
    config.write_text(f"broker amqp://nobody@127.0.0.1:{free_port()}/\ndestination file:{remote}\n")
    for name in ("a.gif", "b.png", "c.txt", "deep/d.gif"):
        put(remote, name)
    assert finish(config, accept=[r".*\.gif", r".*\.png"], recursive=False) == ["a.gif", "b.png"]
    (file,) = api.new_files(config, accept=r".*\.gif", mirror=True, strip=len(remote.parts))
    assert file.download(data) == data / "deep/d.gif"
    for keywords in ({"setle": 1}, {"settle": "soon"}, {"chmod": 0o644}, {"failover": True}, {"mirror": "perhaps"}):
        with pytest.raises(api.ConfigError):
            finish(config, **keywords)


def test_on_post_plugins_choose(radar, remote, data, tmp_path):
    for name in ("draft", "final", "odd"):
        put(remote, name)
    plugin = tmp_path / "choose.py"
    plugin.write_text(
        "def on_post(parent):\n    assert 'odd' not in parent.msg.relpath[-3:]\n"
        "    return not parent.msg.relpath.endswith('draft')\n"
    )
    files = api.new_files("radar", on_post=plugin)
    assert next(files).download(data) == data / "final"
    with pytest.raises(api.PluginError, match="odd"):
        next(files)
    assert finish() == ["final", "odd"]


def test_a_callback_gets_a_whole_worklist_and_what_it_adds_comes_too(radar, remote):
    for name in "abc":
        put(remote, name)
    install(
        "x",
        "def after_accept(self, w): w.incoming = [w.incoming[-1], copy.deepcopy(w.incoming[0]) | {'new_file': 'd'}]",
        head="import copy",
    )
    assert [finish(callback="x"), finish(callback="x")] == [["c", "d"], []]


def test_a_plugin_that_polls(radar, remote, data, tmp_path):
    path = put(remote, "a")
    plugin = tmp_path / "find.py"
    plugin.write_text(
        "def do_poll(parent):\n"
        f"    parent.post(parent.exchange, 'file:', '{path}', parent.to_clusters, '1,4,1,0,0', '0,0')\n"
    )
    assert [file.download(data).read_text() for file in api.new_files("radar", do_poll=plugin)] == ["data"]
    assert finish(do_poll=plugin) == ["a"]
    assert finish(do_poll=plugin) == []


def test_two_files_of_one_name_keep_the_paths_that_were_returned(radar, remote, data, tmp_path):
    put(remote, "monday/latest", b"monday", age=9000)
    put(remote, "tuesday/latest", b"tuesday", age=8000)
    put(tmp_path / "other", "latest", b"other")
    Program("poll", "other", f"destination file:{tmp_path}/other")
    files = [*sorted(api.new_files("radar"), key=lambda file: file.url), *api.new_files("other")]
    with ThreadPoolExecutor(3) as threads:
        paths = list(threads.map(lambda file: file.download(data), files))
    assert [path.read_text() for path in paths] == ["monday", "tuesday", "other"]
    assert [file.download(data) for file in files] == paths
    assert len(tree(data)) == 3


def test_an_error_page_is_not_stored_and_holds_up_no_other_file(data):
    def answer(exchange):
        page = b"<html><body>Please log in, or try again later.</body></html>"
        exchange.reply(body={"/": index("a.nc", "b.nc"), "/b.nc": b"\0good"}.get(exchange.path, page))

    def task():
        for file in api.new_files("radar"):
            file.download(data)
            file.done()

    with Web(answer) as server:
        Program("poll", "radar", f"destination {server.url}/")
        for stored in ({}, {"b.nc": b"\0good"}):
            with pytest.raises(api.RemoteError, match="web page"):
                task()
            assert tree(data) == stored
        assert finish() == ["a.nc"]


def test_a_file_that_has_gone_stops_coming(radar, remote, data):
    path = put(remote, "a")
    put(remote, "b")
    gone = next(file for file in list(api.new_files("radar")) if file.name == "a")
    moved = path.rename(remote.with_name("a"))
    with pytest.raises(api.Missing):
        gone.download(data)
    assert finish() == ["b"]
    moved.rename(path)
    assert finish() == ["a"]


def test_a_file_whose_directory_has_gone_stops_coming(radar, remote, data):
    path = put(remote, "below/a")
    assert [file.name for file in api.new_files("radar")] == ["a"]
    path.unlink()
    path.parent.rmdir()
    (gone,) = api.new_files("radar")
    with pytest.raises(api.Missing):
        gone.download(data)
    assert finish() == []


def test_a_config_that_a_script_uses_is_not_one_of_all(radar, remote):
    put(remote, "a")
    Program("poll", "other", "outlet url", f"destination file:{remote}")
    assert len(list(api.new_files("radar"))) == 1
    assert run("sr", "once", "poll").stdout.count("/a\n") == 1
    assert finish() == ["a"]


def test_a_directory_that_cannot_be_written(radar, remote):
    in_the_way = put(remote, "a")
    (file,) = api.new_files("radar")
    with pytest.raises(api.DiskError):
        file.download(in_the_way / "beneath")


def test_an_interrupted_download_can_be_made_again(data):
    interrupted = threading.Event()

    def answer(exchange):
        if (exchange.command, exchange.path) == ("GET", "/a") and not interrupted.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait()
        exchange.reply(body=index("a") if exchange.path == "/" else b"12345")

    with Web(answer) as server:
        Program("poll", "radar", f"destination {server.url}/")
        (file,) = api.new_files("radar")
        with pytest.raises(KeyboardInterrupt):
            file.download(data)
        interrupted.set()
        file.download(data)
    assert tree(data) == {"a": b"12345"}


def test_it_does_not_share_a_state_with_a_poller(radar, remote):
    radar.add("outlet url")
    radar.run("start")
    with pytest.raises(api.StateError, match="already running"):
        finish()
    radar.run("stop")
    put(remote, "a")
    for _ in api.new_files("radar"):
        assert f"sr_poll.api, by pid {os.getpid()}" in radar.run("start", expect=1).stderr
    assert finish() == ["a"]


def test_a_paused_feed_is_not_listed(radar, remote):
    radar.add("outlet url")
    put(remote, "a")
    radar.run("pause")
    assert finish() == []
    radar.run("resume")
    assert finish() == ["a"]


def test_it_leaves_its_process_alone_and_outlives_the_operator(radar, remote, data):
    put(remote, "a")
    radar.add("outlet url", "declare env LEAK=1", "prefetch 3", f"directory {remote}", "directory /absent/directory")
    code = """
import gc, logging, os, resource, signal, sys
def process():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    logs = list(logging.root.handlers), logging.root.level, logging.getLogger("sr_poll").level
    return handlers, logs, dict(os.environ), os.getcwd(), gc.get_threshold(), resource.getrlimit(resource.RLIMIT_NOFILE)
before = process()
from sr_poll import api
try:
    for file in api.new_files("radar"):
        file.download(sys.argv[1])
        assert process() == before
        print("looping", flush=True)
        input()
except api.RemoteError:
    assert process() == before
    print("raised")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code, data], text=True, **pipes) as task:
        assert task.stdout.readline() == "looping\n"
        for action in ("now", "pause", "reload", "stop"):
            radar.run(action, expect=None)
        assert task.communicate("\n") == ("raised\n", "")


def test_why_blames_no_broker_for_a_file_that_is_not_done(radar, remote):
    put(remote, "left")
    assert [file.name for file in api.new_files("radar")] == ["left"]
    assert "not `done()` yet" in radar.run("why", "left").stdout


def test_commands_that_announce_nothing_need_no_broker(radar, remote):
    put(remote, "old")
    assert "would announce 1" in radar.run("plan").stdout
    radar.run("baseline")
    put(remote, "new")
    radar.run("pause")
    assert finish() == []
    radar.run("resume")
    assert finish() == ["new"]
    assert "announced at" in radar.run("why", "new").stdout
    radar.run("replay", "--since", "1h", "--match", ".*new")
    assert finish() == ["new"]
    assert "the broker is missing" in radar.run("once", expect=2).stderr
