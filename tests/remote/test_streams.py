"""Many requests at once over HTTP/2 and to S3: how many, and that none holds up the others."""

import copy
import itertools
import subprocess
import sys
import threading
from concurrent.futures import wait

import pytest

from sr_poll import backoff
from sr_poll.errors import RemoteError
from sr_poll.remote.http import width
from sr_poll.remote.http.response import MOST_UNREAD
from sr_poll.remote.http.width import Width
from tests.rig.faulty_sources import Web
from tests.rig.processes import wait_until
from tests.rig.proxy import Proxy
from tests.rig.sites import Memory, fetched, write_credentials
from tests.rig.web_servers import Http2


class Backend(Web):
    """Holds the requests for paths under /held until `open` is set."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(self.hold)
        self.open, self.held = threading.Event(), []

    def hold(self, exchange):
        if exchange.path.startswith("/held"):
            self.held.append(exchange.path)
            self.open.wait(60)
        exchange.reply(200, b"data")


@pytest.fixture(scope="module")
def servers():
    with Backend() as backend, Http2(front_of=backend, extra="location /files/ {}") as front:
        (front.root / "files").mkdir()
        yield backend, front


@pytest.fixture
def backend(servers):
    servers[0].open, servers[0].held = threading.Event(), []
    yield servers[0]
    servers[0].open.set()


@pytest.fixture
def front(servers):
    servers[1].log.write_text("")
    return servers[1]


@pytest.fixture
def all_are_quick(monkeypatch):
    monkeypatch.setattr(width, "QUICK", 600)


def connections(front):
    return {line.split()[0] for line in front.requests()}


def held_at_once(backend, site, count):
    futures = [site.stat(f"/held{number}") for number in range(500)]
    wait_until(lambda: len(backend.held) >= count)
    running = sum(future.running() for future in futures)
    for future in futures:
        future.cancel()
    backend.open.set()
    assert all(future.result() for future in futures if not future.cancelled())
    return running


def test_it_starts_small(backend, front, connect):
    site = connect(front)
    site.stat("/a").result()
    assert held_at_once(backend, site, width.FIRST) == width.FIRST
    assert len(connections(front)) == 1


def test_quick_replies_widen_it_within_four_connections(backend, front, connect, all_are_quick):
    (front.root / "files/a").write_bytes(b"data")
    site = connect(front)
    assert all(future.result().size == 4 for future in [site.fetch("/files/a", Memory()) for _ in range(1500)])
    assert held_at_once(backend, site, 200) <= 400
    assert len(connections(front)) <= 4 and all("HTTP/2" in line for line in front.requests())


@pytest.mark.parametrize("written", [4, 40])
def test_a_written_limit_is_on_requests_in_flight(backend, front, connect, all_are_quick, written):
    site = connect(front, max_connections=written)
    assert all(future.result() for future in [site.stat("/a") for _ in range(60)])
    assert held_at_once(backend, site, written) == written


def test_s3_has_more_connections(backend, connect, all_are_quick):
    write_credentials(f"s3://bucket s3_endpoint={backend.url}/held")
    site = connect("s3://bucket")
    backend.open.set()
    assert all(future.result() for future in [site.mtime("/a") for _ in range(400)])
    backend.open, backend.held = threading.Event(), []
    assert held_at_once(backend, site, 64) <= 128


def test_the_width_follows_the_delay():
    window = Width()
    for seconds, allowed in ((0.03, 100), (0.4, 100), (2, width.FEWEST), (0.05, 100)):
        for _ in range(200):
            window.note_reply(seconds, window.allowed, 100)
        assert window.allowed == allowed
    assert [window.halve(100), window.halve(10), window.halve(1)] == [50, 5, 1]
    for _ in range(200):
        window.note_reply(0.03, 2, 100)
    assert window.allowed == 5  # what is not used is not known to be borne


@pytest.mark.parametrize(("status", "headers"), [(429, {"Retry_After": 0}), (503, {})])
def test_a_busy_server_gets_half_as_many_until_it_copes(connect, status, headers):
    lock, refusals, inside = threading.Lock(), [], set()

    def answer(exchange):
        with lock:
            inside.add(exchange)
            if refused := len(inside) > 3:
                refusals.append(exchange.path)
        threading.Event().wait(0.01)
        inside.discard(exchange)
        exchange.reply(status, **headers) if refused else exchange.reply(200, b"data")

    with Web(answer) as server, Http2(front_of=server) as front:
        site = connect(front)
        assert all(future.result().size == 4 for future in [site.fetch(f"/{n}", Memory()) for n in range(100)])
    assert 0 < len(refusals) < 100


@pytest.mark.parametrize("limit", ["http2_max_concurrent_streams 2;", "keepalive_requests 7;"])
def test_a_server_that_refuses_streams_loses_no_file(connect, limit):
    with Http2(extra=limit) as server:
        (server.root / "a").write_bytes(b"data")
        site = connect(server)
        assert all(future.result().size == 4 for future in [site.fetch("/a", Memory()) for _ in range(300)])


def test_one_hanging_stream_fails_alone(backend, front, connect):
    site = connect(front, timeout=2)
    hanging = site.stat("/held")
    while not hanging.done():
        assert fetched(site, "/a") == b"data"
        wait([hanging], 0.1)
    assert type(hanging.exception()) is RemoteError and "/held: timed out" in str(hanging.exception())
    assert fetched(site, "/a") == b"data"


def test_a_connection_that_died_in_silence_is_not_used_again(front, connect):
    with Proxy(front.port) as proxy:
        (far := copy.copy(front)).port = proxy.port
        site = connect(far, timeout=1.5)
        site.stat("/a").result()
        proxy.black_hole()
        assert "timed out" in str(site.stat("/a").exception())
        proxy.restore()
        site.stat("/a").result()
    front.await_rest()
    assert len(connections(front)) == 2


def test_every_stream_ends_rightly_when_their_connection_is_cut(front, connect, monkeypatch):
    monkeypatch.setattr(backoff, "RECONNECT", backoff.Backoff(0.01, 0.02))
    (front.root / "files/b").write_bytes(content := bytes(range(256)) * 400)
    with Proxy(front.port) as proxy:
        (far := copy.copy(front)).port = proxy.port
        site, sinks = connect(far), [Memory() for _ in range(400)]
        futures = [site.fetch("/files/b", sink) for sink in sinks]
        wait(futures[:30])
        proxy.cut()
        wait(futures)
        proxy.restore()
        for future, sink in zip(futures, sinks, strict=True):
            assert isinstance(future.exception(), RemoteError) if future.exception() else sink.data == content
        wait_until(lambda: not site.stat("/a").exception())


@pytest.mark.parametrize("hint", [None, 40 << 20])
def test_a_stuck_disk_holds_up_only_its_own_file_and_fills_no_memory(front, connect, hint):
    (front.root / "files/big").write_bytes(bytes(40 << 20))
    (front.root / "files/a").write_bytes(b"data")
    site, go, sizes = connect(front), threading.Event(), []
    stuck = [Memory(lambda sink: (sizes.append(len(sink.data)), go.wait(60))) for _ in range(2)]
    futures = [site.fetch("/files/big", stuck[0], hint), site.fetch("/files/a", stuck[1])]
    wait_until(lambda: len(sizes) == 2)
    assert all(future.result(30) for future in [site.fetch("/files/a", Memory()) for _ in range(100)])
    del sizes[:]
    go.set()
    assert [future.result().size for future in futures] == [40 << 20, 4]
    assert max(after - before for before, after in itertools.pairwise(sizes)) < 2 * MOST_UNREAD


def test_a_slow_disk_stops_more_from_being_asked_for(backend, front, connect, all_are_quick):
    site, go = connect(front), threading.Event()
    futures = [site.fetch("/a", Memory(lambda sink: go.wait(60)), 1_000_000) for _ in range(200)]
    wait_until(lambda: len(front.requests()) >= 64)
    assert sum(future.running() for future in futures) < 70
    go.set()
    assert all(future.result() for future in futures)


def test_large_files_keep_off_the_shared_connection(front, connect):
    (front.root / "files/large").write_bytes(bytes(2 << 20))
    site = connect(front)
    site.stat("/a").result()
    assert len(fetched(site, "/files/large", size_hint=2 << 20)) == 2 << 20
    assert [line.split()[1] for line in front.requests()[:2]] == ["HTTP/2.0", "HTTP/1.1"]


def test_many_hosts_need_no_threads_of_their_own(home):
    code = """
import socket, threading
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.remote.pool import Pool
with Pool(Credentials()) as pool:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(100)]
    futures = [pool.site("http://127.0.0.1:%d" % each.getsockname()[1], Settings()).stat("/a") for each in listeners]
    kept = [each.accept()[0] for each in listeners]
    for sock in kept:
        sock.recv(4096), sock.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 1\\r\\n\\r\\n")
    assert all(future.result().size == 1 for future in futures)
    print(threading.active_count())
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) < 20
