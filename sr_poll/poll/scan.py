"""A pass made by listing: the parts that look at a feed's server, and committing what they find."""

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.wildcards import is_wild
from sr_poll.errors import Missing, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.ages import Ages
from sr_poll.poll.clock import Clock
from sr_poll.poll.deletions import Deletions
from sr_poll.poll.detect import CHUNK, ChangeDetector, Findings, Verdict
from sr_poll.poll.drop_box import COLLECTED, remind
from sr_poll.poll.lingering import Lingering
from sr_poll.poll.pacing import Pacing
from sr_poll.poll.reader import Reader, Visit
from sr_poll.poll.rechecks import DueChecks, RecheckPolicy
from sr_poll.poll.result import PassResult
from sr_poll.poll.settle import Settling
from sr_poll.poll.share import MOST_AT_ONCE
from sr_poll.poll.targets import memory
from sr_poll.poll.unannounced import RENEWED_EVERY
from sr_poll.poll.walk import TICK, Look, Walk
from sr_poll.remote.site import Site
from sr_poll.runtime.routines import Steps, run_here
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record
from sr_poll.store.rejections import Rejections
from sr_poll.store.removals import Removals
from sr_poll.store.sightings import Sightings

log = logging.getLogger(__name__)

REJECTIONS = (Verdict.REJECTED, Verdict.UNMATCHED, Verdict.VETOED, Verdict.TOO_OLD)


class Scan:
    def __init__(
        self, config: Config, database: Database, site: Site, credentials: Credentials, hooks: Hooks, clock: Clock
    ) -> None:
        self._config, self._facts, self._clock = config, Facts(database), clock
        self._record, settings = Record(database), config.settings
        self.reader = Reader(
            site, FeedAddress(settings, credentials, config.rules), self._record, hooks, clock, settings
        )
        self.settling = Settling(settings.settle, settings.settle_max)
        self.rechecks = RecheckPolicy(self._facts.get(Fact.WATCHING, False), self._facts.get("shift"))
        self.ages = Ages(config, self.reader, self.rechecks, self._facts)
        self.lingering = Lingering(config, self._facts)
        self.detector = ChangeDetector(self.reader, database, settings, clock, self.rechecks, self.settling, self.ages)

    def walk(self, thorough: bool = False, everything: bool = False) -> Walk:
        """Directories that linger are listed when they are due; if `thorough`, the recent ones in any case."""
        found = self.lingering.targets(self._clock.now(), thorough, everything)
        self.detector.polled_before = self._record.directories() if self.lingering.is_sorting_out else ()
        return Walk(self.reader, self._config.settings, found, self._clock)

    def findings(self, walk: Walk, result: PassResult) -> Generator[Findings | Look | None, None, None]:
        """Each look comes after its findings, and None while the server is awaited. Problems go to `result`."""
        try:
            for look in walk.looks():
                if look and (view := look.view):
                    if not look.again:
                        result.note_look(view)
                    try:
                        for findings in self.detector.examine(view):
                            result.note_unanswered(view.visit.path, findings.unanswered)
                            yield findings
                    except RemoteError as error:
                        walk.fail(view.visit.path, error)
                yield look
        except RemoteError as error:
            walk.fail("", error)
        self._miss_directories(walk)
        result.note_failures(self.reader.address.origin, walk.failures)
        for target in () if result.problems else walk.targets:
            if is_wild(target.expanded) and not target.dated and target not in walk.found:
                result.problems.append(f"{target.directory.origin}: no directory matches {target.expanded}")
        if self._is_all_hidden(result):
            result.problems.append(
                f"`chmod {self._config.settings.chmod:03o}` hides everything that the server lists; "
                "if the permissions that it shows mean nothing, write `chmod 0`"
            )

    def _miss_directories(self, walk: Walk) -> None:
        """A dated directory may come late and may be purged, but does not go while it is being filled."""
        for path, targets in walk.missing.items():
            if any(each.is_being_filled for each in targets) and self._record.lists_files_under(path):
                walk.fail(path, Missing("it was there with files in it, and is missing now"))

    def _is_all_hidden(self, result: PassResult) -> bool:
        """A written `chmod` is meant to hide files, unless the server has never shown a single permission."""
        if result.files or not result.hidden_modes:
            return False
        return "chmod" not in self._config.origins or (result.hidden_modes == {0} and not self._record.directories())

    def look_again(self, due: Iterable[Visit], failures: dict[str, RemoteError]) -> Iterator[Findings]:
        """At the files whose time to settle is up. Anything newer waits for the next pass."""
        asked = self._clock.steady()
        for visit, listing in [(visit, self.reader.ask(visit)) for visit in due]:
            try:
                with suppress(Missing):
                    view = self.reader.read(visit, asked, listing.result())
                    yield from self.detector.examine(view, self.settling.names(visit.path))
                    continue
            except RemoteError as error:
                failures[visit.path] = error
            self.settling.take(visit.path)

    def check(self, failures: dict[str, RemoteError], most: int = MOST_AT_ONCE) -> Iterator[Findings]:
        """For rewrites that the listing cannot show, among a few files."""
        try:
            yield from self.detector.check(most)
        except RemoteError as error:
            failures[""] = error
            self.detector.due_checks = DueChecks()


class Lister:
    def __init__(
        self, config: Config, database: Database, scan: Scan, clock: Clock, on_queued: Callable[[], None]
    ) -> None:
        self._config, self._database, self._scan, self._clock = config, database, scan, clock
        self._on_queued = on_queued
        self._record, self._facts = Record(database), Facts(database)
        self._sightings, self._sightings_swept_at = Sightings(database), 0.0
        self._unsaved: list[Findings] = []
        self._unsaved_rows = 0
        self.recorded = 0  # new versions, so far
        self._pacing = Pacing(config.settings, database, scan.reader, scan.lingering, clock)
        scan.reader.address.note_in(database)
        Removals(database).set_announced(config.settings.announce_deletions)
        self.thorough = True  # the next pass lists lingering directories whether or not they are due
        if config.settings.log_reject:
            scan.detector.observer = self._log_rejection

    def make_pass(self, stopping: Callable[[], bool]) -> PassResult:
        answered = threading.Event()
        return run_here(self.pass_in_steps(stopping, answered.set, TICK), answered)

    def pass_in_steps(
        self,
        stopping: Callable[[], bool],
        wake: Callable[[], None],
        tick: float,
        before_giving_way: Callable[[], None] = lambda: None,
    ) -> Steps[PassResult]:
        """It gives way while it awaits listings, for `tick` or until it calls `wake`, and now and then while busy."""
        started, result = self._clock.now(), PassResult()
        self._unsaved, self._unsaved_rows = [], 0
        walk, self.thorough = self._scan.walk(self.thorough), False
        walk.on_answer, give_way_at = wake, self._clock.steady() + TICK
        self._pacing.begin()
        settings, origin = self._config.settings, self._scan.reader.address.origin
        deletions = Deletions(settings, self._database, origin) if settings.announce_deletions else None
        is_behind, arrived_in = bool(self._scan.detector.due_checks), None
        with closing(self._scan.findings(walk, result)) as events:
            for event in events:
                if stopping():
                    result.complete = False
                    break
                if isinstance(event, Findings):
                    self._keep([event], result)
                    if deletions and event.vanished:
                        deletions.note_vanished(event.directory, event.vanished)
                    if event.has_arrivals:
                        arrived_in = event.directory
                    continue
                if event:
                    self._learn(event, arrived_in)
                    arrived_in = None
                    if deletions and event.view:
                        deletions.note(event.view)
                if not event or event.hurried:
                    self._save()
                if self._pacing.tick():
                    self._ask_out_of_turn(walk, result, is_behind)
                if (awaits := not event and walk.awaits_the_server) or self._clock.steady() >= give_way_at:
                    before_giving_way()
                    yield tick if awaits else 0
                    give_way_at = self._clock.steady() + TICK
        self._save()
        if result.complete:
            if deletions and deletions.finish(walk, partial(_reached, walk), started, self._clock.now()):
                self._on_queued()
            self._finish(walk, started, result)
            if settings.drop_box and remind(self._database, settings.drop_box, started, partial(self._is_still, walk)):
                self._on_queued()
        return result

    def next_look(self) -> float | None:
        return self._clock.steady() if self._scan.detector.due_checks else self._scan.settling.next_due()

    def look_again(self) -> PassResult:
        """Between passes. It does only a little, so that the next is not late."""
        result, failures = PassResult(), dict[str, RemoteError]()
        self._look_at_settled(failures, result)
        if self._scan.detector.due_checks:
            self._commit(self._scan.check(failures, self._pacing.share.at_once), result)
        result.note_failures(self._scan.reader.address.origin, failures)
        return result

    def _learn(self, look: Look, arrived_in: str | None) -> None:
        self._pacing.note(look)
        if arrived_in is not None and self._scan.rechecks.watching:
            self._pacing.busy.note_news(arrived_in, self._clock.now())
        elif arrived_in is not None and self._scan.settling.names(arrived_in):  # a first pass's backlog tells nothing
            self._pacing.busy.note_possible(arrived_in, self._clock.now())

    def _ask_out_of_turn(self, walk: Walk, result: PassResult, is_behind: bool) -> None:
        """Checks wait for the end of the pass, unless it is long or the last left some over."""
        pacing, listings = self._pacing, self._look_at_settled(walk.failures, result)
        if (pacing.is_long or is_behind) and self._scan.detector.due_checks and pacing.share.takes_checks():
            self._commit(self._scan.check(walk.failures, pacing.share.at_once), result)
        pacing.count(listings, in_turn=False)
        for path in pacing.to_hurry(walk):
            self._save()  # its next listing is compared with the record
            walk.hurry(path)

    def _look_at_settled(self, failures: dict[str, RemoteError], result: PassResult) -> int:
        """Returns how many directories that took."""
        if due := self._scan.settling.due(self._clock.steady()):
            self._commit(self._scan.look_again(due, failures), result)
        return len(due)

    def _commit(self, second_look: Iterator[Findings], result: PassResult) -> None:
        self._save()  # it is about to read the record
        self._keep(second_look, result)
        self._save()

    def _keep(self, found: Iterable[Findings], result: PassResult) -> None:
        for findings in found:
            parts = (findings.news, findings.refreshed, findings.vanished, findings.passed_over, findings.sightings)
            if rows := sum(map(len, (*parts, *findings.rejected.values()))):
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
            self._pacing.save()
            for findings in unsaved:
                if findings.news:
                    self._record.queue(findings.directory, findings.news)
                if findings.refreshed:
                    self._record.refresh(findings.directory, findings.refreshed)
                if findings.vanished and self._config.settings.drop_box:
                    Removals(self._database).write_off(
                        findings.directory, findings.vanished, COLLECTED, self._clock.now()
                    )
                elif findings.vanished:
                    self._record.mark_gone(findings.directory, findings.vanished, self._clock.now())
                if findings.passed_over:
                    note = f"not announced: {Verdict.BEFORE_THE_FEED.value}; recorded"
                    self._record.take_as_done([(findings.directory, findings.passed_over)], note, self._clock.now())
                if findings.sightings:
                    self._sightings.save(findings.directory, findings.sightings)
                if findings.rejected:
                    Rejections(self._database).tell(findings.directory, findings.rejected, self._clock.now())
        self.recorded += sum(len(findings.news) for findings in unsaved)
        self._on_queued()

    def _finish(self, walk: Walk, started: float, result: PassResult) -> None:
        rechecks, now = self._scan.rechecks, self._clock.now()
        rechecks.watching = rechecks.watching or bool(walk.listed) or not walk.failures
        with self._database.transaction():
            self._facts.set(Fact.WATCHING, rechecks.watching)
            self._facts.set("shift", rechecks.seen_shift)
            here = self._record.directories()
            self._record.mark_directories([path for path in here if not here[path] and _reached(walk, path)], None)
            self._record.mark_directories([path for path in here if here[path] and not _reached(walk, path)], now)
            if result.own_directories:
                self._record.mark_as_own(result.own_directories)
            covered = self._facts.get(Fact.COVERED, started)
            if not result.problems:
                unsettled = self._config.settings.settle_max if self._scan.settling.next_due() is not None else 0
                covered = max(min(covered, started), started - unsettled)
            self._facts.set(Fact.COVERED, covered)
            unproven = [
                path for path in here if path in walk.unproven or (path not in walk.listed and _reached(walk, path))
            ]
            self._record.forget(now - memory(self._config), spare=unproven)
            self._scan.lingering.save(walk, started, not result.problems, self._record.lists_files_under)
            if walk.listed:
                self._pacing.end(lambda path: walk.has_found(path) or _reached(walk, path))
            self._scan.ages.save(not result.problems)
            for path in [path for path in self._scan.detector.withholding if not _reached(walk, path)]:
                self._sightings.release(path)
                self._scan.detector.withholding.remove(path)
            if not result.problems and abs(now - self._sightings_swept_at) > RENEWED_EVERY:
                self._sightings.forget(now - memory(self._config) - RENEWED_EVERY)
                self._sightings_swept_at = now

    def _is_still(self, walk: Walk, directory: str, name: str) -> bool:
        return directory in walk.listed and name not in self._scan.settling.names(directory)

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
