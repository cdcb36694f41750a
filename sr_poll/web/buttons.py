"""What the page's buttons do. Each returns a line for the operator, or raises an Error."""

import signal
import time
from collections.abc import Callable
from contextlib import closing

from sr_poll.config.programs import PROGRAMS
from sr_poll.model import HOUR
from sr_poll.operations import control
from sr_poll.operations.status import Summary
from sr_poll.operations.words import moment
from sr_poll.store.database import Database
from sr_poll.store.items import MOVE
from sr_poll.store.jobs import Job, Jobs
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile


def for_feed(feed: Summary) -> dict[str, Callable[[Summary], str]]:
    """Those that apply now. The page shows these and accepts no other."""
    polls, running, paused = PROGRAMS[feed.program].polls, feed.pid is not None, feed.paused_until is not None
    buttons = (
        ("now", _poll_now, polls and running and not paused),
        ("pause-hour", lambda feed: _pause(feed, HOUR), polls and running and not paused),
        ("pause", lambda feed: _pause(feed, None), polls and running and not paused),
        ("resume", _resume, polls and paused),
        ("retry", lambda feed: _retry(feed, None), not polls and feed.failed),
        ("stop", _stop, running),
    )
    return {name: press for name, press, applies in buttons if applies}


def for_job(feed: Summary, job: Job) -> dict[str, Callable[[Summary], str]]:
    is_step = PROGRAMS[feed.program].processes and job.file and job.step != MOVE
    buttons = (
        ("retry", lambda feed: _retry(feed, [job.id]), job.status == "failed"),
        ("reset", lambda feed: _reset(feed, job), is_step and job.status in ("done", "failed")),
    )
    return {name: press for name, press, applies in buttons if applies}


def _poll_now(feed: Summary) -> str:
    control.poll_now(feed.name, feed.feed)
    return "polling now"


def _pause(feed: Summary, seconds: float | None) -> str:
    until = control.pause(feed.name, feed.feed, seconds)
    return f"paused until {moment(until) if seconds else 'it is resumed'}"


def _resume(feed: Summary) -> str:
    control.pause(feed.name, feed.feed, 0)
    return "resumed"


def _stop(feed: Summary) -> str:
    return "finishing what is in flight, then stopping" if _pidfile(feed).signal(signal.SIGTERM) else "not running"


def _retry(feed: Summary, ids: list[int] | None) -> str:
    with Database(places.state_file(feed.program, feed.name)) as database:
        count = Jobs(database).retry(ids, time.time())
    _pidfile(feed).signal(signal.SIGUSR1)
    return f"{count} failed {'job' if count == 1 else 'jobs'} queued again"


def _reset(feed: Summary, job: Job) -> str:
    from sr_poll.config.load import load
    from sr_poll.work.intake import Intake

    config = load("work", _pidfile(feed).notes().get("config", feed.name))
    with closing(Intake(config)) as intake:
        return f"{job.step} will run again on {intake.reset(job.step, job.file or '')}"


def _pidfile(feed: Summary) -> Pidfile:
    return Pidfile(places.state_dir(feed.program, feed.name))
