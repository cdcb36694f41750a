"""Sends the alerts of services that are not running, and so cannot. Any running one starts this for them."""

import sys
from contextlib import suppress

from sr_poll.config.load import as_last_run
from sr_poll.errors import Error
from sr_poll.operations.status import QUEUE_GONE, WAITING, summaries
from sr_poll.runtime.health import from_outside
from sr_poll.runtime.watchdog import NOT_RUNNING
from sr_poll.system.marks import DIED, Marks


def alert_for(program: str, name: str) -> None:
    failing = {each.feed: each for each in summaries(program, name) if not each.pid and each.health == "failing"}
    config = as_last_run(program, name) if failing else None
    for member in (each for each in config.members if each.feed in failing) if config else ():
        troubles = failing[member.feed].troubles
        with from_outside(member) as health:
            health.tell(NOT_RUNNING, "; ".join(each.text for each in troubles if each.topic in (WAITING, QUEUE_GONE)))
            health.review()
        if any(each.topic == DIED for each in troubles):
            Marks(member.state_dir).note_death_told()


if __name__ == "__main__":
    for label in sys.argv[1:]:
        with suppress(Error):
            alert_for(*label.split("/"))
