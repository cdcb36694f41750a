"""A job as it may be shown."""

import re
from typing import Any

from sr_poll.config.programs import PROGRAMS
from sr_poll.operations.redaction import HIDDEN
from sr_poll.operations.words import moment
from sr_poll.store.items import THEN
from sr_poll.store.jobs import Job, LogLine

SECRET_NAME = re.compile("passw|passphrase|secret|token|api.?key", re.IGNORECASE)


def shown_params(program: str, job: Job) -> dict[str, Any]:
    """A subscriber's job holds its whole message, and that may hold a password."""
    params = job.params if PROGRAMS[program].processes else {}
    return {name: HIDDEN if SECRET_NAME.search(name) else value for name, value in params.items() if name != THEN}


def job_as_json(program: str, job: Job, log: list[LogLine] | None = None) -> dict[str, Any]:
    times = {"added": moment(job.added), "not_before": moment(job.not_before or None)}
    lines = {} if log is None else {"log": [line._asdict() | {"at": moment(line.at)} for line in log]}
    return job._asdict() | {"params": shown_params(program, job)} | times | lines
