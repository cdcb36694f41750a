"""sr_watch and sr_post, as their users run them."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from sr_poll.config.load import load
from sr_poll.wire import decode
from tests.rig.commands import Program, put, run, subscriber, tree
from tests.rig.peers import SARRA2, SR3
from tests.rig.proxy import Proxy


def configured(kind, broker, root, *lines, name="out"):
    where = f"post_broker {broker.url}", f"post_exchange {broker.exchange}", f"post_base_dir {root}"
    return Program(kind, name, *where, *lines)


def paths(tap):
    return [decode(message).path for message in tap.drain()]


@pytest.mark.parametrize("form", ["v02", "v03"])
def test_a_subscriber_follows_a_watch_and_why_tells_of_it(local, root, tmp_path, form):
    mirror, lines = tmp_path / "mirror", [f"topic_prefix {form}.post", "events all"]
    fetch = subscriber(None, local, mirror, f"base_dir {root}", "mirror on", *lines)
    watch = configured("watch", local, root, f"path {root}", "settle 0.1", "reject .*no$", *lines)
    put(root, "d/a", b"a"), put(root, "d/no"), put(root, "b", b"b")
    assert "would announce 3 of" in watch.run("plan").stdout
    run("sr", "start")
    fetch.wait(lambda: tree(mirror) == {"d/a": b"a", "b": b"b"})
    watch.wait(lambda: not watch.status()["backlog"])  # what may not have been sent is not renamed
    inode = (mirror / "d/a").stat().st_ino
    os.link(mirror / "d/a", tmp_path / "so that the inode is not used again")
    (root / "d").rename(root / "e")
    (root / "b").unlink()
    fetch.wait(lambda: tree(mirror) == {"e/a": b"a"} and not (mirror / "d").exists())
    assert (mirror / "e/a").stat().st_ino == inode
    watch.wait(lambda: "as deleted" in watch.run("why", root / "b").stdout)
    assert "reject .*no$" in watch.run("why", "no").stdout
    assert "not on disk" in watch.run("why", "absent", expect=None).stdout
    fetch.wait(lambda: "downloaded to" in run("sr", "why", root / "d/a").stdout)
    watch.wait(lambda: (status := watch.status())["good_pass_at"] and status["health"] == "ok")


def test_once_baseline_and_a_missing_directory(local, root):
    tap, watch = local.tap(), configured("watch", local, root, f"path {root}", "settle 0")
    put(root, "old"), put(root, "recent", age=60)
    assert "recorded 1 of 2" in watch.run("baseline", "--before", "1h").stdout
    watch.run("once")
    watch.run("once")
    assert paths(tap) == ["/recent"]
    root.rename(root.with_name("away"))
    assert "cannot read the watched directory" in watch.run("once", expect=1).stderr
    assert paths(tap) == ["/recent"]


def test_a_watch_is_late_when_nothing_comes(local, root):
    watch = configured("watch", local, root, f"path {root}", "expect every 1s")
    watch.run("start")
    watch.wait(lambda: watch.status()["health"] == "late")


def test_plugins_and_callbacks_run(local, root, home):
    plugin = "def on_post(parent):\n    parent.msg.headers['at'] = parent.msg.new_dir + '/' + parent.msg.new_file\n    return True\n"  # noqa: E501
    put(home, ".config/sarra/plugins/place.py", f"{plugin}def on_watch(parent):\n    print('watching')\n".encode())
    callback = """from sarracenia.flowcb import FlowCB
class Only(FlowCB):
    def after_accept(self, worklist):
        worklist.rejected += [each for each in worklist.incoming if open(each["new_dir"] + "/" + each["new_file"]).read() != "yes"]
"""  # noqa: E501
    put(home, ".config/sarra/plugins/only.py", callback.encode())
    put(root, "a", b"yes"), put(root, "b", b"no")
    tap, watch = (
        local.tap(),
        configured("watch", local, root, f"path {root}", "settle 0", "plugin place", "callback only"),
    )
    assert "watching" in watch.run("once").stdout
    assert [message.headers["at"] for message in tap.drain()] == [f"{root}/a"]
    assert "refused by" in watch.run("why", "b").stdout


@pytest.mark.parametrize(
    "words",
    [
        "-c out -p {root}/a {root}/d",
        "--config out --path {root}/a --path {root}/d",
        "-c out a d",
        "start out -p a d",
        "-p a d -c out foreground",
        "-pb {url} -pe {exchange} -pbd {root} -pbu http://host/ -- a {root}/d",
    ],
)
def test_the_command_lines_of_sr_post(local, root, words):
    tap, _ = local.tap(), configured("post", local, root, "post_base_url http://host/", "path other")
    put(root, "a", b"a", age=None), put(root, "d/${HOME}", b"b", age=None)
    run("sr_post", *words.format(root=root, url=local.url, exchange=local.exchange).split())
    assert sorted((file.url, file.checksum.value) for file in map(decode, tap.drain())) == [
        ("http://host/a", hashlib.md5(b"a").hexdigest()),
        ("http://host/d/${HOME}", hashlib.md5(b"b").hexdigest()),
    ]
    assert "announced" in run("sr", "why", root / "a").stdout


def test_sr_post_announces_a_link_or_with_realpath_its_file(local, root):
    tap, _ = local.tap(), configured("post", local, root)
    (root / "link").symlink_to(put(root, "a").name)
    run("sr_post", "-c", "out", "link")
    run("sr_post", "-c", "out", "--realpath=on", "link")
    assert [(file.operation, file.path) for file in map(decode, tap.drain())] == [("link", "/link"), ("file", "/a")]


def test_sr_post_repeats_unless_told_not_to_and_is_no_service(local, root):
    tap, post = local.tap(), configured("post", local, root, "path a")
    put(root, "a")
    assert "would announce 1 of" in post.run("plan").stdout
    assert "not posted yet" in post.run("why", root / "a").stdout
    post.run("start")
    post.run("start")
    post.run("start", "--suppress_duplicates", "on")
    put(root, "a", b"changed")
    post.run("start", "--suppress_duplicates", "on")
    assert paths(tap) == ["/a"] * 3
    assert json.loads(run("sr", "status", "--json").stdout)["files_total"] == 3
    assert "announced" in run("sr_post", "why", "-c", "out", "a").stdout


def test_sr_post_fails_for_what_it_cannot_announce_and_announces_the_rest(local, root, tmp_path):
    tap, _ = local.tap(), configured("post", local, root)
    put(root, "good"), os.mkfifo(root / "pipe")
    with open(root / "open", "wb"):
        errors = run("sr_post", "-c", "out", "good", "open", "absent", "pipe", expect=1).stderr
    assert paths(tap) == ["/good"]
    assert "open is still being written" in errors and errors.count("there is no file or directory") == 2
    assert "not beneath post_base_dir" in run("sr_post", "-c", "out", put(tmp_path, "outside"), expect=2).stderr


def test_sr_post_fails_while_the_broker_is_away_and_sends_that_later_but_nowhere_else(amqp, root):
    tap, other = amqp.tap(), amqp.tap(exchange=f"{amqp.exchange}_other")
    put(root, "a"), put(root, "b"), put(root, "c")
    with Proxy(amqp.port) as proxy:
        post = configured("post", amqp, root, f"post_broker {amqp.url_through(proxy)}", "timeout 2")
        proxy.black_hole()
        run("sr_post", "-c", "out", "a", expect=1)
    assert post.status()["backlog"] == 1
    post.add(f"post_broker {amqp.url}", "timeout 60")
    run("sr_post", "-c", "out", "-post_exchange", f"{amqp.exchange}_other", "b")
    run("sr_post", "-c", "out", "c")
    assert (paths(tap), paths(other)) == (["/a", "/c"], ["/b"])


@pytest.mark.parametrize("lines", [[], ["suppress_duplicates on"]])
def test_sr_post_fails_for_what_no_queue_is_bound_to_in_that_run_only(local, root, tmp_path, lines):
    configured("post", local, root, *lines)
    put(root, "wanted/a"), put(root, "other/b")
    for _ in range(2):
        assert "no queue is bound to" in run("sr_post", "-c", "out", "wanted/a", "other/b", expect=1).stderr
    assert "it goes out with the next run" in run("sr", "why", "other/b").stdout
    fetch = subscriber(None, local, tmp_path / "in", f"base_dir {root}", "subtopic wanted.#")
    run("sr_post", "-c", "out", put(root, "wanted/c"))
    fetch.run("once")
    assert list(tree(tmp_path / "in")) == ["a", "c"]


def test_runs_of_sr_post_at_once_each_announce_their_own(local, root):
    tap, post = local.tap(), configured("post", local, root)
    names = [put(root, f"{number}", bytes(1 << 18)).name for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: run("sr_post", "-c", post.name, "--header", f"name={name}", name), names))
    assert sorted((each.headers["name"], decode(each).path) for each in tap.drain()) == [(n, f"/{n}") for n in names]


def test_a_config_of_cpost_serves_both(local, root):
    tap, _ = local.tap(), configured("cpost", local, root, f"path {root}/watched", "sleep 2", "settle 0")
    put(root, "watched/a"), put(root, "b")
    run("sr", "once", "cpost/out")
    run("sr_post", "-c", "out", "b")
    assert paths(tap) == ["/watched/a", "/b"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path /a\npath /b/", {"watch": ("/a", "/b"), "post_base_url": "file:", "sum": "d", "rescan": 60}),
        ("pbd /www\npath in\npath /out\npath /www/x", {"watch": ("/www/in", "/www/out", "/www/x")}),
        ("pbd /www\npath /www", {"post_base_url": "file:/www"}),
        ("url file:/data\npath /data/a", {"post_base_dir": "/data"}),
        ("url sftp://h/data\npath /a", {"post_base_dir": None}),
        ("dialect sr3\nurl sftp://h/data\npath /data", {"post_base_dir": "/data", "sum": "s", "post_on_start": False}),
        ("path /a\ninflight 5m", {"inflight": "none", "file_age_min": 300}),
        ("path /a\nforce_polling", {"rescan": 5}),
        ("path /a\nforce_polling\nsleep 30", {"rescan": 30}),
        ("path /a\nsleep -1\nexchange x", {"rescan": 60, "post_exchange": "x"}),
    ],
)
def test_what_a_config_means(text, expected):
    config = load("watch", Program("watch", "w", "broker local:", text).name)
    assert ({name: getattr(config.settings, name) for name in expected}, config.notices) == (expected, ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "w.conf: the directory to watch is missing"),
        ("path /a/${YYYYMMDD}", "w.conf:2: path: it cannot have a date"),
        ("dialect sr3\npost_baseDir /www\npath /a", "w.conf:4: no subscriber could fetch"),
        ("path /a\ninflight tmp", "w.conf:3: inflight"),
    ],
)
def test_a_bad_config_is_refused(text, cause):
    assert cause in Program("watch", "w", "broker local:", text).run("check", expect=2).stderr


@pytest.mark.parametrize("peer", [SARRA2, SR3], ids=["v2", "sr3"])
def test_the_examples_of_sarracenia_pass_check(peer, monkeypatch):
    """None is run."""
    for name, value in {"PITCHERBROKER": "amqp://p@localhost", "PITCHERURL": "sftp://h", "SCIUSER": "me"}.items():
        monkeypatch.setenv(name, value)
    paths = [path for kind in ("watch", "post") for path in peer.glob(f"lib/*/*/sarra*/examples/{kind}/*.conf")]
    assert len(paths) == 5
    for path in paths:
        config = load(path.parent.name, path, [("dialect", "sr3" if peer is SR3 else "v2")])
        assert config.settings.post_broker and (config.settings.watch or config.traits.is_a_command)
