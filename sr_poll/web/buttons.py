"""What the page's buttons do. Each returns a line for the operator, or raises an Error."""

from collections.abc import Callable

from sr_poll.config.load import load
from sr_poll.model import HOUR
from sr_poll.operations import control, jobs
from sr_poll.operations.status import Summary
from sr_poll.operations.words import count, moment
from sr_poll.store.items import MOVE
from sr_poll.store.jobs import Job


def for_feed(feed: Summary) -> dict[str, Callable[[Summary], str]]:
    """Those that apply now. The page shows these and accepts no other."""
    polls, running, paused = feed.traits.polls, feed.pid is not None, feed.paused_until is not None
    buttons = (
        ("now", _poll_now, polls and running and not paused),
        ("pause-hour", lambda feed: _pause(feed, HOUR), polls and running and not paused),
        ("pause", lambda feed: _pause(feed, None), polls and running and not paused),
        ("resume", _resume, polls and paused),
        ("retry", lambda feed: _retry(feed, []), feed.traits.has_jobs and feed.failed),
        ("stop", _stop, running),
    )
    return {name: press for name, press, applies in buttons if applies}


def for_job(feed: Summary, job: Job) -> dict[str, Callable[[Summary], str]]:
    is_step = feed.traits.processes and job.file and job.step != MOVE
    buttons = (
        ("retry", lambda feed: _retry(feed, [job.id]), job.status == "failed"),
        ("reset", lambda feed: _reset(feed, job), is_step and job.status in ("done", "failed")),
    )
    return {name: press for name, press, applies in buttons if applies}


def _poll_now(feed: Summary) -> str:
    control.poll_now(feed)
    return "polling now"


def _pause(feed: Summary, seconds: float | None) -> str:
    until = control.pause(feed, seconds)
    return f"paused until {moment(until) if seconds else 'it is resumed'}"


def _resume(feed: Summary) -> str:
    control.resume(feed)
    return "resumed"


def _stop(feed: Summary) -> str:
    return "finishing what is in flight, then stopping" if control.ask_to_stop(feed) else "not running"


def _retry(feed: Summary, ids: list[int]) -> str:
    return f"{count(jobs.retry(feed, ids).total, 'failed job')} queued again"


def _reset(feed: Summary, job: Job) -> str:
    config = load(feed.program, control.pidfile(feed).notes().get("config", feed.name))
    return f"{job.step} will run again on {jobs.reset(config, job.step, job.file or '')}"
