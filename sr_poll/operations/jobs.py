"""The job queues: showing jobs, sending them round again, giving them up, and giving work to a stage."""

import heapq
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any, NamedTuple

from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.redaction import HIDDEN
from sr_poll.errors import ConfigError
from sr_poll.operations.control import changing
from sr_poll.operations.status import StateOwner, Summary, reading
from sr_poll.operations.words import count, moment
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.items import RUN, THEN, real_path
from sr_poll.store.jobs import DROPPED, Job, Jobs, LogLine
from sr_poll.store.waiting import Waiting
from sr_poll.system.plugin_faults import forget_faults

SECRET_NAME = re.compile("passw|passphrase|secret|token|api.?key", re.IGNORECASE)


class JobsChanged(NamedTuple):
    text: str
    refused: list[str]  # why not, for each job that it does not apply to


def find(
    feed: StateOwner, status: str | None, step: str | None = None, file: str | None = None, limit: int | None = None
) -> tuple[list[Job], dict[str, int]]:
    """The newest that fit, and how many there are of each status in all."""
    if file and "/" in file and PROGRAMS[feed.program].processes:
        file = real_path(file)
    with reading(feed) as database:
        return Jobs(database).find(status, step, file, limit), Jobs(database).counts()


def job_counts(feed: StateOwner) -> dict[str, int]:
    with reading(feed) as database:
        return Jobs(database).counts()


def between(feeds: Sequence[Summary], status: str, first: int, end: int) -> list[tuple[Summary, Job]]:
    """A slice of these feeds' jobs of one status, newest first."""
    with ExitStack() as opened:
        queues = [Jobs(opened.enter_context(reading(feed))) for feed in feeds]
        lines = [[(*key, place) for key in queue.newest(status, end)] for place, queue in enumerate(queues)]
        chosen = islice(heapq.merge(*lines, reverse=True), first, end)
        return [(feeds[place], job) for _, id, place in chosen if (job := queues[place].get(id))]


def with_log(feed: StateOwner, id: int) -> tuple[Job, list[LogLine]] | None:
    with reading(feed) as database:
        job = Jobs(database).get(id)
        return (job, Jobs(database).log(id)) if job else None


def obstacle(feed: StateOwner, job: Job) -> str | None:
    """Why a job that has ended cannot run again."""
    with reading(feed) as database:
        return _obstacle(feed, database, job)


def any_waits_after_a_try(feed: StateOwner) -> bool:
    with reading(feed) as database:
        return Jobs(database).any_waits_after_a_try()


def retry(feed: StateOwner, ids: Sequence[int] = ()) -> JobsChanged:
    """These failed or waiting jobs, or else all that failed or wait for another try."""
    with changing(feed) as database:
        forget_faults(database.path.parent)
        queue, now = Jobs(database), time.time()
        chosen, refused = _failed_or_pending(queue, ids)
        able = []
        for job in chosen:  # in no transaction, as this looks at files
            if reason := _obstacle(feed, database, job):
                refused.append(f"job {job.id} cannot run again: {reason}; `drop` it")
            else:
                able.append(job.id)
        with database.transaction():
            waiting, failed = queue.try_now(able if ids else None, now), queue.retry(able, now)
            in_line = 0
            if PROGRAMS[feed.program].sends:  # it then tries its customer, whatever the back-off
                Facts(database).add(Fact.PASSES_ASKED, 1)
                in_line = 0 if ids else Waiting(database).count()
    said = [f"{count(failed, 'failed job')} queued again"] if failed or not (waiting or in_line) else []
    said += [f"{count(in_line, 'waiting file')} to be tried now"] if in_line else []
    said += [f"{count(waiting, 'waiting job')} to be tried now"] if waiting else []
    return JobsChanged(", ".join(said), refused)


def drop(feed: StateOwner, ids: Sequence[int] = ()) -> JobsChanged:
    """These failed or pending jobs, or else all that failed."""
    with changing(feed) as database, database.transaction():
        queue = Jobs(database)
        chosen, refused = _failed_or_pending(queue, ids)
        for id in (job.id for job in chosen):
            queue.drop(id, DROPPED) if PROGRAMS[feed.program].processes else queue.supersede(id, time.time(), DROPPED)
        return JobsChanged(f"{count(len(chosen), 'job')} dropped", refused)


def _failed_or_pending(queue: Jobs, ids: Sequence[int]) -> tuple[list[Job], list[str]]:
    """Those of these that are, and why each other is refused. With no ids, all that failed."""
    chosen, refused = [] if ids else queue.find("failed", limit=None), []
    for id in dict.fromkeys(ids):
        if (job := queue.get(id)) and job.status in ("failed", "pending"):
            chosen.append(job)
        else:
            refused.append(f"job {id} is {job.status}" if job else f"there is no job {id}")
    return chosen, refused


def _obstacle(feed: StateOwner, database: Database, job: Job) -> str | None:
    if not (PROGRAMS[feed.program].processes and job.status in ("failed", "done")):
        return None
    from sr_poll.work import rerun

    return rerun.obstacle(database, job)


def add(config: Config, step: str, file: str | None, params: dict[str, Any]) -> int:
    """Returns the job's id."""
    from sr_poll.work.intake import Intake

    with closing(Intake(config)) as intake:
        return intake.add(step, file, params)


def reset(config: Config, step: str, file: str) -> str:
    """Run a step again on a file. Returns its path."""
    from sr_poll.work.intake import Intake

    with closing(Intake(config)) as intake:
        return intake.reset(step, file)


def reset_job(config: Config, id: int) -> str:
    """Returns what will happen."""
    from sr_poll.work.intake import Intake

    with closing(Intake(config)) as intake:
        job = intake.reset_job(id)
    return f"{job.step} will run again" + (f" on {job.file}" if job.file else "")


def send(config: Config, files: Iterable[str]) -> Iterator[str | Exception]:
    """For each file in turn, where it now is or why it could not go."""
    from sr_poll.lease import PATIENCE
    from sr_poll.watch.stamps import look
    from sr_poll.work.claims import Claims
    from sr_poll.work.move import NotMoved, hand_over
    from sr_poll.work.stage import Stage

    stage, settings = Stage(config), config.settings
    if not settings.watch:
        raise ConfigError(f"{config.name} watches no directory to send files to; `add` queues a job where a file is")
    directory = os.path.realpath(settings.watch[0])
    with closing(Claims(settings.lease)) as claims:
        for path in map(real_path, files):
            try:
                stamp = look(path)
                if stamp is None:
                    raise NotMoved(f"{path} is missing, or is not a regular file")
                if stamp.is_directory and not settings.directories:
                    raise NotMoved(f"{path} is a directory, and this stage does not have `directories: true`")
                if stage.ignores(path):
                    raise NotMoved(f"{path} has the name of a temporary file, which no stage takes")
                yield hand_over(path, directory, os.path.basename(path), claims, patience=PATIENCE)
            except (NotMoved, OSError) as error:
                yield error


def shown_params(program: str, job: Job) -> dict[str, Any]:
    """A subscriber's job holds its whole message, and that may hold a password."""
    params = dict(job.params) if PROGRAMS[program].processes else {}
    if RUN in params:
        params["files"] = [path for path, _ in params.pop(RUN)]
    return {name: HIDDEN if SECRET_NAME.search(name) else value for name, value in params.items() if name != THEN}


def job_as_json(program: str, job: Job, log: list[LogLine] | None = None) -> dict[str, Any]:
    times = {"added": moment(job.added), "not_before": moment(job.not_before or None)}
    lines = {} if log is None else {"log": [line._asdict() | {"at": moment(line.at)} for line in log]}
    return job._asdict() | {"params": shown_params(program, job)} | times | lines
