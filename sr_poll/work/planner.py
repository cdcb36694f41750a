"""Which jobs a file needs. Call everything here inside a transaction."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from sr_poll.config.model import Step
from sr_poll.store.database import Database
from sr_poll.store.items import MOVE, THEN, Item, Items, Stamp
from sr_poll.store.jobs import Job, Jobs
from sr_poll.work.stage import Stage
from sr_poll.work.stamps import look, sample, unchanged


class Planner:
    def __init__(self, stage: Stage, database: Database) -> None:
        self.stage, self.items, self.jobs = stage, Items(database), Jobs(database)

    def admit(self, path: str, stamp: Stamp, now: float) -> Item | None:
        """Queue whatever a whole file still needs. Returns its item if this version is new."""
        known = self.items.get(path)
        if known and not known.left and unchanged(known, path, stamp):
            if self._queue_missing(known, now) or known.stamp != stamp:
                known.stamp = stamp
                self.items.put(known, now)
            return None
        if not self.stage.wants(path):
            return None
        if known:
            self.withdraw(known)
        item = Item(path, self.stage.locate(path)[1], stamp, sample(path, stamp))
        if earlier := self._moved_from(path, stamp):
            self._inherit(item, earlier)
        self.plan(item, now)
        return None if earlier else item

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
        steps = {step.name: step for step in self.stage.steps_for(item.path)}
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
        steps = self.stage.steps_for(item.path)
        if all(step.name in item.done for step in steps):
            return self.stage.move_to if self.stage.wants(item.path) else None
        statuses = {self._status(id) for step, id in item.jobs.items() if step != MOVE}
        return self.stage.failed_to if statuses == {"failed"} else None

    def shelve(self, item: Item, path: str, now: float) -> None:
        """Follow a file to `failed_to`, so that `retry` finds it there and resumes."""
        if stamp := look(path):
            item.path, item.stamp = path, stamp
            for id in item.jobs.values():
                self.jobs.relocate(id, path)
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
        for name in (step, *self.stage.followers(step, item.path)):
            item.done.pop(name, None)
            if (id := item.jobs.pop(name, None)) and self._status(id) == "failed":
                self.jobs.drop(id)
        self.plan(item, now)

    def _queue_missing(self, item: Item, now: float) -> bool:
        """All steps are queued at once. Jobs on one file run in order, so each finds those before it finished."""
        before = dict(item.jobs)
        stopped: set[str] = set()
        for step in self.stage.steps_for(item.path):
            if step.name in item.done:
                continue
            job = self.jobs.get(item.jobs[step.name]) if step.name in item.jobs else None
            if (job and job.attempts) or (not job and stopped & {*step.after}):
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

    def _moved_from(self, path: str, stamp: Stamp) -> Item | None:
        for item in self.items.alike(path, stamp):
            if item.path != path and not os.path.lexists(item.path) and unchanged(item, path, stamp):
                return item
        return None

    def _inherit(self, item: Item, earlier: Item) -> None:
        """What succeeded stays done. What failed goes round again, as when a file is taken back from `failed_to`."""
        self.withdraw(earlier)
        self.items.remove(earlier.path)
        item.done = earlier.done
        for id in earlier.jobs.values():
            if self._status(id) == "failed":
                self.jobs.drop(id)
