"""Which jobs a file needs. Call everything here inside a transaction."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sr_poll.config.model import Step
from sr_poll.store.database import Database
from sr_poll.store.items import FORMER, MOVE, THEN, Deliveries, Item, Items, Stamp
from sr_poll.store.jobs import Job, Jobs
from sr_poll.watch.stamps import generation, is_being_displaced, look, sample, unchanged
from sr_poll.work.stage import Stage

DROPPED = 0  # in place of the id of a job that an operator dropped
LINK_GRACE = 1  # seconds from a subscriber's link to its rename


class Planner:
    def __init__(self, stage: Stage, database: Database) -> None:
        self.stage, self.items, self.jobs = stage, Items(database), Jobs(database)
        self.deliveries = Deliveries(database)

    def admit(self, path: str, stamp: Stamp, now: float) -> None:
        """Queue whatever a whole file still needs."""
        known = self.items.get(path)
        if known and not known.left and unchanged(known, path, stamp):
            if self._queue_missing(known, now) or known.stamp != stamp:
                known.stamp = stamp
                self.items.put(known, now)
            return
        displaced = self._displaced(path, stamp)
        if not (displaced or known or self.stage.wants(path)):
            return
        if known:
            self.retire(known, stamp, now)
        if displaced:
            self._follow(displaced, path, stamp, now)
        elif self.stage.wants(path):
            item = Item(path, self.stage.locate(path)[1], stamp, sample(path, stamp))
            item.generation, item.arrived = generation(path), stamp.ctime
            if earlier := self._moved_from(path, stamp):
                self._inherit(item, earlier)
            self.plan(item, now)

    def may_be_displaced_soon(self, path: str, stamp: Stamp, now: float) -> bool:
        """Whether it is a new second name of a file on record, which a subscriber may be about to replace."""
        age = abs(now - stamp.ctime / 1e9)
        if stamp.is_directory or age > self.stage.settings.settle_max:
            return False
        names = [item.path for item in self.items.with_inode(stamp.inode, stamp) if FORMER not in item.path]
        return path not in names and any(
            # In this order, as the download stops being beside the name only by taking it.
            (age < LINK_GRACE or is_being_displaced(name) or is_being_displaced(path)) and _names(name, stamp)
            for name in names
        )

    def retire(self, item: Item, successor: Stamp, now: float) -> None:
        """Its path has a new version. If that is another file, this one may turn up where a subscriber kept it."""
        self.withdraw(item)
        self.items.remove(item.path)
        if not (item.left or item.stamp.is_directory or successor.inode == item.stamp.inode):
            jobs = {step: id if self._status(id) else DROPPED for step, id in item.jobs.items()}
            self.items.put(replace(item, path=f"{item.path}{FORMER}{item.stamp.inode}", jobs=jobs), now)

    def plan(self, item: Item, now: float) -> None:
        self._queue_missing(item, now)
        self.items.put(item, now)

    def item_of(self, job: Job) -> Item | None:
        """None if it was added by hand, or is for a version that has been replaced."""
        item = self.items.get(job.file) if job.file else None
        return item if item and item.jobs.get(job.step) == job.id else None

    def is_next(self, item: Item, name: str) -> bool:
        """Whether the step still applies, and all that it follows have succeeded."""
        if name == MOVE:
            return self.destination(item) is not None
        steps = {step.name: step for step in self.stage.steps_for(*item.paths)}
        return name in steps and all(before in item.done for before in steps[name].after if before in steps)

    def leave(self, item: Item, now: float) -> None:
        """Its file has gone. What succeeded is kept, in case it turns up in another watched directory."""
        self.withdraw(item)
        item.left = True
        if item.done:
            self.items.put(item, now)
        else:
            self.items.remove(item.path)

    def withdraw(self, item: Item) -> None:
        """Drop its jobs that have not started."""
        for step in list(item.jobs):
            self._withdraw(item, step)

    def hold_back(self, item: Item, failed: str) -> None:
        """Drop the jobs that follow a step that did not succeed. They are queued again when it does."""
        stopped = {failed}
        for step in self.stage.steps.values():
            if stopped & {*step.after}:
                stopped.add(step.name)
                self._withdraw(item, step.name)
        self._withdraw(item, MOVE)

    def destination(self, item: Item) -> str | None:
        """Where it goes, if it has no step left to run."""
        if not (self.stage.move_to or self.stage.failed_to):
            return None
        steps = self.stage.steps_for(*item.paths)
        if all(step.name in item.done for step in steps):
            return self.stage.move_to if steps or not self.stage.steps else None
        statuses = {self._status(id) for step, id in item.jobs.items() if step != MOVE}
        return self.stage.failed_to if statuses and statuses <= {"failed", None} else None

    def shelve(self, item: Item, path: str, now: float) -> None:
        """Follow a file to `failed_to`, so that `retry` finds it there and resumes."""
        if stamp := look(path):
            if replaced := self.items.get(path):
                self._drop_failed(replaced)
                self.items.remove(path)
            self.items.relocate(item, path)
            item.stamp, item.generation = stamp, generation(path)
            self.items.put(item, now)

    def add_by_hand(
        self, step: Step, path: str | None, params: Mapping[str, Any], then: Sequence[str], now: float
    ) -> int:
        return self._add(step.name, path, {**params, THEN: list(then)}, step.resource, now)

    def follow_up(self, job: Job, now: float) -> None:
        """Queue the step after one that was added by hand."""
        if then := [name for name in job.params[THEN] if name in self.stage.steps]:
            self.add_by_hand(self.stage.steps[then[0]], job.file, job.params, then[1:], now)

    def reset(self, item: Item, step: str, now: float) -> None:
        """Run the step again, and those that follow it."""
        self.withdraw(item)
        if MOVE in item.jobs and not self._status(item.jobs[MOVE]):
            del item.jobs[MOVE]
        for name in (step, *self.stage.followers(step, item.path)):
            item.done.pop(name, None)
            if (id := item.jobs.pop(name, None)) and self._status(id) == "failed":
                self.jobs.drop(id)
        self.plan(item, now)

    def _queue_missing(self, item: Item, now: float) -> bool:
        """All steps are queued at once. Jobs on one file run in order, so each finds those before it finished."""
        before = dict(item.jobs)
        stopped: set[str] = set()
        for step in self.stage.steps_for(*item.paths):
            if step.name in item.done:
                continue
            job = self.jobs.get(item.jobs[step.name]) if step.name in item.jobs else None
            if job.attempts if job else step.name in item.jobs or stopped & {*step.after}:
                stopped.add(step.name)
            elif not job:
                self._withdraw(item, MOVE)
                item.jobs[step.name] = self._add(step.name, item.path, step.params, step.resource, now)
        on_its_way = not stopped and item.jobs.keys() - {MOVE}
        goes_to = self.stage.move_to if on_its_way else self.destination(item)
        if goes_to and MOVE not in item.jobs and item.path != os.path.join(goes_to, item.name):
            item.jobs[MOVE] = self._add(MOVE, item.path, {}, None, now)
        return item.jobs != before

    def _add(self, step: str, path: str | None, params: Mapping[str, Any], resource: str | None, now: float) -> int:
        headline = f"{step.strip('()')} {os.path.basename(path or '')}".strip()
        return self.jobs.add(step, file=path, params=params, headline=headline, resource=resource, now=now)

    def _withdraw(self, item: Item, step: str) -> None:
        if step in item.jobs and self._status(item.jobs[step]) == "pending":
            self.jobs.drop(item.jobs.pop(step))

    def _status(self, id: int) -> str | None:
        job = self.jobs.get(id)
        return job.status if job else None

    def _displaced(self, path: str, stamp: Stamp) -> Item | None:
        """This very file, as it is on record under a name that another file has taken."""
        for item in self.items.with_inode(stamp.inode, stamp):
            if item.left or stamp.is_directory or item.path == path:
                continue
            taken = FORMER in item.path or (os.path.lexists(item.path) and not _names(item.path, stamp))
            if taken and unchanged(item, path, stamp) and item.generation in (0, generation(path)):
                return item
        return None

    def _follow(self, item: Item, path: str, stamp: Stamp, now: float) -> None:
        """A displaced file goes on where it is kept."""
        self.items.remove(item.path)
        item.path, retired, _ = item.path.partition(FORMER)
        # There is no telling which file a running step has read. A retired item's jobs may have ended without it.
        lapsed = ("running", "done", "pending", None) if retired else ("running",)
        jobs = {step: id for step, id in item.jobs.items() if id == DROPPED or self._status(id) not in lapsed}
        if jobs != item.jobs:
            item.jobs = jobs
            self.withdraw(item)  # so that all are queued again in their order
        root, item.name = self.stage.locate(path)
        if root is None:
            item.name = os.path.relpath(path, os.path.commonpath([os.path.dirname(path), item.path]))
        item.stamp, item.first_path = stamp, item.first_path or item.path
        self.items.relocate(item, path)
        self.plan(item, now)

    def _moved_from(self, path: str, stamp: Stamp) -> Item | None:
        for item in self.items.alike(path, stamp):
            if item.path != path and not os.path.lexists(item.path) and unchanged(item, path, stamp):
                return item
        return None

    def _inherit(self, item: Item, earlier: Item) -> None:
        """What succeeded stays done. What failed goes round again, as when a file is taken back from `failed_to`."""
        self.withdraw(earlier)
        self.items.remove(earlier.path)
        item.done, item.origin, item.first_path = earlier.done, earlier.origin, earlier.first_path
        self._drop_failed(earlier)

    def _drop_failed(self, item: Item) -> None:
        for id in item.jobs.values():
            if self._status(id) == "failed":
                self.jobs.drop(id)


def _names(path: str, stamp: Stamp) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return (status.st_ino, status.st_dev) == (stamp.inode, stamp.device)
