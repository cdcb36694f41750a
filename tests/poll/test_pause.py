"""A feed's loop, one turn at a time."""

import time

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import load
from sr_poll.operations import control
from sr_poll.poll.feed import Feed
from sr_poll.remote.pool import Pool
from sr_poll.runtime.control import Control
from sr_poll.runtime.routines import Routine, run_here
from sr_poll.runtime.shared import Shared
from sr_poll.store.database import Database
from sr_poll.store.record import Record
from tests.rig.commands import poller, put


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_file_that_was_settling_waits_for_resume(source):
    put(source.root, "f", age=None)
    config = load("poll", poller(source, None, "sleep 1h", "settle 1h", "settle_max 1h").name)
    with Pool(Credentials()) as pool, Database(config.state_file) as database:
        feed = Feed(config, pool, Credentials(), Control(), Shared(), routine := Routine("feed"))
        run_here(feed._see_to_what_is_due(), routine.woken)
        settling = feed._source._scan.settling
        settling._settle, settling._due[source.path] = 0, time.monotonic()  # its hour is up
        for seconds, is_recorded in ((None, False), (0, True)):
            control.pause(config, seconds)
            assert run_here(feed._see_to_what_is_due(), routine.woken) > 0
            assert bool(Record(database).look_up(source.path, ["f"])) == is_recorded
