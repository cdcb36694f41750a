"""The last checks before a job that was taken is started."""

import logging
import os
from typing import NamedTuple

from sr_poll.errors import LockError
from sr_poll.lease import Lease
from sr_poll.store.database import Database
from sr_poll.store.items import MOVE, THEN, Item, Stamp
from sr_poll.store.jobs import Job
from sr_poll.work.attempt import claim_key
from sr_poll.work.claims import Claims
from sr_poll.work.outcomes import Outcomes
from sr_poll.work.planner import LINK_GRACE, Planner
from sr_poll.work.settling import LOOK_AGAIN, Settling
from sr_poll.work.stamps import look, unchanged

log = logging.getLogger(__name__)

WAITING = "waiting"  # the group of jobs that wait for another worker, or for a writer


class Cleared(NamedTuple):
    lease: Lease
    item: Item | None  # None for a job that was added by hand


class Gate:
    def __init__(
        self, database: Database, planner: Planner, claims: Claims, settling: Settling, outcomes: Outcomes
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
