"""`done_file`: whether a marker is about this version of its file."""

import re
from collections.abc import Container, Sequence
from enum import Enum
from typing import NamedTuple

from sr_poll.config.patterns import marker_of
from sr_poll.config.settings import Settings
from sr_poll.model import CLOCK_SLACK, DAY, MINUTE, SECOND, WIDEST_ZONE, ZONE_STEP, Entry
from sr_poll.poll import change
from sr_poll.poll.questions import Questions, Subject
from sr_poll.poll.reader import DirectoryView
from sr_poll.poll.rechecks import RecheckPolicy
from sr_poll.poll.unannounced import Unannounced
from sr_poll.store.record import Known

ABSENT = "absent"
_FIELD = re.compile(r"\$\{(?:name|stem)\}")


class Order(Enum):
    """Of a marker, beside its file."""

    LATER = "later"
    SAME_SECOND = "in the same second"
    OLDER = "older"
    UNKNOWN = "unknown"


class Ruling(NamedTuple):
    held: str | None = None  # why
    whole: bool = False
    marker: str | None = None  # its stamp


class Markers:
    def __init__(self, pattern: str, settings: Settings, rechecks: RecheckPolicy, is_ftp: bool) -> None:
        self._pattern, self._settle_max, self._are_collected = pattern, settings.settle_max, bool(settings.drop_box)
        self._rechecks, self._is_ftp, self._lately = rechecks, is_ftp, settings.sleep + CLOCK_SLACK
        self._is_shared = "${name}" not in pattern  # `a.done` may be about `a.idx`, while `a.nc` is still written
        self._any_marker = re.compile(".+".join(map(re.escape, _FIELD.split(pattern))), re.DOTALL)

    def name_for(self, name: str) -> str:
        return marker_of(self._pattern, name)

    def is_only_a_marker(self, view: DirectoryView, name: str) -> bool:
        """It has no marker of its own, and never will."""
        return bool(self._any_marker.fullmatch(name)) and self._marker(view, name) is None

    def note_strays(self, view: DirectoryView, unannounced: Unannounced, now: float, judged: Container[str]) -> None:
        """Markers that came before their upload. Their dates alone may later say that they came after it.

        Those of the files that were just `judged` have been seen to, with more exact times.
        """
        if self._is_shared:
            return
        listed, shift = {**view.hidden, **view.files}, self._rechecks.shift
        owners = {self.name_for(name): name for name in view.files}
        for name, entry in listed.items():
            is_stray = name not in owners or (owners[name] not in judged and _latest(entry) - shift > now + SECOND)
            if is_stray and self.is_only_a_marker(view, name):
                _note_stray(entry, unannounced)
        if view.is_whole:
            for name in [name for name, each in unannounced.sightings.items() if each.stray and name not in listed]:
                unannounced.forget(name)

    def rule_on(
        self,
        view: DirectoryView,
        subjects: Sequence[Subject],
        questions: Questions,
        unannounced: Unannounced,
        now: float,
        backlog_before: float | None,
        vouched: Container[str],
        spent: Container[tuple[str, str]],
    ) -> dict[str, Ruling]:
        """Files from before `backlog_before` are long finished, and are not worth a question each.

        Nor is a batch of new files that is `vouched` for: none has had a last time, and each must still settle.
        `spent` has each name with the stamps of the markers that released its earlier versions.
        """
        pairs = [(entry, known, self._marker(view, entry.name)) for entry, known in subjects]
        doubtful: list[Subject] = []
        for entry, known, marker in pairs:
            if entry.name in vouched and not known:
                continue
            is_backlog = backlog_before is not None and not known and (entry.mtime or now) < backlog_before
            if marker and marker.name != entry.name and _order(entry, marker) is Order.UNKNOWN and not is_backlog:
                doubtful += [(entry, known), (marker, None)]
            elif entry.precision not in (SECOND, MINUTE) and not (marker and is_backlog):  # it may grow unseen
                doubtful.append((entry, known))
        questions.ask(doubtful)
        return {
            entry.name: self._ruling(entry, known, marker, questions, unannounced, now, spent)
            for entry, known, marker in pairs
        }

    def _is_ahead(self, marked: float, written: float, now: float) -> bool:
        """Of the server's clock. Until its date, a marker would vouch for any version."""
        if self._is_ftp and self._rechecks.watching and not 0 <= now + SECOND - marked <= self._lately:
            # MDTM may be in local time. A file that has only just been written shows the zone.
            age = (now + SECOND - written) % ZONE_STEP
            if age <= self._lately and abs(written + age - now) <= WIDEST_ZONE:
                return marked > written + age
        return marked > now + SECOND

    def _marker(self, view: DirectoryView, name: str) -> Entry | None:
        marker = self.name_for(name)
        return view.files.get(marker) or view.hidden.get(marker)

    def _ruling(
        self,
        entry: Entry,
        known: Known | None,
        marker: Entry | None,
        questions: Questions,
        unannounced: Unannounced,
        now: float,
        spent: Container[tuple[str, str]],
    ) -> Ruling:
        if marker and marker.name == entry.name:
            return Ruling()
        answer, sighting = questions.reply(entry.name).answer, unannounced.of(entry)
        if answer and sighting.stamp != answer.stamp:
            sighting = sighting._replace(stamp=answer.stamp, since=now if sighting.stamp else sighting.since)
        stamp, why = ABSENT, "is not there"
        if marker:
            order, stamp = _order(entry, marker), marker.stamp
            written, marked = (at - self._rechecks.shift for at in (entry.mtime or 0, _latest(marker)))
            file_answer, marker_answer = questions.reply(entry.name).agreed, questions.reply(marker.name).agreed
            if order is Order.UNKNOWN and file_answer and marker_answer:
                order, stamp = _order(file_answer, marker_answer), marker_answer.stamp
                written, marked = file_answer.mtime or 0, marker_answer.mtime or 0
            if not self._is_shared and self._is_ahead(marked, written, now):
                _note_stray(marker, unannounced)
            # The record of an earlier release has no stamp, so there only the times can tell.
            is_another = known is None or known.marker not in (None, stamp)
            was_spent = known is not None and known.marker == stamp
            if order is Order.LATER and not was_spent:
                # Its stamp was taken from the listing or from a question, whichever told its order.
                may_be_left_behind = any((entry.name, each) in spent for each in (stamp, marker.stamp))
                may_be_earlier = may_be_left_behind or _was_stray(marker, unannounced)
                return Ruling(None, is_another and not (self._is_shared or may_be_earlier), stamp)
            if order in (Order.LATER, Order.SAME_SECOND) and self._are_collected and not self._is_shared:
                return Ruling(marker=stamp)  # the last one went with its file, so this only looks the same
            if order is Order.SAME_SECOND and not was_spent:
                return Ruling(marker=stamp)  # it may have been made just before the upload began
            if order is Order.UNKNOWN and (is_another or sighting.unmarked):
                return Ruling(marker=stamp)
            why = "is older than it" if order is Order.OLDER else "may be from its last version"
        unannounced.note(entry.name, sighting._replace(unmarked=sighting.unmarked or marker is None))
        if now - sighting.since >= self._settle_max:
            return Ruling(marker=stamp)
        anyway = f"it goes anyway once it has been still for {self._settle_max:g} s"
        return Ruling(f"{self.name_for(entry.name)} {why}; {anyway}")


def _latest(marker: Entry) -> float:
    """vsftpd shows only the day of a time to come."""
    return (marker.mtime or 0) + DAY * (marker.precision == DAY)


def _note_stray(marker: Entry, unannounced: Unannounced) -> None:
    unannounced.note(marker.name, unannounced.of(marker)._replace(stray=True))


def _was_stray(marker: Entry, unannounced: Unannounced) -> bool:
    sighting = unannounced.sightings.get(marker.name)
    return bool(sighting and sighting.stray and change.compare(sighting, marker) is change.Change.NONE)


def _order(file: Entry, marker: Entry) -> Order:
    if file.mtime is None or marker.mtime is None or "link" in (file.kind, marker.kind):
        return Order.UNKNOWN
    if file.other_mtime is not None or marker.other_mtime is not None:
        return Order.UNKNOWN
    if marker.mtime >= file.mtime + file.precision:
        return Order.LATER
    if marker.mtime + marker.precision <= file.mtime:
        return Order.OLDER
    return Order.SAME_SECOND if file.precision == marker.precision == SECOND else Order.UNKNOWN
