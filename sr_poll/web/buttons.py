"""What the page's buttons do. Each returns a line for the operator, or raises an Error."""

from collections.abc import Callable

from sr_poll.config.load import load
from sr_poll.errors import Error, StateError
from sr_poll.model import HOUR
from sr_poll.operations import control, jobs
from sr_poll.operations.status import Summary
from sr_poll.operations.words import moment
from sr_poll.store.fact_names import AWAY
from sr_poll.store.jobs import Job

REASONS_SHOWN = 3


def for_feed(feed: Summary) -> dict[str, Callable[[Summary], str]]:
    """Those that apply now. The page shows these and accepts no other."""
    scans, running, paused = feed.traits.scans, feed.pid is not None, feed.paused_until is not None
    pauses = scans or feed.traits.sends
    buttons = (
        ("now", _poll_now, scans and running and not paused),
        ("pause-hour", lambda feed: _pause(feed, HOUR), pauses and running and not paused),
        ("pause", lambda feed: _pause(feed, None), pauses and running and not paused),
        ("resume", _resume, pauses and paused),
        ("retry", lambda feed: _outcome(jobs.retry(feed)), feed.traits.has_jobs and (feed.failed or _any_waits(feed))),
        ("try-now", lambda feed: _outcome(jobs.retry(feed)), running and not paused and _is_away(feed)),
        ("drop", lambda feed: _outcome(jobs.drop(feed)), feed.traits.has_jobs and feed.failed),
        # Named with their number, so that a stale page cannot release more than it shows.
        (f"confirm-{feed.held_deletions}", control.confirm_deletions, feed.held_deletions),
        (f"dismiss-{feed.held_deletions}", control.dismiss_deletions, feed.held_deletions),
        ("stop", _stop, running),
    )
    return {name: press for name, press, applies in buttons if applies}


def for_job(feed: Summary, job: Job, obstacle: str | None) -> dict[str, Callable[[Summary], str]]:
    """`obstacle` is why it cannot run again."""
    failed, waits = job.status == "failed", job.status == "pending" and job.not_before
    has_ended = feed.traits.processes and job.status in ("done", "failed")
    buttons = (
        ("retry", lambda feed: _outcome(jobs.retry(feed, [job.id])), (failed or waits) and not obstacle),
        ("reset", lambda feed: _reset(feed, job), has_ended and not obstacle),
        ("drop", lambda feed: _outcome(jobs.drop(feed, [job.id])), failed or job.status == "pending"),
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


def _is_away(feed: Summary) -> bool:
    return any(trouble.topic == AWAY for trouble in feed.troubles)


def _any_waits(feed: Summary) -> bool:
    try:
        return bool(feed.backlog) and jobs.any_waits_after_a_try(feed)
    except StateError:
        return False


def _outcome(done: jobs.JobsChanged) -> str:
    if not done.refused:
        return done.text
    more = [f"And {len(done.refused) - REASONS_SHOWN:,} more"] if done.refused[REASONS_SHOWN:] else []
    raise Error(". ".join([f"{done.text}, but {done.refused[0]}", *done.refused[1:REASONS_SHOWN], *more]))


def _reset(feed: Summary, job: Job) -> str:
    return jobs.reset_job(load(feed.program, control.pidfile(feed).notes().get("config", feed.name)), job.id)
