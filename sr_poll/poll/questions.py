"""Asks the server about single files of a listing, and weighs what its answers are worth."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from sr_poll.errors import Missing, RemoteError, stops_everything
from sr_poll.model import DAY, PAGE_ENDINGS, PAGE_TYPES, SECOND, WIDEST_ZONE, Entry
from sr_poll.poll import change
from sr_poll.poll.change import Change
from sr_poll.poll.reader import DirectoryView, Reader
from sr_poll.poll.rechecks import RecheckPolicy
from sr_poll.store.record import Known

Time = tuple[float | None, int, bool]  # the mtime, precision and zone_known of `Listed`
NO_TIME = (None, 0, False)


def is_a_notice(entry: Entry, answer: Entry) -> bool:
    """Such as a "too many requests" page that came with status 200."""
    return _is_a_stray_page(entry, answer) and (answer.mtime is None or entry.size is not None)


def _is_a_stray_page(entry: Entry, answer: Entry) -> bool:
    if answer.media_type not in PAGE_TYPES:
        return False
    if entry.kind == "file" and entry.size is not None and answer.size is not None:
        # A short page fits a rounded `1K`.
        return not (change.same_size(entry, answer) and (entry.size_exact or answer.mtime is not None))
    return not entry.name.lower().endswith(PAGE_ENDINGS)


def agrees(entry: Entry, answer: Entry) -> bool:
    """Whether the two can be about the same version, in some time zone."""
    if _is_a_stray_page(entry, answer) or not change.same_size(entry, answer):
        return False
    if entry.mtime is None or answer.mtime is None:
        return True
    if entry.precision == DAY:
        return any(-WIDEST_ZONE <= answer.mtime - mtime <= DAY + WIDEST_ZONE for mtime in change.readings(entry))
    return change.zone_shift(entry, answer) is not None


def as_target(link: Entry, answer: Entry) -> Entry:
    """A link with its target's facts; with none, if a page has answered in the target's place."""
    return (Entry("", "link") if _is_a_stray_page(link, answer) else answer)._replace(name=link.name, url=link.url)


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


class WeighedAnswer(NamedTuple):
    worth: Worth
    answer: Entry | None = None
    trouble: str | None = None  # why there is no answer, unless that is because the file has gone

    @property
    def agreed(self) -> Entry | None:
        return self.answer if self.worth is Worth.AGREES else None

    @property
    def is_doubted(self) -> bool:
        return self.worth in (Worth.AT_ODDS, Worth.STALE)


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
        if answer.kind == "dir" or is_a_notice(entry, answer):
            return WeighedAnswer(
                Worth.AT_ODDS, trouble=None if answer.kind == "dir" else "a web page came in its place"
            )
        if known and self._reader.address.on_the_web and self._is_stale(entry, known, answer):
            return WeighedAnswer(Worth.STALE, answer)
        if not agrees(entry, answer):
            return WeighedAnswer(Worth.AT_ODDS, answer)
        self._rechecks.learn(entry, answer)
        return WeighedAnswer(Worth.AGREES, answer)

    def _is_stale(self, entry: Entry, known: Known, answer: Entry) -> bool:
        """Whether the listing has moved on from the record and the answer has not, as when it comes from a cache."""
        moved = change.compare(known, entry)
        if moved is Change.NONE or not change.only_shown_otherwise(known, answer):
            return False
        if moved is Change.SURE or DAY in (known.precision, entry.precision):
            return moved is Change.SURE or not agrees(entry, answer)
        # A change of time zone looks the same as a cache in front of an hourly product, but it moves every file.
        if known.shift != change.zone_shift(entry, answer) == self._rechecks.seen_shift:
            return False
        return not self._all_moved or change.looks_live(entry, self._now + known.shift, self._sleep)
