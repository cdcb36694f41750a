"""What the server's own answer about a file is worth, and what a download can be held to. Pure decisions."""

from sr_poll.model import DAY, PAGE_ENDINGS, PAGE_TYPES, SECOND, WIDEST_ZONE, Entry
from sr_poll.poll import change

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
