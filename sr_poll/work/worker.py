"""The worker of sr_work: one loop that finds files, starts jobs and records how they end."""

import logging
import math
import os
import time
from collections import deque
from contextlib import closing, suppress
from functools import partial

from sr_poll.config.model import Config
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.runtime.stalls import OPAQUE_TIMES, Stall
from sr_poll.store.facts import Facts
from sr_poll.store.items import MOVE, Deliveries, forget
from sr_poll.store.jobs import Job, Jobs
from sr_poll.system.files import Stamp
from sr_poll.watch.settle import LOOK_AGAIN, SettlingFiles
from sr_poll.watch.waiting import EventWait
from sr_poll.watch.watcher import Watcher
from sr_poll.work.claims import Claims
from sr_poll.work.outcomes import MOVING, WAITING, Outcomes
from sr_poll.work.plan import LINK_GRACE, Planner
from sr_poll.work.provenance import Provenance
from sr_poll.work.runner import GRACE, Preflight, RunningJobs, claim_key
from sr_poll.work.stage import Stage

log = logging.getLogger(__name__)

TICK = 1
BATCH = 200  # of files looked at between two rounds of jobs
OWNERS_KEPT = 100
STOPPED = "the worker was stopped"


def run(config: Config, control: Control, _offer: Offer | None = None) -> bool:
    with Context(config, control) as context:
        worker = StageWorker(context)
        context.start()
        control.ready()
        return worker.work()


class StageWorker:
    def __init__(self, context: Context) -> None:
        config, control, database, resources = context.config, context.control, context.database, context.resources
        self._context, self._control, self._database, self._health = context, control, database, context.health
        self._stage, self._settings = Stage(config), config.settings
        # A power cut may then undo the last outcomes, and those jobs run again. What others queue is always synced.
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("PRAGMA wal_autocheckpoint = 3500")  # each checkpoint waits for the disk
        self._provenance = provenance = resources.enter_context(closing(Provenance(self._settings.watch)))
        self._planner = Planner(self._stage, database, provenance.identify)
        self._jobs = resources.enter_context(closing(Jobs(database)))

        self._waiting = waiting = EventWait(resources)
        control.listen(waiting.wake)

        self._dead: set[str] = set()
        self._claims = Claims(self._settings.lease, self._enlist(), lambda owner: owner in self._dead)
        resources.callback(self._claims.close)
        self._settling = SettlingFiles(self._settings, patient=not control.once)
        events = None if control.once or not self._settings.watch else waiting.open_events()
        stage, planner, claims, settling = self._stage, self._planner, self._claims, self._settling
        self._watcher = Watcher(stage, events, settling, partial(self._health.tell, "watch"), planner.wants)
        self._outcomes = outcomes = Outcomes(stage, database, planner, settling, provenance, self._health)
        self._preflight = Preflight(stage, planner, claims, settling, outcomes, provenance)
        self._running = RunningJobs(
            stage, self._jobs, Deliveries(database), claims, outcomes, provenance, waiting.selector, waiting.wake
        )
        resources.callback(self._running.close)
        # These two outlast a round in which the state could not be written.
        self._settled: list[tuple[str, Stamp]] = []
        self._taken: deque[Job] = deque()
        self._tick_at = self._tidy_at = 0.0
        for group in (WAITING, MOVING):
            self._jobs.hasten(time.time(), group)

    def work(self) -> bool:
        self._context.watchdog.watch("the worker")
        self._context.watchdog.checks.append(self._check_steps)
        for directory in filter(None, (self._stage.move_to, self._stage.failed_to)):
            with suppress(OSError):  # each move says so
                os.makedirs(directory, exist_ok=True)
        self._watcher.rescan_if_due(time.time())
        due = 0.0
        while not self._control.stopping.is_set():
            ready, due = self._wait(due), 0
            with self._context.surviving():
                if not self._round(ready):
                    if self._control.once and self._drained():
                        self._outcomes.review_failures(math.inf)
                        break
                    due = self._next_due()
            self._context.heartbeat()
        self._wind_down()
        return not self._control.once or self._went_well()

    def _check_steps(self) -> Stall | None:
        """A step may take as long as its `timeout` allows. One that has none may hang while others get done."""
        running = [(each.began, each.job.headline) for each in [*self._running.attempts] if not each.step.timeout]
        running += [(move.began, move.job.headline) for move in [*self._running.moves]]
        began, headline = min(running, default=(math.inf, ""))
        if (seconds := time.monotonic() - began) <= OPAQUE_TIMES * self._settings.stall_after:
            return None
        return Stall(
            f"{headline} does not end. If it may take so long, give its step a `timeout`", time.time() - seconds
        )

    def _round(self, ready: set[object]) -> bool:
        """Returns whether there is more to do at once."""
        now = time.time()
        self._running.renew_if_due(now)
        self._running.collect(ready, now)
        if ready & {"wakeup", "events"}:
            self._watcher.listen()
        if not 0 < self._tick_at - now <= TICK:
            self._tick(now)
        self._watcher.scan_some(BATCH)
        self._settled += self._settling.settled(time.time(), self._running.files(), BATCH - len(self._settled))
        with self._running.recording():
            for path, stamp in self._settled:
                self._admit(path, stamp, now)
            room = 0 if self._control.stopping.is_set() else self._running.free - len(self._taken)
            taken = self._jobs.take(now, room) if room else []
        self._settled.clear()
        self._taken += taken
        more = self._watcher.scanning
        while self._taken:
            job = self._taken[0]
            self._running.renew_if_due(now := time.time())
            cleared = self._preflight.clear(job, now)
            self._taken.popleft()
            if cleared:
                self._running.start(job, cleared, now)
            else:
                self._running.release_if_finished(claim_key(job))
                more = True
        return more

    def _admit(self, path: str, stamp: Stamp, now: float) -> None:
        if not self._planner.may_be_displaced_soon(path, stamp, now):
            self._planner.admit(path, stamp, now)
        elif not self._control.once or abs(now - stamp.ctime / 1e9) < LINK_GRACE:
            self._settling.note(path, now + LOOK_AGAIN)

    def _next_due(self) -> float:
        due = [self._tick_at, self._running.next_due(), self._settling.next_due()]
        # A job that is due and was not taken waits for one that is running.
        if self._running.free and (job_due := self._jobs.next_due()):
            due.append(job_due)
        return min(moment for moment in due if moment is not None)

    def _wait(self, until: float) -> set[object]:
        return self._waiting.wait(min(TICK, until - time.time()))

    def _tick(self, now: float) -> None:
        self._tick_at = now + TICK
        with self._database.transaction():
            self._dead = set(Facts(self._database).get("workers", [])) - self._jobs.owners.living()
            if recovered := self._jobs.recover(now):
                log.warning("taking over %d jobs of a worker that died", recovered)
            if not self._watcher.scanning:
                self._outcomes.review_failures(now)
            self._outcomes.report()
        if not self._control.once:
            self._watcher.rescan_if_due(now)
        if not self._claims.held:
            self._claims.tidy()
        if not 0 < self._tidy_at - now <= self._settings.rescan:
            self._tidy(now)

    def _tidy(self, now: float) -> None:
        stage, before = self._stage, now - self._settings.history
        for directory in filter(None, (*stage.roots, stage.move_to, stage.failed_to, str(stage.config.state_dir))):
            self._claims.sweep(directory)
        more = self._jobs.forget(before, batches=1) | forget(self._database, before, now, os.path.lexists)
        self._provenance.close()
        self._tidy_at = now if more else now + self._settings.rescan

    def _drained(self) -> bool:
        """Retries are waited for. Files that another worker has, and names that are in use, are not."""
        if self._running.attempts or self._running.moves or self._settling or self._jobs.counts()["running"]:
            return False
        return self._jobs.next_due(grouped=False) is None and self._jobs.next_due() != 0

    def _went_well(self) -> bool:
        stuck = [job for job in self._jobs.find("pending", limit=None) if job.step == MOVE and job.error]
        for job in stuck:
            log.error("%s: %s", job.headline, job.error)
        return not (stuck or self._outcomes.gave_up or self._watcher.troubled)

    def _wind_down(self) -> None:
        running, give_up = self._running, time.time() + GRACE
        running.stop(STOPPED, time.time())
        while running.attempts or (running.moves and time.time() < give_up):
            running.collect(self._wait(running.next_due()), time.time())
            with self._context.surviving(), running.recording():
                self._watcher.listen()
                running.renew_if_due(time.time())
        running.abandon_moves(STOPPED, time.time())
        with self._context.surviving(), running.recording():
            self._outcomes.report()

    def _enlist(self) -> str:
        """Note our name, so that whoever comes after us here can tell our leases from those of other hosts."""
        with self._database.transaction():
            facts, me = Facts(self._database), self._jobs.owners.me()
            facts.set("workers", [*facts.get("workers", [])[-OWNERS_KEPT:], me])
        return me
