"""The sizes and delays that are shown, beside what really happened on real servers."""

import os
import time

import pytest
from lxml import html

from sr_poll.model import DAY, HOUR, MINUTE, SECOND, Listed
from sr_poll.runtime.arrival import announced
from sr_poll.store.outbox import Pending
from sr_poll.web.app import create_app
from tests.rig.commands import Program, poller, put, subscriber
from tests.rig.sources import Nginx, Source


def shown(program):
    """Its recent files by name, and the text of its page."""
    client, path = create_app().test_client(), f"/feed/{program.kind}/{program.name}"
    files = {os.path.basename(file["name"]): file for file in client.get(f"/api{path}").json["recent_files"]}
    return files, " ".join(html.fromstring(client.get(path).text).text_content().split())


def total(program, name):
    return sum(day[name] for day in program.json("report"))


def announce_as_of(poll, path, age):
    """The least and the most that its true delay can be. It is written in the 50th second of a minute."""
    os.utime(path, (written := (time.time() - age - 50) // MINUTE * MINUTE + 50,) * 2)
    least = time.time() - written
    poll.run("once")
    return least, time.time() - written


@pytest.mark.parametrize("source", ["http", "ftp", "sftp"], indirect=True)
def test_a_delay_counts_from_the_second_of_writing_however_long_it_is(source):
    put(source.root, "old")
    poll = poller(source, None, "settle 0", "accept .*")
    poll.run("once")
    least, most = announce_as_of(poll, put(source.root, "fresh"), 0)
    put(source.root, "newest", age=None)
    late = announce_as_of(poll, put(source.root, "late"), 7 * HOUR)
    files, text = shown(poll)
    assert least <= files["fresh"]["delay"] <= most and not files["fresh"]["delay_estimated"]
    is_by_the_minute = source.kind != "sftp"
    assert late[0] - MINUTE * is_by_the_minute <= files["late"]["delay"] <= late[1]
    assert files["late"]["delay_estimated"] == is_by_the_minute and f"after {'~' * is_by_the_minute}7h" in text
    assert "25h old at first pass" in text and "1 with no delay (old at the first pass" in text
    assert max(day["delay_worst"] or 0 for day in poll.json("report")) == pytest.approx(7 * HOUR, rel=0.02)


@pytest.mark.servers
@pytest.mark.parametrize("dated", [True, False])
def test_a_listing_without_times_has_delays(dated):
    with Nginx(extra="" if dated else "add_header Last-Modified '';") as server:
        source = Source("http", server)
        poll = poller(source, None, "settle 0", "accept .*")
        put(source.root, "index.html", b'<html><body><a href="a.dat">a.dat</a></body></html>')
        least, most = announce_as_of(poll, put(source.root, "a.dat"), 0)
    files, text = shown(poll)
    assert least * dated <= files["a.dat"]["delay"] <= most
    assert files["a.dat"]["delay_estimated"] == ("after ~" in text) == (not dated)


@pytest.mark.servers
def test_rounded_sizes_add_up_and_are_marked():
    with Nginx(extra="autoindex_exact_size off;") as server:
        source = Source("http", server)
        for number in range(20):
            put(source.root, f"f{number}", bytes(1_000_000))
        poll = poller(source, None, "accept .*")
        poll.run("once")
    assert "20 files · ~20.0 MB" in shown(poll)[1]
    assert total(poll, "bytes") == pytest.approx(20e6, rel=0.001) and 15 <= total(poll, "sizes_rounded") <= 20


@pytest.mark.parametrize("source", ["ftp"], indirect=True)
def test_a_replay_is_no_arrival_and_a_relay_counts_a_file_once(source, amqp, tmp_path):
    put(source.root, "a")
    relay = [f"post_broker {amqp.url}", f"post_exchange {amqp.exchange}_next", "post_base_url file:"]
    fetch = subscriber(source, amqp, tmp_path / "in", *relay, "overwrite True", "accept .*")
    tap = amqp.tap(exchange=f"{amqp.exchange}_next")
    poll = poller(source, amqp, "accept .*")
    for program in (poll, fetch):
        program.run("once")
    tap.wait(1)
    came_at = [program.status()["new_file_at"] for program in (poll, fetch)]
    poll.run("replay", "--since", "1d")
    for program in (poll, fetch):
        program.run("once")
    for program, before in zip((poll, fetch), came_at, strict=True):
        assert (total(program, "files"), total(program, "bytes"), program.status()["files_total"]) == (1, 4, 1)
        assert program.status()["new_file_at"] == before
    assert total(poll, "repeats") == 1


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_relay_that_downloads_nothing_counts_what_it_passes_on(source, amqp, tmp_path):
    put(source.root, "a")
    relay = [f"post_broker {amqp.url}", f"post_exchange {amqp.exchange}_next", "notify_only on"]
    fetch = subscriber(source, amqp, tmp_path / "in", *relay, "accept .*")
    amqp.tap(exchange=f"{amqp.exchange}_next")
    for program in (poller(source, amqp, "accept .*"), fetch):
        program.run("once")
    assert (total(fetch, "files"), total(fetch, "bytes"), (tmp_path / "in/a").exists()) == (1, 4, False)


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_missed_deadline_counts_once(source):
    put(source.root, "other")
    poll = poller(source, None, "accept .*", "expect run.grib by 00:00")
    for _ in range(2):
        poll.run("once", expect=None)
    assert total(poll, "missed_deadlines") == 1


def test_a_file_that_is_processed_again_is_no_arrival(tmp_path):
    path = put(tmp_path / "in", "a")
    steps = "steps: [{name: one, run: ['true']}]"
    work = Program("work", "decode", f"watch: [{path.parent}]", "settle: 0", steps, suffix=".yaml")
    work.run("once")
    work.run("reset", "one", path)
    work.run("once")
    assert (total(work, "files"), total(work, "repeats")) == (1, 1)


@pytest.mark.parametrize(
    ("listed", "precision", "answered", "delay", "estimated"),
    [
        (-50, MINUTE, -4, 4, False),
        (-50, MINUTE, None, 2, True),
        (-650, MINUTE, None, 590, True),
        (-9 * HOUR, DAY, None, 2, True),
        (300, SECOND, 300, 2, True),  # the server's clock is ahead
        (None, 0, None, 2, True),
    ],
)
def test_an_estimate_counts_from_the_latest_moment_that_fits(listed, precision, answered, delay, estimated):
    facts = Listed(4, True, answered, SECOND, True) if answered else Listed(4, True)
    fields = dict.fromkeys(Pending._fields) | {"mtime": listed, "precision": precision, "listed": facts, "seen_at": -2}
    arrival = announced(Pending(**fields), 0)
    assert (arrival.delay, arrival.delay_estimated, arrival.kind) == (delay, estimated, "new")
