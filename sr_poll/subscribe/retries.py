"""Failed messages, kept as jobs so that they outlive us and hold up nothing."""

import base64
import errno
import logging
import time

from sr_poll import backoff
from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, Error, Postponed, Unreachable
from sr_poll.health import Health
from sr_poll.store.jobs import Job, Jobs
from sr_poll.subscribe.task import UNREAD, Task
from sr_poll.wire import dump_message, load_message

log = logging.getLogger(__name__)

STEP = "download"
DISK = "the local disk"
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EIO)
PROBE_EVERY = 2.0
ALARMING_ATTEMPTS = 3


class Retries:
    """Jobs that wait for the same thing, a server or the disk, form a group.

    One of each group is tried every few seconds, and all go as soon as one works.
    """

    def __init__(self, config: Config, jobs: Jobs, health: Health) -> None:
        self._config, self._jobs, self._health = config, jobs, health
        self._probe_at = 0.0
        self._groups: set[str] = set()
        self._troubled: set[str] = set()

    def look_around(self, now: float, probe: bool) -> None:
        if time.monotonic() < self._probe_at:
            return
        self._probe_at = time.monotonic() + PROBE_EVERY
        self._groups = set(self._jobs.groups())
        self._troubled = {topic for topic in self._health.topics() if topic.startswith(f"{STEP} ")}
        counts = self._jobs.counts()
        if counts["running"]:
            self._jobs.recover(now)
        for group in self._groups if probe else ():
            self._jobs.hasten(now, group, 1)
        if counts["pending"] and (due := self._jobs.next_due()) and due > now + 2 * self._config.settings.retry_ttl:
            self._jobs.hasten(now)  # the clock has been set back

    def due(self, now: float, most: int) -> list[Task]:
        due = self._jobs.next_due()
        return [] if due is None or due > now or most <= 0 else [_task(job) for job in self._jobs.take(now, most)]

    def park(self, task: Task, now: float) -> None:
        """Make a running download durable, so that its message can be acknowledged."""
        task.job = self._add(task, now, status="running")

    def succeeded(self, task: Task, now: float) -> None:
        if task.job is not None:
            self._jobs.complete(task.job, now, task.stored or task.outcome or "not taken")
        if (self._groups or self._troubled) and task.code == 201:
            for group in (task.server, DISK):
                if group in self._groups:
                    self._groups.discard(group)
                    self._jobs.hasten(now, group)
            for topic in self._troubled & {f"{STEP} {what}" for what in (task.server, DISK, "messages")}:
                self._troubled.discard(topic)
                self._health.fine(topic)

    def failed(self, task: Task, now: float) -> None:
        error, url, settings = task.error, task.announcement.url, self._config.settings
        assert error
        if isinstance(error, Postponed):
            return self._later(task, now, error.seconds, f"postponed by {error}", counts=False)
        if not isinstance(error, Error | OSError):
            log.error("%s: %s", self._config.label, url, exc_info=error)
        reason = str(error) or type(error).__name__
        group = _group_of(task)
        attempts = task.attempts + 1
        # An outage is not the file's fault, so it never uses up the file's time.
        if _is_hopeless(error) or (
            not group and attempts >= ALARMING_ATTEMPTS and now - task.received > settings.retry_ttl
        ):
            self._set_aside(task, now, reason)
            return self._trouble("messages", f"set aside {url}: {reason}; see `jobs` and `retry`")
        self._later(task, now, backoff.FILE.delay(attempts + (4 if group else 0)), reason, group=group)
        if group:
            self._groups.add(group)
            return self._trouble(
                group, f"cannot write to {DISK}: {error.strerror}" if isinstance(error, OSError) else reason
            )
        if attempts >= ALARMING_ATTEMPTS:
            return self._trouble(task.server, f"cannot download {url}: {reason}")
        return log.warning("%s: will try %s again: %s", self._config.label, url, reason)

    def _later(
        self, task: Task, now: float, delay: float, reason: str, counts: bool = True, group: str | None = None
    ) -> None:
        if task.job is None:
            self._add(task, now, not_before=now + delay, error=reason if counts else None, group=group)
        else:
            self._jobs.requeue(task.job, now, now + delay, reason, counts=counts, group=group)

    def _set_aside(self, task: Task, now: float, reason: str) -> None:
        if task.job is None:
            self._add(task, now, status="failed", error=reason)
        else:
            self._jobs.fail(task.job, now, reason)

    def _add(
        self,
        task: Task,
        now: float,
        status: str = "pending",
        not_before: float = 0,
        error: str | None = None,
        group: str | None = None,
    ) -> int:
        url = None if task.announcement is UNREAD else task.announcement.url
        return self._jobs.add(
            STEP,
            file=url,
            params={"message": base64.b64encode(dump_message(task.message)).decode()},
            headline=url or f"a message on {task.message.topic}",
            now=now,
            not_before=not_before,
            status=status,
            error=error,
            group=group,
            ordered=False,
        )

    def _trouble(self, what: str, text: str) -> None:
        self._troubled.add(f"{STEP} {what}")
        self._health.failing(f"{STEP} {what}", text)


def _task(job: Job) -> Task:
    message = load_message(base64.b64decode(job.params["message"]))
    return Task(message, job.added, job=job.id, attempts=job.attempts, again=True)


def _group_of(task: Task) -> str | None:
    if isinstance(task.error, Unreachable):
        return task.server
    return DISK if isinstance(task.error, OSError) and task.error.errno in DISK_ERRORS else None


def _is_hopeless(error: Exception) -> bool:
    return isinstance(error, BadMessage) or (isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG)
