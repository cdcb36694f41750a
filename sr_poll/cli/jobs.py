"""jobs, retry, drop, add, send and reset."""

import re

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, say
from sr_poll.config.model import Config
from sr_poll.errors import ConfigError, Error
from sr_poll.operations import jobs as operations
from sr_poll.operations.jobs import job_as_json
from sr_poll.operations.words import moment
from sr_poll.store.jobs import STATUSES, Job

LIMIT = 50
PARAMETER = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def jobs(call: Call) -> int:
    ids = _ids(call)
    for feed in _feeds(call):
        _show(call, feed, ids[0]) if ids else _list(call, feed)
    return 0


def retry(call: Call) -> int:
    ids = _ids(call)
    return max(_report(call, feed, operations.retry(feed, ids)) for feed in _feeds(call))


def drop(call: Call) -> int:
    ids = _ids(call)
    if bool(ids) == ("failed" in call.options):
        raise ConfigError(f"usage: {call.command} drop CONFIG ID..., or {call.command} drop CONFIG --failed")
    return max(_report(call, feed, operations.drop(feed, ids)) for feed in _feeds(call))


def add(call: Call) -> int:
    step, *words = call.words[1:]
    file = words.pop(0) if words and not PARAMETER.fullmatch(words[0]) else None
    params = {}
    for word in words:
        if not (found := PARAMETER.fullmatch(word)):
            raise ConfigError(f"{word!r} is not KEY=VALUE; a job has at most one FILE, which comes first")
        params[found[1]] = found[2]
    say(str(operations.add(call.config(), step, file, params)))
    return 0


def send(call: Call) -> int:
    status = 0
    for outcome in operations.send(call.config(), call.words[1:]):
        if isinstance(outcome, str):
            say(outcome)
        else:
            complain(f"{call.command}: {outcome}")
            status = 1
    return status


def reset(call: Call) -> int:
    _, step, *file = call.words
    if file:
        say(f"{step} will run again on {operations.reset(call.config(), step, file[0])}")
    else:
        id = _number(step, "reset takes STEP FILE, or else a job's ID, which")
        say(operations.reset_job(call.config(), id))
    return 0


def _ids(call: Call) -> list[int]:
    return [_number(word, "a job's ID") for word in call.words[1:]]


def _feeds(call: Call) -> tuple[Config, ...]:
    feeds = call.members()
    if feeds[1:] and call.words[1:]:
        names = ", ".join(feed.feed for feed in feeds)
        raise ConfigError(f"each feed numbers its own jobs; add --feed with one of: {names}")
    return feeds


def _report(call: Call, feed: Config, done: operations.JobsChanged) -> int:
    whose = f"{call.shown(feed.label)}: " if feed.feed else f"{call.words[0]}: " if call.targets[1:] else ""
    for reason in done.refused:
        complain(whose + reason)
    say(whose + done.text)
    return int(bool(done.refused))


def _list(call: Call, feed: Config) -> None:
    status, name = call.options.get("status"), call.options.get("file")
    if status not in (None, *STATUSES):
        raise ConfigError(f"--status is one of {', '.join(STATUSES)}")
    limit = _number(call.options.get("limit", str(LIMIT)), "--limit")
    found, counts = operations.find(feed, status, call.options.get("step"), name, limit or None)
    found.reverse()
    if call.json:
        print_json(job_as_json(call.program, job) | ({"feed": feed.feed} if feed.feed else {}) for job in found)
        return
    if found:
        rows = ((job.id, job.status, moment(job.added), job.attempts, _summary(job)) for job in found)
        print_table(("ID", "STATUS", "ADDED", "FAILURES", "JOB"), rows)
    cut = f"; the newest {limit} that match are shown (--limit 0 for all)" if found and len(found) == limit else ""
    whose = f"{call.shown(feed.label)}: " if feed.feed else ""
    say(whose + ", ".join(f"{number} {name}" for name, number in counts.items()) + cut)


def _show(call: Call, feed: Config, id: int) -> None:
    if not (found := operations.with_log(feed, id)):
        raise Error(f"there is no job {id}")
    job, log = found
    if call.json:
        print_json([job_as_json(call.program, job, log)])
        return
    for name, value in job_as_json(call.program, job).items():
        if value not in (None, {}) and name != "error":
            say(f"{name + ':':<12}{value}")
    for line in log:
        first, *rest = line.text.split("\n")
        say(f"{moment(line.at)}  {line.event:<10}{first}".rstrip())
        for text in rest:
            say(f"{'':<32}{text}")


def _summary(job: Job) -> str:
    return f"{job.headline}: {job.gist}" if job.error else job.headline


def _number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ConfigError(f"{what} must be a whole number, not {text!r}")
    return int(text)
