"""From the outbox to a real broker."""

import threading
import time

import pytest

from sr_poll.model import Announcement
from sr_poll.runtime import announcer
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.runtime.relay import as_known
from sr_poll.store.outbox import Outbox
from sr_poll.store.record import Record
from sr_poll.system import wakeup
from sr_poll.wire import decode
from tests.rig.processes import wait_until

NEVER = 3600


@pytest.fixture
def feed(config, local, monkeypatch):
    monkeypatch.setattr(announcer, "PROBE_EVERY", 0.05)
    monkeypatch.setattr(announcer, "IDLE_WAIT", 0.05)
    return lambda **options: config(f"post_exchange {local.exchange}", broker=local.url, **options)


class Standby:
    def __init__(self, is_open):
        self.is_open, self.shared, self.asked = is_open, [], threading.Event()

    def may_announce(self):
        self.asked.set()
        return self.is_open

    def share(self, first, last):
        self.shared += range(first, last + 1)

    def unshared(self):
        return len(self.shared)


def queue(context, *names):
    files = [as_known(Announcement("http://source.example", f"/d/{name}", 1), time.time()) for name in names]
    Record(context.database).append("/d", files, time.time())
    context.wake_announcer()


def started(config, gate=None, **control):
    context = Context(config, Control(**control))
    context.add_announcer(gate=gate)
    context.start()
    return context


def names(tap):
    return [decode(message).path.rpartition("/")[2] for message in tap.drain()]


def test_all_is_announced_once_and_in_order(feed, local):
    tap, wanted = local.tap(), [f"f{number}" for number in range(announcer.BATCH + 20)]
    with started(feed(), once=True) as context:
        queue(context, *wanted)
        assert context.finish()
        assert (context.announced, Outbox(context.database).backlog()) == (len(wanted), 0)
    assert names(tap) == wanted


def test_what_nobody_is_bound_to_is_held_until_somebody_is(feed, local):
    with started(feed()) as context:
        queue(context, "a", "b", "c")
        wait_until(lambda: Outbox(context.database).held() == 3)
        tap = local.tap()
        wait_until(lambda: context.announced == 3)
    assert sorted(names(tap)) == ["a", "b", "c"]


def test_a_plugin_refuses_one_file_and_fails_on_another_while_the_rest_go(feed, local):
    tap = local.tap()
    plugin = "def on_post(parent):\n    return {'refused': False, 'fine': True}[parent.msg.relpath.split('/')[-1]]\n"
    with started(feed(plugin=plugin), once=True) as context:
        queue(context, "refused", "broken", "fine")
        assert not context.finish()
        assert Outbox(context.database).failed() == 1
    assert names(tap) == ["fine"]


def test_an_absent_broker_is_a_trouble_and_loses_nothing(config, feed, local, tmp_path):
    (tmp_path / "broker.db").write_text("not a database" * 100)
    with started(config(broker=f"local:{tmp_path}/broker.db")) as context:
        queue(context, "a")
        wait_until(lambda: context.health.topics() == ["post_broker"])
    tap = local.tap()
    with started(feed(), once=True) as context:
        assert context.finish()
        assert context.health.topics() == []
    assert names(tap) == ["a"]


def test_a_gate_holds_back_all_or_what_is_beyond_the_window(feed, local, monkeypatch):
    monkeypatch.setattr(announcer, "BATCH", 2)
    monkeypatch.setattr(announcer, "WINDOW", 4)
    tap, gate = local.tap(), Standby(is_open=False)
    with started(feed(), gate) as context:
        queue(context, *"abcdef")
        for is_open, announced in ((False, 0), (True, 4)):
            gate.is_open = is_open
            wait_until(lambda wanted=announced: context.announced == wanted)
            for _ in range(3):
                gate.asked.clear()
                assert gate.asked.wait(30)
            assert len(gate.shared) == len(names(tap)) == announced


def test_another_instance_wakes_the_announcer_of_the_first(feed, local, monkeypatch):
    monkeypatch.setattr(announcer, "IDLE_WAIT", NEVER)
    config, gate = feed(), Standby(is_open=True)
    local.tap()
    with (
        started(config, gate, instance=1) as first,
        wakeup.listening(config.state_dir, 1, first.control.wake),
        started(config, instance=2) as second,
    ):
        for count, name in enumerate("abc", 1):
            queue(second, name)
            wait_until(lambda wanted=count: first.announced == wanted)
        assert second.announced == 0
