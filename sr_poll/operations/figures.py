"""Sizes and delays in words that say how well they are known."""

from sr_poll.operations.words import size, span
from sr_poll.store.totals import Period

LEGEND = "~ marks an estimate, and > a total that lacks the files of unknown size"


def about(text: str, is_estimated: object) -> str:
    return f"~{text}" if is_estimated else text


def delay(seconds: float, is_estimated: object = False) -> str:
    return about(_fine_span(seconds), is_estimated)


def _fine_span(seconds: float) -> str:
    """Finer than `span`, which would show 90 s and 149 s alike."""
    if seconds < 10:
        return f"{round(max(0.0, seconds), 1):g}s"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if 2 * length <= seconds < 10 * length:
            return f"{round(seconds / length, 1):g}{unit}"
    return span(seconds)


def volume(period: Period) -> str:
    if period.sizes_unknown and not period.bytes:
        return "unknown"
    return f">{size(period.bytes)}" if period.sizes_unknown else about(size(period.bytes), period.sizes_rounded)


def caveats(period: Period) -> list[str]:
    """All that its figures estimate or leave out."""
    notes = (
        (period.sizes_rounded, "with a size that the listing rounds"),
        (period.sizes_unknown, "of unknown size"),
        (period.delays_estimated, "with an estimated delay"),
        (period.files - period.timed, "with no delay (old at the first pass, or not timed)"),
        (period.repeats, "replayed or run again, and not counted"),
    )
    return [f"{number:,} {text}" for number, text in notes if number]
