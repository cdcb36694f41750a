"""Looking at a file and then taking it away, with nothing between the two and no second go."""

import random
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from sr_poll.errors import ChangedMeanwhile
from sr_poll.model import DAY
from sr_poll.remote import request as requests
from sr_poll.remote import shortcut, slots, threaded
from sr_poll.remote.request import BIG, Request
from sr_poll.remote.sequence import follow
from sr_poll.remote.sftp import conversations
from tests.remote.test_shared_limits import process  # noqa: F401 - a fixture
from tests.remote.test_write_faults import far  # noqa: F401 - a fixture
from tests.rig.faulty_sources import Web
from tests.rig.processes import wait_until
from tests.rig.sites import Memory, write_credentials

pytestmark = pytest.mark.servers


def carry_out(steps):
    ended = Future()
    follow(steps, ended.set_result)
    return ended


@pytest.mark.parametrize("source", ["ftp", "http", "s3"], indirect=True)
@pytest.mark.parametrize("size", [1000, BIG])
@pytest.mark.parametrize("pace", [0, 600])
def test_no_download_starts_in_the_middle_of_a_row(source, connect, monkeypatch, size, pace):
    source.put("a", b"data")
    source.put("other", bytes(size))
    site, order, queued = connect(source, max_connections=1, max_requests_per_minute=pace), [], threading.Event()
    row, path, begin = site.in_a_row(), f"{source.path}/a", Request.begin
    monkeypatch.setattr(Request, "begin", lambda request, pace: order.append(request.name) or begin(request, pace))

    def steps():
        yield row.fetch(path, Memory(lambda _: queued.wait(30)))
        for _ in range(3):
            yield row.stat(path)

    ended = carry_out(steps())
    wait_until(lambda: order)
    others = [site.fetch(f"{source.path}/other", Memory(), size) for _ in range(4)]
    queued.set()
    assert ended.result(60) is None and [other.result(60).size for other in others] == [size] * 4
    assert order == ["a"] * 4 + ["other"] * 4


@pytest.mark.parametrize("source", ["ftp", "sftp", "http"], indirect=True)
@pytest.mark.parametrize("pace", [0, 600])
def test_another_process_gets_the_only_connection_after_the_row(source, process, monkeypatch, pace):  # noqa: F811
    monkeypatch.setattr(threaded, "TURN", 0)
    monkeypatch.setattr(slots, "STARVED", 0)
    source.put("a", b"data")
    ours, theirs = (process(source.url, max_connections=1, max_requests_per_minute=pace) for _ in range(2))
    row, path, order, reading = ours.in_a_row(), f"{source.path}/a", [], threading.Event()

    def await_their_wish(_):
        reading.set()
        wait_until(ours._host.limits.slots.is_owed)

    def steps():
        yield row.fetch(path, Memory(await_their_wish))
        for _ in range(3):
            yield row.stat(path)
            order.append("ours")

    ended = carry_out(steps())
    assert reading.wait(30)
    theirs.stat(path).add_done_callback(lambda _: order.append("theirs"))
    assert ended.result(60) is None
    wait_until(lambda: "theirs" in order)
    assert order == ["ours"] * 3 + ["theirs"]


@pytest.mark.parametrize("source", ["ftp", "s3"], indirect=True)
def test_a_removal_whose_turn_comes_late_is_not_sent(source, connect, monkeypatch):
    monkeypatch.setattr(requests, "STAYS_TRUE", 0.1)
    source.put("a", b"data")
    site, path, reading, go = connect(source, max_connections=1), f"{source.path}/a", Future(), threading.Event()
    (row := site.in_a_row()).stat(path).result()
    site.in_a_row().fetch(path, Memory(lambda _: (reading.set_result(None), go.wait(30))))
    reading.result(30)
    removal = row.remove(path)
    go.wait(0.2)
    go.set()
    assert "after the last look, so it may have changed" in str(removal.exception(30))
    assert source.contents() == {"a": b"data"}


@pytest.mark.parametrize("action", ["remove", "rename"])
def test_what_was_broken_off_is_not_sent_again_on_a_new_connection(far, connect, action, monkeypatch):  # noqa: F811
    (source, proxy), sent, begin = far, [], Request.begin
    source.put("a", b"data")
    row, paths = connect(source, max_connections=1).in_a_row(), [f"{source.path}/a", f"{source.path}/b"]
    row.stat(paths[0]).result()

    def break_off_the_first(request, interval):
        begin(request, interval)
        sent.append(request)
        if len(sent) == 1:
            proxy.cut(), proxy.restore()

    monkeypatch.setattr(Request, "begin", break_off_the_first)
    monkeypatch.setattr(requests, "STAYS_TRUE", 60)
    error = getattr(row, action)(*paths[: 1 + (action == "rename")]).exception()
    assert "may or may not have been carried out" in str(error)
    assert source.contents() == {"a": b"data"}


@pytest.mark.parametrize("is_a_bucket", [False, True])
@pytest.mark.parametrize(("in_a_row", "deletes"), [(True, 1), (False, 2)])
def test_a_delete_whose_kept_connection_dies(connect, is_a_bucket, in_a_row, deletes):
    def answer(exchange):
        exchange.close_connection = len(server.seen) == 2
        return None if exchange.close_connection else exchange.reply(200)

    with Web(answer) as server:
        write_credentials(f"s3://data s3_endpoint={server.url},s3_access_key=reader,s3_secret_key=secret")
        site = connect("s3://data" if is_a_bucket else server)
        (site := site.in_a_row() if in_a_row else site).stat("/a").result()
        assert bool(site.remove("/a").exception()) == in_a_row
    assert [method for method, _, _ in server.seen] == ["HEAD", *["DELETE"] * deletes]


@pytest.fixture
def at_each_look(monkeypatch):
    """`at_each_look(*events)` calls the next of them as each reply to a last look arrives."""

    def expect(*events):
        real, events = Request.require_as_seen, iter(events)

        def arrived(request, found):
            next(events, lambda: None)()
            real(request, found)

        monkeypatch.setattr(Request, "require_as_seen", arrived)

    return expect


def take(site, action, path, seen):
    return site.remove(path, seen=seen) if action == "remove" else site.rename(path, f"{path}.taken", seen=seen)


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
@pytest.mark.parametrize("action", ["remove", "rename"])
@pytest.mark.parametrize("is_corrected", [False, True])
def test_a_look_that_waited_behind_a_download_is_repeated_on_an_empty_line(
    source, connect, monkeypatch, at_each_look, action, is_corrected
):
    monkeypatch.setattr(conversations, "PROMPT", 0)
    source.put("a", b"data")
    source.put("big", big := random.Random(1).randbytes(3 * BIG))
    site, path, taking, arrived = connect(source, max_connections=1), f"{source.path}/a", [], []
    seen = site.stat(path).result()

    def second():
        arrived.append(len(sink.data))
        source.put("a", b"correction") if is_corrected else None

    at_each_look(lambda: None, second, lambda: arrived.append(len(sink.data)))
    sink = Memory(lambda _: taking or taking.append(take(site, action, path, seen)))
    site.fetch(f"{source.path}/big", sink).result(60)
    assert isinstance(taking[0].exception(60), ChangedMeanwhile) == is_corrected
    assert arrived[0] == arrived[1] < len(big) and sink.data == big
    assert source.contents().get("a") == (b"correction" if is_corrected else None)


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_over_sftp_a_late_removal_goes_if_the_file_is_as_it_was_seen(source, connect, monkeypatch):
    """Under `kbytes_ps`, most are late, and each failure would cost another read."""
    monkeypatch.setattr(requests, "STAYS_TRUE", -1)
    source.put("a", b"data")
    row, path = connect(source).in_a_row(), f"{source.path}/a"
    row.remove(path, seen=row.stat(path).result()).result()
    assert source.contents() == {}


@pytest.mark.parametrize("looks", range(2))
def test_an_object_that_is_corrected_before_or_during_its_copy_stays(s3, connect, at_each_look, looks):
    s3.put("a", b"data")
    site, path = connect(s3), f"{s3.path}/a"
    seen = site.stat(path).result()
    at_each_look(lambda: s3.put("a", b"more")) if looks else s3.put("a", b"more")
    assert isinstance(take(site, "rename", path, seen).exception(), ChangedMeanwhile)
    assert s3.contents()["a"] == b"more"


@pytest.mark.parametrize(("status", "tag"), [(412, "new"), (412, "old"), (501, "old"), (400, "old"), (501, "new")])
def test_an_object_is_deleted_on_a_condition_where_the_store_knows_that(connect, caplog, status, tag):
    def answer(exchange):
        if exchange.command == "HEAD":
            return exchange.reply(200, ETag=f'"{tag if len(server.seen) > 1 else "old"}"')
        return exchange.reply(status if exchange.headers["If-Match"] == '"old"' else 204)

    with Web(answer) as server:
        write_credentials(f"s3://data s3_endpoint={server.url},s3_access_key=reader,s3_secret_key=secret")
        site = connect("s3://data")
        error = site.remove("/a", seen=site.stat("/a").result()).exception()
    assert isinstance(error, ChangedMeanwhile) if tag == "new" else error is None
    conditions = [headers["If-Match"] for method, _, headers in server.seen if method == "DELETE"]
    assert conditions == ['"old"', *[None] * (tag == "old")]
    assert ("data refuses If-Match" in caplog.text) == (tag == "old")


def test_a_store_that_refused_a_condition_is_given_one_again_later(connect, monkeypatch):
    def answer(exchange):
        is_the_first_delete = len(server.seen) == 2
        return exchange.reply(412 if is_the_first_delete else 200, ETag='"old"')

    with Web(answer) as server:
        write_credentials(f"s3://data s3_endpoint={server.url},s3_access_key=reader,s3_secret_key=secret")
        site = connect("s3://data")
        seen = site.stat("/a").result()
        for days in (0, 0, 2):
            monkeypatch.setattr(shortcut, "time", SimpleNamespace(monotonic=lambda days=days: days * DAY))
            site.remove("/a", seen=seen).result()
    conditions = [headers["If-Match"] for method, _, headers in server.seen if method == "DELETE"]
    assert conditions == ['"old"', None, None, '"old"']
