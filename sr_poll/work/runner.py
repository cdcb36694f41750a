"""Running jobs: the last checks before one starts, each try at it, and the leases that they run under."""

import json
import math
import os
import selectors
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Concatenate, NamedTuple, ParamSpec

from sr_poll.config.model import Step
from sr_poll.errors import LockError, StateError
from sr_poll.lease import Lease
from sr_poll.store.items import MOVE, RUN, THEN, Deliveries, Item
from sr_poll.store.jobs import Job, Jobs
from sr_poll.system.files import Stamp
from sr_poll.watch.settle import LOOK_AGAIN, SettlingFiles
from sr_poll.watch.stamps import look
from sr_poll.work.claims import Claims
from sr_poll.work.move import NotMoved, hand_over
from sr_poll.work.outcomes import Outcomes
from sr_poll.work.plan import LINK_GRACE, Planner, unchanged
from sr_poll.work.process import Ending, StepProcess
from sr_poll.work.provenance import Provenance, version
from sr_poll.work.stage import Stage

P = ParamSpec("P")

RUN_WAIT = 0.5  # between looks at whether the files of a run are through their own steps
GRACE = 5  # from SIGTERM to SIGKILL


def claim_key(job: Job) -> str:
    return job.file or f"job {job.id}"


@dataclass
class Attempt:
    """One try at a step."""

    job: Job
    step: Step
    process: StepProcess
    alarm: float = math.inf
    interrupted: str | None = None  # why it was ended through no fault of its own
    began: float = field(default_factory=time.monotonic)
    _timed_out: bool = False
    _ending: Ending | None = None

    def start(self, lease: Lease, now: float, files: Sequence[str]) -> None:
        """`files` are those of a whole run."""
        job, step = self.job, self.step
        params = {**step.params, **(job.params if THEN in job.params else {})}
        params = {name: value for name, value in params.items() if name not in (THEN, RUN)}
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
                self.process.call(step.task, job.file or files or None, params, variables)
            else:
                variables |= {f"SR_PARAM_{name}": _as_text(value) for name, value in params.items()}
                self.process.run([*step.run, *([job.file] if job.file else files)], variables)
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
    """One try at handing an item over. In a thread, as a copy to another file system may take long."""

    def __init__(self, job: Job, item: Item, wake: Callable[[], None]) -> None:
        self.job, self.item, self.began = job, item, time.monotonic()
        self.outcome: Future[str] = Future()
        self.outcome.add_done_callback(lambda _: wake())

    def start(self, to: str, lease: Lease, claims: Claims, provenance: Provenance, deliveries: Deliveries) -> None:
        item = self.item

        def may_go() -> bool:
            return lease.alive() and look(item.path) == item.stamp

        def move() -> str:
            item.origin = origin = provenance.origin(item)
            name = item.name if item.stamp.is_directory else provenance.name_in(to, item.name, origin)
            # First, so that neither a crash nor the next stage finds the file there without its proof.
            deliveries.add(os.path.join(to, name), version(item.stamp, item.sample), origin, time.time())
            judge = partial(provenance.judge, item.path, origin)
            return hand_over(item.path, to, name, claims, may_go, judge=judge, is_idle=provenance.awaits_retry)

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
    move: tuple[Item, str] | None = None  # what goes where, unless the job is a step
    files: Sequence[str] = ()  # of a whole run, where they are now


class Preflight:
    def __init__(
        self,
        stage: Stage,
        planner: Planner,
        claims: Claims,
        settling: SettlingFiles,
        outcomes: Outcomes,
        provenance: Provenance,
    ) -> None:
        self._stage, self._planner, self._claims = stage, planner, claims
        self._settling, self._outcomes, self._provenance = settling, outcomes, provenance

    def clear(self, job: Job, now: float) -> Cleared | None:
        """None if it is not to run now. It has then been put off, dropped or failed."""
        try:
            return self._clear_by_hand(job, now) if THEN in job.params else self._clear_for_item(job, now)
        except (OSError, LockError) as error:
            self._outcomes.not_started(job, str(error), now)
            return None

    def _clear_by_hand(self, job: Job, now: float) -> Cleared | None:
        if job.step not in self._stage.steps:
            self._outcomes.no_such_step(job, now)
            return None
        if (files := self._files_of_run(job, now)) is None:
            return None
        lease = self._claim(job, now)
        return Cleared(lease, files=files) if lease else None

    def _files_of_run(self, job: Job, now: float) -> list[str] | None:
        """Once each is through its own steps. The last to come is looked at first."""
        step, files = self._stage.steps[job.step], []
        if not step.runs:  # it follows one that has had them, and may have removed them
            return [self._provenance.whereabouts(path, source) or path for path, source in job.params.get(RUN, ())]
        for stored_as, source in reversed(job.params.get(RUN, ())):
            if not (path := self._provenance.whereabouts(stored_as, source)):
                self._outcomes.not_started(job, f"{stored_as} is gone, or has been overwritten by another file", now)
                return None
            if self._planner.has_open_jobs(path):
                self._outcomes.put_off(job, f"{path} has steps still to run", now, RUN_WAIT, group=None)
                return None
            if failed := self._planner.first_undone(path, step.after):
                self._outcomes.not_started(job, f"the step {failed} has not succeeded on {path}", now)
                return None
            files.append(path)
        return list(dict.fromkeys(reversed(files)))

    def _clear_for_item(self, job: Job, now: float) -> Cleared | None:
        item = self._planner.item_of(job)
        if item is None or not self._planner.is_next(item, job.step):
            self._outcomes.not_needed(job, now)
            return None
        if not os.path.lexists(item.path):
            self._outcomes.gone(job, item, now)
            return None
        if not (lease := self._claim(job, now)):
            return None
        # Only a look under the lease counts: its last holder may have moved the file on.
        if not (stamp := look(item.path)):
            self._outcomes.gone(job, item, now)
            return None
        if item.left or not unchanged(item, item.path, stamp):
            self._settling.note(item.path, now)
            self._outcomes.put_off(job, "the file has changed", now, 2 * self._stage.settings.settle + 1)
            return None
        if job.step == MOVE and _was_just_linked(item, stamp, now):
            self._outcomes.put_off(job, "it may be being displaced", now, LOOK_AGAIN, group=None)
            return None
        if job.step != MOVE:
            return Cleared(lease)
        item.stamp = stamp
        if to := self._planner.destination(item):
            return Cleared(lease, (item, to))
        self._outcomes.interrupted(job, "its steps were sent round again", now)
        return None

    def _claim(self, job: Job, now: float) -> Lease | None:
        key, settings = claim_key(job), self._stage.settings
        root, name = self._stage.locate(key)
        # A directory that we may only read is one that we cannot consume, so there is nobody to keep off.
        if root is None or not (settings.move_to or settings.failed_to or os.access(root, os.W_OK)):
            root, name = str(self._stage.config.state_dir), key
        lease = self._claims.hold(key, root, name)
        if not lease:
            self._outcomes.put_off(job, "another worker has the file", now, min(2, 0.01 + abs(now - job.added) / 4))
        return lease


def _was_just_linked(item: Item, stamp: Stamp, now: float) -> bool:
    """As by a subscriber whose download is not beside the name, where the move would see it."""
    fresh = stamp.ctime != item.arrived and abs(now - stamp.ctime / 1e9) < LINK_GRACE
    return fresh and not stamp.is_directory and os.lstat(item.path).st_nlink > 1


class RunningJobs:
    def __init__(
        self,
        stage: Stage,
        jobs: Jobs,
        deliveries: Deliveries,
        claims: Claims,
        outcomes: Outcomes,
        provenance: Provenance,
        selector: selectors.BaseSelector,
        wake: Callable[[], None],
    ) -> None:
        self._stage, self._jobs, self._deliveries, self._claims = stage, jobs, deliveries, claims
        self._outcomes, self._provenance, self._selector, self._wake = outcomes, provenance, selector, wake
        self._unrecorded: list[tuple[Job, Callable[[], None]]] = []  # those that have ended, and how to write it
        self._processes: list[StepProcess] = []
        self._idle: list[StepProcess] = []
        self._renew_at = self._deadline = 0.0
        self.attempts: list[Attempt] = []
        self.moves: list[Move] = []

    @property
    def free(self) -> int:
        return self._stage.settings.workers - len(self.attempts) - len(self.moves)

    def files(self) -> set[str | None]:
        jobs = [attempt.job for attempt in self.attempts] + [move.job for move in self.moves]
        return {job.file for job in jobs} | {job.file for job, _ in self._unrecorded}

    def next_due(self) -> float:
        return min([self._renew_at, *(attempt.alarm for attempt in self.attempts)])

    def start(self, job: Job, cleared: Cleared, now: float) -> None:
        lease, move, files = cleared
        if move:
            item, to = move
            self.moves.append(Move(job, item, self._wake))
            self.moves[-1].start(to, lease, self._claims, self._provenance, self._deliveries)
            return
        self.attempts.append(
            Attempt(job, self._stage.steps[job.step], self._idle.pop() if self._idle else self._new_process())
        )
        self.attempts[-1].start(lease, now, files)

    def collect(self, ready: set[object], now: float) -> None:
        """Find what has ended. `ready` holds the processes that have something to say."""
        for process in self._idle:
            if process in ready:
                process.poll()  # its guard has died
        for attempt in list(self.attempts):
            if (attempt.process in ready or now >= attempt.alarm) and (ending := attempt.poll(now)):
                self.attempts.remove(attempt)
                self._idle.append(attempt.process)
                if attempt.interrupted:
                    self._ended(attempt.job, self._outcomes.interrupted, attempt.interrupted, now)
                else:
                    self._ended(attempt.job, self._outcomes.ended, attempt.step, ending, now)
        for move in [move for move in self.moves if move.outcome.done()]:
            self.moves.remove(move)
            try:
                self._ended(move.job, self._outcomes.moved, move.item, move.outcome.result(), now)
            except (NotMoved, StateError) as error:
                self._ended(move.job, self._outcomes.not_moved, str(error), now)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """A transaction that begins with what has ended. That is kept until one commits, so no step runs twice."""
        with self._outcomes.transaction():
            for _, record in self._unrecorded:
                record()
            yield
        recorded, self._unrecorded = self._unrecorded, []
        for job, _ in recorded:
            self.release_if_finished(claim_key(job))

    def stop(self, reason: str, now: float) -> None:
        for attempt in self.attempts:
            attempt.interrupt(reason, now)

    def abandon_moves(self, reason: str, now: float) -> None:
        while self.moves:
            self._ended(self.moves.pop().job, self._outcomes.interrupted, reason, now)

    def release_if_finished(self, key: str) -> None:
        """A file's lease is kept from its first step to its move, so that no other worker starts on it in between."""
        if key in self._claims.held and not self._jobs.any_open(key):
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

    def _ended(self, job: Job, record: Callable[Concatenate[Job, P], None], *args: P.args, **kwargs: P.kwargs) -> None:
        self._unrecorded.append((job, partial(record, job, *args, **kwargs)))

    def _new_process(self) -> StepProcess:
        ownership = self._jobs.owners.descriptor
        assert ownership is not None
        self._processes.append(StepProcess(self._stage.config, self._selector, ownership, self._deadline))
        return self._processes[-1]
