"""A consumer with nothing to do looks around seldom, and often again as soon as there may be something."""

import time
from contextlib import ExitStack, closing
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from sr_poll.config.load import load
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.store.jobs import Jobs
from sr_poll.subscribe import pipeline
from sr_poll.subscribe.deliver import PassOn
from sr_poll.subscribe.pipeline import IDLE_AFTER, IDLE_TICK, TICK, Pipeline
from sr_poll.subscribe.reporter import Reporter
from tests.rig.commands import Program
from tests.rig.processes import wait_until


@pytest.fixture
def idle(local, monkeypatch):
    """Its clock stands at 0, so `_tick_at` is the wait for its next tick."""
    monkeypatch.setattr(pipeline, "time", SimpleNamespace(monotonic=lambda: 0.0, time=time.time))
    local.connect().declare_exchange(local.exchange)
    with ExitStack() as opened:

        def start(*lines):
            Program("subscribe", "s", f"broker {local.url}", f"exchange {local.exchange}", "notify_only on", *lines)
            config, events = load("subscribe", "s", writing=True), SimpleQueue()
            context = opened.enter_context(Context(config, Control()))
            reporter = opened.enter_context(closing(Reporter(config, context.credentials, context.hooks, 0)))
            made = Pipeline(context, events, [PassOn(config, events.put)], reporter)
            wait_until(lambda: made._tick() or made._idle_ticks > IDLE_AFTER)
            return made

        yield start


def test_a_wake_ends_the_slow_ticks(idle):
    consumer = idle()
    assert consumer._tick_at == IDLE_TICK
    consumer._control.wake()
    consumer._round()
    assert consumer._tick_at == TICK
    consumer._tick()
    assert consumer._tick_at == TICK


def test_a_retry_that_waits_keeps_the_ticks_quick(idle):
    consumer, now = idle(), time.time()
    Jobs(consumer._context.database).add("download", headline="later", now=now, not_before=now + 3600)
    consumer._tick()
    assert consumer._tick_at == TICK


def test_no_wait_is_long_enough_to_pass_for_a_stall(idle):
    assert idle("stall_after 0.5s")._tick_at == 0.5
