"""A file is its whole URL: a name holds the newest, and no other file is lost to it."""

import os
import time

import pytest

from sr_poll.identity import identity_of
from sr_poll.model import DAY, Announcement, Listed
from sr_poll.wire import decode
from tests.rig.commands import poller, put, subscriber, tree
from tests.rig.faulty_sources import Web

pytestmark = pytest.mark.parametrize("source", ["http"], indirect=True)


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


def inline(announce, server, path, content, **facts):
    announce(path=path, base_url=f"http://{server}.example/", format="v03", content=content, **facts)


@pytest.mark.parametrize("order", ["123", "321", "231"])
@pytest.mark.parametrize("at_once", [False, True])
def test_the_name_holds_the_newest_and_the_others_are_kept(source, announce, local, inbox, order, at_once):
    fetch = subscriber(source, local, inbox, "instances 2")
    for day in order:
        put(source.root, f"2027010{day}/level.csv", day.encode(), age=(4 - int(day)) * DAY)
        announce(f"2027010{day}/level.csv")
        if not at_once:
            fetch.run("once")
    fetch.run("once")
    kept = {f"{source.path[1:]}/2027010{day}/level.csv": day.encode() for day in "12"}
    assert tree(inbox) == {"level.csv": b"3", **kept}
    (answer,) = fetch.json("why", f"{source.path}/20270101/level.csv")
    assert f"{inbox}{source.path}/20270101/level.csv" in answer["text"]


@pytest.mark.parametrize("age", [2 * DAY, DAY / 2], ids=["goes beside", "displaces"])
@pytest.mark.parametrize("lines", ["", "instances 2", "inflight tmp/"])
def test_a_second_name_is_not_one_that_another_file_is_about_to_get(announce, local, inbox, age, lines):
    """The files of c/ are meant for the very place where the older of a/ and b/ is kept."""
    kept_in = inbox / ("b" if age > DAY else "a")
    fetch = subscriber(None, local, inbox, lines, f"directory {kept_in}", "accept .*/c/.*", f"directory {inbox}")
    fetch.add("accept .*")
    names, now = [f"g{number}" for number in range(20)], time.time()
    for name in names:
        inline(announce, "one", f"/a/{name}", f"a/{name}".encode(), published=now - DAY)
    fetch.run("once")
    for number, name in enumerate(names):
        for folder in "bc" if number % 2 else "cb":
            inline(announce, "one", f"/{folder}/{name}", f"{folder}/{name}".encode(), published=now - age)
    fetch.run("once")
    assert sorted(tree(inbox).values()) == sorted(f"{folder}/{name}".encode() for folder in "abc" for name in names)


def test_a_replay_moves_nothing(source, local, inbox):
    fetch, poll = subscriber(source, local, inbox), poller(source, local)
    for day in (1, 2):
        put(source.root, f"{day}/f", b"%d" % day, age=(3 - day) * DAY)
    for _ in range(2):
        poll.run("once")
        fetch.run("once")
        assert tree(inbox) == {"f": b"2", f"{source.path[1:]}/1/f": b"1"}
        poll.run("replay", "--since", "1h")


@pytest.mark.parametrize("mirror", ["", "mirror on"])
def test_servers_with_the_same_path_keep_a_file_each(announce, local, inbox, mirror):
    fetch = subscriber(None, local, inbox, mirror)
    for version in (b"1", b"2"):
        for server in ("north", "south", "west"):
            inline(announce, server, "/obs/f", server.encode() + version)
        fetch.run("once")
        assert sorted(tree(inbox).values()) == [server + version for server in (b"north", b"south", b"west")]
        assert tree(inbox)["obs/f" if mirror else "f"] == b"west" + version
    inline(announce, "south", "/obs/f", None, operation="remove")
    inline(announce, "east", "/obs/f", None, operation="remove")
    fetch.run("once")
    assert sorted(tree(inbox).values()) == [b"north2", b"west2"]


def test_a_mirrors_copy_needs_no_second_name(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "mirror on")
    for server in ("one", "two"):
        inline(announce, server, "/obs/f", b"same")
    fetch.run("once")
    assert tree(inbox) == {"obs/f": b"same"}


def test_two_configs_with_one_directory_keep_each_others_files(announce, local, inbox):
    fetchers = {name: subscriber(None, local, inbox, f"accept .*{name}.*", name=name) for name in ("north", "south")}
    for version in (b"1", b"2"):
        for server, fetch in fetchers.items():
            inline(announce, server, "/obs/f", server.encode() + version)
            fetch.run("once")
        assert tree(inbox) == {"f": b"south" + version, "obs/f": b"north" + version}


@pytest.mark.parametrize("operation", ["rename", "hardlink", "link"])
def test_no_operation_overwrites_another_file(announce, local, inbox, operation):
    fetch = subscriber(None, local, inbox)
    inline(announce, "north", "/a/f", b"north")
    inline(announce, "south", "/b/new", b"south")
    inline(announce, "south", "/b/f", None, operation=operation, other_path="new" if operation == "link" else "/b/new")
    fetch.run("once")
    assert (tree(inbox)["f"], tree(inbox)["a/f"]) == (b"south", b"north")


def test_files_that_differ_in_their_query_are_all_kept(announce, local, inbox):
    fetch = subscriber(None, local, inbox)
    with Web(lambda exchange: exchange.reply(body=exchange.path.encode())) as server:
        for number in range(5):
            announce(path="/get", base_url=server.url, fetch_query=f"id={number}")
        fetch.run("once")
    assert sorted(tree(inbox).values()) == [b"/get?id=%d" % number for number in range(5)]


@pytest.mark.parametrize("line", ["mirror False", "overwrite True"])
def test_overwriting_can_be_asked_for(announce, local, inbox, line):
    fetch = subscriber(None, local, inbox, line)
    for server in ("north", "south"):
        inline(announce, server, f"/{server}/f", server.encode())
    fetch.run("once")
    assert tree(inbox) == {"f": b"south"}


def test_a_crash_while_a_name_changes_hands_loses_neither_file(announce, local, inbox, tmp_path):
    (tmp_path / "die.py").write_text(
        "import os\nreplace = os.replace\n"
        "def dying(old, new):\n    replace(old, new)\n"
        "    if new == os.environ.get('DIE_AT'):\n        os._exit(9)\n"
        "os.replace = dying\nself.on_start = lambda parent: True\n"
    )
    fetch = subscriber(None, local, inbox, f"on_start {tmp_path}/die.py")
    inline(announce, "north", "/a/f", b"north")
    fetch.run("once")
    inline(announce, "south", "/b/f", b"south")
    for moment in ("a/f", "f"):
        fetch.environment = {"DIE_AT": str(inbox / moment)}
        fetch.run("once", expect=9)
    fetch.environment = {}
    fetch.run("once")
    assert tree(inbox) == {"f": b"south", "a/f": b"north"}


def test_a_relay_announces_where_a_displaced_file_is_now(announce, local, inbox):
    tap = local.tap(exchange="xs_local_out")
    lines = ["post_broker local:", "post_exchange xs_local_out", "post_base_url http://here.example/"]
    relay = subscriber(None, local, inbox, *lines, kind="sarra")
    for server in ("north", "south"):
        inline(announce, server, "/obs/f", server.encode() * 2)
    relay.run("once")
    latest = {file.path.lstrip("/"): file for file in map(decode, tap.drain())}
    assert tree(inbox) == {"obs/f": b"southsouth", "north.example/obs/f": b"northnorth"}
    assert latest.keys() == tree(inbox).keys()
    assert len({file.checksum for file in latest.values()}) == 2


def test_a_file_of_nobodys_is_replaced(announce, local, inbox):
    fetch = subscriber(None, local, inbox)
    put(inbox, "f", b"from before")
    inline(announce, "north", "/a/f", b"north")
    fetch.run("once")
    assert (os.listdir(inbox), tree(inbox)) == (["f"], {"f": b"north"})


def test_identity(source):
    def of(base_url="http://h.example/a/", path="f", **facts):
        return identity_of(Announcement(base_url, path, **facts))

    same = [
        of(),
        of("HTTPS://H.example:443", "//a/./f"),
        of(fetch_query="X-Amz-Signature=1&X-Amz-Date=2"),
        of(fetch_query="sv=1&se=2&sig=3"),
        of(fetch_query="session=1", listed=Listed()),
    ]
    others = [of(), of("http://h.example:81/a/"), of("http://u@h.example/a/"), of("sftp://h.example/a/")]
    others += [of(path="F"), of(fetch_query="id=1"), of(fetch_query="id=2"), of(fetch_query="se=2")]
    assert (len(set(same)), len(set(others))) == (1, len(others))
