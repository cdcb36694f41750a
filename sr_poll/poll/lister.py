"""A pass made by listing: walks the server and commits what it finds."""

import logging
from collections.abc import Callable, Iterable

from sr_poll.config.model import Config
from sr_poll.errors import RemoteError
from sr_poll.poll.clock import Clock
from sr_poll.poll.examiner import CHUNK, Findings, Verdict
from sr_poll.poll.result import PassResult
from sr_poll.poll.survey import Survey
from sr_poll.poll.targets import memory
from sr_poll.poll.unannounced import RENEWED_EVERY
from sr_poll.poll.walk import Walk
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record
from sr_poll.store.sightings import Sightings

log = logging.getLogger(__name__)

REJECTIONS = (Verdict.REJECTED, Verdict.UNMATCHED, Verdict.VETOED, Verdict.TOO_OLD)


class Lister:
    def __init__(
        self, config: Config, database: Database, survey: Survey, clock: Clock, on_queued: Callable[[], None]
    ) -> None:
        self._config, self._database, self._survey, self._clock = config, database, survey, clock
        self._on_queued = on_queued
        self._record, self._facts = Record(database), Facts(database)
        self._sightings, self._sightings_swept_at = Sightings(database), 0.0
        self._unsaved: list[Findings] = []
        self._unsaved_rows = 0
        self.thorough = True  # the next pass lists lingering directories whether or not they are due
        if config.settings.log_reject:
            survey.examiner.observer = self._log_rejection

    def make_pass(self, stopping: Callable[[], bool]) -> PassResult:
        started, result = self._clock.now(), PassResult()
        self._unsaved, self._unsaved_rows = [], 0
        walk, self.thorough = self._survey.walk(self.thorough), False
        for findings in self._survey.findings(walk, result):
            if stopping():
                result.complete = False
                break
            if findings is None:
                self._save()
                self._keep(self._survey.look_again(walk.failures), result)
                self._save()
            else:
                self._keep([findings], result)
        self._save()
        if result.complete:
            self._finish(walk, started, result)
        return result

    def next_look(self) -> float | None:
        return self._survey.settling.next_due()

    def look_again(self) -> PassResult:
        result, failures = PassResult(), dict[str, RemoteError]()
        self._keep(self._survey.look_again(failures), result)
        self._save()
        result.note_failures(self._survey.reader.address.origin, failures)
        return result

    def _keep(self, found: Iterable[Findings], result: PassResult) -> None:
        for findings in found:
            parts = (findings.news, findings.refreshed, findings.vanished, findings.passed_over, findings.sightings)
            if rows := sum(map(len, parts)):
                result.new += len(findings.news)
                self._unsaved.append(findings)
                self._unsaved_rows += rows
                if self._unsaved_rows >= CHUNK:
                    self._save()

    def _save(self) -> None:
        """Many small directories share one sync."""
        unsaved, self._unsaved, self._unsaved_rows = self._unsaved, [], 0
        if not unsaved:
            return
        with self._database.transaction():
            for findings in unsaved:
                if findings.news:
                    self._record.queue(findings.directory, findings.news)
                if findings.refreshed:
                    self._record.refresh(findings.directory, findings.refreshed)
                if findings.vanished:
                    self._record.mark_gone(findings.directory, findings.vanished, self._clock.now())
                if findings.passed_over:
                    note = f"not announced: {Verdict.BEFORE_THE_FEED.value}; recorded"
                    self._record.take_as_done(findings.directory, findings.passed_over, note, self._clock.now())
                if findings.sightings:
                    self._sightings.save(findings.directory, findings.sightings)
        self._on_queued()

    def _finish(self, walk: Walk, started: float, result: PassResult) -> None:
        suspects, now = self._survey.suspects, self._clock.now()
        suspects.watching = suspects.watching or bool(walk.listed) or not walk.failures
        with self._database.transaction():
            self._facts.set("watching", suspects.watching)
            self._facts.set("shift", suspects.seen_shift)
            here = self._record.directories()
            self._record.mark_directories([path for path in here if not here[path] and _reached(walk, path)], None)
            self._record.mark_directories([path for path in here if here[path] and not _reached(walk, path)], now)
            covered = self._facts.get("covered", started)
            if not result.problems:
                unsettled = self._config.settings.settle_max if self.next_look() is not None else 0
                covered = max(min(covered, started), started - unsettled)
            self._facts.set("covered", covered)
            unproven = [
                path for path in here if path in walk.unproven or (path not in walk.listed and _reached(walk, path))
            ]
            self._record.forget(now - memory(self._config), spare=unproven)
            self._survey.lingering.save(walk, started, not result.problems)
            self._survey.ages.save(not result.problems)
            if not result.problems and abs(now - self._sightings_swept_at) > RENEWED_EVERY:
                self._sightings.forget(now - memory(self._config) - RENEWED_EVERY)
                self._sightings_swept_at = now

    def _log_rejection(self, path: str, verdict: Verdict, reason: str) -> None:
        if verdict in REJECTIONS:
            log.info("%s: %s: %s %s", self._config.label, path, verdict.value, reason)


def _reached(walk: Walk, path: str) -> bool:
    """Whether it was listed, or may well be there for all that this pass could see."""
    if path in walk.listed:
        return True
    while path not in walk.unproven:
        if not path:
            return False
        path = path.rpartition("/")[0]
    return True
