"""The job queues: showing jobs, sending them round again, giving them up, and giving work to a stage."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.redaction import HIDDEN
from sr_poll.errors import ConfigError
from sr_poll.operations.control import changing
from sr_poll.operations.status import StateOwner, reading
from sr_poll.operations.words import moment
from sr_poll.store.items import THEN, real_path
from sr_poll.store.jobs import DROPPED, Job, Jobs, LogLine

SECRET_NAME = re.compile("passw|passphrase|secret|token|api.?key", re.IGNORECASE)


class JobsChanged(NamedTuple):
    total: int
    refused: dict[int, str | None]  # the status of each job that it does not apply to; None if there is no such job


def find(
    feed: StateOwner, status: str | None, step: str | None = None, file: str | None = None, limit: int | None = None
) -> tuple[list[Job], dict[str, int]]:
    """The newest that fit, and how many there are of each status in all."""
    if file and "/" in file and PROGRAMS[feed.program].processes:
        file = real_path(file)
    with reading(feed) as database:
        return Jobs(database).find(status, step, file, limit), Jobs(database).counts()


def newest_of_each(feed: StateOwner, statuses: Sequence[str], limit: int) -> tuple[list[Job], dict[str, int]]:
    """As `find`, but many of one status do not hide those of another."""
    with reading(feed) as database:
        queue = Jobs(database)
        return [job for status in statuses for job in queue.find(status, limit=limit)], queue.counts()


def with_log(feed: StateOwner, id: int) -> tuple[Job, list[LogLine]] | None:
    with reading(feed) as database:
        job = Jobs(database).get(id)
        return (job, Jobs(database).log(id)) if job else None


def retry(feed: StateOwner, ids: Sequence[int] = ()) -> JobsChanged:
    """These failed jobs, or else all."""
    with changing(feed) as database, database.transaction():
        queue = Jobs(database)
        refused = _not_in(queue, ids, "failed")
        return JobsChanged(queue.retry(ids or None, time.time()), refused)


def drop(feed: StateOwner, ids: Sequence[int] = ()) -> JobsChanged:
    """These failed or pending jobs, or else all that failed."""
    with changing(feed) as database, database.transaction():
        queue = Jobs(database)
        refused = _not_in(queue, ids, "failed", "pending")
        chosen = set(ids or (job.id for job in queue.find("failed", limit=None))) - refused.keys()
        for id in chosen:
            queue.drop(id, DROPPED) if PROGRAMS[feed.program].processes else queue.supersede(id, time.time(), DROPPED)
        return JobsChanged(len(chosen), refused)


def _not_in(queue: Jobs, ids: Sequence[int], *statuses: str) -> dict[int, str | None]:
    found = {id: job.status if (job := queue.get(id)) else None for id in ids}
    return {id: status for id, status in found.items() if status not in statuses}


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
    params = job.params if PROGRAMS[program].processes else {}
    return {name: HIDDEN if SECRET_NAME.search(name) else value for name, value in params.items() if name != THEN}


def job_as_json(program: str, job: Job, log: list[LogLine] | None = None) -> dict[str, Any]:
    times = {"added": moment(job.added), "not_before": moment(job.not_before or None)}
    lines = {} if log is None else {"log": [line._asdict() | {"at": moment(line.at)} for line in log]}
    return job._asdict() | {"params": shown_params(program, job)} | times | lines
