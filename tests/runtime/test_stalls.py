"""A thread that has died is noticed from outside."""

import threading

import pytest

from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.runtime.shared import Shared
from sr_poll.store.journal import Journal
from tests.rig.processes import wait_until


@pytest.mark.parametrize("kind", ["thread", "routine"])
def test_a_thread_that_has_died_is_failing_and_one_that_lives_is_not(config, kind):
    end, control = threading.Event(), Control()

    def steps():
        while not end.is_set():
            yield 0.01

    if kind == "routine":
        (runner := Shared().routine("feed")).start(steps())
    else:
        (runner := threading.Thread(target=end.wait, daemon=True)).start()
    with Context(config("stall_after 0.01s", "timeout 1h"), control) as context:

        def troubles():
            for look in list(control.watched):
                look()
            return [trouble.text for trouble in Journal(context.database).troubles()]

        context.watchdog.watch("the feed", routine=runner)
        assert troubles() == [] and not end.wait(0.05) and troubles() == []
        end.set()
        assert wait_until(troubles) == ["the feed has died; `restart` it"]
