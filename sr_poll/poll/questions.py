"""Asks the server about single files of a listing, and weighs what its answers are worth."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from sr_poll.errors import Missing, RemoteError, stops_everything
from sr_poll.model import CLOCK_SLACK, DAY, HOUR, SECOND, Entry
from sr_poll.poll import change
from sr_poll.poll.change import Change
from sr_poll.poll.reader import DirectoryView, Reader
from sr_poll.poll.rechecks import RecheckPolicy
from sr_poll.store.record import Known

Time = tuple[float | None, int, bool]  # the mtime, precision and zone_known of `Listed`
NO_TIME = (None, 0, False)


def listed_time(entry: Entry, shift: int | None, zone_known: bool) -> Time:
    """`shift` is None until an answer has shown that listed times are the server's own."""
    if entry.mtime is None or entry.other_mtime is not None or shift is None:
        return NO_TIME
    return entry.mtime - shift, entry.precision, zone_known and entry.precision != DAY


def answered_time(answer: Entry) -> Time:
    return NO_TIME if answer.mtime is None else (answer.mtime, SECOND, True)


class Worth(Enum):
    """Of the server's answer about a file, beside the listing."""

    NOT_ASKED = "not asked"
    REFUSED = "refused"
    AGREES = "agrees"
    AT_ODDS = "at odds"
    STALE = "about the version before"
    CACHED = "from a cache that has an earlier version"


class WeighedAnswer(NamedTuple):
    worth: Worth
    answer: Entry | None = None
    trouble: str | None = None  # why there is no answer, unless that is because the file has gone

    @property
    def agreed(self) -> Entry | None:
        return self.answer if self.worth is Worth.AGREES else None

    @property
    def stamp(self) -> str | None:
        return self.answer.stamp if self.answer else None

    @property
    def is_doubted(self) -> bool:
        return self.worth in (Worth.AT_ODDS, Worth.STALE, Worth.CACHED)


NOT_ASKED = WeighedAnswer(Worth.NOT_ASKED)

Subject = tuple[Entry, Known | None]  # a listed file, and its record


class Questions:
    """For one look at one directory, in which no file is asked about twice."""

    def __init__(
        self, reader: Reader, rechecks: RecheckPolicy, view: DirectoryView, now: float, sleep: float, all_moved: bool
    ) -> None:
        """`all_moved`: there are several files, and none is listed as it was."""
        self._reader, self._rechecks, self._look = reader, rechecks, view
        self._now, self._sleep, self._all_moved = now, sleep, all_moved
        self.replies: dict[str, WeighedAnswer] = {}

    def reply(self, name: str) -> WeighedAnswer:
        return self.replies.get(name, NOT_ASKED)

    def ask(self, subjects: Iterable[Subject]) -> None:
        """The listing stands where the server gives no answer."""
        fresh = {entry.name: (entry, known) for entry, known in subjects if entry.name not in self.replies}
        futures = [
            (entry, known, future)
            for entry, known in fresh.values()
            if (future := self._reader.ask_about(self._look.visit.path, entry))
        ]
        try:
            if futures and self._reader.after_asking:
                self._reader.after_asking()
            for entry, known, future in futures:
                try:
                    self.replies[entry.name] = self._weigh(entry, known, future.result())
                except RemoteError as error:
                    if stops_everything(error):
                        raise
                    self.replies[entry.name] = WeighedAnswer(
                        Worth.REFUSED, trouble=None if isinstance(error, Missing) else str(error)
                    )
        finally:
            for *_, future in futures:
                future.cancel()

    def _weigh(self, entry: Entry, known: Known | None, answer: Entry) -> WeighedAnswer:
        if answer.kind == "dir" or change.is_a_notice(entry, answer):
            return WeighedAnswer(
                Worth.AT_ODDS, trouble=None if answer.kind == "dir" else "a web page came in its place"
            )
        may_be_an_error = self._may_be_an_error(entry, answer)
        if may_be_an_error and entry.mtime is not None and self._rechecks.seen_shift is not None:
            return WeighedAnswer(Worth.AT_ODDS)  # this server dates its files
        if may_be_an_error and entry.mtime is None and known and known.post_mtime is not None:
            return WeighedAnswer(Worth.AT_ODDS, trouble="a few words with no time came in its place")
        if known and self._reader.address.on_the_web and self._is_stale(entry, known, answer):
            return WeighedAnswer(Worth.STALE, answer)
        if self._was_cached_before(entry, answer):
            return WeighedAnswer(Worth.CACHED, answer)
        if self._is_dated_by_the_clock(entry, answer):
            return WeighedAnswer(Worth.AT_ODDS, answer._replace(mtime=None, tag=None))
        if not change.agrees(entry, answer):
            return WeighedAnswer(Worth.AT_ODDS, answer)
        self._rechecks.learn(entry, answer)
        return WeighedAnswer(Worth.AGREES, answer._replace(size_exact=False) if may_be_an_error else answer)

    def _may_be_an_error(self, entry: Entry, answer: Entry) -> bool:
        """A few words with no time fit a rounded `1K`, or no size at all."""
        return change.is_short_and_undated(answer) and self._reader.address.on_the_web and not entry.size_exact

    def _was_cached_before(self, entry: Entry, answer: Entry) -> bool:
        """Else the age of its copy might be taken for a time zone."""
        if entry.mtime is None or entry.other_mtime is not None or entry.precision == DAY:
            return False
        written = entry.mtime - self._rechecks.shift
        return written <= self._now + CLOCK_SLACK and answer.was_cached_before(written, entry.precision)

    def _is_dated_by_the_clock(self, entry: Entry, answer: Entry) -> bool:
        """As by a script, or by Apache for a file from the future. Such a time moves while the file does not."""
        if not self._reader.address.on_the_web or entry.mtime is None or answer.mtime is None:
            return False
        shift, seen = change.zone_shift(entry, answer), self._rechecks.seen_shift
        is_another_zone = shift is not None and seen is not None and abs(shift - seen) > HOUR
        return abs(answer.mtime - self._now) < CLOCK_SLACK and (is_another_zone or not change.agrees(entry, answer))

    def _is_stale(self, entry: Entry, known: Known, answer: Entry) -> bool:
        """Whether the listing has moved on from the record and the answer has not, as when it comes from a cache."""
        moved = change.compare(known, entry)
        if moved is Change.NONE or not change.only_shown_otherwise(known, answer):
            return False
        if moved is Change.SURE or DAY in (known.precision, entry.precision):
            return moved is Change.SURE or not change.agrees(entry, answer)
        # A change of time zone looks the same as a cache in front of an hourly product, but it moves every file.
        if known.shift != change.zone_shift(entry, answer) == self._rechecks.seen_shift:
            return False
        return not self._all_moved or change.looks_live(entry, self._now + known.shift, self._sleep)
