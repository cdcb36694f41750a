"""What a subscriber still owes: deletions, downloads that fail, and announcements to pass on."""

import base64
import errno
import fcntl
import json
import os

import pytest

from sr_poll.model import Listed, Message
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.download.partial import Partial
from sr_poll.wire import decode
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.faulty_sources import Ftp, Web

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


@only("file", "sftp")
def test_an_upload_that_pauses_is_not_deleted_under_its_writer(source, local, inbox):
    source.root.chmod(0o777)
    fetch, poll = subscriber(source, local, inbox, "delete on"), poller(source, local, "settle 0")
    path = put(source.root, "f", b"half")
    with path.open("ab") as writer:
        poll.run("once")
        for _ in range(2):
            fetch.run("once")
        assert "will be deleted from the server at" in fetch.run("why", "f").stdout
        writer.write(b" and the rest")
    fetch.run("once", "-delete_after", "0")
    assert tree(source.root) == {"f": b"half and the rest"}, "it is no longer the file that was downloaded"
    poll.run("once")
    fetch.run("once", "-delete_after", "0")
    assert (tree(inbox), tree(source.root)) == ({"f": b"half and the rest"}, {})
    assert fetch.status()["backlog"] == 0


@only("file")
def test_a_marker_spares_the_wait_only_for_the_version_that_it_marks(source, announce, local, inbox):
    fetch = subscriber(source, local, inbox, "delete on")
    for name in ("marked", "corrected since"):
        announce(name, listed=Listed(4, True, int(put(source.root, name).stat().st_mtime), 1, True, whole=True))
    put(source.root, "corrected since", b"half", age=60)
    fetch.run("once")
    assert (len(tree(inbox)), list(tree(source.root))) == (2, ["corrected since"])


@only("file")
def test_a_refused_delete_is_a_job_that_fails_status_and_holds_up_nothing(announce, local, inbox):
    verbs = {"RETR": lambda session, _: session.send(b"data"), "SIZE": "213 4", "MDTM": "213 20240102100000"}
    with Ftp(DELE="550 Permission denied", **verbs) as server:
        fetch = subscriber(None, local, inbox, "delete on", "delete_after 0")
        announce(path="/f", base_url=server.url)
        fetch.run("start")
        fetch.wait(lambda: "cannot delete" in json.dumps(fetch.status()["troubles"]))
        announce(path="/g", format="v03", content=b"later")
        fetch.wait(lambda: len(tree(inbox)) == 2)
        fetch.run("stop")
        assert "Permission denied" in fetch.status()["troubles"][0]["text"]
        server.verbs["DELE"] = "250 gone"
        fetch.run("once")
    assert (fetch.status()["troubles"], fetch.status()["backlog"]) == ([], 0)


@only("http")
def test_status_fails_until_a_job_succeeds_or_is_dropped(source, announce, local, inbox):
    fetch = subscriber(source, local, inbox, "retry_ttl 0")
    announce("gone")
    announce("late")
    for _ in range(3):
        fetch.run("once", expect=1)
    fetch.run("start")
    put(source.root, "late")
    announce("late")
    fetch.wait(lambda: fetch.status()["failed"] == 1)  # the later announcement has ended that job
    assert (fetch.status()["health"], list(tree(inbox))) == ("failing", ["late"])
    fetch.run("drop", expect=2)
    assert "no job 99" in fetch.run("drop", "99", expect=1).stderr
    assert "1 job dropped" in fetch.run("drop", "--failed").stdout
    fetch.wait(lambda: fetch.status()["health"] == "ok")
    assert [answer["state"] for answer in fetch.json("why", "gone")] == ["dropped"]


@pytest.mark.parametrize("form", ["v02", "v03", "unreadable"])
def test_no_password_is_kept_in_a_job(local, inbox, form):
    fetch = subscriber(None, local, inbox)
    with Ftp() as server:
        base = server.url.replace("://", "://bob:s3cret@")
        v03 = json.dumps({"pubTime": "20270102T000000", "baseUrl": base, "relPath": "f"}).replace("/", "\\/")
        body = {"v02": f"20270102000000 {base}/ f", "v03": v03, "unreadable": f'{{"baseUrl": "{base}/'}[form]
        local.connect().publish([Message(local.exchange, "v02.post.a", body.encode())]).result()
        shown = fetch.run("once", expect=1).stderr
    with Database(fetch.state / "state.db", read_only=True) as database:
        ((params,),) = database.query("SELECT params FROM job")
    kept = base64.b64decode(json.loads(params)["message"])
    assert b"bob@127.0.0.1" in kept
    assert "s3cret" not in shown + kept.decode()


@only("http")
def test_a_key_in_a_base_url_is_sent_and_never_shown(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "debug on", "log_reject on", "reject .*no", "accept .*")

    def answer(exchange):
        exchange.reply(200 if exchange.path == "/data/there?key=s3cret" else 404, b"data")

    with Web(answer) as server:
        for name in ("there", "missing", "no"):
            announce(path=name, base_url=f"{server.url}/data/?key=s3cret")
        shown = "".join(fetch.run("once", expect=1).stderr for _ in range(3))
    for words in (["jobs"], ["jobs", "1"], ["why", "there"], ["why", "missing"], ["status"]):
        shown += fetch.run(*words, expect=None).stdout
    assert tree(inbox) == {"there": b"data"}
    assert ("/data/missing" in shown, "s3cret" in shown) == (True, False)


@only("http")
def test_a_relay_passes_on_every_message_in_order(announce, local, inbox):
    lines = ["post_broker local:", "post_exchange xs_local_out", "notify_only on"]
    relay = subscriber(None, local, inbox, *lines, kind="sarra")
    for number in range(50):
        announce(path="/get", fetch_query=f"id={number}")
    announce(path="/b", operation="rename", other_path="/a")
    announce(path="/b", operation="remove")
    announce(path="/b", size=1)
    relay.run("once")
    assert relay.status()["held"] == 53
    tap = local.tap(exchange="xs_local_out")
    relay.run("once")
    passed = [decode(message) for message in tap.drain()]
    assert [file.fetch_query for file in passed if file.path == "/get"] == [f"id={number}" for number in range(50)]
    assert [file.operation for file in passed if file.path == "/b"] == ["rename", "remove", "file"]


def test_a_plugins_posts_are_told_apart_by_their_whole_url(local, tmp_path):
    (tmp_path / "posts.py").write_text(
        "from urllib.parse import urlparse\nimport os\nclass Posts:\n    def __init__(self, parent): pass\n"
        "    def do_poll(self, parent):\n"
        "        for number in range(20):\n"
        "            url = f'http://api.example/get?id={number}&token={os.urandom(4).hex()}'\n"
        "            parent.poster.post(None, urlparse(url), partstr='1,5,1,0,0')\n"
        "        return True\nself.plugin = 'Posts'\n"
    )
    tap = local.tap()
    lines = [f"broker {local.url}", f"exchange {local.exchange}", "destination http://api.example/"]
    poll = Program("poll", "api", *lines, f"plugin {tmp_path}/posts.py")
    for _ in range(2):
        poll.run("once")
    assert [decode(message).fetch_query.partition("&")[0] for message in tap.drain()] == [f"id={n}" for n in range(20)]


def test_temporary_files_are_locked_as_nfs_allows(tmp_path, monkeypatch):
    """There an exclusive lock needs a descriptor that is open for writing. Root may write to any file."""
    flock, real_open = fcntl.flock, os.open

    def nfs_flock(descriptor, kind):
        if kind & fcntl.LOCK_EX and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(descriptor, kind)

    def open_as_a_user(path, flags, *mode):
        if flags & os.O_RDWR and os.path.exists(path) and not os.stat(path).st_mode & 0o200:
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, flags, *mode)

    leftover = put(tmp_path, "leftover")
    leftover.chmod(0o444)
    with Database(tmp_path / "state.db") as database:
        monkeypatch.setattr(fcntl, "flock", nfs_flock)
        monkeypatch.setattr(os, "open", open_as_a_user)
        partial = Partial(str(leftover), None, Receipts(database))
        partial.begin(None, 0)
        put(tmp_path, "by a plugin", b"other", age=None).replace(leftover)
        partial.adopt()
        assert partial.size == 5
        with pytest.raises(BlockingIOError):
            Partial(str(leftover), None, Receipts(database))
        partial.close()


@only("file", "sftp")
def test_delete_source_in_sr3_spares_a_server(source, announce, local, inbox):
    source.root.chmod(0o777)
    lines = "dialect sr3", "topicPrefix v02.post", "delete_source on", "delete_after 0"
    fetch = subscriber(source, local, inbox, *lines)
    put(source.root, "f")
    announce("f")
    for _ in range(2):
        fetch.run("once")
    assert (list(tree(inbox)), list(tree(source.root))) == (["f"], [] if source.kind == "file" else ["f"])
