"""Compares a directory with the record, and decides what is to be announced."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.model import DAY, SECOND, Entry, Listed
from sr_poll.poll import answers, change
from sr_poll.poll.change import Change
from sr_poll.poll.clock import Clock
from sr_poll.poll.reader import Look, Reader
from sr_poll.poll.settling import Settling, Still
from sr_poll.poll.suspects import Suspects
from sr_poll.poll.targets import Choice
from sr_poll.store.record import Known, Record
from sr_poll.wire import dump_announcement

CHUNK = 2000
FEWEST_ROTATED = 20
OWN_TIMES = ("sftp", "file", "s3")  # their listings and their downloads tell the same times
ROTATION = 60  # passes in which every file of a listing with no times comes up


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


Observer = Callable[[str, Verdict, str], None]  # path, verdict, and the rule, plugin or name behind it


@dataclass
class Findings:
    directory: str
    news: list[Known] = field(default_factory=list)
    refreshed: list[Known] = field(default_factory=list)
    vanished: Sequence[str] = ()


class _Candidate(NamedTuple):
    entry: Entry
    choice: Choice
    known: Known | None
    change: Change
    still: Still | None  # how it looked last time, if it is settling


class Worth(Enum):
    """Of the server's answer about a file, beside the listing."""

    NOT_ASKED = "not asked"
    REFUSED = "refused"
    AGREES = "agrees"
    AT_ODDS = "at odds"
    STALE = "about the version before"


class _Reply(NamedTuple):
    worth: Worth
    answer: Entry | None = None


NOT_ASKED = _Reply(Worth.NOT_ASKED)


class Examiner:
    """Reads the record and asks the server, but writes nothing: `plan` and `why` use it as a pass does."""

    def __init__(
        self, reader: Reader, record: Record, settings: Settings, clock: Clock, suspects: Suspects, settling: Settling
    ) -> None:
        self._reader, self._record, self._settings, self._clock = reader, record, settings, clock
        self.suspects, self.settling = suspects, settling
        self.observer: Observer | None = None

    def examine(self, look: Look, only: Collection[str] | None = None) -> Iterator[Findings]:
        """A little at a time, so that announcing starts at once. `only` limits it to some names."""
        path, files = look.visit.path, look.files
        if self.observer:
            for reasons, verdict in ((look.vetoed, Verdict.VETOED), (look.failed, Verdict.FAILED)):
                for name, reason in reasons.items():
                    self._tell(look, name, verdict, reason)
        if only is None:
            names, due, vanished = self._sort_out(look)
            if vanished and not look.unreadable:  # a line that we could not read may be one of them
                yield Findings(path, vanished=vanished)
        else:
            names = [name for name in only if name in files]
            due = set(names)
        names.sort()
        chosen = self._choose(look, names)
        settling_before = self.settling.take(path)
        entries = [entry for entry, _ in chosen]
        newest = self.suspects.newest(entries, self._clock.now())
        if self._reader.address.scheme not in OWN_TIMES:
            newest |= self.suspects.witness([entry for entry in entries if entry.name not in look.resolved])
        for start in range(0, len(chosen), CHUNK):
            chunk = chosen[start : start + CHUNK]
            known = self._record.look_up(path, [entry.name for entry, _ in chunk])
            candidates = [
                _Candidate(entry, choice, old, change.compare(old, entry) if old else Change.SURE, still)
                for entry, choice in chunk
                for old, still in [(known.get(entry.name), settling_before.get(entry.name))]
            ]
            yield self._judge(look, candidates, due, newest, all_moved=1 < len(names) == len(look.files))

    def _sort_out(self, look: Look) -> tuple[list[str], set[str], list[str]]:
        """The names that need a closer look, those of them that are only due for a recheck, and those that went.

        This is all that an unchanged file costs.
        """
        files, strange = look.files, dict(look.files)
        vanished, due, timeless, take = [], set(), [], strange.pop
        pages = self._record.glance(look.visit.path, look.asked)
        for raw_name, size, mtime, tag, is_due in chain.from_iterable(pages):
            name = raw_name.decode("utf-8", "surrogateescape")
            entry = take(name, None)
            if entry is None:
                if name not in look.vetoed and name not in look.failed:
                    vanished.append(name)
            elif entry.mtime != mtime or entry.size != size or entry.tag != tag:
                strange[name] = entry
            elif is_due:
                timeless.append(name) if mtime is None else due.add(name)
        rotated = self.suspects.rotate(look.visit.path, timeless, max(FEWEST_ROTATED, len(files) // ROTATION))
        due.update(rotated, self.settling.names(look.visit.path) & files.keys())
        if self.observer:
            for name in files.keys() - strange.keys() - due:
                self._tell(look, name, Verdict.UNCHANGED)
        return [*strange, *(name for name in due if name not in strange)], due, vanished

    def _choose(self, look: Look, names: Sequence[str]) -> list[tuple[Entry, Choice]]:
        url, choose, chosen = f"{self._reader.address.origin}{look.visit.path}/", look.visit.choose, []
        for name in names:
            choice = choose(url + name, name)
            if choice and choice.rule.accept:
                chosen.append((Entry(*look.files[name]), choice))
            elif self.observer:
                self._tell(look, name, *((Verdict.REJECTED, str(choice.rule)) if choice else (Verdict.UNMATCHED, "")))
        return chosen

    def _judge(
        self,
        look: Look,
        candidates: Sequence[_Candidate],
        due: Collection[str],
        newest: Collection[str],
        all_moved: bool,
    ) -> Findings:
        findings, now = Findings(look.visit.path), self._clock.now()
        settings = self._settings
        if settings.done_file or settings.file_age_min or settings.file_age_max:
            candidates = [each for each in candidates if each.change is Change.NONE or self._is_ripe(look, each, now)]
        replies = self._ask(look, [each for each in candidates if each.entry.name in newest], {}, all_moved)
        replies |= self._ask(
            look, [each for each in candidates if self._needs_asking(each, due, now)], replies, all_moved
        )
        seen = self._clock.steady()
        for candidate in candidates:
            entry, known = candidate.entry, candidate.known
            reply = replies.get(entry.name, NOT_ASKED)
            if known and not self._has_changed(candidate, reply):
                findings.refreshed.append(self._refreshed(known, entry, reply, look.asked))
                self._tell(look, entry.name, Verdict.UNCHANGED)
                continue
            still, answer = None, reply.answer
            if settings.settle and (candidate.still or self.suspects.is_fresh(entry, answer, now)):
                still = self.settling.see(look, entry, answer.stamp if answer else None, candidate.still, seen)
                if still is None:
                    self._tell(look, entry.name, Verdict.SETTLING, str(candidate.choice.rule))
                    continue
            findings.news.append(self._version(look, candidate, reply, still, seen, now))
            if self.observer:
                self._tell(look, entry.name, Verdict.CHANGED if known else Verdict.NEW, str(candidate.choice.rule))
        return findings

    def _is_ripe(self, look: Look, candidate: _Candidate, now: float) -> bool:
        settings, entry = self._settings, candidate.entry
        if entry.mtime is not None:
            age = now - (entry.mtime - self.suspects.shift)
            if settings.file_age_max and age - entry.precision > settings.file_age_max:
                return self._tell(look, entry.name, Verdict.TOO_OLD)
            if settings.file_age_min and age - (entry.precision - SECOND) < settings.file_age_min:
                return self._tell(look, entry.name, Verdict.TOO_YOUNG)
        if settings.done_file:
            stem = entry.name.rpartition(".")[0] or entry.name
            marker = settings.done_file.replace("${stem}", stem).replace("${name}", entry.name)
            if marker not in look.files and marker not in look.vetoed:
                return self._tell(look, entry.name, Verdict.NOT_DONE, marker)
        return True

    def _needs_asking(self, candidate: _Candidate, due: Collection[str], now: float) -> bool:
        entry, _, known, kind, still = candidate
        if not change.is_blunt(entry):
            return False
        if kind is Change.MAYBE or (still and still.stamp):
            return True
        if known and kind is Change.NONE:
            return known.watch_from is not None and (entry.name in due or entry.mtime != known.mtime)
        return entry.mtime is None or self.suspects.looks_live(entry, now)

    def _ask(
        self, look: Look, candidates: Sequence[_Candidate], had: Collection[str], all_moved: bool
    ) -> dict[str, _Reply]:
        """The server's own word on each file. The listing stands where it gives none."""
        site, address = self._reader.site, self._reader.address
        futures: list[tuple[_Candidate, Future[Entry]]] = []
        for candidate in candidates:
            entry = candidate.entry
            if entry.name in had:
                continue
            if entry.url is None:
                ask = site.mtime if entry.size_exact else site.stat
                futures.append((candidate, ask(f"{look.visit.path}/{entry.name}")))
            elif request := address.request_for(entry.url):
                futures.append((candidate, site.stat(*request)))
        replies: dict[str, _Reply] = {}
        try:
            for candidate, future in futures:
                try:
                    replies[candidate.entry.name] = self._weigh(candidate, future.result(), all_moved)
                except Unreachable:
                    raise
                except RemoteError:
                    replies[candidate.entry.name] = _Reply(Worth.REFUSED)
        finally:
            for _, future in futures:
                future.cancel()
        return replies

    def _weigh(self, candidate: _Candidate, answer: Entry, all_moved: bool) -> _Reply:
        entry, known = candidate.entry, candidate.known
        if answers.is_about_something_else(entry, answer):
            return _Reply(Worth.AT_ODDS)
        if known and self._reader.address.on_the_web and answers.is_the_earlier_version(known, entry, answer):
            # A change of time zone looks the same as a cache in front of an hourly product, but moves every file.
            shift, now = change.zone_shift(entry, answer), self._clock.now()
            just_written = change.looks_live(entry, now + known.shift, self._settings.sleep)
            rezoned = (all_moved and not just_written) or known.shift != shift == self.suspects.seen_shift
            if candidate.change is Change.SURE or not (rezoned or DAY in (known.precision, entry.precision)):
                return _Reply(Worth.STALE, answer)
        if not answers.agrees(entry, answer):
            return _Reply(Worth.AT_ODDS, answer)
        self.suspects.learn(entry, answer)
        return _Reply(Worth.AGREES, answer)

    def _has_changed(self, candidate: _Candidate, reply: _Reply) -> bool:
        known, answer = candidate.known, reply.answer
        assert known
        if candidate.change is Change.MAYBE:
            return not (answer and reply.worth is Worth.AGREES and change.only_shown_otherwise(known, answer))
        if candidate.change is Change.NONE:
            return answer is not None and known.watch_from is not None and answer.stamp != known.stamp
        return True

    def _refreshed(self, known: Known, entry: Entry, reply: _Reply, asked: float) -> Known:
        watch_from, recheck_at, answer = known.watch_from, known.recheck_at, reply.answer
        if watch_from is not None and (reply is not NOT_ASKED or not change.is_blunt(entry)):
            recheck_at = self._recheck_at(entry, reply, watch_from, asked)
            # A question that failed leaves the stamp open, unless the server has never answered one.
            if answer is None and known.stamp is not None and change.is_blunt(entry):
                recheck_at = asked + self._settings.sleep
        return known._replace(
            size=entry.size,
            size_exact=entry.size_exact,
            mtime=entry.mtime,
            precision=entry.precision,
            tag=entry.tag,
            shift=self.suspects.shift if reply.worth is Worth.AGREES else known.shift,
            stamp=answer.stamp if answer else known.stamp,
            watch_from=None if recheck_at is None else watch_from,
            recheck_at=recheck_at,
        )

    def _recheck_at(self, entry: Entry, reply: _Reply, watch_from: float, asked: float) -> float | None:
        doubted = reply.worth in (Worth.AT_ODDS, Worth.STALE) and change.is_blunt(entry)
        return change.next_recheck(entry, watch_from, asked, doubted)

    def _version(
        self, look: Look, candidate: _Candidate, reply: _Reply, still: Still | None, seen: float, now: float
    ) -> Known:
        entry, rename, shift = candidate.entry, candidate.choice.rename, self.suspects.shift
        if rename and rename.endswith("/"):
            rename += entry.name
        changed, restless = candidate.known is not None, still is not None and still.changes > 0
        agreed = reply.answer if reply.worth is Worth.AGREES else None
        size = entry.size if entry.size_exact else agreed.size if agreed and agreed.size_exact else None
        time = answers.answered_time(agreed) if agreed else self._listed_time(look, candidate, reply)
        is_etag = entry.tag and (self._reader.address.scheme == "s3" or entry.media_type)
        tag = agreed.tag if agreed else entry.tag if is_etag else None
        details = None
        if entry.url:
            exact = size is not None
            listed = Listed(size if exact else entry.size, exact, *time, tag, changed or restless)
            path = f"{look.visit.path}/{entry.name}"
            linked = self._reader.address.linked_announcement(path, entry.url, listed, rename)
            details = dump_announcement(linked._replace(changed=changed))
        since = still.since if still else seen
        recheck_at = None if reply is NOT_ASKED else self._recheck_at(entry, reply, since, max(look.asked, since))
        return Known(
            entry.name,
            entry.size,
            entry.size_exact,
            entry.mtime,
            entry.precision,
            entry.tag,
            now if self.suspects.watching or entry.mtime is None else min(now, entry.mtime - shift),
            size,
            rename,
            details,
            changed,
            shift,
            reply.answer.stamp if reply.answer else None,
            None if recheck_at is None else since,
            recheck_at,
            time.mtime,
            time.precision,
            tag,
            time.zone_known,
            restless,
        )

    def _listed_time(self, look: Look, candidate: _Candidate, reply: _Reply) -> answers.Time:
        entry, known, address = candidate.entry, candidate.known, self._reader.address
        if entry.precision == SECOND and (address.scheme in OWN_TIMES or entry.name in look.resolved):
            return answers.listed_time(entry, 0, zone_known=True)
        if known and reply.worth is Worth.STALE and known.mtime is not None:
            # That answer shows the zone of the version before, and so of one from the same day.
            return answers.listed_time(entry, known.shift, zone_known=abs((entry.mtime or 0) - known.mtime) < DAY)
        # One witness does not speak for a file from the other side of a clock change. MLSD's times have no zone.
        shift = self.suspects.seen_shift
        return answers.listed_time(entry, shift, not address.on_the_web and entry.precision == SECOND and shift == 0)

    def _tell(self, look: Look, name: str, verdict: Verdict, reason: str = "") -> bool:
        if self.observer:
            self.observer(f"{look.visit.path}/{name}", verdict, reason)
        return False
