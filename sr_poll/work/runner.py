"""Running jobs: the last checks before one starts, each try at it, and the leases that they run under."""

import json
import logging
import math
import os
import selectors
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sr_poll.config.model import Step
from sr_poll.errors import LockError
from sr_poll.lease import Lease
from sr_poll.store.database import Database
from sr_poll.store.items import MOVE, THEN, Deliveries, Item, Stamp
from sr_poll.store.jobs import Job
from sr_poll.watch.settle import LOOK_AGAIN, SettlingFiles
from sr_poll.watch.stamps import look, unchanged
from sr_poll.work.claims import Claims
from sr_poll.work.move import NotMoved, hand_over
from sr_poll.work.outcomes import Outcomes
from sr_poll.work.plan import LINK_GRACE, Planner
from sr_poll.work.process import Ending, StepProcess
from sr_poll.work.provenance import Provenance, version

log = logging.getLogger(__name__)

GRACE = 5  # from SIGTERM to SIGKILL
WAITING = "waiting"  # the group of jobs that wait for another worker, or for a writer


def claim_key(job: Job) -> str:
    return job.file or f"job {job.id}"


@dataclass
class Attempt:
    """At a step."""

    job: Job
    step: Step
    process: StepProcess
    alarm: float = math.inf
    interrupted: str | None = None  # why it was ended through no fault of its own
    _timed_out: bool = False
    _ending: Ending | None = None

    def start(self, lease: Lease, now: float) -> None:
        job, step = self.job, self.step
        params = {**step.params, **(job.params if THEN in job.params else {})}
        params.pop(THEN, None)
        variables = {
            "SR_WORK_JOB": str(job.id),
            "SR_WORK_STEP": step.name,
            "SR_WORK_ATTEMPT": str(job.attempts + 1),
            "SR_LOCK_DIR": lease.locks.directory,
            "SR_LOCK_LABEL": lease.label,
            "SR_LOCK_TOKEN": lease.token,
        }
        self.alarm = now + (step.timeout or math.inf)
        try:
            if step.task:
                self.process.call(step.task, job.file, params, variables)
            else:
                variables |= {f"SR_PARAM_{name}": _as_text(value) for name, value in params.items()}
                self.process.run([*step.run, job.file] if job.file else step.run, variables)
        except OSError as error:
            self._ending = Ending(f"cannot start {step.task or step.run[0]}: {error.strerror}")
            self.alarm = now

    def poll(self, now: float) -> Ending | None:
        ending = self._ending or self.process.poll()
        if ending and self._timed_out:
            return ending._replace(failure=f"timed out after {self.step.timeout:g} s")
        if not ending and now >= self.alarm:
            warned = self._timed_out or self.interrupted
            self._timed_out = self._timed_out or not self.interrupted
            self._signal(signal.SIGKILL if warned else signal.SIGTERM, now)
        return ending

    def interrupt(self, reason: str, now: float, number: int = signal.SIGTERM) -> None:
        self._ending = self._ending or self.process.poll()
        if self._ending:
            self.alarm = now
        if not self._ending or self._ending.failure:
            self.interrupted = reason
        if not self._ending:
            self._signal(number, now)

    def _signal(self, number: int, now: float) -> None:
        self.process.interrupt(number)
        self.alarm = now + GRACE


class Move:
    """At handing an item over. In a thread, as a copy to another file system may take long."""

    def __init__(self, job: Job, item: Item, wake: Callable[[], None]) -> None:
        self.job, self.item = job, item
        self.outcome: Future[str] = Future()
        self.outcome.add_done_callback(lambda _: wake())

    def start(self, to: str, lease: Lease, claims: Claims, provenance: Provenance, deliveries: Deliveries) -> None:
        item = self.item

        def may_go() -> bool:
            return lease.alive() and look(item.path) == item.stamp

        def move() -> str:
            item.origin = origin = provenance.origin(item)
            # First, so that neither a crash nor the next stage finds the file there without its proof.
            deliveries.add(os.path.join(to, item.name), version(item.stamp, item.sample), origin, time.time())
            judge = partial(provenance.judge, item.path, origin)
            return hand_over(item.path, to, item.name, claims, may_go, judge=judge, is_idle=provenance.awaits_retry)

        threading.Thread(target=self._run, args=[move], daemon=True).start()

    def _run(self, move: Callable[[], str]) -> None:
        try:
            self.outcome.set_result(move())
        except Exception as error:
            self.outcome.set_exception(error)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Cleared(NamedTuple):
    lease: Lease
    item: Item | None  # None for a job that was added by hand


class Preflight:
    def __init__(
        self, database: Database, planner: Planner, claims: Claims, settling: SettlingFiles, outcomes: Outcomes
    ) -> None:
        self._database, self._planner, self._claims = database, planner, claims
        self._settling, self._outcomes, self._stage = settling, outcomes, planner.stage

    def clear(self, job: Job, now: float) -> Cleared | None:
        """None if it is not to run now. It has then been put off, dropped or failed."""
        try:
            return self._clear_by_hand(job, now) if THEN in job.params else self._clear_for_item(job, now)
        except (OSError, LockError) as error:
            self._outcomes.not_started(job, str(error), now)
            return None

    def _clear_by_hand(self, job: Job, now: float) -> Cleared | None:
        if job.step not in self._stage.steps:
            self._planner.jobs.fail(job.id, now, f"the config no longer has a step {job.step}")
            return None
        lease = self._claim(job, now)
        return Cleared(lease, None) if lease else None

    def _clear_for_item(self, job: Job, now: float) -> Cleared | None:
        item = self._planner.item_of(job)
        if item is None or not self._planner.is_next(item, job.step):
            self._drop(job, now)
            return None
        if not os.path.lexists(item.path):
            self._gone(job, item, now)
            return None
        if not (lease := self._claim(job, now)):
            return None
        # Only a look under the lease counts: its last holder may have moved the file on.
        if not (stamp := look(item.path)):
            self._gone(job, item, now)
            return None
        if item.left or not unchanged(item, item.path, stamp):
            self._settling.note(item.path, now)
            self._put_off(job, now, 2 * self._stage.settings.settle + 1, "the file has changed")
            return None
        if job.step == MOVE and _was_just_linked(item, stamp, now):
            self._planner.jobs.requeue(job.id, now, now + LOOK_AGAIN, "it may be being displaced", counts=False)
            return None
        item.stamp = stamp
        return Cleared(lease, item)

    def _claim(self, job: Job, now: float) -> Lease | None:
        key, settings = claim_key(job), self._stage.settings
        root, name = self._stage.locate(key)
        # A directory that we may only read is one that we cannot consume, so there is nobody to keep off.
        if root is None or not (settings.move_to or settings.failed_to or os.access(root, os.W_OK)):
            root, name = str(self._stage.config.state_dir), key
        lease = self._claims.hold(key, root, name)
        if not lease:
            self._put_off(job, now, min(2, 0.01 + abs(now - job.added) / 4), "another worker has the file")
        return lease

    def _put_off(self, job: Job, now: float, delay: float, reason: str) -> None:
        self._planner.jobs.requeue(job.id, now, now + delay, reason, counts=False, group=WAITING)

    def _drop(self, job: Job, now: float) -> None:
        log.debug("%s: no longer needed", job.headline)
        with self._database.transaction():
            self._planner.jobs.drop(job.id)
            if item := self._planner.item_of(job):
                del item.jobs[job.step]
                self._planner.plan(item, now)

    def _gone(self, job: Job, item: Item, now: float) -> None:
        """Files leave a watched directory all the time, taken by other workers. Any other was promised to us."""
        if job.step != MOVE and self._stage.locate(item.path)[0] is None:
            self._outcomes.not_started(job, f"{item.path} is gone", now)
            return
        if item.done and job.step != MOVE:
            log.warning("%s: not run, as the file has gone since its last step", job.headline)
        with self._database.transaction():
            self._planner.jobs.drop(job.id)
            if current := self._planner.item_of(job):
                del current.jobs[job.step]
                self._planner.leave(current, now)


def _was_just_linked(item: Item, stamp: Stamp, now: float) -> bool:
    """As by a subscriber whose download is not beside the name, where the move would see it."""
    fresh = stamp.ctime != item.arrived and abs(now - stamp.ctime / 1e9) < LINK_GRACE
    return fresh and not stamp.is_directory and os.lstat(item.path).st_nlink > 1


class RunningJobs:
    def __init__(
        self,
        planner: Planner,
        claims: Claims,
        outcomes: Outcomes,
        provenance: Provenance,
        selector: selectors.BaseSelector,
        wake: Callable[[], None],
    ) -> None:
        self._planner, self._claims, self._outcomes, self._provenance = planner, claims, outcomes, provenance
        self._stage, self._selector, self._wake = planner.stage, selector, wake
        self._processes: list[StepProcess] = []
        self._idle: list[StepProcess] = []
        self._renew_at = self._deadline = 0.0
        self.attempts: list[Attempt] = []
        self.moves: list[Move] = []

    @property
    def free(self) -> int:
        return self._stage.settings.workers - len(self.attempts) - len(self.moves)

    def files(self) -> set[str | None]:
        return {attempt.job.file for attempt in self.attempts} | {move.job.file for move in self.moves}

    def next_due(self) -> float:
        return min([self._renew_at, *(attempt.alarm for attempt in self.attempts)])

    def start(self, job: Job, cleared: Cleared, now: float) -> None:
        lease, item = cleared
        if job.step == MOVE:
            assert item
            to = self._planner.destination(item)
            if to is None:
                self._outcomes.interrupted(job, "its steps were sent round again", now)
            else:
                self.moves.append(Move(job, item, self._wake))
                self.moves[-1].start(to, lease, self._claims, self._provenance, self._planner.deliveries)
            return
        self.attempts.append(
            Attempt(job, self._stage.steps[job.step], self._idle.pop() if self._idle else self._new_process())
        )
        self.attempts[-1].start(lease, now)

    def collect(self, ready: set[object], now: float) -> None:
        """Record what has ended. `ready` holds the processes that have something to say."""
        for process in self._idle:
            if process in ready:
                process.poll()  # its guard has died
        for attempt in list(self.attempts):
            if (attempt.process in ready or now >= attempt.alarm) and (ending := attempt.poll(now)):
                self.attempts.remove(attempt)
                self._idle.append(attempt.process)
                if attempt.interrupted:
                    self._outcomes.interrupted(attempt.job, attempt.interrupted, now)
                else:
                    self._outcomes.ended(attempt.job, attempt.step, ending, now)
                self.release_if_finished(claim_key(attempt.job))
        for move in [move for move in self.moves if move.outcome.done()]:
            self.moves.remove(move)
            try:
                self._outcomes.moved(move.job, move.item, move.outcome.result(), now)
            except NotMoved as error:
                self._outcomes.not_moved(move.job, str(error), now)
            self.release_if_finished(claim_key(move.job))

    def release_if_finished(self, key: str) -> None:
        """A file's lease is kept from its first step to its move, so that no other worker starts on it in between."""
        if key in self._claims.held and not self._planner.jobs.any_open(key):
            self._claims.release(key)

    def renew_if_due(self, now: float) -> None:
        seconds = self._claims.seconds
        if 0 < self._renew_at - now <= seconds:
            return
        for key in self._claims.held.keys() - {claim_key(attempt.job) for attempt in self.attempts}:
            self.release_if_finished(key)
        lost = self._claims.renew()
        for attempt in self.attempts:
            if now >= self._deadline or claim_key(attempt.job) in lost:
                attempt.interrupt("its lease was lost", now, signal.SIGKILL)
        # If we hang, the guards kill the scripts a little before their leases run out.
        self._renew_at, self._deadline = now + seconds / 4, now + seconds * 0.9
        for process in self._processes:
            process.extend(self._deadline)

    def close(self) -> None:
        for process in self._processes:
            process.close()

    def _new_process(self) -> StepProcess:
        ownership = self._planner.jobs.owners.descriptor
        assert ownership is not None
        self._processes.append(StepProcess(self._stage.config, self._selector, ownership, self._deadline))
        return self._processes[-1]
