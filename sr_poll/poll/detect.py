"""Compares a directory with the record, and decides what is to be announced."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from sr_poll.config.model import Rule
from sr_poll.config.settings import Settings
from sr_poll.model import CATCHING_UP, CLOCK_SLACK, DAY, MINUTE, SECOND, Entry, Listed
from sr_poll.poll import back_ends, change
from sr_poll.poll.ages import Ages
from sr_poll.poll.change import Change
from sr_poll.poll.clock import Clock
from sr_poll.poll.links import with_fresh_links
from sr_poll.poll.markers import Markers, Ruling
from sr_poll.poll.questions import (
    NO_TIME,
    NOT_ASKED,
    Questions,
    Subject,
    Time,
    WeighedAnswer,
    Worth,
    answered_time,
    listed_time,
)
from sr_poll.poll.reader import DirectoryView, Reader
from sr_poll.poll.rechecks import WATCHED_RECENT, DueChecks, RecheckPolicy
from sr_poll.poll.settle import Settling, Still
from sr_poll.poll.targets import Choice
from sr_poll.poll.unannounced import Unannounced
from sr_poll.poll.witnesses import Voucher, may_grow_unseen, vouch_for
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import Known, Record
from sr_poll.store.sightings import Sighting, Sightings
from sr_poll.system.files import is_inside
from sr_poll.wire import dump_announcement

CHUNK = 2000
FEW = 3  # files of a directory that cost little to ask about twice
FEWEST_ROTATED = FEWEST_RELEASED = 20
ROTATION = 60  # passes in which every file of a listing with no times comes up
CAME_OLD = "it came while we watched, but with an old time, as when a copy keeps its original's"
NO_MARKER = Ruling()
BRIEF = 10.0  # seconds of settling that are not worth a write to tell of


class Verdict(Enum):
    NEW = "new"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    SETTLING = "still settling"
    REJECTED = "rejected"
    UNMATCHED = "matched by no rule"
    VETOED = "refused by a plugin"
    FAILED = "left for the next try"
    TOO_OLD = "older than file_age_max"
    TOO_YOUNG = "younger than file_age_min"
    NOT_DONE = "waiting for its done_file"
    BEFORE_THE_FEED = "from a period that had ended before this feed began"

    @property
    def state(self) -> str:
        return self.name.lower().replace("_", " ")

    def because(self, reason: str) -> str:
        return f"{self.value}: {reason}" if reason else self.value


Observer = Callable[[str, Verdict, str], None]  # path, verdict, and the rule, plugin or name behind it


@dataclass
class Findings:
    directory: str
    news: list[Known] = field(default_factory=list)
    refreshed: list[Known] = field(default_factory=list)
    vanished: Sequence[str] = ()
    passed_over: list[Known] = field(default_factory=list)
    sightings: Mapping[str, Sighting | None] = field(default_factory=dict)
    rejected: Mapping[str, Sequence[str]] = field(default_factory=dict)  # all such names in it, by the reason
    unanswered: dict[str, str] = field(default_factory=dict)  # why it cannot be told whether these have changed
    has_arrivals: bool = False  # versions that were not there at the last look, announced or not


class _Candidate(NamedTuple):
    entry: Entry
    choice: Choice
    known: Known | None
    change: Change
    still: Still | None  # how it looked last time, if it is settling


class ChangeDetector:
    """Reads the record and asks the server, but writes nothing: `plan` and `why` use it as a pass does."""

    def __init__(
        self,
        reader: Reader,
        database: Database,
        settings: Settings,
        clock: Clock,
        rechecks: RecheckPolicy,
        settling: Settling,
        ages: Ages,
    ) -> None:
        self._reader, self._settings, self._clock, self._ages = reader, settings, clock, ages
        self._record, self._sightings = Record(database), Sightings(database)
        marker, is_ftp = settings.done_file, reader.address.scheme.startswith("ftp")
        self._markers = Markers(marker, settings, rechecks, is_ftp) if marker else None
        self.rechecks, self.settling, self.due_checks = rechecks, settling, DueChecks()
        self._is_limited = bool(settings.max_requests_per_minute)
        self._to_settle = f"a pass must see it hold still for {settings.settle:g} s"
        self._to_settle += ", or longer if it has been seen to grow"
        self.withholding = self._sightings.withholding()
        self._facts, self._fresh_from = Facts(database), -math.inf  # what was written earlier is a backlog
        self.observer: Observer | None = None
        self.polled_before: Collection[str] = ()  # directories, while a first pass sorts out earlier periods

    def check(self, most: int) -> Iterator[Findings]:
        """A few of the `due_checks`. Their listing may be old, so it counts only where the record still agrees."""
        view, names = self.due_checks.take(most)
        known, settling = self._record.look_up(view.visit.path, names), self.settling.names(view.visit.path)
        as_listed = [name for name, old in known.items() if change.compare(old, view.files[name]) is Change.NONE]
        return self.examine(view, [name for name in as_listed if name not in settling])

    def examine(self, view: DirectoryView, only: Collection[str] | None = None) -> Iterator[Findings]:
        """A little at a time, so that announcing starts at once. `only` limits it to some names."""
        path, files, settings = view.visit.path, view.files, self._settings
        if self.observer:
            for reasons, verdict in ((view.vetoed, Verdict.VETOED), (view.failed, Verdict.FAILED)):
                for name, reason in reasons.items():
                    self._tell(view, name, verdict, reason)
        if only is None:
            names, due, vanished = self._sort_out(view)
            if vanished and view.is_whole:
                yield Findings(path, vanished=vanished)
            if self._reader.address.on_the_web and (renewed := with_fresh_links(view, self._record, names)):
                yield Findings(path, refreshed=renewed)
        else:
            names = [name for name in only if name in files]
            due = set(names)
        now, all_moved = self._clock.now(), only is None and 1 < len(names) == len(files)
        if view.failed:
            self.withholding.add(path)
        has_sightings = self._markers or (names and settings.file_age_max) or path in self.withholding
        unannounced = Unannounced(self._sightings.within(path) if has_sightings else {}, now)
        if (unannounced.sightings or view.failed) and only is None:
            unannounced.note_failures({name: Verdict.FAILED.because(reason) for name, reason in view.failed.items()})
            unannounced.release_all_but({*names, *view.failed})
            if not any(each.verdict for each in unannounced.sightings.values()):
                self.withholding.discard(path)
        if unannounced.sightings and not self.observer:
            is_too_old, sightings = self._ages.is_still_too_old, unannounced.sightings
            names = [
                name for name in names if not is_too_old(files[name], unannounced, now) or sightings[name].was_released
            ]
        names.sort()
        settling_before = self.settling.take(path, only)
        chosen, refused = self._choose(view, names, settling_before)
        if unannounced.sightings:
            unannounced.forget_refused(name for name, _ in refused)
            yield Findings(path, sightings=unannounced.take_changes())
        if only is None and (refused or view.vetoed):
            yield Findings(path, rejected=_by_reason(refused, view.vetoed))
        entries = [entry for entry, _ in chosen]
        newest = self.rechecks.newest(entries, now)
        sample = set[str]() if view.own_times else self.rechecks.timezone_sample(entries, view.resolved)
        for start in range(0, len(chosen), CHUNK):
            chunk = chosen[start : start + CHUNK]
            known = self._record.look_up(path, [entry.name for entry, _ in chunk])
            candidates = [
                _Candidate(entry, choice, old, _compare(old, entry) if old else Change.SURE, still)
                for entry, choice in chunk
                for old, still in [(known.get(entry.name), settling_before.get(entry.name))]
            ]
            questions = Questions(self._reader, self.rechecks, view, self._clock.now(), settings.sleep, all_moved)
            if sample:  # the newest would be asked about next, so it shares the round trip
                subjects = {each.entry.name: (each.entry, each.known) for each in candidates}
                questions.ask(subjects[name] for name in (*sample, *sorted(newest)[-1:]) if name in subjects)
            yield self._judge(view, candidates, due, newest, questions, unannounced)
        if self._markers and only is None:  # last, as the questions may have shown the server's zone
            self._markers.note_strays(view, unannounced, now, {entry.name for entry in entries})
            yield Findings(path, sightings=unannounced.take_changes())

    def _sort_out(self, view: DirectoryView) -> tuple[list[str], set[str], list[str]]:
        """The names that need a closer look, those of them that are only due for a question, and those that went.

        This is all that an unchanged file costs.
        """
        files, strange = view.files, dict(view.files)
        vanished, timeless, checks, take = [], list[str](), list[str](), strange.pop
        pages = self._record.summary_rows(view.visit.path, view.asked)
        for raw_name, size, mtime, tag, is_due in chain.from_iterable(pages):
            name = raw_name.decode("utf-8", "surrogateescape")
            entry = take(name, None)
            if entry is None:
                if name not in view.vetoed and name not in view.failed:
                    vanished.append(name)
            elif entry.mtime != mtime or entry.size != size or entry.tag != tag:
                strange[name] = entry
            elif is_due:
                (timeless if mtime is None else checks).append(name)
        rotated = self.rechecks.rotate(view.visit.path, timeless, max(FEWEST_ROTATED, len(files) // ROTATION))
        due = {*rotated, *(self.settling.names(view.visit.path) & files.keys())}
        self.due_checks.put(view, checks, with_neighbours=bool(self._markers))
        if self.observer:
            for name in files.keys() - strange.keys() - due - set(checks):
                self._tell(view, name, Verdict.UNCHANGED)
        return [*strange, *(name for name in due if name not in strange)], due, vanished

    def _choose(
        self, view: DirectoryView, names: Sequence[str], settling: Mapping[str, Still]
    ) -> tuple[list[tuple[Entry, Choice]], list[tuple[str, Rule | None]]]:
        """Those that the rules take, and the others with the rule against each."""
        url, choose, chosen = f"{self._reader.address.origin}{view.visit.path}/", view.visit.choose, []
        refused: list[tuple[str, Rule | None]] = []
        for name in names:
            # The rule that took a settling file may be one of an earlier hour, which is not tried in every pass.
            choice = settling[name].choice if name in settling else choose(url + name, name)
            if not (choice and choice.rule.accept):
                refused.append((name, choice.rule if choice else None))
                if self.observer:
                    verdict = (Verdict.REJECTED, str(choice.rule)) if choice else (Verdict.UNMATCHED, "")
                    self._tell(view, name, *verdict)
            elif self._markers and self._markers.is_only_a_marker(view, name):
                self._tell(
                    view,
                    name,
                    Verdict.NOT_DONE,
                    f"it is a marker itself, and there is no {self._markers.name_for(name)}",
                )
            else:
                chosen.append((view.files[name], choice))
        return chosen, refused

    def _judge(
        self,
        view: DirectoryView,
        candidates: Sequence[_Candidate],
        due: Collection[str],
        newest: Collection[str],
        questions: Questions,
        unannounced: Unannounced,
    ) -> Findings:
        findings, now, settings = Findings(view.visit.path), self._clock.now(), self._settings
        if any(target.is_older_than_the_feed for target, _ in view.visit.scopes):
            candidates = self._ours(view, candidates, findings, now)
        if settings.file_age_min or settings.file_age_max:
            candidates = self._of_age(view, candidates, questions, unannounced, now)
        vouchers = self._ask(view, candidates, due, newest, questions, now)
        news = []
        shifted = (each.change is Change.MAYBE for each in candidates)
        are_watched_again = self._reader.address.on_the_web and sum(shifted) <= WATCHED_RECENT
        for candidate in candidates:
            entry, known = candidate.entry, candidate.known
            if not known or self._has_changed(candidate, reply := questions.reply(entry.name)):
                news.append(candidate)
                continue
            if reply.trouble and entry.mtime is None and known.stamp is not None:
                findings.unanswered[entry.name] = reply.trouble
            is_unanswered_link = entry.kind == "link" and entry.mtime is None and known.mtime is not None
            if candidate.change is Change.AGAIN and reply.answer:
                known = back_ends.proven(known)
            if candidate.change is Change.MAYBE and are_watched_again:
                known = known._replace(watch_from=view.asked)  # a cache makes an hourly product look like a new zone
            if not is_unanswered_link:
                findings.refreshed.append(self._refreshed(known, entry, reply, view.asked))
            unannounced.forget(entry.name)
            self._tell(view, entry.name, Verdict.UNCHANGED)
        if news:
            is_behind = now - self._facts.get(Fact.COVERED, now) > 2 * settings.sleep + CATCHING_UP
            self._fresh_from = now - settings.sleep - MINUTE if is_behind or not self.rechecks.watching else -math.inf
        rulings = {}
        if self._markers:
            backlog_before = None if self.rechecks.watching else now + self.rechecks.shift - settings.settle_max
            subjects = [(each.entry, each.known) for each in news]
            spent = self._record.earlier_markers(view.visit.path, [each.entry.name for each in news])
            rulings = self._markers.rule_on(
                view, subjects, questions, unannounced, now, backlog_before, vouchers, spent
            )
        unasked = set[str]()
        if vouchers:
            marked = {name for name, ruling in rulings.items() if ruling.whole}
            vouched = [each for each in news if each.entry.name in vouchers]
            unasked = vouchers.keys() - self._ask_before_release(view, vouched, marked, questions)
        seen, replies = self._clock.steady(), questions.replies
        findings.has_arrivals = any(not each.still for each in news)
        for candidate in news:
            entry, choice = candidate.entry, candidate.choice
            ruling, reply = rulings.get(entry.name, NO_MARKER), replies.get(entry.name, NOT_ASKED)
            if ruling.held:
                self._withhold(view, entry, unannounced, Verdict.NOT_DONE, ruling.held)
                continue
            still = None
            if settings.settle and (candidate.still or self.rechecks.is_fresh(entry, reply.answer, now)):
                still = Still(entry, choice, reply, vouchers.get(entry.name), seen, seen)
                still = candidate.still.then(still) if candidate.still else still
                is_marked = ruling.whole and not (candidate.still or reply.is_doubted)
                is_owed_a_question = entry.name in unasked and reply is NOT_ASKED
                if is_owed_a_question or not (is_marked or self.settling.is_ready(view, still)):
                    self.settling.keep(view, still)
                    if still.changes or settings.settle > BRIEF or entry.name in unannounced.sightings:
                        self._withhold(view, entry, unannounced, Verdict.SETTLING, self._to_settle)
                    else:
                        self._tell(view, entry.name, Verdict.SETTLING, self._to_settle)
                    continue
            version = self._version(view, candidate, reply, ruling, still, seen, now)
            if len(news) <= FEW and reply.agreed and version.recheck_at is not None and entry.precision == MINUTE:
                version = version._replace(recheck_at=seen)  # so that a quick correction does not wait for the minute
            findings.news.append(back_ends.with_times_of(candidate.known, version) if candidate.known else version)
            if unannounced.sightings:
                unannounced.forget(entry.name)
            if self.observer:
                self._tell(view, entry.name, Verdict.CHANGED if candidate.known else Verdict.NEW, str(choice.rule))
        findings.sightings = unannounced.take_changes()
        return findings

    def _ours(
        self, view: DirectoryView, candidates: Sequence[_Candidate], findings: Findings, now: float
    ) -> list[_Candidate]:
        """Without what an earlier period already held when the feed began. What is written there later is news."""
        root = view.visit.path.rsplit("/", view.visit.scopes[0][1])[0]
        if any(is_inside(path, root) for path in self.polled_before):
            return list(candidates)
        ours = []
        for each in candidates:
            entry, since = each.entry, each.choice.ours_from
            if since is None or each.known or (entry.mtime is not None and self._ages.latest(view, entry, now) > since):
                ours.append(each)
            else:
                findings.passed_over.append(self._version(view, each, NOT_ASKED, NO_MARKER, None, 0, now))
                self._tell(view, entry.name, Verdict.BEFORE_THE_FEED)
        return ours

    def _of_age(
        self,
        view: DirectoryView,
        candidates: Sequence[_Candidate],
        questions: Questions,
        unannounced: Unannounced,
        now: float,
    ) -> list[_Candidate]:
        subjects = [(each.entry, each.known) for each in candidates if each.change in (Change.SURE, Change.MAYBE)]
        too_old = self._ages.too_old(view, subjects, questions, unannounced, now)
        left_out = {name: (Verdict.TOO_OLD, CAME_OLD * arrived) for name, arrived in too_old.items()}
        for entry, _ in subjects:
            if entry.name not in left_out and self._ages.is_too_young(view, entry, now):
                left_out[entry.name] = Verdict.TOO_YOUNG, ""
        for each in candidates if left_out else ():
            if (why := left_out.get(each.entry.name)) and each.change is Change.SURE:
                self._withhold(view, each.entry, unannounced, *why)
            elif why:  # it may be the version that was announced, with its time shown otherwise
                self._tell(view, each.entry.name, *why)
        return [each for each in candidates if each.entry.name not in left_out]

    def _ask(
        self,
        view: DirectoryView,
        candidates: Sequence[_Candidate],
        due: Collection[str],
        newest: Collection[str],
        questions: Questions,
        now: float,
    ) -> dict[str, Voucher]:
        """Put the questions that cannot wait. Returns what stands in for the others."""
        recalled = [each for each in candidates if each.still and (self._is_limited or not self._is_ready(view, each))]
        vouchers = _recall(recalled, questions)
        if self.rechecks.seen_shift is None:  # which files look live depends on it
            questions.ask([(each.entry, each.known) for each in candidates if each.entry.name in newest][-1:])
        wanted = [each for each in candidates if self._needs_asking(each, due, newest, now)]
        batches: dict[float | None, list[Subject]] = {}
        for entry, _, known, kind, still in wanted:
            is_in_a_new_minute = kind is Change.SURE and not still and not (known and known.mtime == entry.mtime)
            if is_in_a_new_minute and entry.precision == MINUTE and not may_grow_unseen(entry):
                batches.setdefault(entry.mtime, []).append((entry, known))
        for batch in batches.values():
            if voucher := vouch_for(batch, questions, self._settings.settle, self._clock):
                vouchers.update((entry.name, voucher) for entry, _ in batch)
        questions.ask((each.entry, each.known) for each in wanted if each.entry.name not in vouchers)
        return vouchers

    def _is_ready(self, view: DirectoryView, candidate: _Candidate) -> bool:
        return candidate.still is not None and self.settling.is_ready(view, candidate.still)

    def _ask_before_release(
        self, view: DirectoryView, vouched: Sequence[_Candidate], marked: Collection[str], questions: Questions
    ) -> list[str]:
        """Only a file's own answer, from before its download, can later show a rewrite that has an earlier time.

        Under a request limit that is ten seconds' worth at a look, so that the first do not wait for the last.
        Returns the names whose turn it was.
        """
        limit = self._settings.max_requests_per_minute
        going = [each for each in vouched if each.entry.name in marked or self._is_ready(view, each)]
        going = going[: max(FEWEST_RELEASED, limit // 6)] if limit else going
        questions.ask((each.entry, each.known) for each in going)
        return [each.entry.name for each in going]

    def _needs_asking(self, candidate: _Candidate, due: Collection[str], newest: Collection[str], now: float) -> bool:
        entry, _, known, kind, still = candidate
        if known and kind is Change.AGAIN:
            return change.is_imprecise(entry) and not back_ends.are_proven(known)
        if entry.name in newest:
            return True
        if not change.is_imprecise(entry):
            return kind is Change.MAYBE and self._reader.address.on_the_web  # the download must know the zone
        if kind is Change.MAYBE or (still and (still.stamp or still.voucher)):
            return True
        if known and kind is Change.NONE:
            return known.watch_from is not None and (entry.name in due or entry.mtime != known.mtime)
        return entry.mtime is None or self.rechecks.looks_live(entry, now)

    def _has_changed(self, candidate: _Candidate, reply: WeighedAnswer) -> bool:
        known, answer = candidate.known, reply.answer
        assert known
        if candidate.change is Change.MAYBE:
            return not (reply.agreed and change.only_shown_otherwise(known, reply.agreed))
        if candidate.change is Change.SURE:
            return True
        if answer is None or back_ends.was_answered_so(known, answer):
            return False
        return candidate.change is Change.AGAIN or (known.watch_from is not None and known.stamp != answer.stamp)

    def _refreshed(self, known: Known, entry: Entry, reply: WeighedAnswer, asked: float) -> Known:
        watch_from, recheck_at, answer = known.watch_from, known.recheck_at, reply.answer
        if watch_from is not None and (reply is not NOT_ASKED or not change.is_imprecise(entry)):
            recheck_at = self._recheck_at(entry, reply, watch_from, asked)
            # A question that failed leaves the stamp open, unless the server has never answered one.
            if answer is None and known.stamp and change.is_imprecise(entry):
                recheck_at = asked + self._settings.sleep
        return known._replace(
            size=entry.size,
            size_exact=entry.size_exact,
            mtime=entry.mtime,
            precision=entry.precision,
            tag=entry.tag,
            other_mtime=entry.other_mtime,
            shift=self.rechecks.shift if reply.agreed else known.shift,
            stamp=reply.stamp or known.stamp,
            watch_from=None if recheck_at is None else watch_from,
            recheck_at=recheck_at,
        )

    def _recheck_at(self, entry: Entry, reply: WeighedAnswer, watch_from: float, asked: float) -> float | None:
        is_doubted = reply.is_doubted
        if reply.answer and reply.answer.cached_at:  # it tells nothing of the rest of the listed minute
            is_doubted |= asked - (self._clock.now() - reply.answer.cached_at) < watch_from + entry.precision <= asked
        return change.next_recheck(entry, watch_from, asked, is_doubted and change.is_imprecise(entry))

    def _version(
        self,
        view: DirectoryView,
        candidate: _Candidate,
        reply: WeighedAnswer,
        ruling: Ruling,
        still: Still | None,
        seen: float,
        now: float,
    ) -> Known:
        entry, rename, shift = candidate.entry, candidate.choice.rename, self.rechecks.shift
        if rename and rename.endswith("/"):
            rename += entry.name
        changed, restless = candidate.known is not None, still is not None and still.changes > 0
        agreed = None if reply is NOT_ASKED else reply.agreed
        size = entry.size if entry.size_exact else agreed.size if agreed and agreed.size_exact else None
        if agreed:
            mtime, precision, zone_known = answered_time(agreed)
        else:
            mtime, precision, zone_known = self._listed_time(view, candidate, reply)
        is_etag = entry.tag and (self._reader.address.scheme == "s3" or entry.media_type)
        tag = agreed.tag if agreed else entry.tag if is_etag else None
        whole = ruling.whole and not reply.is_doubted
        details = None
        if entry.url:
            exact = size is not None
            listed = Listed(
                size if exact else entry.size, exact, mtime, precision, zone_known, tag, changed or restless, whole
            )
            path = f"{view.visit.path}/{entry.name}"
            linked = self._reader.address.linked_announcement(path, entry.url, listed, rename)
            details = dump_announcement(linked._replace(changed=changed))
        since, recheck_at = still.since if still else seen, None
        if reply is not NOT_ASKED:
            recheck_at = self._recheck_at(entry, reply, since, max(view.asked, since))
        return Known(  # by position, as keywords would slow a first pass by a tenth
            entry.name,
            entry.size,
            entry.size_exact,
            entry.mtime,
            entry.precision,
            entry.tag,
            now if self.rechecks.watching or entry.mtime is None else min(now, entry.mtime - shift),
            size,
            rename,
            details,
            changed,
            shift,
            reply.stamp,
            None if recheck_at is None else since,
            recheck_at,
            mtime,
            precision,
            tag,
            zone_known,
            restless,
            whole,
            ruling.marker,
            entry.other_mtime,
            None,
            candidate.choice.rule.priority,
            (entry.mtime or 0) - shift < self._fresh_from,
        )

    def _listed_time(self, view: DirectoryView, candidate: _Candidate, reply: WeighedAnswer) -> Time:
        entry, known, address = candidate.entry, candidate.known, self._reader.address
        if view.has_own_time(entry):
            return entry.mtime, SECOND, True
        if known and reply.worth is Worth.STALE and known.mtime is not None:
            # That answer shows the zone of the version before, and so of one from the same day.
            before = (reply.answer and reply.answer.mtime) or known.mtime
            for mtime in change.readings(entry):  # and which way its day and month go
                if abs(mtime - known.shift - before) < DAY:
                    return listed_time(entry._replace(mtime=mtime, other_mtime=None), known.shift, zone_known=True)
            return listed_time(entry, known.shift, zone_known=False)
        if reply.worth is Worth.CACHED:  # so that its download is not taken from that cache
            return listed_time(entry, self.rechecks.shift, zone_known=False)
        # One sample does not speak for a file from the other side of a clock change. MLSD's times have no zone.
        shift = self.rechecks.seen_shift
        if address.on_the_web and (entry.mtime or 0) - (shift or 0) > self._clock.now() + CLOCK_SLACK:
            return NO_TIME  # a web server may date its reply by the clock instead
        return listed_time(entry, shift, not address.on_the_web and entry.precision == SECOND and shift == 0)

    def _withhold(
        self, view: DirectoryView, entry: Entry, unannounced: Unannounced, verdict: Verdict, reason: str
    ) -> None:
        """Tells of it, and has it noted for those who ask later."""
        unannounced.note(
            entry.name, unannounced.of(entry)._replace(verdict=verdict.state, reason=verdict.because(reason))
        )
        self.withholding.add(view.visit.path)
        self._tell(view, entry.name, verdict, reason)

    def _tell(self, view: DirectoryView, name: str, verdict: Verdict, reason: str = "") -> None:
        if self.observer:
            self.observer(f"{view.visit.path}/{name}", verdict, reason)


def _compare(known: Known, entry: Entry) -> Change:
    found = change.compare(known, entry)
    return Change.AGAIN if found is not Change.NONE and back_ends.was_listed_so(known, entry) else found


def _recall(candidates: Sequence[_Candidate], questions: Questions) -> dict[str, Voucher]:
    """What was learned of settling files stands while they are listed alike, if the last to be written hold still."""
    alike = [(each, each.still) for each in candidates if each.still and each.still.is_listed_as(each.entry)]
    answered = [
        (answer.mtime, each, still)
        for each, still in alike
        if (answer := still.reply.agreed) and answer.mtime and change.is_imprecise(each.entry)
    ]
    last = sorted(answered, key=itemgetter(0))[-FEW:]
    questions.ask((each.entry, each.known) for _, each, _ in last)
    if any(questions.reply(each.entry.name).stamp != still.stamp for _, each, still in last):
        return {}
    for _, each, still in answered:
        if not may_grow_unseen(each.entry):
            questions.replies.setdefault(each.entry.name, still.reply)
    return {each.entry.name: still.voucher for each, still in alike if still.voucher}


def _by_reason(refused: Sequence[tuple[str, Rule | None]], vetoed: Mapping[str, str]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    by_rule: dict[int, list[str]] = {}  # a rule is slow to hash, and to put in words
    for name, rule in refused:
        if id(rule) not in by_rule:
            reason = f"{Verdict.REJECTED.value}: {rule}" if rule else Verdict.UNMATCHED.value
            by_rule[id(rule)] = names.setdefault(reason, [])
        by_rule[id(rule)].append(name)
    for name, plugin in sorted(vetoed.items()):
        names.setdefault(f"{Verdict.VETOED.value}: {plugin}", []).append(name)
    return names
