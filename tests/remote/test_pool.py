"""Sharing a server: limits, fairness, back-off and stopping."""

import copy
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from psutil import Process

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.errors import LoginRefused, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.remote import deadline, scheduler
from tests.rig.faulty_sources import Scripted, Web, hang, trickle
from tests.rig.processes import free_port, wait_until
from tests.rig.proxy import Proxy
from tests.rig.sites import Memory, age, fetched, names, write_credentials
from tests.rig.sources import Nginx, OpenSsh, Vsftpd, introduce


class Gate:
    """Holds the requests for paths under /held until it is opened."""

    def __init__(self):
        self.open = threading.Event()
        self.held = []

    def __call__(self, exchange):
        if exchange.path.startswith("/held"):
            self.held.append(exchange.path)
            self.open.wait(60)
        exchange.reply(200, b"data")


def test_an_unknown_scheme_and_a_missing_extra_say_what_to_do(connect, monkeypatch):
    with pytest.raises(Unsupported, match=r"gopher.*sftp"):
        connect("gopher://host")
    monkeypatch.setitem(sys.modules, "boto3", None)
    write_credentials(f"s3://bucket s3_endpoint=http://127.0.0.1:{free_port()},s3_default_credentials")
    assert "pip install '.[s3]'" in str(connect("s3://bucket").list("/").exception())


def test_libraries_are_imported_only_when_used():
    code = "import sys, sr_poll.remote.trust; print({'paramiko', 'pycurl', 'boto3', 'ftplib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_one_connection_serves_requests_in_turn_and_is_closed_when_idle(connect, monkeypatch):
    with Web(Gate()) as server:
        for number in range(20):
            assert fetched(connect(f"{server.url}/feed{number}"), "/a") == b"data"
        assert server.connections == 1
        monkeypatch.setattr(scheduler, "IDLE", 0.05)
        fetched(connect(server), "/a")
        wait_until(
            lambda: not any(each.raddr and each.raddr.port == server.port for each in Process().net_connections())
        )
        fetched(connect(server), "/a")
        assert server.connections == 2


def test_the_strictest_limit_holds_across_feeds_and_users(connect):
    with Web(gate := Gate()) as server:
        sites = [connect(server.url.replace("//", f"//user{n}@"), max_connections=2 + n) for n in range(3)]
        futures = [site.stat(f"/held{n}") for site in sites for n in range(4)]
        wait_until(lambda: len(gate.held) == 2)
        assert futures[-1].cancel()
        assert sum(future.running() for future in futures) == 2
        gate.open.set()
        assert all(future.result().size == 4 for future in futures[:-1])
        assert len(gate.held) == 11


def test_an_idle_connection_does_not_wait_for_one_that_is_logging_in(connect):
    may_answer, may_greet, greeted = threading.Event(), threading.Event(), []

    def serve(sock):
        greeted.append(sock)
        assert len(greeted) == 1 or may_greet.wait(60)
        sock.sendall(b"220 hello\r\n")
        for line in sock.makefile("rb"):
            assert b"/held" not in line or may_answer.wait(60)
            sock.sendall(b"230 in\r\n" if line.startswith(b"USER") else b"250 done\r\n")

    with Scripted(serve, "ftp") as server:
        site = connect(server, max_connections=2)
        first = [site.remove("/held"), site.remove("/a")]
        wait_until(lambda: len(greeted) == 2)
        may_answer.set()
        wait(first)
        wait_until(lambda: any(thread.wants_waking for thread in site._host._threads))
        assert site.remove("/b").exception(30) is None
        may_greet.set()


def test_requests_and_bytes_are_paced(connect):
    with Web(lambda exchange: exchange.reply(200, bytes(10240))) as server:
        began = time.monotonic()
        site = connect(server, kbytes_ps=100)
        assert all(future.result() for future in [site.fetch("/a", Memory()) for _ in range(4)])
        assert time.monotonic() - began >= 0.39
        began = time.monotonic()
        site = connect(server, max_requests_per_minute=600)
        assert all(future.result() for future in [site.stat("/a") for _ in range(5)])
        assert time.monotonic() - began >= 0.39


def test_big_downloads_leave_a_connection_free(connect):
    with Web(gate := Gate()) as server:
        site = connect(server)
        big = [site.fetch(f"/held{n}", Memory(), 1 << 30) for n in range(6)]
        wait_until(lambda: len(gate.held) == 3)
        assert fetched(site, "/small", size_hint=4) == b"data"
        assert len(gate.held) == 3
        gate.open.set()
        assert all(future.result() for future in big)


@pytest.mark.parametrize("source", ["ftp", "http"], indirect=True)
def test_a_small_file_gets_the_next_connection_that_large_ones_give_up(source, connect):
    source.put("large", bytes(2 << 20))
    source.put("small", b"small")
    site, first, rest = connect(source, max_connections=2), threading.Event(), threading.Event()
    sinks = [Memory(lambda sink, go=go: go.wait(60)) for go in (first, *[rest] * 4)]
    large = [site.fetch(f"{source.path}/large", sink, 2 << 20) for sink in sinks]
    small = site.fetch(f"{source.path}/small", Memory(), 5)
    first.set()
    try:
        assert small.result(30).size == 5
    finally:
        rest.set()
    assert [future.result().size for future in large] == [2 << 20] * 5


@pytest.mark.parametrize("source", ["sftp", "ftp", "http"], indirect=True)
@pytest.mark.parametrize("hint", [9 << 20, None])
def test_a_small_file_overtakes_big_ones_even_unannounced(source, connect, hint):
    source.put("big", bytes(9 << 20))
    source.put("small", b"small")
    site, go, writing = connect(source, max_connections=2), threading.Event(), threading.Event()
    sinks = [Memory(lambda sink: (writing.set(), go.wait(60))) for _ in range(3)]
    big = [site.fetch(f"{source.path}/big", sink, hint) for sink in sinks]
    assert writing.wait(60)
    assert site.fetch(f"{source.path}/small", Memory(), 5).result(30).size == 5
    go.set()
    assert [future.result().size for future in big] == [len(sink.data) for sink in sinks] == [9 << 20] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: Vsftpd(extra="max_per_ip=1"),
        lambda: Vsftpd(extra="max_clients=2"),
        lambda: Nginx(http_extra="limit_conn_zone $server_port zone=z:1m;", extra="limit_conn z 1; limit_rate 2m;"),
    ],
    ids=["per-ip", "clients", "nginx"],
)
def test_a_server_that_refuses_more_connections_is_served_with_fewer(connect, make):
    with make() as server:
        introduce(server)
        (server.root / "a").write_bytes(bytes(40_000))
        site = connect(server)
        futures = [site.fetch(f"{server.path}/a", Memory(), 40_000) for _ in range(30)]
        assert [future.result().size for future in futures] == [40_000] * 30


@pytest.mark.parametrize("make", [OpenSsh, Vsftpd, Nginx])
def test_a_restart_is_unnoticed_and_an_outage_is_recovered_from(connect, make):
    with make() as server:
        introduce(server)
        site, path = connect(server), server.path + "/"
        assert names(site, path) == []
        server.stop()
        server.start()
        assert names(site, path) == []
        server.stop()
        errors = [future.exception() for future in [site.list(path) for _ in range(20)]]
        assert all(isinstance(error, Unreachable) and "refused" in str(error) for error in errors)
        server.start()
        wait_until(lambda: not site.list(path).exception())


@pytest.mark.parametrize("scheme", ["sftp", "ftp", "ftps", "http", "https"])
def test_a_closed_port_is_backed_off_from(connect, scheme):
    site = connect(f"{scheme}://127.0.0.1:{free_port()}")
    assert type(site.list("/").exception()) is Unreachable
    wait_until(lambda: site.list("/").exception().retry_after)


@pytest.mark.parametrize(
    ("scheme", "script"),
    [
        ("sftp", hang),
        ("sftp", trickle),
        ("ftp", lambda sock: trickle(sock, b"220-")),
        ("ftps", lambda sock: (sock.sendall(b"220 hello\r\n234 go on\r\n"), hang(sock))),
        ("http", lambda sock: trickle(sock, b"HTTP/1.1 200 OK\r\nServer: ")),
        ("http", lambda sock: trickle(sock, b"HTTP/1.1 200 OK\r\n\r\n")),
        ("https", lambda sock: trickle(sock, b"\x16\x03\x03\x20\x00")),
    ],
)
def test_every_stage_has_a_deadline(connect, scheme, script):
    with Scripted(script, scheme) as server:
        assert "timed out" in str(connect(server, timeout=0.3).fetch("/a", Memory()).exception(30))


def test_a_slow_sink_is_not_the_servers_fault(connect):
    with Web(Gate()) as server:
        assert connect(server, timeout=2).fetch("/a", Memory(lambda sink: time.sleep(2.5))).result().size == 4


def test_one_hanging_path_fails_alone(connect):
    with Web(Gate()) as server:
        site = connect(server, timeout=3, max_connections=1)
        hanging, *others = [site.stat(path) for path in ("/held", "/a", "/b")]
        assert type(hanging.exception()) is RemoteError and "/held: timed out" in str(hanging.exception())
        assert all(future.result() for future in others)


def test_a_server_that_drops_every_request_is_given_up_on(connect):
    with Scripted(lambda sock: sock.recv(4096), "http") as server:
        site = connect(server)
        assert all(future.exception() for future in [site.stat(f"/{n}") for n in range(300)])
        assert server.connections < 50


def test_a_call_that_nothing_can_interrupt_still_ends(connect, monkeypatch):
    monkeypatch.setattr(deadline, "GRACE", 0.1)
    release = threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: release.wait(60) and [])
    error = connect("ftp://localhost", timeout=0.1).list("/").exception(30)
    release.set()
    assert isinstance(error, Unreachable) and "timed out" in str(error)


def test_a_long_retry_after_is_honoured_without_asking_again(connect):
    with Web(lambda exchange: exchange.reply(503, Retry_After=120)) as server:
        assert connect(server).list("/").exception().retry_after == 120
        error = connect(server.url.replace("//", "//other@")).stat("/a").exception()
        assert "503" in str(error) and 60 < error.retry_after <= 120
        assert len(server.seen) == 1


def test_a_short_retry_after_is_waited_out(connect):
    times = []

    def answer(exchange):
        times.append(time.monotonic())
        exchange.reply(429, Retry_After=1) if len(times) == 1 else exchange.reply(200, b"data")

    with Web(answer) as server:
        assert fetched(connect(server), "/a") == b"data"
    assert times[1] - times[0] >= 1


def test_a_429_is_logged_once_though_the_request_succeeds_in_the_end(connect, caplog):
    statuses = [429, 200, 429, 200]
    with Web(lambda exchange: exchange.reply(statuses.pop(0), b"data", Retry_After=0)) as server:
        site = connect(server)
        assert [fetched(site, "/a"), fetched(site, "/b")] == [b"data", b"data"]
    assert (statuses, caplog.text.count("answers 429 Too Many Requests")) == ([], 1)


@pytest.mark.parametrize("status", [401, 403, 500, 502, 503])
def test_one_failing_path_fails_alone(connect, status):
    with Web(lambda exchange: exchange.reply(status if exchange.path == "/bad" else 200)) as server:
        site = connect(server)
        bad, *others = [site.fetch(path, Memory()) for path in ["/bad"] + ["/a"] * 20]
        assert str(status) in str(bad.exception())
        assert all(future.result() for future in [*others, site.stat("/a")])


@pytest.mark.parametrize("scheme", ["sftp", "ftp", "http", "https"])
def test_closing_fails_what_is_in_flight(pool, connect, scheme):
    with Scripted(hang, scheme) as server:
        site = connect(server, timeout=600)
        futures = [site.list("/") for _ in range(9)]
        wait_until(lambda: server.connections)
        pool.close()
        assert all("stopping" in str(future.exception(0)) for future in [*futures, site.list("/")])


@pytest.mark.parametrize("source", ["sftp", "ftp", "http"], indirect=True)
def test_every_request_ends_rightly_while_connections_are_cut(source, connect, monkeypatch):
    monkeypatch.setattr(backoff, "RECONNECT", backoff.Backoff(0.01, 0.02))
    chance = random.Random(5)
    contents = [chance.randbytes(size) for size in (0, 10, 70_000, 1_200_000)]
    for number, content in enumerate(contents):
        source.put(f"{number}", content)
        age(source.root / f"{number}")
    with Proxy(source.port, ftp=source.kind == "ftp") as proxy:
        far = copy.copy(source.server)
        far.port = proxy.port
        introduce(far)
        sites = [connect(far, encoding=encoding, max_connections=3) for encoding in ("utf-8", "latin-1")]
        todo, cuts, cut_off = [(chance.randrange(4), Memory()) for _ in range(80)], 0, 0
        while todo:
            futures = [chance.choice(sites).fetch(f"{source.path}/{number}", sink) for number, sink in todo]
            if (cuts := cuts + 1) <= 6:
                wait(futures[: chance.randrange(1, 9)], 60)
                proxy.cut()
                wait(futures[:20], 60)
                proxy.restore()
            errors = [future.exception(60) for future in futures]
            for (number, sink), error in zip(todo, errors, strict=True):
                assert isinstance(error, RemoteError) if error else sink.data == contents[number]
                assert "unexpected" not in str(error)
            todo = [job for job, error in zip(todo, errors, strict=True) if error or cuts < 6]
            cut_off += any(errors)
            wait_until(lambda: not any(site.stat(f"{source.path}/0").exception() for site in sites))
    assert cut_off


@pytest.mark.parametrize("status", [408, 502, 503, 504, 521, 524, 530])
@pytest.mark.parametrize("redirected", [False, True])
def test_an_outage_is_no_fault_of_a_lone_file(connect, monkeypatch, status, redirected):
    monkeypatch.setattr(backoff, "RECONNECT", backoff.Backoff(0.01, 0.02))
    with (
        Web(lambda exchange: exchange.reply(status, Connection="close")) as server,
        Web(lambda exchange: exchange.reply(302, Location=server.url)) as front,
    ):
        site = connect(front if redirected else server)
        errors = [site.fetch("/a", Memory()).exception() for _ in range(12)]
    assert type(errors[0]) is Unavailable and all(isinstance(error, Unreachable) for error in errors)


def test_a_server_that_hangs_up_or_goes_on_hanging_is_an_outage(connect):
    with Scripted(lambda sock: sock.recv(4096), "http") as server:
        assert type(connect(server).fetch("/a", Memory()).exception()) is Unavailable
    with Scripted(hang, "http") as server:
        site = connect(server, timeout=1.5)
        assert [type(site.fetch("/a", Memory()).exception()) for _ in range(2)] == [RemoteError, Unavailable]


def test_any_number_of_502s_hold_up_no_other_file(connect):
    with Web(lambda exchange: exchange.reply(502 if exchange.path == "/bad" else 200)) as server:
        site = connect(server)
        futures = [site.fetch(path, Memory()) for path in ["/bad"] * 30 + ["/a"]]
        assert [type(future.exception()) for future in futures] == [Unavailable] * 30 + [type(None)]


def test_a_slow_credentials_file_holds_up_no_other_account(connect, monkeypatch):
    def answer(exchange):
        exchange.reply(401 if "Authorization" in exchange.headers else 200, b"data")

    reading, go_on = threading.Event(), threading.Event()
    endpoint = Credentials.endpoint

    def slow(credentials, url):
        if "wrong" in url:
            reading.set()
            go_on.wait(60)
        return endpoint(credentials, url)

    with Web(answer) as server, ThreadPoolExecutor() as callers:
        refused, other = connect(server.url.replace("//", "//me:wrong@")), connect(server)
        assert isinstance(refused.stat("/a").exception(), LoginRefused)
        monkeypatch.setattr(Credentials, "endpoint", slow)
        again = callers.submit(refused.stat, "/a")
        try:
            assert reading.wait(30)
            assert callers.submit(fetched, other, "/a").result(30) == b"data"
        finally:
            go_on.set()
        assert isinstance(again.result().exception(), LoginRefused)
