"""The jobs that gave up. They keep `status` failing until they succeed, are dropped, or a newer version succeeds."""

import logging
import os
import time

from sr_poll.health import Health
from sr_poll.store.items import THEN, Item
from sr_poll.store.jobs import Job
from sr_poll.work.planner import Planner
from sr_poll.work.provenance import Provenance

log = logging.getLogger(__name__)

TOPIC = "jobs"
RECEIPT_LAG = 1  # seconds by which a file may be seen before its own receipt


class Failures:
    def __init__(self, planner: Planner, provenance: Provenance, health: Health) -> None:
        self._planner, self._provenance, self._health, self._jobs = planner, provenance, health, planner.jobs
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
        self._jobs.add(job.step, file=path, headline=job.headline, now=now, status="failed", error=reason)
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
        if self._reported == (count, newest) and bool(newest) == (TOPIC in self._health.topics()):
            return
        self._reported = count, newest
        if not newest:
            self._health.fine(TOPIC)
            return
        job, more = newest[0], f" (and {count - 1} more)" if count > 1 else ""
        reason = (job.error or "").partition("\n")[0]
        self._health.failing(TOPIC, f"job {job.id}, {job.headline}, failed: {reason}{more}; `retry` or `drop` it")

    def _review_later(self, path: str | None, now: float) -> None:
        """The file that failed may have been displaced, and then it takes its job along once it has settled."""
        self._to_review.setdefault(path, now + self._planner.stage.settings.settle + 1)

    def _drop(self, job: Job) -> None:
        log.info("job %d, %s, is dropped: a newer version has succeeded", job.id, job.headline)
        self._jobs.drop(job.id)
