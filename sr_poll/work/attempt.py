"""One try at a job, from its start to its ending."""

import json
import math
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from sr_poll.config.model import Step
from sr_poll.lease import Lease
from sr_poll.store.items import THEN, Deliveries, Item
from sr_poll.store.jobs import Job
from sr_poll.work.claims import Claims
from sr_poll.work.handover import hand_over
from sr_poll.work.provenance import Provenance, version
from sr_poll.work.slot import Ending, Slot
from sr_poll.work.stamps import look

GRACE = 5  # from SIGTERM to SIGKILL


def claim_key(job: Job) -> str:
    return job.file or f"job {job.id}"


@dataclass
class Attempt:
    """At a step."""

    job: Job
    step: Step
    slot: Slot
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
                self.slot.call(step.task, job.file, params, variables)
            else:
                variables |= {f"SR_PARAM_{name}": _as_text(value) for name, value in params.items()}
                self.slot.run([*step.run, job.file] if job.file else step.run, variables)
        except OSError as error:
            self._ending = Ending(f"cannot start {step.task or step.run[0]}: {error.strerror}")
            self.alarm = now

    def poll(self, now: float) -> Ending | None:
        ending = self._ending or self.slot.poll()
        if ending and self._timed_out:
            return ending._replace(failure=f"timed out after {self.step.timeout:g} s")
        if not ending and now >= self.alarm:
            warned = self._timed_out or self.interrupted
            self._timed_out = self._timed_out or not self.interrupted
            self._signal(signal.SIGKILL if warned else signal.SIGTERM, now)
        return ending

    def interrupt(self, reason: str, now: float, number: int = signal.SIGTERM) -> None:
        self._ending = self._ending or self.slot.poll()
        if self._ending:
            self.alarm = now
        if not self._ending or self._ending.failure:
            self.interrupted = reason
        if not self._ending:
            self._signal(number, now)

    def _signal(self, number: int, now: float) -> None:
        self.slot.interrupt(number)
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
