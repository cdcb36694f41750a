"""Which jobs a file needs. Only this changes the record of a file. Call everything here inside a transaction."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sr_poll.config.model import Step
from sr_poll.model import rank_of
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History
from sr_poll.store.items import FORMER, MOVE, RUN, THEN, Item, Items
from sr_poll.store.jobs import Job, Jobs
from sr_poll.system.files import Stamp
from sr_poll.watch.stamps import generation, look, sample
from sr_poll.watch.watcher import FoundFile
from sr_poll.work.move import is_being_displaced
from sr_poll.work.stage import Stage

DROPPED = 0  # in place of the id of a job that an operator dropped
LATEST_RUNS = 20  # of a step on a path; all after the one that counts were added by hand
LINK_GRACE = 1  # seconds from a subscriber's link to its rename


def unchanged(item: Item, path: str, stamp: Stamp | None) -> bool:
    """Whether this is the item's version, be it at its own path or moved to another."""
    known = item.stamp
    if stamp is None or (stamp.size, stamp.mtime) != (known.size, known.mtime):
        return False
    if stamp.inode != known.inode and (path == item.path or stamp.device == known.device):
        return False
    return stamp == known or item.sample == -1 or sample(path, stamp) in (item.sample, -1)


def made_it_done(jobs: Jobs, job: Job, item: Item) -> bool:
    """Whether this is the job by which its step succeeded on the item's version."""
    return job.status == "done" and any(line.at == item.done.get(job.step) for line in jobs.log(job.id)[-1:])


class Planner:
    def __init__(
        self, stage: Stage, database: Database, identify: Callable[[Item, bool], tuple[str, str, int | None]]
    ) -> None:
        """`identify` is `Provenance.identify`."""
        self._stage, self._items, self._jobs = stage, Items(database), Jobs(database)
        self._history, self._identify = History(database), identify

    def wants(self, found: FoundFile) -> bool:
        """A file that no step matches may be one on record, which a subscriber has kept under another name."""
        return self._stage.wants(found.path) or bool(
            self._items.with_inode(found.inode) if found.inode else found.whole
        )

    def admit(self, path: str, stamp: Stamp, now: float, was_offered: bool = False) -> None:
        """Queue whatever a whole file still needs."""
        known = self._items.get(path)
        if known and not known.left and unchanged(known, path, stamp):
            if self._queue_missing(known, now) or known.stamp != stamp:
                known.stamp = stamp
                self._items.put(known, now)
            return
        displaced = self._displaced(path, stamp)
        if not (displaced or known or self._stage.wants(path)):
            return
        if known:
            self._retire(known, stamp, now)
        if displaced:
            self._follow(displaced, path, stamp, now)
        elif self._stage.wants(path):
            item = Item(path, self._stage.locate(path)[1], stamp, sample(path, stamp))
            item.generation, item.arrived = generation(path), stamp.ctime
            if earlier := self._moved_from(path, stamp):
                self._inherit(item, earlier)
            if not item.version:
                item.version, item.url, item.priority = self._identify(item, was_offered)
            self._tell(item, now, "received", path)
            self._plan(item, now)

    def may_be_displaced_soon(self, path: str, stamp: Stamp, now: float) -> bool:
        """Whether it is a new second name of a file on record, which a subscriber may be about to replace."""
        age = abs(now - stamp.ctime / 1e9)
        if stamp.is_directory or age > self._stage.settings.settle_max:
            return False
        names = [item.path for item in self._items.with_inode(stamp.inode, stamp) if FORMER not in item.path]
        return path not in names and any(
            # In this order, as the download stops being beside the name only by taking it.
            (age < LINK_GRACE or is_being_displaced(name) or is_being_displaced(path)) and _names(name, stamp)
            for name in names
        )

    def item_of(self, job: Job) -> Item | None:
        """None if it was added by hand, or is for a version that has been replaced."""
        item = self._items.get(job.file) if job.file else None
        return item if item and item.jobs.get(job.step) == job.id else None

    def is_next(self, item: Item, name: str) -> bool:
        """Whether the step still applies, and all that it follows have succeeded."""
        if name == MOVE:
            return self.destination(item) is not None
        steps = {step.name: step for step in self._stage.steps_for(*item.paths)}
        return name in steps and all(before in item.done for before in steps[name].after if before in steps)

    def has_open_jobs(self, path: str) -> bool:
        return self._jobs.any_open(path)

    def first_undone(self, path: str, names: Sequence[str]) -> str | None:
        """Of those steps, one that applies to the file and has not succeeded on it."""
        item = self._items.get(path) if names else None
        steps = self._stage.steps_for(*item.paths) if item else ()
        return next((step.name for step in steps if item and step.name in names and step.name not in item.done), None)

    def succeeded(self, item: Item, step: str, now: float) -> bool:
        """Returns whether that was its last step."""
        del item.jobs[step]
        item.done[step] = now
        self._queue_missing(item, now)
        is_last = item.jobs.keys() <= {MOVE}
        item.completions += is_last
        self._items.put(item, now)
        return is_last

    def drop(self, job: Job, now: float, is_gone: bool = False) -> None:
        """The job is not needed, or its file `is_gone`."""
        self._jobs.drop(job.id)
        if item := self.item_of(job):
            del item.jobs[job.step]
            (self._leave if is_gone else self._plan)(item, now)

    def adopt(self, item: Item, newer: Stamp, now: float) -> None:
        """Let its jobs stand for the version that is now at its path."""
        self._retire(replace(item, jobs={}), newer, now)
        item.stamp, item.sample, item.generation = newer, sample(item.path, newer), generation(item.path)

    def moved(self, job: Job, item: Item, target: str, now: float) -> None:
        # A subscriber may have offered the next file at its path already.
        self._items.remove(item.path if self.item_of(job) else f"{item.path}{FORMER}{item.stamp.inode}")
        self._tell(item, now, "moved", target)
        if failed := {step: id for step, id in item.jobs.items() if step != MOVE}:
            self._shelve(replace(item, jobs=failed), target, now)

    def hold_back(self, item: Item, failed: str, now: float) -> None:
        """Drop the jobs that follow a step that did not succeed. They are queued again when it does."""
        stopped = {failed}
        for step in self._stage.steps.values():
            if stopped & {*step.after}:
                stopped.add(step.name)
                self._withdraw(item, step.name)
        self._withdraw(item, MOVE)
        self._plan(item, now)

    def let_others_pass(self, failed: Job, now: float) -> None:
        """It waits for a retry, and so do all in line for its resource. Only the steps that follow them wait too."""
        for job in self._jobs.holding_up_files(failed.resource) if failed.resource else [failed]:
            self._jobs.let_pass(job.id)
            if job.id != failed.id and (item := self.item_of(job)):
                self.hold_back(item, job.step, now)

    def destination(self, item: Item) -> str | None:
        """Where it goes, if it has no step left to run."""
        if not (self._stage.move_to or self._stage.failed_to):
            return None
        steps = self._stage.steps_for(*item.paths)
        if all(step.name in item.done for step in steps):
            return self._stage.move_to if steps or not self._stage.steps else None
        statuses = {self._status(id) for step, id in item.jobs.items() if step != MOVE}
        return self._stage.failed_to if statuses and statuses <= {"failed", None} else None

    def add_by_hand(
        self, step: Step, path: str | None, params: Mapping[str, Any], then: Sequence[str], now: float
    ) -> int:
        item = self._items.get(path) if path else None
        with suppress(OSError):  # the job says so
            if path and (stamp := look(path)) and not (item and unchanged(item, path, stamp)):
                item = Item(path, "", stamp, sample(path, stamp))
                item.version, item.url, item.priority = self._identify(item, False)
                self._tell(item, now, "received", path, "added by hand")
        return self._add(step.name, path, item, {**params, THEN: list(then)}, step.resource, now)

    def follow_up(self, job: Job, now: float) -> None:
        """Queue the step after one that was added by hand."""
        if then := [name for name in job.params[THEN] if name in self._stage.steps]:
            self.add_by_hand(self._stage.steps[then[0]], job.file, job.params, then[1:], now)

    def reset(self, item: Item, step: str, now: float) -> None:
        """Run the step again, and those that follow it. Their jobs go round again, with their logs and places."""
        self._withdraw(item, MOVE)
        if MOVE in item.jobs and not self._status(item.jobs[MOVE]):
            del item.jobs[MOVE]
        for name in (step, *self._stage.followers(step, item.path)):
            id = item.jobs.pop(name, None) or self._job_that_did(item, name)
            item.done.pop(name, None)
            if id and self._jobs.retry([id], now, any_status=True):
                item.jobs[name] = id
        self._plan(item, now)

    def _job_that_did(self, item: Item, step: str) -> int | None:
        latest = self._jobs.find("done", step, item.path, LATEST_RUNS)
        return next((job.id for job in latest if made_it_done(self._jobs, job, item)), None)

    def _retire(self, item: Item, successor: Stamp, now: float) -> None:
        """Its path has a new version. If that is another file, this one may turn up where a subscriber kept it."""
        self._abandon(item, now, "another version or file has taken its place")
        self._items.remove(item.path)
        if not (item.left or item.stamp.is_directory or successor.inode == item.stamp.inode):
            jobs = {step: id if self._status(id) else DROPPED for step, id in item.jobs.items()}
            self._items.put(replace(item, path=f"{item.path}{FORMER}{item.stamp.inode}", jobs=jobs), now)

    def _plan(self, item: Item, now: float) -> None:
        self._queue_missing(item, now)
        self._items.put(item, now)

    def _leave(self, item: Item, now: float) -> None:
        """Its file has gone. What succeeded is kept, in case it turns up in another watched directory."""
        self._abandon(item, now, "it has gone")
        item.left = True
        if item.done:
            self._items.put(item, now)
        else:
            self._items.remove(item.path)

    def _abandon(self, item: Item, now: float, reason: str) -> None:
        self._withdraw_all(item)
        if not item.left and any(step.name not in item.done | item.jobs for step in self._stage.steps_for(*item.paths)):
            self._tell(item, now, "abandoned", text=f"{reason}, with steps still to run")

    def _tell(self, item: Item, now: float, event: str, path: str = "", text: str = "") -> None:
        if item.version:
            size, mtime = item.stamp.size, None if item.stamp.is_directory else item.stamp.mtime / 1e9
            to = "" if path == item.url else path
            self._history.add([Event(now, event, item.version, item.url, size, mtime, to, text)])

    def _withdraw_all(self, item: Item) -> None:
        """Drop its jobs that have not started."""
        for step in list(item.jobs):
            self._withdraw(item, step)

    def _shelve(self, item: Item, path: str, now: float) -> None:
        """Follow a file to `failed_to`, so that `retry` finds it there and resumes."""
        if stamp := look(path):
            if replaced := self._items.get(path):
                self._drop_failed(replaced)
                self._items.remove(path)
            self._items.relocate(item, path)
            item.stamp, item.generation = stamp, generation(path)
            self._items.put(item, now)

    def _queue_missing(self, item: Item, now: float) -> bool:
        """All steps are queued at once. Jobs on one file run in order, so each finds those before it finished.

        The exception is a job that may be passed, so the steps that follow one are left for later.
        """
        before = dict(item.jobs)
        stopped: set[str] = set()
        for step in self._stage.steps_for(*item.paths):
            if step.name in item.done:
                continue
            job = self._jobs.get(item.jobs[step.name]) if step.name in item.jobs else None
            if (
                (job.attempts or self._jobs.is_passable(job.id))
                if job
                else step.name in item.jobs or stopped & {*step.after}
            ):
                stopped.add(step.name)
            elif not job:
                self._withdraw(item, MOVE)
                item.jobs[step.name] = self._add(step.name, item.path, item, step.params, step.resource, now)
                if step.resource and self._jobs.waits_for_a_retry(step.resource):
                    self._jobs.let_pass(item.jobs[step.name])
                    stopped.add(step.name)
        on_its_way = not stopped and item.jobs.keys() - {MOVE}
        goes_to = self._stage.move_to if on_its_way else self.destination(item)
        if goes_to and MOVE not in item.jobs and item.path != os.path.join(goes_to, item.name):
            item.jobs[MOVE] = self._add(MOVE, item.path, item, {}, None, now)
        return item.jobs != before

    def _add(
        self,
        step: str,
        path: str | None,
        item: Item | None,
        params: Mapping[str, Any],
        resource: str | None,
        now: float,
    ) -> int:
        subject = f"the run of {params['date']}" if RUN in params else os.path.basename(path or "")
        headline = f"{step.strip('()')} {subject}".strip()
        version, url = (item.version, item.url) if item and item.version else (None, None)
        own = self._stage.steps[step].priority if step in self._stage.steps else None
        rank = rank_of(item.priority if item and own is None else own)
        return self._jobs.add(
            step,
            file=path,
            params=params,
            headline=headline,
            resource=resource,
            now=now,
            version=version,
            url=url,
            rank=rank,
        )

    def _withdraw(self, item: Item, step: str) -> None:
        if step in item.jobs and self._status(item.jobs[step]) == "pending":
            self._jobs.drop(item.jobs.pop(step))

    def _status(self, id: int) -> str | None:
        job = self._jobs.get(id)
        return job.status if job else None

    def _displaced(self, path: str, stamp: Stamp) -> Item | None:
        """This very file, as it is on record under a name that another file has taken."""
        for item in self._items.with_inode(stamp.inode, stamp):
            if item.left or stamp.is_directory or item.path == path:
                continue
            taken = FORMER in item.path or (os.path.lexists(item.path) and not _names(item.path, stamp))
            if taken and unchanged(item, path, stamp) and item.generation in (0, generation(path)):
                return item
        return None

    def _follow(self, item: Item, path: str, stamp: Stamp, now: float) -> None:
        """A displaced file goes on where it is kept."""
        self._items.remove(item.path)
        item.path, retired, _ = item.path.partition(FORMER)
        # There is no telling which file a running step has read. A retired item's jobs may have ended without it.
        lapsed = ("running", "done", "pending", None) if retired else ("running",)
        jobs = {step: id for step, id in item.jobs.items() if id == DROPPED or self._status(id) not in lapsed}
        if jobs != item.jobs:
            item.jobs = jobs
            self._withdraw_all(item)  # so that all are queued again in their order
        root, item.name = self._stage.locate(path)
        if root is None:
            item.name = os.path.relpath(path, os.path.commonpath([os.path.dirname(path), item.path]))
        item.stamp, item.first_path = stamp, item.first_path or item.path
        self._items.relocate(item, path)
        self._plan(item, now)

    def _moved_from(self, path: str, stamp: Stamp) -> Item | None:
        for item in self._items.alike(path, stamp):
            if item.path != path and not os.path.lexists(item.path) and unchanged(item, path, stamp):
                return item
        return None

    def _inherit(self, item: Item, earlier: Item) -> None:
        """What succeeded stays done. What failed goes round again, as when a file is taken back from `failed_to`."""
        self._withdraw_all(earlier)
        self._items.remove(earlier.path)
        item.done, item.origin, item.first_path = earlier.done, earlier.origin, earlier.first_path
        item.version, item.url = earlier.version, earlier.url
        self._drop_failed(earlier)

    def _drop_failed(self, item: Item) -> None:
        for id in item.jobs.values():
            if self._status(id) == "failed":
                self._jobs.drop(id)


def _names(path: str, stamp: Stamp) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return (status.st_ino, status.st_dev) == (stamp.inode, stamp.device)
