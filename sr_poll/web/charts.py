"""Arrivals and delay as bars. Positions are percentages, so a chart fits any width and its text keeps its size."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sr_poll.model import DAY, HOUR, MINUTE
from sr_poll.operations.figures import delay
from sr_poll.operations.words import span
from sr_poll.store.totals import Period, Totals

# Tops of an axis whose halves are round too.
COUNT_TOPS = [step * 10**power for power in range(13) for step in (2, 4, 6, 10)]
DELAY_TOPS = [
    *(2, 4, 10, 20, 60),
    *(step * MINUTE for step in (4, 10, 20, 40, 60)),
    *(step * HOUR for step in (4, 8, 12, 24)),
    *(2 * top * DAY for top in COUNT_TOPS),
]
LEAST_HEIGHT = 1.5  # so that one file beside thousands still shows


class Window(NamedTuple):
    name: str
    slot: int  # the seconds that one bar stands for
    slots: int
    tick: int
    tick_format: str

    def first(self, now: float) -> int:
        return (int(now // self.slot) + 1 - self.slots) * self.slot

    def periods(self, totals: Totals, now: float) -> list[Period]:
        return [period for period in totals.periods(self.first(now), self.slot) if period.start <= now]


LAST_DAY = Window("day", 30 * MINUTE, 48, 6 * HOUR, "%H:%M")
LAST_WEEK = Window("week", 3 * HOUR, 56, DAY, "%a")
GLANCE = Window("glance", HOUR, 24, DAY, "")


class Bar(NamedTuple):
    x: float
    height: float
    peak: float  # drawn paler, behind it
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    bar_width: float
    levels: list[tuple[int, str]]  # from the top
    ticks: list[tuple[float, str]]


def arrivals(window: Window, periods: Sequence[Period], now: float) -> Chart:
    values = [(period.start, period.files, 0, f"{period.files:,} files") for period in periods if period.files]
    return _chart(window, now, values, COUNT_TOPS, _short_count)


def delays(window: Window, periods: Sequence[Period], now: float) -> Chart:
    values = []
    for period in periods:
        if (mean := period.delay_mean) is not None:
            shown = (delay(seconds, period.delays_estimated) for seconds in (mean, period.delay_most))
            values.append((period.start, mean, period.delay_most, "mean {}, longest {}".format(*shown)))
    return _chart(window, now, values, DELAY_TOPS, span)


def sparkline(periods: Sequence[Period], now: float) -> str:
    """An SVG path with a stroke for each hour, in a box of 24 by 100."""
    most, first = max((period.files for period in periods), default=1), GLANCE.first(now)
    return "".join(
        f"M{(period.start - first) // HOUR}.5 100v-{max(8, 100 * period.files // most)}"
        for period in periods
        if period.files
    )


def _chart(
    window: Window,
    now: float,
    values: Sequence[tuple[int, float, float, str]],
    tops: Sequence[int],
    label: Callable[[float], str],
) -> Chart:
    first, length = window.first(now), window.slot * window.slots
    highest = max((max(value, peak) for _, value, peak, _ in values), default=0)
    top = next((top for top in tops if top >= highest), highest)

    def across(instant: int) -> float:
        return round(100 * (instant - first) / length, 2)

    def up(value: float) -> float:
        return round(max(LEAST_HEIGHT, 100 * value / top), 2)

    bars = [
        Bar(across(start), up(value), peak and up(peak), f"{time.strftime('%a %H:%M', time.gmtime(start))}: {text}")
        for start, value, peak, text in values
    ]
    ticks = [
        (across(instant), time.strftime(window.tick_format, time.gmtime(instant)))
        for instant in range(first + -first % window.tick, first + length, window.tick)
    ]
    return Chart(bars, round(78 / window.slots, 2), [(0, label(top)), (50, label(top / 2)), (100, "0")], ticks)


def _short_count(count: float) -> str:
    return f"{count / 1e6:g}M" if count >= 1e6 else f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"
