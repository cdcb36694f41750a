"""Has a file changed, and could it change unseen? Pure decisions."""

from enum import Enum

from sr_poll.model import (
    CLOCK_SLACK,
    DAY,
    HOUR,
    MINUTE,
    PAGE_ENDINGS,
    PAGE_TYPES,
    SECOND,
    SHORT_ERROR,
    WIDEST_ZONE,
    ZONE_STEP,
    Entry,
    rounding,
)
from sr_poll.store.record import LONGEST_RECHECK, Known
from sr_poll.store.sightings import Sighting

Version = Known | Sighting | Entry


class Change(Enum):
    NONE = "none"
    SURE = "sure"
    # The same size at a time that is off by whole zone steps: an hourly product, or only a clock change.
    MAYBE = "maybe"
    AGAIN = "again"  # as an earlier version was listed: see `back_ends`


def compare(known: Version, entry: Entry) -> Change:
    """Facts are compared at the coarser of their two precisions. A fact that one side lacks says nothing."""
    if not same_size(known, entry):  # even behind an equal tag, which may be made from the time alone
        return Change.SURE
    if known.tag and entry.tag:
        return Change.NONE if known.tag == entry.tag else Change.SURE
    if known.mtime is None or entry.mtime is None or _overlap(known.mtime, known.precision, entry):
        return Change.NONE
    if any(_overlap(old, known.precision, entry._replace(mtime=new)) for old, new in _flips(known, entry)):
        return Change.NONE
    if DAY in (known.precision, entry.precision) or (entry.mtime - known.mtime) % ZONE_STEP == 0:
        return Change.MAYBE
    return Change.SURE


def same_size(one: Version, other: Entry) -> bool:
    if one.size is None or other.size is None:
        return True
    if bool(one.size_exact) == other.size_exact:
        return one.size == other.size
    rounded = other.size if one.size_exact else one.size
    return abs(one.size - other.size) <= rounding(rounded)


def readings(entry: Version) -> list[float]:
    """The times that its listed date may stand for."""
    return [mtime for mtime in (entry.mtime, entry.other_mtime) if mtime is not None]


def _flips(known: Version, entry: Entry) -> list[tuple[float, float]]:
    """The two times, with day and month taken the other way in one of them."""
    pairs = ((known.other_mtime, entry.mtime), (known.mtime, entry.other_mtime))
    return [(old, new) for old, new in pairs if old is not None and new is not None]


def _the_other_way(entry: Entry) -> Entry:
    return entry._replace(mtime=entry.other_mtime, other_mtime=None)


def _overlap(start: float, precision: int, entry: Entry) -> bool:
    assert entry.mtime is not None
    return start < entry.mtime + _length(entry.precision) and entry.mtime < start + _length(precision)


def _length(precision: int) -> float:
    return precision + HOUR if precision == DAY else precision or SECOND  # the day of a clock change has 25 hours


def only_shown_otherwise(known: Known, answer: Entry) -> bool:
    """Settles a MAYBE with the server's own answer about the file, whose time is in UTC."""
    if known.stamp is not None:
        return known.stamp == answer.stamp
    return (
        known.mtime is not None
        and answer.mtime is not None
        and _overlap(known.mtime - known.shift, known.precision, answer)
    )


def zone_shift(entry: Entry, answer: Entry) -> int | None:
    """How far the listing's times are ahead of UTC, if these two show it."""
    if entry.mtime is None or answer.mtime is None or entry.precision == DAY:
        return None
    shift = round((entry.mtime - answer.mtime) / ZONE_STEP) * ZONE_STEP
    if abs(shift) <= 2 * WIDEST_ZONE and _overlap(entry.mtime - shift, entry.precision, answer):
        return shift
    return None if entry.other_mtime is None else zone_shift(_the_other_way(entry), answer)


def is_imprecise(entry: Entry) -> bool:
    """Whether the listing can hide a change that a question about the file would show."""
    return entry.tag is None and (entry.precision != SECOND or not entry.size_exact)


def looks_live(entry: Entry, server_now: float, ago: float = 0) -> bool:
    """Whether the stamp is the server's present one, or was up to `ago`, if its clock is about right."""
    longest = entry.precision + CLOCK_SLACK + ago
    return (entry.mtime is not None and -CLOCK_SLACK <= server_now - entry.mtime <= longest) or (
        entry.other_mtime is not None and -CLOCK_SLACK <= server_now - entry.other_mtime <= longest
    )


def next_recheck(entry: Entry, watch_from: float, clock: float, doubted: bool = False) -> float | None:
    """When to ask again after asking at `clock`; None once a rewrite would show in the listing.

    A file that is listed by the minute is asked about when that is surely over, and any other less often the longer it
    has been still. An answer that is `doubted` proves nothing, so the question stays open, for up to a day.
    """
    still = clock - watch_from
    if entry.mtime is None:
        return clock + min(abs(still) / 10, LONGEST_RECHECK)
    if doubted and 0 <= still < DAY:
        return clock + min(still / 2, LONGEST_RECHECK)
    if still < 0 or entry.precision == SECOND:  # below 0: the machine has restarted since
        return None
    closes_in = _length(entry.precision) + SECOND - still
    if closes_in > 0:
        return clock + (closes_in if entry.precision == MINUTE else min(still / 4, closes_in, LONGEST_RECHECK))
    # When the clocks go back, the same minute comes again an hour later: just when an hourly product is rewritten.
    return clock + closes_in + HOUR if entry.precision == MINUTE and closes_in + HOUR > 0 else None


def is_a_notice(entry: Entry, answer: Entry) -> bool:
    """Such as a "too many requests" page that came with status 200."""
    return _is_a_stray_page(entry, answer) and (answer.mtime is None or entry.size is not None)


def _is_a_stray_page(entry: Entry, answer: Entry) -> bool:
    if answer.media_type not in PAGE_TYPES:
        return False
    if entry.kind == "file" and entry.size is not None and answer.size is not None:
        # A short page fits a rounded `1K`.
        return not (same_size(entry, answer) and (entry.size_exact or answer.mtime is not None))
    return not entry.name.lower().endswith(PAGE_ENDINGS)


def agrees(entry: Entry, answer: Entry) -> bool:
    """Whether the two can be about the same version, in some time zone."""
    if _is_a_stray_page(entry, answer) or not same_size(entry, answer):
        return False
    if entry.mtime is None or answer.mtime is None:
        return True
    if entry.precision == DAY:
        return any(-WIDEST_ZONE <= answer.mtime - mtime <= DAY + WIDEST_ZONE for mtime in readings(entry))
    return zone_shift(entry, answer) is not None


def is_short_and_undated(answer: Entry) -> bool:
    """As a web server's error in a few words is."""
    return answer.kind == "file" and answer.mtime is None and (answer.size or 0) <= SHORT_ERROR


def as_target(link: Entry, answer: Entry, on_the_web: bool) -> Entry:
    """A link with its target's facts; with none, if an error may have answered in the target's place."""
    is_in_doubt = _is_a_stray_page(link, answer) or (on_the_web and is_short_and_undated(answer))
    return (Entry("", "link") if is_in_doubt else answer)._replace(name=link.name, url=link.url)
