"""Invariant 11. A source holds its replies until the test lets them go, so each test is about order, and not time."""

import os
import signal
import threading
import time

import pytest

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement
from sr_poll.system.pidfile import Pidfile
from sr_poll.wire import Encoder
from tests.rig.commands import subscriber, tree
from tests.rig.faulty_sources import Web

LARGE = 9 << 20


class Held(Web):
    """Answers for a name that starts with `slow` only as `let_go` allows, and has none that start with `gone`."""

    def __init__(self):
        self._turns, self.lacks = threading.Semaphore(0), set()
        super().__init__(self._answer)

    def let_go(self, count=100_000):
        self._turns.release(count)

    def asked(self):
        return [path[1:] for _, path, _ in self.seen]

    def _answer(self, exchange):
        name = exchange.path[1:]
        if name.startswith("slow"):
            self._turns.acquire(timeout=100)
        if name.startswith("gone") or name in self.lacks:
            return exchange.reply(404)
        return exchange.reply(body=name.encode())


@pytest.fixture
def sites():
    with Held() as one, Held() as other:
        yield one, other
        one.let_go()


def announce(broker, site, names, **facts):
    encoder = Encoder(Settings(post_exchange=broker.exchange), "localhost")
    files = (Announcement(site.url, name, published=time.time(), version=os.urandom(8).hex()) for name in names)
    broker.connect().publish([encoder.encode(file._replace(**facts)) for file in files]).result()


def numbered(stem, count):
    return [f"{stem}{number}" for number in range(count)]


def is_in_line(program, name):
    return "taken ahead" in program.run("why", name, expect=None).stdout


def reader(broker, directory, *lines, **options):
    return subscriber(None, broker, directory, "prefetch 20", "accept_size_wrong on", *lines, **options)


def test_a_hung_source_holds_up_no_other_and_a_kill_loses_and_reorders_nothing(broker, sites, tmp_path):
    (hung, healthy), fetch = sites, reader(broker, tmp_path / "in")
    fetch.run("start")
    announce(broker, hung, slow := numbered("slow", 100))
    announce(broker, hung, ["moved"])
    announce(broker, hung, ["removed"])
    announce(broker, hung, ["renamed"], operation="rename", other_path="moved", priority=9)
    announce(broker, hung, ["removed"], operation="remove", priority=9)
    announce(broker, healthy, ["first"])
    fetch.wait((tmp_path / "in/first").exists)
    fetch.wait(lambda: 100 <= fetch.status()["queued"] <= 104)
    (answer,) = fetch.json("why", "slow99", expect=None)
    assert answer["state"] == "queued" and f"line for {hung.url}" in answer["text"]
    os.kill(Pidfile(fetch.state).notes()["workers"][0], signal.SIGKILL)
    announce(broker, healthy, ["second"])
    fetch.wait((tmp_path / "in/second").exists)
    hung.let_go()
    wanted = {name: name.encode() for name in (*slow, "first", "second")} | {"renamed": b"moved"}
    fetch.wait(lambda: tree(tmp_path / "in") == wanted and not fetch.status()["backlog"])


@pytest.mark.parametrize(
    ("ahead", "name"),
    [({}, "warning"), ({"is_backlog": True}, "fresh"), ({"priority": 3}, "usual"), ({"size": LARGE}, "small")],
)
def test_a_file_passes_what_is_less_urgent_at_its_own_source(local, sites, tmp_path, ahead, name):
    site, fetch = sites[0], reader(local, tmp_path / "in", "accept (?!.*warning)", "priority 9", "accept .*")
    announce(local, site, slow := numbered("slow", 100), **ahead)
    announce(local, site, [name])
    with fetch.foreground():
        fetch.wait(lambda: is_in_line(fetch, "slow99"))
        fetch.wait(lambda: len(os.listdir(tmp_path / "in")) < 15)  # those that had not begun are in their line again
        site.let_go(30)
        fetch.wait((tmp_path / "in" / name).exists)
        site.let_go()
        fetch.wait(lambda: tree(tmp_path / "in").keys() == {*slow, name})
    assert sorted(site.asked()) == sorted([*slow, name])


def test_a_subscriber_that_keeps_up_takes_nothing_ahead(local, sites, tmp_path):
    fetch = subscriber(None, local, tmp_path / "in")
    with fetch.foreground():
        announce(local, sites[0], numbered("f", 4))
        fetch.wait(lambda: len(tree(tmp_path / "in")) == 4)
    assert "taken ahead" not in fetch.log() + fetch.run("why", "f3").stdout


def hosts(broker, tmp_path):
    states = ({"XDG_STATE_HOME": str(tmp_path / name)} for name in ("one", "other"))
    return [reader(broker, tmp_path / "in", environment=state) for state in states]


@pytest.mark.parametrize("broker", ["amqp", "mqtt"], indirect=True)
def test_a_host_that_is_retired_strands_nothing(broker, sites, tmp_path):
    site, (retired, other) = sites[0], hosts(broker, tmp_path)
    site.lacks.add("late")
    with retired.foreground() as running:
        announce(broker, site, ["late", *(slow := numbered("slow", 60))])
        retired.wait(lambda: "will try to" in retired.log() and is_in_line(retired, "slow59"))
        retired.run("hand_back", expect=1)
        os.killpg(running.process.pid, signal.SIGKILL)
    site.lacks.clear()
    site.let_go()
    announce(broker, site, since := numbered("since", 10))
    assert "handed back to the broker" in retired.run("hand_back").stdout
    assert "handed back" in retired.run("why", "late", expect=None).stdout
    announce(broker, site, after := numbered("after", 10))
    with other.foreground():
        other.wait(lambda: tree(tmp_path / "in").keys() == {"late", *slow, *since, *after})


@pytest.mark.parametrize("broker", ["mqtt"], indirect=True)
def test_the_only_reader_of_an_mqtt_queue_keeps_what_it_has(broker, sites, tmp_path):
    site, only = sites[0], reader(broker, tmp_path / "in")
    reader(broker, tmp_path / "elsewhere", name="bystander")
    announce(broker, site, before := numbered("before", 10))
    assert "no other host" in only.run("hand_back", expect=1).stderr
    announce(broker, site, after := numbered("after", 10))
    only.run("once")
    assert tree(tmp_path / "in").keys() == {*before, *after}


def test_cleanup_keeps_a_state_in_which_messages_wait_and_the_queue_that_they_can_go_back_to(local, sites, tmp_path):
    site, fetch = sites[0], reader(local, tmp_path / "in")
    with fetch.foreground() as running:
        announce(local, site, slow := numbered("slow", 30))
        fetch.wait(lambda: is_in_line(fetch, "slow29"))
        os.killpg(running.process.pid, signal.SIGKILL)
    assert "30 messages that were taken ahead" in fetch.run("cleanup", "--state", expect=1).stderr
    fetch.run("hand_back")
    site.let_go()
    fetch.run("once")
    assert tree(tmp_path / "in").keys() == {*slow}
    fetch.run("cleanup", "--state")
    assert not fetch.state.exists()


def test_a_host_that_comes_late_gets_a_share_of_what_was_taken_ahead(amqp, sites, tmp_path):
    site, (first, late) = sites[0], hosts(amqp, tmp_path)
    with first.foreground():
        announce(amqp, site, slow := numbered("slow", 400))
        first.wait(lambda: is_in_line(first, "slow399"))
        with late.foreground():
            late.wait(lambda: site.let_go(1) or time.sleep(0.1) or "downloaded" in late.log())
            site.let_go()
            late.wait(lambda: tree(tmp_path / "in").keys() == {*slow})


def test_vanished_files_are_asked_for_slowly_and_hold_up_no_other_retry(local, sites, tmp_path):
    site, fetch = sites[0], subscriber(None, local, tmp_path / "in")
    announce(local, site, numbered("gone", 600))
    fetch.run("once", expect=1)
    site.seen.clear()
    site.lacks.add("late")
    with fetch.foreground():
        announce(local, site, ["late"])
        fetch.wait(lambda: "late" in site.asked())
        site.lacks.clear()
        fetch.wait((tmp_path / "in/late").exists)
    assert len(site.seen) < 400
    assert fetch.log().count("will try to") < 50 and f"more failures at {site.url}" in fetch.log()


def test_a_reload_does_not_wait_for_downloads_and_loses_none(local, sites, tmp_path):
    (hung, healthy), fetch = sites, reader(local, tmp_path / "in", "timeout 10m")
    fetch.run("start")
    announce(local, hung, ["slow"])
    fetch.wait(hung.asked)
    fetch.run("reload")
    announce(local, healthy, ["healthy"])
    fetch.wait(lambda: (tmp_path / "in/healthy").exists() and len(hung.asked()) == 2)
    hung.let_go()
    fetch.wait((tmp_path / "in/slow").exists)
