"""Large files come in ranges, side by side, and only if all are of one version."""

import hashlib
import math
import random
import re
import threading

import pytest

from sr_poll.errors import ChangedMeanwhile, RemoteError
from sr_poll.remote.http import access, ranges, width
from sr_poll.remote.http.ranges import Ranges
from sr_poll.subscribe.download.partial import Partial
from tests.rig.faulty_sources import Web
from tests.rig.processes import wait_until
from tests.rig.sites import DAY_AGO, Memory, age, fetched

OLD = random.Random(1).randbytes(12 << 20)
NEW = OLD[::-1]


class Ranged(Web):
    """The reply without a range waits half way through its first span, until `go` is set."""

    def __init__(self, version=lambda exchange: (OLD, "old", DAY_AGO), on_range=lambda exchange: False, ranges=3):
        super().__init__(self.serve)
        self.version, self.on_range, self.expected = version, on_range, ranges
        self.go, self.ranges = threading.Event(), []

    def serve(self, exchange):
        if exchange.path == "/small":
            return exchange.reply(200, b"small")
        content, tag, mtime = self.version(exchange)
        facts = {"ETag": f'"{tag}"', "Last_Modified": exchange.date_time_string(mtime), "Accept_Ranges": "bytes"}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", exchange.headers["Range"] or ""):
            self.ranges.append(span[0])
            if len(self.ranges) >= self.expected:
                self.go.set()
            if not self.on_range(exchange):
                start, last = int(span[1]), int(span[2] or len(content) - 1)
                stated = f"bytes {start}-{last}/{len(content)}"
                exchange.reply(206, content[start : last + 1], Content_Range=stated, **facts)
            return None
        exchange.reply(200, Content_Length=len(content), **facts)
        if exchange.command == "GET":
            exchange.wfile.write(content[: 1 << 20])
            assert not self.expected or self.go.wait(60)
            exchange.wfile.write(content[1 << 20 :])
        return None


@pytest.mark.parametrize(
    ("source", "side_by_side"),
    [("http", True), ("https", True), ("apache", True), ("s3", False), ("seaweed", True)],
    indirect=["source"],
)
def test_ranges_make_the_file_and_its_checksum(source, side_by_side, connect, tmp_path, monkeypatch):
    """The start is written last, where the server answers more than one request at a time."""
    source.put("a", OLD)
    if source.root:
        age(source.root / "a")
    later_written, write, spans, is_range_of = threading.Event(), Ranges._write, [], access._is_range_of
    monkeypatch.setattr(access, "_is_range_of", lambda *facts: spans.append(is_range_of(*facts)) or spans[-1])

    def start_last(self, start, data):
        assert start or not side_by_side or later_written.wait(60)
        write(self, start, data)
        later_written.set()

    monkeypatch.setattr(Ranges, "_write", start_last)
    for hint in (len(OLD), None):
        later_written.clear()
        spans.clear()
        partial = Partial(str(tmp_path / f"{hint}"), "md5", None)
        partial._checkpoint = lambda: None
        assert connect(source).fetch(f"{source.path}/a", partial, hint).result().size == partial.size == len(OLD)
        assert (tmp_path / f"{hint}").read_bytes() == OLD and partial.digest() == hashlib.md5(OLD).hexdigest()
        partial.close()
        assert spans and all(spans)


def test_four_come_side_by_side(connect):
    with Ranged() as server:
        assert fetched(connect(server), "/a") == OLD
        assert len(server.ranges) == 3 and server.connections == 4
        assert all(headers["If-Range"] == '"old"' for *_, headers in server.seen if headers["Range"])


@pytest.fixture
def as_if_huge(monkeypatch):
    monkeypatch.setattr(ranges, "SHORTEST", 1)
    monkeypatch.setattr(ranges, "WORTH_AN_EXTRA", 1)
    monkeypatch.setattr(width, "QUICK", 600)


@pytest.mark.parametrize(("settings", "connections"), [({}, 20), ({"max_connections": 4}, 4)])
def test_a_huge_file_gets_more_connections_unless_their_number_is_written(connect, as_if_huge, settings, connections):
    def begin_and_wait(exchange):
        start, last = map(int, exchange.headers["Range"][6:].split("-"))
        facts = {"ETag": '"old"', "Last_Modified": exchange.date_time_string(DAY_AGO)}
        exchange.reply(206, Content_Length=last + 1 - start, Content_Range=f"bytes {start}-{last}/{len(OLD)}", **facts)
        exchange.wfile.write(OLD[start : start + 1])
        assert server.go.wait(60)
        exchange.wfile.write(OLD[start + 1 : last + 1])
        return True

    with Ranged(on_range=begin_and_wait, ranges=connections - 1) as server:
        assert fetched(connect(server, **settings), "/a") == OLD
        assert len(server.ranges) == connections - 1 and server.connections >= connections


def test_a_server_that_refuses_more_connections_is_asked_for_no_more(connect, as_if_huge):
    def refuse_the_fifth(exchange):
        if not (once and exchange.headers["Range"].startswith(f"bytes={4 * math.ceil(len(OLD) / 20)}-")):
            return False
        exchange.reply(once.pop())
        return True

    once = [503]
    with Ranged(on_range=refuse_the_fifth, ranges=7) as server:
        assert fetched(connect(server), "/a") == OLD and not once
        server.ranges.clear()
        server.go.clear()
        server.expected = 3
        assert fetched(connect(server), "/a") == OLD and len(server.ranges) == 3


@pytest.mark.parametrize(
    ("age", "settings"),
    [(0, {}), (99, {"max_connections": 1}), (99, {"max_requests_per_minute": 6000}), (99, {"kbytes_ps": 1e6})],
    ids=["fresh", "one-connection", "requests", "bytes"],
)
def test_in_one_piece_without_proof_or_under_a_limit(connect, age, settings):
    mtime = DAY_AGO + 86400 - age if age else DAY_AGO + 2 * 86400
    with Ranged(lambda exchange: (OLD, "old", mtime), ranges=0) as server:
        assert fetched(connect(server, **settings), "/a") == OLD and not server.ranges


@pytest.mark.parametrize("new", [(NEW, "new", DAY_AGO), (NEW, "old", DAY_AGO + 1), (NEW + b"x", "old", DAY_AGO)])
def test_two_versions_are_never_joined_even_if_the_server_would(connect, new):
    server = Ranged(lambda exchange: new if len(server.seen) > 1 else (OLD, "old", DAY_AGO))
    with server:
        error = connect(server).fetch("/a", sink := Memory()).exception()
    assert (isinstance(error, ChangedMeanwhile) and sink.data == OLD) or (not error and sink.data == new[0])


def hang_up(exchange):
    exchange.close_connection = True


@pytest.mark.parametrize(
    "answer",
    [
        lambda exchange: exchange.reply(200, OLD),
        lambda exchange: exchange.reply(206, OLD[:9], Content_Range=f"bytes 0-8/{len(OLD)}"),
        *(lambda exchange, status=status: exchange.reply(status) for status in (403, 416, 500)),
    ],
    ids=["ignored", "elsewhere", "403", "416", "500"],
)
def test_a_server_that_fails_every_range_is_read_in_one_piece_and_not_asked_again(connect, answer):
    with Ranged(on_range=lambda exchange: answer(exchange) or True) as server:
        assert fetched(connect(server), "/a") == OLD
        asked = len(server.ranges)
        assert fetched(connect(server), "/a") == OLD and len(server.ranges) == asked


@pytest.mark.parametrize("status", [400, 403, 416, 500])
def test_a_download_starts_over_where_the_rest_is_refused(connect, status):
    with Ranged(on_range=lambda exchange: exchange.reply(status) or True, ranges=0) as server:
        site, sink = connect(server, max_connections=1), Memory()
        site.fetch("/a", sink).result()
        del sink.data[2 << 20 :]
        site.fetch("/a", sink).result()
    assert (server.ranges[-1], sink.data == OLD) == (f"bytes={2 << 20}-", True)


@pytest.mark.parametrize("answer", [hang_up, lambda exchange: exchange.reply(503)], ids=["lost", "busy"])
def test_a_range_that_fails_once_costs_nothing(connect, answer):
    once = [answer]
    with Ranged(on_range=lambda exchange: once and (once.pop()(exchange) or True)) as server:
        assert fetched(connect(server), "/a") == OLD
        assert sum(method == "GET" and not headers["Range"] for method, _, headers in server.seen) == 1


def test_a_download_in_ranges_is_resumed(connect):
    def fail_late(sink):
        if len(sink.data) > 7 << 20:
            raise RemoteError("no")

    with Ranged() as server:
        site, sink = connect(server), Memory(fail_late)
        assert str(site.fetch("/a", sink).exception()) == "no"
        sink.on_write = lambda sink: None
        site.fetch("/a", sink).result()
    assert sink.offsets[1] > 7 << 20 and sink.data == OLD


def test_ranges_make_way_for_another_file(connect):
    over = threading.Event()

    def dawdle(exchange):
        start = int(exchange.headers["Range"][6:].partition("-")[0])
        if over.is_set():
            return False
        facts = {"ETag": '"old"', "Last_Modified": exchange.date_time_string(DAY_AGO)}
        exchange.reply(206, Content_Length=3 << 20, Content_Range=f"bytes {start}-0/{len(OLD)}", **facts)
        while not over.wait(0.01):
            exchange.wfile.write(OLD[start : (start := start + 1)])
        exchange.close_connection = True
        return True

    with Ranged(on_range=dawdle, ranges=99) as server:
        big = connect(server).fetch("/a", sink := Memory())
        wait_until(lambda: len(server.ranges) == 3)
        assert connect(server).fetch("/small", Memory()).result(20).size == 5
        over.set()
        server.go.set()
        assert big.result() and sink.data == OLD


@pytest.mark.parametrize("size", [2 << 20, len(OLD)])
@pytest.mark.parametrize("tags", [3, 1000])  # the second: a new one in each reply
def test_mirrors_with_tags_of_their_own(connect, size, tags):
    server = Ranged(lambda exchange: (OLD[:size], f"mirror{len(server.seen) % tags}", DAY_AGO), ranges=0)
    with server:
        assert [fetched(connect(server), "/a") for _ in range(3)] == [OLD[:size]] * 3
