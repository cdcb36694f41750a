"""Failed messages, kept as jobs so that they outlive us and hold up nothing."""

import base64
import errno
import logging
import time

from sr_poll import backoff
from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, Error, Postponed, Unreachable
from sr_poll.health import Health
from sr_poll.model import DAY
from sr_poll.store.jobs import Job, Jobs
from sr_poll.subscribe.task import UNREAD, Task
from sr_poll.wire import dump_message, load_message

log = logging.getLogger(__name__)

STEP = "download"
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
PROBE_EVERY = 2.0
ALARMING_ATTEMPTS = 3


class Retries:
    """Jobs that wait for the same thing, a server or a directory's disk, form a group.

    One of each group is tried every few seconds, and all go as soon as one works.
    """

    def __init__(self, config: Config, jobs: Jobs, health: Health) -> None:
        self._config, self._jobs, self._health = config, jobs, health
        self._probe_at, self._clock_lead = 0.0, time.time() - time.monotonic()
        self._groups: set[str] = set()
        self._troubled: set[str] = set()

    def look_around(self, now: float, probe: bool) -> None:
        if time.monotonic() < self._probe_at:
            return
        self._probe_at = time.monotonic() + PROBE_EVERY
        self._groups = set(self._jobs.groups())
        self._troubled = {topic for topic in self._health.topics() if topic.startswith(f"{STEP} ")}
        if self._jobs.counts()["running"]:
            self._jobs.recover(now)
        for group in self._groups if probe else ():
            self._jobs.hasten(now, group, 1)
        if self._clock_went_back(now):
            self._jobs.hasten(now)

    def _clock_went_back(self, now: float) -> bool:
        before, self._clock_lead = self._clock_lead, time.time() - time.monotonic()
        far_off = now + max(2 * self._config.settings.retry_ttl, DAY)  # a step made while we were stopped
        return self._clock_lead < before - PROBE_EVERY or (self._jobs.next_due() or 0) > far_off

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
            working = {task.server}
            # That a fresh file fits, or may be written, says little about those that wait.
            if task.job is not None or task.placement.root not in self._groups:
                working.add(task.placement.root)
            for group in working & self._groups:
                self._groups.discard(group)
                self._jobs.hasten(now, group)
            for topic in self._troubled & {f"{STEP} {what}" for what in (*working, "messages")}:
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
        if group:
            return self._wait_for(group, task, now, reason)
        if _is_hopeless(error) or (attempts >= ALARMING_ATTEMPTS and now - task.received > settings.retry_ttl):
            self._set_aside(task, now, reason)
            return self._trouble("messages", f"set aside {url}: {reason}; see `jobs` and `retry`")
        self._later(task, now, backoff.FILE.delay(attempts), reason)
        if attempts == ALARMING_ATTEMPTS:  # only once, or each later try of a vanished file would raise an alert
            return self._trouble(task.server, f"cannot download {url}: {reason}")
        return log.warning("%s: will try %s again: %s", self._config.label, url, reason)

    def _wait_for(self, group: str, task: Task, now: float, reason: str) -> None:
        """An outage is not the file's fault, so it uses up none of the file's tries."""
        delay = min(max(backoff.FILE.delay(5), now - task.received), backoff.FILE.longest)
        self._later(task, now, delay, reason, counts=task.job is None, group=group)
        self._groups.add(group)
        error = task.error
        self._trouble(group, f"cannot write in {group}: {error.strerror}" if isinstance(error, OSError) else reason)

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
    return task.placement.root if isinstance(task.error, OSError) and task.error.errno in DISK_ERRORS else None


def _is_hopeless(error: Exception) -> bool:
    return isinstance(error, BadMessage) or (isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG)
