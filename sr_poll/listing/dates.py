"""Turns the dates that listings print into instants."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import TypeVar
from zoneinfo import ZoneInfo

from sr_poll.listing.months import month_number
from sr_poll.model import DAY, HOUR, MINUTE, SECOND

When = tuple[float, int]  # an instant and its precision
T = TypeVar("T")

_MONTH = r"[^\W\d_]{3,12}+"
_YEAR = r"(?:19|2[01])\d\d"
_NTH = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9,
    "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4, "AST": -4,
    "ADT": -3,
}  # fmt: skip
_DATE = re.compile(
    rf"""(?<![\w./-])
    (?P<day> {_YEAR} (?P<a>[-/.]) (?:\d\d?|{_MONTH}) (?P=a) \d\d?
           | \d\d? (?P<b>[-/.]) (?:\d\d?|{_MONTH}) (?P=b) (?:{_YEAR}|\d\d)
           | {_YEAR} [年년]\ ? \d\d? [月월]\ ? \d\d? [日일]
           | {_YEAR} \d{{4}} (?=[T\ ]\d\d:\d\d)
           | (?: {_NTH} \ {{1,3}} (?:de\ )? {_MONTH} \.? | {_MONTH} \.? \ {{1,3}} {_NTH} )
             (?: ,? \ {{1,3}} (?:de\ )? {_YEAR} | (?=,?\ {{1,3}}\d\d?:\d\d) )
    ) (?!\d|\.\d)
    (?: (?: [T_:] | ,? \s{{1,12}}+ (?:(?:at|à|um|-)\ )? )
        (?P<time> \d\d?[:h]\d\d (?::\d\d)? (?:[.,]\d{{1,9}})? (?:\s?[AaPp]\.?[Mm]\b\.?)? )
        (?: \s? (?P<zone> (?:UTC|GMT)? [+-]\d\d:?\d\d | (?:UTC|GMT)[+-]\d\d? | {"|".join(_ZONE_HOURS)} ) \b )?
    )?""",
    re.VERBOSE,
)
_YEAR_AFTER = re.compile(rf" ({_YEAR})\b")
_DAY_FIELDS = re.compile(r"(\d+)(?:st|nd|rd|th|er)?|(?!de )([^\W\d_]{2,})")
_TIME = re.compile(r"(\d\d?)[:h](\d\d)(?::(\d\d))?(?:[.,]\d+)?\s?([AaPp])?")
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")
_EPOCH = date(1970, 1, 1).toordinal()

# A date with no year is at most about six months old, so one that would be older comes from a clock that is ahead.
# But some servers leave the year out for all of the calendar year, so next year is believed only when it is near.
_AHEAD_THIS_YEAR = timedelta(days=150)
_AHEAD_NEXT_YEAR = timedelta(days=2)
_IMPOSSIBLE = 1000  # outweighs dates that are merely in the future


class Calendar:
    """Reads the dates of one listing. Each distinct day is worked out once."""

    def __init__(self, now: float, timezone: str, swapped: bool = False) -> None:
        self._zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        self._today = datetime.fromtimestamp(now, self._zone).date()
        self._swapped = swapped
        self._days: dict[str, tuple[date, float, bool] | None] = {}
        self.doubts = 0  # evidence that day and month stand the other way round

    def at(self, day: str, time: str | None = None, zone: str | None = None) -> When | None:
        """None if there is no such date."""
        try:
            known = self._days[day]
        except KeyError:
            known = self._days[day] = self._learn(day)
        clock = _time_of_day(time) if time else (0, DAY)
        if known is None or clock is None:
            return None
        which, midnight, steady = known
        if steady and not zone:
            return midnight + clock[0], clock[1]
        local = datetime(which.year, which.month, which.day, tzinfo=self._zone) + timedelta(seconds=clock[0])
        if not zone or (zone.isalpha() and zone == local.tzname()):
            return local.timestamp(), clock[1]
        return float((which.toordinal() - _EPOCH) * DAY + clock[0] - _offset(zone)), clock[1]

    def find(self, text: str, start: int = 0) -> tuple[When, int, int] | None:
        """The first date in the text, with where it starts and ends."""
        text = text.replace("\xa0", " ").replace("\u202f", " ")
        while match := _DATE.search(text, start):
            day, time, zone = match.group("day", "time", "zone")
            end = match.end()
            if time and time.count(":") == 2 and len(_DAY_FIELDS.findall(day)) == 2:
                year = _YEAR_AFTER.match(text, end)  # as in `Mar 10 12:00:05 2026`
                if year:
                    day, end = f"{day} {year[1]}", year.end()
            if when := self.at(day, time, zone):
                return when, match.start(), end
            start = match.start() + 1
        return None

    def read(self, text: str) -> When | None:
        found = self.find(text)
        return found[0] if found else None

    def _learn(self, text: str) -> tuple[date, float, bool] | None:
        which = self._date(text)
        if which is None or not 1900 <= which.year < 2200:
            return None
        midnight = datetime(which.year, which.month, which.day, tzinfo=self._zone)
        return which, midnight.timestamp(), midnight.utcoffset() == (midnight + timedelta(days=1)).utcoffset()

    def _date(self, text: str) -> date | None:
        if len(text) == 8 and text.isdecimal():
            return _valid(int(text[:4]), int(text[4:6]), int(text[6:]))
        fields = _DAY_FIELDS.findall(text)
        numbers = [int(number) for number, _ in fields if number]
        words = [word for _, word in fields if word]
        if words:
            month = month_number(words[0])
            if not month or not numbers:
                return None
            if len(numbers) == 1:
                return self._recent(month, numbers[0])
            day, year = numbers[:2] if numbers[0] < 100 else numbers[1::-1]
            return _valid(self._full_year(year), month, day)
        if len(numbers) == 2:
            return self._recent(*numbers)
        if len(numbers) != 3:
            return None
        return _valid(*numbers) if numbers[0] > 31 else self._all_numbers(*numbers, dotted="." in text)

    def _all_numbers(self, first: int, second: int, year: int, *, dotted: bool) -> date | None:
        month, day = (second, first) if dotted != self._swapped else (first, second)
        which = _valid(self._full_year(year), month, day)
        if which is None:
            self.doubts += _IMPOSSIBLE
            return _valid(self._full_year(year), day, month)
        self.doubts += which > self._today + _AHEAD_NEXT_YEAR
        return which

    def _full_year(self, year: int) -> int:
        return year if year >= 100 else year + (1900 if year >= 70 else 2000)

    def _recent(self, month: int, day: int) -> date | None:
        today = self._today
        for year in range(today.year + 1, today.year - 9, -1):  # 29 February may be eight years back
            which = _valid(year, month, day)
            if which and which - today <= (_AHEAD_NEXT_YEAR if year > today.year else _AHEAD_THIS_YEAR):
                return which
        return None


def in_likelier_order(read: Callable[[Calendar], T], now: float, timezone: str) -> T:
    """Read a listing, and again with day and month swapped if its dates speak for that."""
    usual = Calendar(now, timezone)
    result = read(usual)
    if not usual.doubts:
        return result
    swapped = Calendar(now, timezone, swapped=True)
    other = read(swapped)
    return other if swapped.doubts < usual.doubts else result


def _valid(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=4096)
def _time_of_day(text: str) -> tuple[int, int] | None:
    match = _TIME.match(text)
    if not match:
        return None
    hour, minute, second = int(match[1]), int(match[2]), int(match[3] or 0)
    if match[4] and hour <= 12:
        hour = hour % 12 + (12 if match[4] in "Pp" else 0)
    if hour > 23 or minute > 59 or second > 60:
        return None
    return hour * HOUR + minute * MINUTE + second, SECOND if match[3] else MINUTE


def _offset(zone: str) -> int:
    if match := _OFFSET.search(zone):
        return (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE) * (-1 if match[1] == "-" else 1)
    return _ZONE_HOURS[zone] * HOUR
