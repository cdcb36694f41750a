"""Files, bytes, delay and missed deadlines, by feed and UTC day."""

import csv
import io
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from sr_poll.errors import ConfigError
from sr_poll.model import DAY, printable
from sr_poll.operations import figures
from sr_poll.operations.status import Summary, reading
from sr_poll.operations.times import instant
from sr_poll.store.totals import KEPT, Period, Totals, combined

USUAL_SINCE = "30d"
HEADINGS = ("Files", "Size", "Median delay", "95th", "Worst", "Missed deadlines")
COLUMNS = (
    *("day", "files", "bytes", "delay_median", "delay_95th", "delay_worst", "missed_deadlines"),
    *("sizes_rounded", "sizes_unknown", "delays_estimated", "delays_unknown", "repeats"),
)


class Line(NamedTuple):
    """Of one day, or of all days together."""

    totals: Period
    median: float | None
    delay_95th: float | None

    @property
    def day(self) -> str:
        return as_day(self.totals.start)

    @property
    def delays(self) -> tuple[float | None, ...]:
        return self.median, self.delay_95th, round(self.totals.delay_most, 1) if self.totals.timed else None

    def in_words(self) -> list[str]:
        """One for each of HEADINGS."""
        totals = self.totals
        delays = ("-" if each is None else figures.delay(each, totals.delays_estimated) for each in self.delays)
        return [f"{totals.files:,}", figures.volume(totals), *delays, f"{totals.missed:,}"]

    def as_json(self) -> dict[str, Any]:
        totals = self.totals
        doubts = totals.sizes_rounded, totals.sizes_unknown, totals.delays_estimated, totals.files - totals.timed
        values = self.day, totals.files, int(totals.bytes), *self.delays, totals.missed, *doubts, totals.repeats
        return dict(zip(COLUMNS, values, strict=True))


class Report(NamedTuple):
    feed: Summary
    days: list[Line]
    total: Line

    @property
    def name(self) -> str:
        """It starts with a letter and has a slash, so no spreadsheet takes it for a formula, a number or a date."""
        return printable(f"{self.feed.program}/{self.feed.label}")

    def as_json(self) -> Iterator[dict[str, Any]]:
        return (self.feed.whose | line.as_json() for line in self.days)


def chosen_days(since: str | None, until: str | None, prefix: str = "") -> range:
    """The starts of the whole days that these times touch. `prefix` is what their names begin with."""
    now = time.time()
    first, last = instant(since or USUAL_SINCE, f"{prefix}since"), instant(until, f"{prefix}until") if until else now
    if first > min(last, now):
        raise ConfigError(f"{prefix}since {since or USUAL_SINCE} is after " + (f"{until}" if last < now else "now"))
    return range(int(max(first, now - KEPT[DAY]) // DAY * DAY), int(min(last, now)) + 1, DAY)


def report(feed: Summary, days: range, by_day: bool = True) -> Report:
    """A day with no file is a line of zeros, unless it is before the first on record."""
    with reading(feed) as database:
        totals = Totals(database)
        stored = {period.start: period for period in totals.days()}
        began = min(stored, default=days.stop)
        periods = [stored.get(day, Period(day)) for day in days if day >= began]

        def line(period: Period, last: int) -> Line:
            delays = totals.delays(DAY, period.start, last) if period.timed else []
            return Line(period, *(_percentile(delays, percent, period.delay_most) for percent in (50, 95)))

        lines = [line(period, period.start) for period in periods] if by_day else []
        return Report(feed, lines, line(combined(periods), days.stop - 1))


def as_csv(reports: Iterable[Report]) -> str:
    text = io.StringIO()
    # With its quotes, a name stays one cell where the separator is a semicolon too.
    csv.writer(text).writerow(("feed", *COLUMNS))
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows((each.name, *line.as_json().values()) for each in reports for line in each.days)
    return text.getvalue()


def as_day(start: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(start))


def _percentile(delays: Sequence[tuple[float, int]], percent: int, worst: float) -> float | None:
    """The least delay that so many of the files kept to. Stored delays are rounded, and so may pass the worst."""
    so_far = list(accumulate(files for _, files in delays))
    for (delay, _), files in zip(delays, so_far, strict=True):
        if 100 * files >= percent * so_far[-1]:
            return min(delay, round(worst, 1))
    return None
