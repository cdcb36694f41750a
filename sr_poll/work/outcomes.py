"""Recording how each attempt ended, what follows from that, and the jobs that gave up."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sr_poll.backoff import Backoff
from sr_poll.config.model import Step
from sr_poll.errors import StateError
from sr_poll.runtime.health import Health
from sr_poll.store.database import Database
from sr_poll.store.items import MOVE, THEN, Deliveries, Item
from sr_poll.store.jobs import SENT_AGAIN, Job, Jobs
from sr_poll.store.journal import Arrival
from sr_poll.system.files import Stamp
from sr_poll.watch.settle import SettlingFiles
from sr_poll.watch.stamps import look
from sr_poll.work.failing_steps import FailingSteps
from sr_poll.work.plan import Planner, unchanged
from sr_poll.work.process import Ending
from sr_poll.work.provenance import Provenance, version
from sr_poll.work.stage import Stage

log = logging.getLogger(__name__)

TOPIC = "jobs"
RECEIPT_LAG = 1  # seconds by which a file may be seen before its own receipt
WAITING = "waiting"  # the group of jobs that wait for another worker, or for a writer
MOVING = "moving"  # the group of moves that wait for another try
MOVE_AGAIN = Backoff(0.05, 30)
QUIET_MOVE_TRIES = 10
LONGEST_RETRY = 3600
MOST_RESTARTS = 10
IN_DOUBT = "the file was replaced or moved meanwhile, so the step may have read another"


class _FailedJobs:
    def __init__(self, jobs: Jobs, planner: Planner, provenance: Provenance, health: Health, settle: float) -> None:
        self._jobs, self._planner, self._provenance, self._health = jobs, planner, provenance, health
        self._settle = settle
        self._to_review: dict[str | None, float] = {}  # paths, or None for all, and when
        self._reported: tuple[int, list[Job]] | None = None
        self._review_later(None, time.time())

    def finished(self, item: Item, now: float) -> None:
        """All of its steps have succeeded."""
        if not self._jobs.counts()["failed"]:
            return
        for job in self._jobs.find("failed", name=os.path.basename(item.path), limit=None):
            older = self._planner.item_of(job)
            if older and older.origin and self._provenance.origin(item).follows(older.origin):
                self._drop(job)
            elif job.file == item.path:
                self._review_later(item.path, now)

    def note_if_lost(self, job: Job, now: float) -> bool:
        """A step that removes its file removes whatever has the name by then, and that may be a later download."""
        path, since = job.file, job.added + RECEIPT_LAG
        if not path or THEN in job.params or now <= since or os.path.lexists(path):
            return False
        receipt = self._provenance.receipt(path)
        if not (receipt and receipt.at > since) or os.path.lexists(path):
            return False
        reason = f"a later download took the name during job {job.id}, and was removed unprocessed; fetch it again"
        lost: Any = {"version": receipt.version, "url": receipt.whole_url}
        self._jobs.add(job.step, file=path, headline=job.headline, now=now, status="failed", error=reason, **lost)
        return True

    def review(self, now: float) -> None:
        """Drop those whose file was overwritten by one on which their step has succeeded."""
        for path in [path for path, due in self._to_review.items() if due <= now]:
            del self._to_review[path]
            for job in self._jobs.find("failed", name=path, limit=None):
                if job.file and THEN not in job.params and not self._planner.item_of(job):
                    later = self._jobs.find("done", job.step, job.file, limit=1)
                    if later and later[0].id > job.id and THEN not in later[0].params:
                        self._drop(job)

    def report(self) -> None:
        count, newest = self._jobs.counts()["failed"], self._jobs.find("failed", limit=1)
        reported, self._reported = self._reported, (count, newest)
        if not newest:
            self._health.tell(TOPIC, SENT_AGAIN if self._jobs.any_sent_again() else None)
            return
        if reported == self._reported and TOPIC in self._health.topics():
            return
        job, more = newest[0], f" (and {count - 1} more)" if count > 1 else ""
        reason = (job.error or "").partition("\n")[0]
        self._health.failing(TOPIC, f"job {job.id}, {job.headline}, failed: {reason}{more}; `retry` or `drop` it")

    def _review_later(self, path: str | None, now: float) -> None:
        """The file that failed may have been displaced, and then it takes its job along once it has settled."""
        self._to_review.setdefault(path, now + self._settle + 1)

    def _drop(self, job: Job) -> None:
        log.info("job %d, %s, is dropped: a newer version has succeeded", job.id, job.headline)
        self._jobs.drop(job.id, "a newer version has succeeded")


class Outcomes:
    """Every end of a job that was taken is written here."""

    def __init__(
        self,
        stage: Stage,
        database: Database,
        planner: Planner,
        settling: SettlingFiles,
        provenance: Provenance,
        health: Health,
    ) -> None:
        self._stage, self._database, self._planner, self._settling = stage, database, planner, settling
        self._health, self._jobs, self._deliveries = health, Jobs(database), Deliveries(database)
        self._failures = _FailedJobs(self._jobs, planner, provenance, health, stage.settings.settle)
        self._steps = FailingSteps(database, health, stage.settings.stall_after)
        self._restarts: Counter[tuple[str, str]] = Counter()
        self._finished: list[Arrival] = []
        self._succeeded = False
        self.gave_up = False

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If it fails, what was counted in it is undone too, so that the same outcomes can be written again."""
        restarts, finished = dict(self._restarts), len(self._finished)
        try:
            with self._database.transaction():
                yield
        except StateError:
            self._restarts = Counter(restarts)
            del self._finished[finished:]
            raise

    def ended(self, job: Job, step: Step, ending: Ending, now: float) -> None:
        with self._database.transaction():
            self.gave_up |= self._failures.note_if_lost(job, now)
            item = self._planner.item_of(job)
            if item and (newer := self._changed(item)):
                self._run_again(job, step, item, newer, ending, now)
                return
            if item:
                for path in item.paths:
                    self._restarts.pop((path, step.name), None)
            if ending.failure and not item and THEN not in job.params:
                log.info("%s: %s, on a version that has since been replaced", job.headline, ending.failure)
                self._jobs.drop(job.id, f"{ending.failure}, and it has since been replaced")
            elif ending.failure:
                self._failed(job, step, item, ending, now)
            else:
                self._completed(job, item, ending.output, now)

    def interrupted(self, job: Job, reason: str, now: float) -> None:
        log.info("%s: %s; it will run again", job.headline, reason)
        self._jobs.requeue(job.id, now, 0, reason, counts=False)

    def put_off(self, job: Job, reason: str, now: float, delay: float, group: str | None = WAITING) -> None:
        self._jobs.requeue(job.id, now, now + delay, reason, counts=False, group=group)

    def not_needed(self, job: Job, now: float) -> None:
        log.debug("%s: no longer needed", job.headline)
        with self._database.transaction():
            self._planner.drop(job, now)

    def gone(self, job: Job, item: Item, now: float) -> None:
        """Files leave a watched directory all the time, taken by other workers. Any other was promised to us."""
        if job.step != MOVE and self._stage.locate(item.path)[0] is None:
            self.not_started(job, f"{item.path} is gone", now)
            return
        if item.left and self._jobs.is_passable(job.id):
            step = self._stage.steps[job.step]
            reason = f"a step that went ahead has removed the file; give that step `after: {step.name}`"
            with self._database.transaction():
                self._give_up(job, step, item, Ending(reason), now)
            return
        if item.done and job.step != MOVE:
            log.warning("%s: not run, as the file has gone since its last step", job.headline)
        with self._database.transaction():
            self._planner.drop(job, now, is_gone=True)

    def no_such_step(self, job: Job, now: float) -> None:
        self._jobs.fail(job.id, now, f"the config no longer has a step {job.step}")

    def not_started(self, job: Job, reason: str, now: float) -> None:
        if job.step == MOVE:
            self.not_moved(job, reason, now)
            return
        with self._database.transaction():
            self._failed(job, self._stage.steps[job.step], self._planner.item_of(job), Ending(reason), now)

    def moved(self, job: Job, item: Item, target: str, now: float) -> None:
        log.info("%s: moved to %s", job.file, target)
        self._jobs.complete(job.id, now, f"moved to {target}")
        self._deliveries.keep_only(target, version(item.stamp, item.sample))
        self._planner.moved(job, item, target, now)

    def not_moved(self, job: Job, reason: str, now: float) -> None:
        """A move never gives up: the file would stay, finished, where nothing looks at it again."""
        self._jobs.requeue(job.id, now, now + MOVE_AGAIN.delay(job.attempts + 1), reason, group=MOVING)
        if job.attempts >= QUIET_MOVE_TRIES:
            self._health.failing("move", reason)

    def review_failures(self, now: float) -> None:
        self._failures.review(now)

    def report(self) -> None:
        """Tell `health` what has happened since the last call."""
        self._failures.report()
        topics = self._health.topics()
        self._steps.report(topics)
        for topic in topics:
            if topic.startswith("step "):  # as format 1 noted a failure
                self._health.fine(topic)
        if "move" in topics and MOVING not in self._jobs.groups():
            self._health.fine("move")
        if self._succeeded:
            self._health.passed()
        self._health.arrived(self._finished)
        self._finished, self._succeeded = [], False

    def _completed(self, job: Job, item: Item | None, output: str, now: float) -> None:
        log.info("%s: done", job.headline)
        self._jobs.complete(job.id, now, output, "" if item or THEN in job.params else IN_DOUBT)
        self._succeeded = True
        self._steps.succeeded.add(job.step)
        if THEN in job.params:
            self._planner.follow_up(job, now)
        elif item and self._planner.succeeded(item, job.step, now):
            delay, is_again = now - job.added, item.completions > 1
            self._finished.append(Arrival(item.path, item.stamp.size, delay, kind="repeat" if is_again else "new"))
            self._failures.finished(item, now)

    def _failed(self, job: Job, step: Step, item: Item | None, ending: Ending, now: float) -> None:
        if job.attempts >= step.retries:
            self._give_up(job, step, item, ending, now)
            return
        delay = Backoff(step.retry_delay, max(step.retry_delay, LONGEST_RETRY)).delay(job.attempts + 1)
        log.warning("%s: %s; next try in %.0f s", job.headline, ending.failure, delay)
        self._jobs.requeue(job.id, now, now + delay, _account(ending))
        self._steps.failed(step.name, now)
        self._planner.let_others_pass(job, now)
        self._hold_back(item, step, now)

    def _give_up(self, job: Job, step: Step, item: Item | None, ending: Ending, now: float) -> None:
        self._jobs.fail(job.id, now, _account(ending))
        self._hold_back(item, step, now)
        self.gave_up = True
        log.error("%s: %s; it has given up", job.headline, ending.failure)
        self._failures.report()
        if step.email:
            lines = [f"Job {job.id}, step {step.name}, failed on attempt {job.attempts + 1}: {ending.failure}"]
            lines += [f"File: {job.file}"] if job.file else []
            lines += [f"To run it again: sr_work retry {self._stage.config.name} {job.id}", "", ending.output]
            self._health.notifier.mail(step.email, f"{job.headline} failed", "\n".join(lines))

    def _hold_back(self, item: Item | None, step: Step, now: float) -> None:
        if item:
            self._planner.hold_back(item, step.name, now)

    def _changed(self, item: Item) -> Stamp | None:
        """What is at its path now, if that is another version."""
        try:
            stamp = look(item.path)
        except OSError:
            return None
        if stamp is None:
            item.left = os.path.isdir(os.path.dirname(item.path))
        elif stamp.is_directory:
            item.stamp = stamp  # steps are expected to write in it
        elif not unchanged(item, item.path, stamp):
            return stamp
        return None

    def _run_again(self, job: Job, step: Step, item: Item, newer: Stamp, ending: Ending, now: float) -> None:
        """The ending counts for neither version. If the step itself makes the change, this would never end."""
        key = item.path, step.name
        self._restarts[key] += 1
        if self._restarts[key] < MOST_RESTARTS:
            self.interrupted(job, "the file changed during the step", now)
            self._settling.note(item.path, now)
            return
        del self._restarts[key]
        self._planner.adopt(item, newer, now)
        reason = f"the file changed during each of {MOST_RESTARTS} runs; a step must leave its input as it is"
        self._give_up(job, step, item, Ending(reason, ending.output), now)


def _account(ending: Ending) -> str:
    return f"{ending.failure}\n{ending.output}".strip()
