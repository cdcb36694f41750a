"""What the server's own answer about a file is worth, and what a download can be held to. Pure decisions."""

from typing import NamedTuple

from sr_poll.model import DAY, SECOND, Entry
from sr_poll.poll import change
from sr_poll.store.record import Known

PAGE_TYPES = ("text/html", "application/xhtml+xml")
PAGE_ENDINGS = (".html", ".htm", ".xhtml", ".shtml", ".php", ".asp", ".aspx", ".jsp")


class Time(NamedTuple):
    """As a download will show it."""

    mtime: float | None = None
    precision: int = 0
    zone_known: bool = False


def is_about_something_else(entry: Entry, answer: Entry) -> bool:
    """Such as a "too many requests" page that came with status 200."""
    return answer.kind == "dir" or (answer.mtime is None and _is_a_stray_page(entry, answer))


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
        return any(
            -change.WIDEST_ZONE <= answer.mtime - mtime <= DAY + change.WIDEST_ZONE for mtime in change.readings(entry)
        )
    return change.zone_shift(entry, answer) is not None


def listed_time(entry: Entry, shift: int | None, zone_known: bool) -> Time:
    """`shift` is None until an answer has shown that listed times are the server's own."""
    if entry.mtime is None or entry.other_mtime is not None or shift is None:
        return Time()
    return Time(entry.mtime - shift, entry.precision, zone_known and entry.precision != DAY)


def answered_time(answer: Entry) -> Time:
    return Time() if answer.mtime is None else Time(answer.mtime, SECOND, True)


def is_the_earlier_version(known: Known, entry: Entry, answer: Entry) -> bool:
    """Whether the listing has moved on from the record, and the answer has not: as from a cache."""
    moved = change.compare(known, entry) is not change.Change.NONE
    return moved and change.only_shown_otherwise(known, answer)
