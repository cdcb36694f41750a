"""Failed messages and follow-ups, kept as jobs so that they outlive us and hold up nothing."""

import base64
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from sr_poll import backoff
from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, Error, Missing, PluginCrashed, Postponed
from sr_poll.identity import identity_of, whole_url
from sr_poll.model import DAY, USUAL_RANK, Announcement, Message
from sr_poll.runtime.health import Health
from sr_poll.runtime.stalls import OPAQUE_TIMES
from sr_poll.store.jobs import ALARMING_ATTEMPTS, MISSING_AT, SENT_AGAIN, Job, Jobs
from sr_poll.subscribe.failure_log import FailureLog
from sr_poll.subscribe.missing import MissingFiles
from sr_poll.subscribe.task import UNREAD, Made, Outage, Task, rank_for
from sr_poll.wire import decode, dump_announcement, dump_message, load_announcement, load_message, without_logins

log = logging.getLogger(__name__)

WAITING_FOR = "download "  # and a group: the topic of its trouble
PROBE_EVERY = 2.0


class Retries:
    """Jobs that wait for the same thing, a server or a directory's disk, form a group.

    One of each group is tried every few seconds, and all go as soon as one works.
    """

    def __init__(
        self, config: Config, jobs: Jobs, health: Health, step: str, line_of: Callable[[Announcement], str]
    ) -> None:
        """`step` is that of the jobs that hold a message. `line_of` is as in `Deliverer`."""
        self._config, self._jobs, self._health, self._step, self._line_of = config, jobs, health, step, line_of
        self._missing, self._log = MissingFiles(jobs), FailureLog(config.label)
        self._probe_at, self._clock_lead = 0.0, time.time() - time.monotonic()
        self._groups: set[str] = set()
        self._probed: dict[str, int] = {}  # the job last tried of each group

    def look_around(self, now: float, probe: bool) -> None:
        if time.monotonic() < self._probe_at:
            return
        self._probe_at = time.monotonic() + PROBE_EVERY
        self._groups = set(self._jobs.groups())
        if self._jobs.counts()["running"]:
            self._jobs.recover(now)
        for group in self._groups if probe else ():
            # In turn, as the oldest may be the one address that always answers 502.
            self._probed[group] = self._jobs.hasten_next(now, group, self._probed.get(group, 0))
        if self._clock_went_back(now):
            self._jobs.hasten(now)
        self._log.sum_up()
        self.review()

    def finish(self) -> None:
        self._log.sum_up(now=True)
        self.review()

    def review(self) -> None:
        """A trouble lasts for as long as the jobs that it is about, whatever else succeeds meanwhile."""
        was_sent_again = self._jobs.any_sent_again()
        count, job = self._jobs.in_trouble()
        if job:
            what = f"set aside {job.headline}" if job.status == "failed" else f"cannot {job.step} {job.file}"
            others = f" ({count - 1} more are failing too)" if count > 1 else ""
            cause = (job.error or "").removeprefix(f"{job.file}: ")
            self._health.failing("jobs", f"{what}: {cause}{others}; see `jobs`, `retry` and `drop`")
        else:
            self._health.tell("jobs", SENT_AGAIN if was_sent_again or self._jobs.any_sent_again() else None)
        # Last, as a job that has just been set aside leaves its group, and that is no recovery.
        for topic in self._health.topics():
            if topic.startswith(WAITING_FOR) and not self._jobs.any_in_group(topic.removeprefix(WAITING_FOR)):
                self._health.fine(topic)

    def _clock_went_back(self, now: float) -> bool:
        before, self._clock_lead = self._clock_lead, time.time() - time.monotonic()
        far_off = now + max(2 * self._config.settings.retry_ttl, DAY)  # a step made while we were stopped
        return self._clock_lead < before - PROBE_EVERY or (self._jobs.next_due() or 0) > far_off

    def due(self, now: float, rooms: Callable[[Sequence[str]], Mapping[str, int]], paced: bool) -> list[Task]:
        """`rooms` says how many to take of each line. Unless `paced`, missing files are like any others."""
        if (due := self._jobs.next_due()) is None or due > now:
            return []
        taken: list[Job] = []
        with self._jobs.transaction():
            lines = self._jobs.due_lines(now)
            for line, room in rooms(lines).items() if lines else ():
                is_slow = paced and line.startswith(MISSING_AT)
                taken += self._missing.take(now, room, line) if is_slow else self._jobs.take(now, room, line)
        return list(map(self._task, taken))

    def park(self, task: Task, now: float) -> None:
        """Make a running task durable, so that its message can be acknowledged."""
        task.job = self._jobs.get(self._add(task, now, status="running"))

    def add(self, task: Task, now: float) -> None:
        """Make a job of a message that has not been tried."""
        self._add(task, now)

    def succeeded(self, task: Task, now: float) -> None:
        if task.job:
            self._jobs.complete(task.job.id, now, task.result.path or task.outcome)
            self._missing.note_found(task.line)
        for group in self._groups.intersection(task.result.working) if self._groups else ():
            self._groups.discard(group)
            self._jobs.hasten(now, group)
        if task.follow_up:
            (step, params, wait), url = task.follow_up, task.announcement.url
            line = self._line_of(task.announcement)
            self._jobs.add(
                step,
                file=url,
                params={"announcement": dump_announcement(task.announcement), **params},
                headline=f"{step} {url}",
                now=now,
                not_before=wait and now + wait,
                ordered=False,
                version=task.version,
                url=whole_url(task.announcement),
                line=line if step == self._step else f"{step} at {line}",
            )

    def supersede(self, delivered: Sequence[Task], now: float) -> None:
        """End the jobs for earlier versions of files that are now at the destination."""
        latest = {task.announcement.url: task for task in delivered}
        for job in self._jobs.unfinished(self._step, latest):
            task = latest[job.file or ""]
            with suppress(BadMessage):
                earlier = decode(message_of(job))
                is_for_that_place = _target_of(_made(job)) == _target_of(task.made)
                if earlier and is_for_that_place and job.added <= task.received and _is_superseded(earlier, task):
                    self._jobs.supersede(job.id, now, f"a later version was stored as {task.result.path}")

    def failed(self, task: Task, now: float) -> None:
        error, url, settings = task.error, task.announcement.url, self._config.settings
        assert error
        if isinstance(error, Postponed):
            # A plugin that keeps putting a file off is in the end like one that keeps failing.
            patience = OPAQUE_TIMES * settings.stall_after
            is_overdue = bool(task.job and task.job.step == self._step) and now - task.received > patience
            reason = f"postponed by {error}" + ", again and again; if that is meant, raise `stall_after`" * is_overdue
            return self._later(task, now, error.seconds, reason, counts=is_overdue)
        if not isinstance(error, Error | OSError):
            log.error("%s: %s", self._config.label, url, exc_info=error)
        reason = str(error) or type(error).__name__
        if task.outage:
            return self._wait_for(task.outage, task, now, reason)
        step, attempts = (task.job.step, task.job.attempts + 1) if task.job else (self._step, 1)
        is_expired = attempts >= ALARMING_ATTEMPTS and now - task.received > settings.retry_ttl
        if is_expired or 0 < settings.retry_count_max < attempts or isinstance(error, BadMessage | PluginCrashed):
            self._set_aside(task, now, reason)
            return self._log.tell(logging.ERROR, task.server, f"set aside the {step} of {url}: {reason}")
        self._later(task, now, backoff.FILE.delay(attempts), reason)
        return self._log.tell(logging.WARNING, task.server, f"will try to {step} {url} again: {reason}")

    def _wait_for(self, outage: Outage, task: Task, now: float, reason: str) -> None:
        """An outage is not the file's fault, so it uses up none of the file's tries."""
        delay = min(max(backoff.FILE.delay(5), now - task.received), backoff.FILE.longest)
        self._later(task, now, delay, reason, counts=task.job is None, group=outage.group)
        self._groups.add(outage.group)
        self._health.failing(WAITING_FOR + outage.group, outage.text)

    def _later(
        self, task: Task, now: float, delay: float, reason: str, counts: bool = True, group: str | None = None
    ) -> None:
        if task.job is None:
            self._add(task, now, not_before=now + delay, error=reason if counts else None, group=group)
        else:
            self._jobs.requeue(task.job.id, now, now + delay, reason, counts=counts, group=group)
            if task.job.step == self._step:
                self._jobs.line_up(task.job.id, *self._line_and_rank(task))

    def _line_and_rank(self, task: Task) -> tuple[str, int]:
        line = self._line_of(task.announcement)
        if isinstance(task.error, Missing):
            return MISSING_AT + line, USUAL_RANK
        return line, rank_for(task.announcement, task.received)

    def _set_aside(self, task: Task, now: float, reason: str) -> None:
        if task.job is None:
            self._add(task, now, status="failed", error=reason)
        else:
            self._jobs.fail(task.job.id, now, reason)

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
        line, rank = self._line_and_rank(task)
        return self._jobs.add(
            self._step,
            file=url,
            params=params_of(task),
            headline=url or f"a message on {task.message.topic}",
            now=now,
            not_before=not_before,
            status=status,
            error=error,
            group=group,
            ordered=False,
            version=task.version or None,
            url=url and whole_url(task.announcement),
            line=line,
            rank=rank,
        )

    def _task(self, job: Job) -> Task:
        if job.step == self._step:
            return Task(message_of(job), job.added, job=job, again=True, line=job.line, made=_made(job))
        file, version = load_announcement(job.params["announcement"]), job.version or ""
        return Task(Message("", "", b""), job.added, job=job, line=job.line, announcement=file, version=version)


def params_of(task: Task) -> dict[str, object]:
    """Those of a job that holds its message."""
    message: object = base64.b64encode(dump_message(without_logins(task.message))).decode()
    return {"message": message} | ({"made": task.made} if task.made else {})


def message_of(job: Job) -> Message:
    return load_message(base64.b64decode(job.params["message"]))


def _made(job: Job) -> Made | None:
    return Made(*job.params["made"]) if "made" in job.params else None


def _target_of(made: Made | None) -> str | None:
    return made.target if made else None


def _is_superseded(earlier: Announcement, task: Task) -> bool:
    is_same_file = earlier.operation == "file" and identity_of(earlier) == task.source
    is_no_later = (earlier.published or 0) <= (task.announcement.published or 0)
    return is_same_file and is_no_later and earlier.rename == task.announcement.rename
