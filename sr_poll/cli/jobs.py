"""Showing the job queue, and sending jobs round again or giving them up."""

import signal
import time

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, say
from sr_poll.config.programs import PROGRAMS
from sr_poll.errors import ConfigError, Error
from sr_poll.operations.jobs import job_as_json
from sr_poll.operations.words import moment
from sr_poll.store.database import Database
from sr_poll.store.items import real_path
from sr_poll.store.jobs import DROPPED, STATUSES, Job, Jobs
from sr_poll.system.pidfile import Pidfile

LIMIT = 50


def jobs(call: Call) -> int:
    with Database(call.config().state_file, read_only=True) as database:
        if call.words[1:]:
            _show(Jobs(database), _number(call.words[1], "a job's ID"), call)
        else:
            _list(Jobs(database), call)
    return 0


def retry(call: Call) -> int:
    ids = [_number(word, "a job's ID") for word in call.words[1:]]
    config = call.config()
    with Database(config.state_file) as database, database.transaction():
        queue = Jobs(database)
        found = {id: queue.get(id) for id in ids}
        refused = {id: job for id, job in found.items() if job is None or job.status != "failed"}
        count = queue.retry(ids or None, time.time())
    Pidfile(config.state_dir).signal(signal.SIGUSR1)
    for id, job in refused.items():
        complain(f"job {id} is {job.status}, not failed" if job else f"there is no job {id}")
    say(f"{count} failed {'job' if count == 1 else 'jobs'} queued again")
    return 1 if refused else 0


def drop(call: Call) -> int:
    ids = [_number(word, "a job's ID") for word in call.words[1:]]
    if bool(ids) == ("failed" in call.options):
        raise ConfigError(f"usage: sr_{call.program} drop CONFIG ID..., or sr_{call.program} drop CONFIG --failed")
    config = call.config()
    with Database(config.state_file) as database, database.transaction():
        queue = Jobs(database)
        found = {id: queue.get(id) for id in ids} or {job.id: job for job in queue.find("failed", limit=None)}
        refused = {id: job for id, job in found.items() if job is None or job.status not in ("failed", "pending")}
        for id in found.keys() - refused.keys():
            queue.drop(id) if config.traits.processes else queue.supersede(id, time.time(), DROPPED)
    Pidfile(config.state_dir).signal(signal.SIGUSR1)
    for id, job in refused.items():
        complain(f"job {id} is {job.status}" if job else f"there is no job {id}")
    count = len(found) - len(refused)
    say(f"{count} {'job' if count == 1 else 'jobs'} dropped")
    return 1 if refused else 0


def _list(queue: Jobs, call: Call) -> None:
    status, name = call.options.get("status"), call.options.get("file")
    if status not in (None, *STATUSES):
        raise ConfigError(f"--status is one of {', '.join(STATUSES)}")
    if name and "/" in name and PROGRAMS[call.program].processes:
        name = real_path(name)
    limit = _number(call.options.get("limit", str(LIMIT)), "--limit")
    found = queue.find(status, call.options.get("step"), name, limit or None)[::-1]
    if call.json:
        print_json(job_as_json(call.program, job) for job in found)
        return
    if found:
        rows = ((job.id, job.status, moment(job.added), job.attempts, _summary(job)) for job in found)
        print_table(("ID", "STATUS", "ADDED", "FAILURES", "JOB"), rows)
    cut = f"; the newest {limit} that match are shown (--limit 0 for all)" if found and len(found) == limit else ""
    say(", ".join(f"{count} {name}" for name, count in queue.counts().items()) + cut)


def _show(queue: Jobs, id: int, call: Call) -> None:
    if not (job := queue.get(id)):
        raise Error(f"there is no job {id}")
    log = queue.log(id)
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
    return f"{job.headline}: {job.error.splitlines()[0]}" if job.error else job.headline


def _number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ConfigError(f"{what} must be a whole number, not {text!r}")
    return int(text)
