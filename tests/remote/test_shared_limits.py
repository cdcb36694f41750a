"""A partner's limits hold for all of a user's processes. Pools share nothing in memory, so each stands for one."""

import os
import time
from contextlib import ExitStack
from datetime import datetime

import pytest

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import LoginRefused, Unreachable
from sr_poll.remote import limits, shared, slots
from sr_poll.remote.limits import HostLimits
from sr_poll.remote.pool import Pool
from sr_poll.remote.shared import SharedNotes
from sr_poll.remote.slots import Slots
from sr_poll.remote.threaded import ConnectionThread
from sr_poll.system.files import try_lock
from tests.rig.commands import put
from tests.rig.faulty_sources import Web, index
from tests.rig.sites import Memory, write_credentials

PAGE = b"<html><head><title>Over Rate Limit</title></head><body>Come back later</body></html>"


@pytest.fixture
def process():
    with ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(Pool(Credentials())).site(url, Settings(**settings))


def counting(seen, reply):
    return Web(lambda exchange: (seen.append(exchange.path), reply(exchange)))


def test_processes_together_keep_to_the_rate_that_one_of_them_asks_for(process):
    with Web(lambda exchange: exchange.reply(200, index("a"))) as server:
        began = time.monotonic()
        process(server.url, max_requests_per_minute=1200).list("/").result()
        sites = [process(server.url) for _ in range(4)]
        for future in [site.list(f"/{number}") for number in range(5) for site in sites]:
            future.result()
        assert time.monotonic() - began >= 20 * 0.05  # a slow machine only adds to it


@pytest.mark.parametrize("source", ["http", "sftp"], indirect=True)
def test_processes_together_keep_to_kbytes_ps(source, process):
    put(source.root, "f", bytes(100 << 10))
    sites = [process(source.url, kbytes_ps=400) for _ in range(4)]
    for site in sites:
        site.stat(f"{source.path}/f").result()
    began = time.monotonic()
    for future in [site.fetch(f"{source.path}/f", Memory()) for site in sites]:
        future.result()
    assert time.monotonic() - began >= 0.7  # each alone takes 0.25 s, and a slow machine only adds to it


def test_turns_go_in_the_order_of_asking_and_outlast_a_process(tmp_path):
    waits = [HostLimits(SharedNotes(tmp_path / "notes")).requests.book(1000) for _ in range(4)]
    assert [round(wait, -3) for wait in waits] == [0, 1000, 2000, 3000]


def test_a_retry_after_binds_the_next_run(process):
    seen = []
    with counting(seen, lambda exchange: exchange.reply(429, Retry_After="600")) as server:
        errors = [process(server.url).list("/").exception() for _ in range(3)]
    assert len(seen) == 1
    assert all(isinstance(error, Unreachable) and error.retry_after > 300 for error in errors)


@pytest.mark.parametrize(("asked", "kept"), [(600, 600), (86400, 3600)])
def test_each_error_says_until_when_a_retry_after_holds(process, asked, kept):
    began = time.time()
    with counting([], lambda exchange: exchange.reply(429, Retry_After=asked)) as server:
        (text,) = {str(process(server.url).list(path).exception()) for path in ("/a", "/b")}
    until = datetime.fromisoformat(text.partition("is asked nothing until ")[2].replace(" UTC", "Z"))
    assert began - 1 <= until.timestamp() - kept <= time.time()


def test_a_refused_login_is_tried_once_by_all_until_its_password_changes(process):
    seen = []
    with counting(seen, lambda exchange: exchange.reply(401, WWW_Authenticate='Basic realm="x"')) as server:
        url = server.url.replace("://", "://ann@")
        for tries, password in enumerate(("hunter2", "another"), 1):
            write_credentials(server.url.replace("://", f"://ann:{password}@"))
            errors = [process(url + path).list("/").exception() for path in ("", "/in", "")]
            assert all(isinstance(error, LoginRefused) for error in errors)
            assert len(seen) == tries
    assert "at an earlier try" in str(errors[-1])


def test_the_wait_after_a_refused_login_grows_from_run_to_run(process, monkeypatch):
    counts = []
    monkeypatch.setattr(backoff.Backoff, "delay", lambda _, failures: counts.append(failures) or 0)
    with Web(lambda exchange: exchange.reply(401, WWW_Authenticate='Basic realm="x"')) as server:
        write_credentials(server.url.replace("://", "://ann:wrong@"))
        for _ in range(3):
            assert isinstance(process(server.url.replace("://", "://ann@")).list("/").exception(), LoginRefused)
    assert counts == [1, 2, 3]


@pytest.mark.parametrize(("status", "body"), [(302, b""), (403, b"Rate limit exceeded"), (200, PAGE)])
def test_a_server_that_throttles_is_asked_more_slowly_by_all(process, monkeypatch, status, body):
    monkeypatch.setattr(limits, "FIRST_SLOWED", 0.01)
    monkeypatch.setattr(backoff, "RECONNECT", backoff.Backoff(0.01, 0.01))
    with Web(lambda exchange: exchange.reply(status, body, Content_Type="text/html")) as server:
        site = process(server.url)
        assert isinstance(site.list("/").exception(), Unreachable)
        assert not site._host.limits.interval  # one address may just be broken
        assert isinstance(site.fetch("/a.grib2", Memory()).exception(), Unreachable)
        assert process(server.url)._host.limits.interval == 0.01


def test_a_page_that_was_asked_for_may_speak_of_limits(process):
    with Web(lambda exchange: exchange.reply(200, PAGE, Content_Type="text/html")) as server:
        assert process(server.url).fetch("/limits.html", Memory()).result().size == len(PAGE)


def test_the_rate_halves_at_each_throttling_and_comes_back(tmp_path, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    for number in range(3):
        host = HostLimits(SharedNotes(tmp_path / "notes"))
        for path in "abc":
            host.note_throttled(path)
        assert host.interval == 0.25 * 2**number
        clock[0] += 10
    for expected in (0.5, 0.25, 0):
        clock[0] += limits.SLOWED_FOR
        assert HostLimits(SharedNotes(tmp_path / "notes")).interval == expected


@pytest.mark.parametrize("fault", ["damaged", "unusable", "locked", "from the future"])
def test_the_rate_holds_for_a_process_whatever_is_wrong_with_the_file(tmp_path, fault):
    path = tmp_path / "notes"
    if fault == "unusable":
        path.mkdir()
    else:
        path.write_text('[9e9, {"requests": [9e9, null]}]' if fault == "from the future" else "[1, [")
    holder = os.open(path, os.O_RDONLY)
    assert fault != "locked" or try_lock(holder)
    pace = HostLimits(SharedNotes(path)).requests
    assert [round(pace.book(1000), -3) for _ in range(2)] == [0, 1000]
    os.close(holder)


def test_an_operators_login_that_works_ends_the_wait_for_later_runs(process):
    statuses = [401]
    with Web(lambda exchange: exchange.reply(statuses.pop() if statuses else 200, index("a"))) as server:
        write_credentials(server.url.replace("://", "://ann:locked@"))
        url = server.url.replace("://", "://ann@")
        assert all(isinstance(process(url).list("/").exception(), LoginRefused) for _ in range(2))
        with Pool(Credentials(), insists=True) as pool:
            assert pool.site(url, Settings()).list("/").result().entries
        assert process(url).list("/").result().entries


def slots_of(folder, most):
    slots = Slots(SharedNotes(folder / "notes"))
    slots.most = most
    return slots


def test_slots_go_to_the_process_that_has_fewer(tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "FRESH", 0)
    monkeypatch.setattr(slots, "WISH_LASTS", 1000)
    first, second = slots_of(tmp_path, 4), slots_of(tmp_path, 4)
    assert first.reserve(4) and not first.is_wanted()
    for has in (3, 2):
        assert not second.reserve(4) and first.is_owed()
        first.release_beyond(has)
        assert not first.reserve(4)
        assert second.reserve(4 - has)
    assert not second.reserve(4) and first.is_wanted() and not first.is_owed()


def test_a_strict_process_that_waits_keeps_no_other_from_the_slots_beyond_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "FRESH", 0)
    holder, waiting, wide = slots_of(tmp_path, 1), slots_of(tmp_path, 1), slots_of(tmp_path, 3)
    assert holder.reserve(1) and not waiting.reserve(1)
    assert wide.reserve(2) and not wide.reserve(3)


@pytest.mark.parametrize("source", ["sftp", "ftp"], indirect=True)
def test_processes_together_keep_to_max_connections_and_an_idle_one_gives_way(source, process, monkeypatch):
    opened, counts, serve = set(), [], ConnectionThread._serve

    def counted(thread):
        opened.add(thread)
        counts.append(len(opened))
        try:
            serve(thread)
        finally:
            opened.remove(thread)

    monkeypatch.setattr(ConnectionThread, "_serve", counted)
    put(source.root, "f")
    sites = [process(source.url, max_connections=2) for _ in range(3)]
    futures = [site.fetch(f"{source.path}/f", Memory()) for site in sites for _ in range(5)]
    assert [future.result(100).size for future in futures] == [4] * 15
    assert max(counts) <= 2


@pytest.mark.parametrize("most", [1, 3])
def test_processes_together_keep_to_max_connections_on_the_web_and_a_busy_one_gives_way(process, most):
    under_way, counts = set(), []

    def answer(exchange):
        under_way.add(exchange)
        counts.append(len(under_way))
        time.sleep(0.02)
        under_way.remove(exchange)
        exchange.reply(200, index("a"))

    with Web(answer) as server:
        busy, other = (process(server.url, max_connections=most) for _ in range(2))
        endless = [busy.list(f"/{number}") for number in range(5000)]
        endless[0].result()
        for future in [other.list(f"/other{number}") for number in range(3)]:
            future.result()
        assert endless[-1].cancel()
    assert max(counts) <= most
