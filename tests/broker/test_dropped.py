"""A broker that drops messages is kept from it, or found out."""

import pytest

from sr_poll.config.settings import Settings
from sr_poll.subscribe import unread_queues
from sr_poll.system.pidfile import Pidfile
from tests.rig.commands import Program, poller, put, tree

pytestmark = pytest.mark.parametrize("source", ["file"], indirect=True)


def reader(access, source, inbox, *lines):
    """With a queue of its own, whose name comes second."""
    access.connect().declare_exchange(access.exchange)
    route = f"broker {access.url}", f"exchange {access.exchange}"
    made = Program("subscribe", "fetch", *route, f"base_dir {source.root}", f"directory {inbox}", *lines)
    made.run("setup")
    return made, made.json("check")[0]["settings"]["queue_name"]["value"]


def test_a_length_limit_holds_announcements_back_and_drops_none(amqp, source, tmp_path):
    (fetch, queue), poll = reader(amqp, source, tmp_path / "in"), poller(source, amqp)
    amqp.server.ctl("set_policy", queue, f"^{queue}$", '{"max-length": 2}')
    for name in "abc":
        put(source.root, name)
    assert "is a queue full?" in poll.run("once", expect=1).stderr
    for program in (fetch, poll, fetch):
        program.run("once")
    assert list(tree(tmp_path / "in")) == ["a", "b", "c"]


@pytest.mark.parametrize("is_meant", [False, True])
def test_messages_that_went_from_the_queue_of_a_stopped_consumer_are_told_of(amqp, source, tmp_path, is_meant):
    (fetch, queue), poll = reader(amqp, source, tmp_path / "in", *["message_ttl 1d"] * is_meant), poller(source, amqp)
    put(source.root, "a"), put(source.root, "b")
    poll.run("once")
    amqp.server.ctl("purge_queue", queue)
    put(source.root, "c")
    poll.run("once")
    assert "at least 1 messages went from the queue" in fetch.run("once", expect=int(not is_meant)).stderr
    assert bool(fetch.status()["troubles"]) != is_meant
    poll.run("replay", "--missing")
    poll.run("once")
    fetch.run("dismiss")
    assert "went from the queue" not in fetch.run("once").stderr
    assert list(tree(tmp_path / "in")) == ["a", "b", "c"]


@pytest.mark.parametrize("meanwhile", ["another counts", "the consumer is starting"])
def test_a_later_count_does_not_hide_a_purge(amqp, source, tmp_path, monkeypatch, meanwhile):
    (fetch, queue), poll = reader(amqp, source, tmp_path / "in"), poller(source, amqp)
    put(source.root, "a")
    poll.run("once")
    amqp.server.ctl("purge_queue", queue)
    connected = unread_queues.connected

    def connected_late(*arguments):
        if meanwhile == "another counts":
            poll.run("once")
        else:
            patch.setattr(Pidfile, "pid", lambda _: 1)
        return connected(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(unread_queues, "connected", connected_late)
        unread_queues.count_all(Settings(), anywhere=True)
    assert "at least 1 messages went from the queue" in fetch.run("once", expect=1).stderr
