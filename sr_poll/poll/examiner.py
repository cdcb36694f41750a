"""Compares a directory with the record, and decides what is to be announced."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.model import SECOND, Entry
from sr_poll.poll import change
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
        newest = self.suspects.newest(entries, self._clock.now()) | self.suspects.witness(entries)
        for start in range(0, len(chosen), CHUNK):
            chunk = chosen[start : start + CHUNK]
            known = self._record.look_up(path, [entry.name for entry, _ in chunk])
            candidates = [
                _Candidate(entry, choice, old, change.compare(old, entry) if old else Change.SURE, still)
                for entry, choice in chunk
                for old, still in [(known.get(entry.name), settling_before.get(entry.name))]
            ]
            yield self._judge(look, candidates, due, newest)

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
                chosen.append((look.files[name], choice))
            elif self.observer:
                self._tell(look, name, *((Verdict.REJECTED, str(choice.rule)) if choice else (Verdict.UNMATCHED, "")))
        return chosen

    def _judge(
        self, look: Look, candidates: Sequence[_Candidate], due: Collection[str], newest: Collection[str]
    ) -> Findings:
        findings, now = Findings(look.visit.path), self._clock.now()
        settings = self._settings
        if settings.done_file or settings.file_age_min or settings.file_age_max:
            candidates = [each for each in candidates if each.change is Change.NONE or self._is_ripe(look, each, now)]
        answers = self._ask(look, [each.entry for each in candidates if each.entry.name in newest], {})
        answers |= self._ask(look, [each.entry for each in candidates if self._needs_asking(each, due, now)], answers)
        seen = self._clock.steady()
        for candidate in candidates:
            entry, known = candidate.entry, candidate.known
            answer = answers.get(entry.name)
            if known and not self._has_changed(candidate, answer):
                findings.refreshed.append(self._refreshed(known, entry, answer, look.asked, entry.name in answers))
                self._tell(look, entry.name, Verdict.UNCHANGED)
                continue
            still_since: float | None = seen
            if settings.settle and (candidate.still or self.suspects.is_fresh(entry, answer, now)):
                still_since = self.settling.see(look, entry, answer.stamp if answer else None, candidate.still, seen)
            if still_since is None:
                self._tell(look, entry.name, Verdict.SETTLING, str(candidate.choice.rule))
                continue
            findings.news.append(self._version(look, candidate, answer, entry.name in answers, still_since, now))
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

    def _ask(self, look: Look, entries: Sequence[Entry], had: Collection[str]) -> dict[str, Entry | None]:
        """The server's own word on each file. The listing stands where it gives none."""
        site, address = self._reader.site, self._reader.address
        futures: list[tuple[Entry, Future[Entry]]] = []
        for entry in entries:
            if entry.name in had:
                continue
            if entry.url is None:
                ask = site.mtime if entry.size_exact else site.stat
                futures.append((entry, ask(f"{look.visit.path}/{entry.name}")))
            elif request := address.request_for(entry.url):
                futures.append((entry, site.stat(*request)))
        answers: dict[str, Entry | None] = {}
        try:
            for entry, future in futures:
                try:
                    answer = answers[entry.name] = future.result()
                    self.suspects.learn(entry, answer)
                except Unreachable:
                    raise
                except RemoteError:
                    answers[entry.name] = None
        finally:
            for _, future in futures:
                future.cancel()
        return answers

    def _has_changed(self, candidate: _Candidate, answer: Entry | None) -> bool:
        known = candidate.known
        assert known
        if candidate.change is Change.MAYBE:
            return not (answer and change.only_shown_otherwise(known, answer))
        if candidate.change is Change.NONE:
            return answer is not None and known.watch_from is not None and answer.stamp != known.stamp
        return True

    def _refreshed(self, known: Known, entry: Entry, answer: Entry | None, asked: float, was_asked: bool) -> Known:
        watch_from, recheck_at = known.watch_from, known.recheck_at
        if watch_from is not None and (was_asked or not change.is_blunt(entry)):
            # A question that failed leaves the stamp open, unless the server has never answered one.
            retry = answer is None and known.stamp is not None and change.is_blunt(entry)
            recheck_at = asked + self._settings.sleep if retry else change.next_recheck(entry, watch_from, asked)
        return known._replace(
            size=entry.size,
            size_exact=entry.size_exact,
            mtime=entry.mtime,
            precision=entry.precision,
            tag=entry.tag,
            shift=self.suspects.shift if answer else known.shift,
            stamp=answer.stamp if answer else known.stamp,
            watch_from=None if recheck_at is None else watch_from,
            recheck_at=recheck_at,
        )

    def _version(
        self, look: Look, candidate: _Candidate, answer: Entry | None, was_asked: bool, still_since: float, now: float
    ) -> Known:
        entry, rename, shift = candidate.entry, candidate.choice.rename, self.suspects.shift
        if rename and rename.endswith("/"):
            rename += entry.name
        size = entry.size if entry.size_exact else answer.size if answer and answer.size_exact else None
        details = None
        if entry.url:
            linked = self._reader.address.linked_announcement(
                f"{look.visit.path}/{entry.name}", entry.url, size, rename
            )
            details = dump_announcement(linked._replace(changed=candidate.known is not None))
        recheck_at = change.next_recheck(entry, still_since, max(look.asked, still_since)) if was_asked else None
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
            candidate.known is not None,
            shift,
            answer.stamp if answer else None,
            None if recheck_at is None else still_since,
            recheck_at,
        )

    def _tell(self, look: Look, name: str, verdict: Verdict, reason: str = "") -> bool:
        if self.observer:
            self.observer(f"{look.visit.path}/{name}", verdict, reason)
        return False
