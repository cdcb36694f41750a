"""Turns the dates that listings print into instants, with month names in any language."""

import re
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import ZoneInfo

from sr_poll.model import DAY, HOUR, MINUTE, SECOND, Entry, Listing

ENGLISH = "January February March April May June July August September October November December".split()  # noqa: SIM905
# Where two languages use one word for different months, the earlier wins.
_LANGUAGES = "fr de es pt it nl ru sv da nb fi pl cs tr uk hu ro el ca sk bg hr sl sr et lv lt is id ga eu gl af he ar"
When = tuple[float, int, float | None]  # an instant, its precision, and the other instant that the text may mean
_MONTH = r"[^\W\d_]{3,12}+"
_YEAR = r"(?:19|2[01])\d\d"
_NTH = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_ZONE_HOURS = {
    "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2,
    "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, "AKST": -9,
    "AKDT": -8, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4, "AST": -4,
    "ADT": -3, "NST": -3.5, "NDT": -2.5, "BRT": -3, "ART": -3, "UYT": -3, "CLT": -4, "CLST": -3, "COT": -5, "PET": -5,
    "HDT": -9, "SAST": 2, "HKT": 8, "SGT": 8, "AWST": 8, "ACST": 9.5, "ACDT": 10.5,
}  # fmt: skip
_ZONE_NAMES = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}
_DATE = re.compile(
    rf"""(?<![\w./-])
    (?P<day> {_YEAR} (?P<a>[-/.:]) (?:\d\d?|{_MONTH}) (?P=a) \d\d?
           | \d\d? (?P<b>[-/.]) (?:\d\d?|{_MONTH}) (?P=b) (?:{_YEAR}|\d\d)
           | {_MONTH} (?P<c>[-/]) \d\d? (?P=c) {_YEAR}
           | \d\d? [A-Za-z]{{3}} {_YEAR}
           | {_YEAR} \ {_MONTH} \ {{1,2}} \d\d? (?=\s{{1,3}}\d\d?:\d\d)
           | {_YEAR} [年년]\ ? \d\d? [月월]\ ? \d\d? [日일]
           | {_YEAR} \d{{4}} (?=[T\ ]\d\d:\d\d)
           | (?: {_NTH} \ {{1,3}} (?:de\ )? {_MONTH} \.? | {_MONTH} \.? \ {{1,3}} {_NTH} )
             (?: ,? \ {{1,3}} (?:de\ )? {_YEAR} | (?=,?\ {{1,3}}\d\d?:\d\d) )
    ) (?!\d|\.\d)
    (?: (?: [T_:] | ,? \s{{1,12}}+ (?:(?:at|à|um|-)\ )? )
        (?P<time> (?:(?:[上下]午|午[前後]|오[전후])\ ?)? \d\d?[:h]\d\d (?::\d\d)? (?:[.,]\d{{1,9}})?
                  (?: \s{{0,3}} [AaPp] (?:\.\ ?)? [Mm]\b\.? | [ap]\b )? )
        (?: \s{{0,3}} \(?
            (?P<zone> (?:UTC|GMT)? [+-]\d\d:?\d\d | (?:UTC|GMT)[+-]\d\d?(?::\d\d)? | [+-](?:0\d|1[0-4])
                    | {"|".join(_ZONE_HOURS | _ZONE_NAMES)} ) \b \)? )?
    )?""",
    re.VERBOSE,
)
_YEAR_AFTER = re.compile(rf" ({_YEAR})\b")
_DAY_FIELDS = re.compile(r"(\d+)(?:st|nd|rd|th|er)?|(?!de )([^\W\d_]{2,})")
_TIME = re.compile(r"(\D*)(\d\d?)(?:[:h時时시](\d\d)(?::(\d\d))?(?:[.,]\d+)?|\.(\d\d)(?:\.(\d\d))?)[分분]?(\D*)")
# The words for the halves of the day, less their dots and blanks, with the hour at which each starts.
_HALF_OF_DAY = {
    word: hour
    for hour, words in (
        (0, "a am 上午 午前 오전 vorm πμ ص de ap fm dop öö sa vm pg дп"),
        (12, "p pm 下午 午後 오후 nachm μμ م du ip em odp ös ch nm ptg пп"),
    )
    for word in words.split()
}
_OFFSET = re.compile(r"([+-])(\d\d?):?(\d\d)?$")
_EPOCH = date(1970, 1, 1).toordinal()
# A date with no year is at most about six months old, so one that would be older comes from a clock that is ahead.
# But some servers leave the year out for all of the calendar year, so next year is believed only when it is near.
_AHEAD_THIS_YEAR = timedelta(days=150)
_AHEAD_NEXT_YEAR = timedelta(days=2)
_AHEAD_PERHAPS = timedelta(days=31)
_NEARER = 4  # how many times nearer to now the unusual order must come, to be the likelier one
# A day, its midnight, whether it has one reading and no change of the clocks, and its other reading.
_Day = tuple[date, float, bool, date | None]


def month_number(word: str) -> int | None:
    return _month_number(word.rstrip(".").casefold())


@lru_cache(maxsize=1024)
def _month_number(word: str) -> int | None:
    if numbered := re.fullmatch(r"(\d\d?)[月월]?", word):
        return int(numbered[1])
    tables = (_names(language) for language in ("en", *_LANGUAGES.split()))
    return next((table[word] for table in tables if word in table), None)


@cache
def _names(language: str) -> dict[str, int]:
    """Each name, and each way of cutting it short that fits one month only."""
    names = {name.casefold(): number for number, name in enumerate(ENGLISH, 1)} if language == "en" else _load(language)
    months_of: dict[str, set[int]] = {}
    for name, number in names.items():
        for length in range(3, len(name)):
            months_of.setdefault(name[:length], set()).add(number)
    return {start: min(months) for start, months in months_of.items() if len(months) == 1} | names


def _load(language: str) -> dict[str, int]:
    from babel import Locale

    months = Locale(language).months
    return {
        name.split()[-1].rstrip(".").casefold(): number
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, name in months[context][width].items()
    }


class Calendar:
    """Reads the dates of one listing. Each distinct day is worked out once."""

    def __init__(self, now: float, timezone: str) -> None:
        self._zone = UTC if timezone == "UTC" else ZoneInfo(timezone)
        self._now = now
        self._today = datetime.fromtimestamp(now, self._zone).date()
        self._days: dict[str, _Day | None] = {}
        self._proofs: dict[date, bool] = {}  # days that make sense in one order only: whether it is the usual one
        self._order_matters = False
        self._is_dotted = False

    def at(self, day: str, time: str | None = None, zone: str | None = None) -> When | None:
        """None if there is no such date."""
        try:
            known = self._days[day]
        except KeyError:
            known = self._days[day] = self._learn(day)
        clock = _time_of_day(time) if time else (0, DAY)
        if known is None or clock is None:
            return None
        which, midnight, is_plain, other = known
        if is_plain and not zone:
            return midnight + clock[0], clock[1], None
        first = self._instant(which, clock[0], zone)
        # When the clocks go back, an hour comes twice.
        second = self._instant(other, clock[0], zone) if other else max(first, self._instant(which, clock[0], zone, 1))
        return first, clock[1], None if second == first else second

    def in_likelier_order(self, listing: Listing) -> Listing:
        """One order of day and month holds for a listing. Unless an entry proves it, the other reading is kept."""
        entries = listing.entries
        if not self._order_matters or not (pairs := {at: pair for at, e in enumerate(entries) if (pair := _orders(e))}):
            return listing
        # A date in a banner or a description proves nothing about the rows.
        hours = {entry.mtime // HOUR for entry in entries if entry.mtime is not None}
        days = {datetime.fromtimestamp(hour * HOUR, self._zone).date() for hour in hours}
        proved = {is_usual for day, is_usual in self._proofs.items() if day in days}
        is_proved = len(proved) == 1
        is_usual = True in proved if is_proved else self._is_usual_likelier(*zip(*pairs.values(), strict=True))
        if is_proved or not is_usual:
            for at, pair in pairs.items():
                mtime, other = pair if is_usual else pair[::-1]
                entries[at] = entries[at]._replace(mtime=mtime, other_mtime=None if is_proved else other)
        return listing

    def _is_usual_likelier(self, usual: tuple[float, ...], swapped: tuple[float, ...]) -> bool:
        horizon = self._now + _AHEAD_NEXT_YEAR.total_seconds()
        ahead, swapped_ahead = (sum(time > horizon for time in times) for times in (usual, swapped))
        if ahead != swapped_ahead:
            return ahead < swapped_ahead
        gap, swapped_gap = (min(abs(self._now - time) for time in times) + DAY for times in (usual, swapped))
        return self._is_dotted or gap < swapped_gap * _NEARER

    def _instant(self, day: date, seconds: int, zone: str | None, fold: int = 0) -> float:
        place = ZoneInfo(_ZONE_NAMES[zone]) if zone in _ZONE_NAMES else self._zone
        local = (datetime(day.year, day.month, day.day, tzinfo=place) + timedelta(seconds=seconds)).replace(fold=fold)
        if not zone or zone in _ZONE_NAMES or (zone.isalpha() and zone == local.tzname()):
            return local.timestamp()
        return float((day.toordinal() - _EPOCH) * DAY + seconds - _offset(zone))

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

    def _learn(self, text: str) -> _Day | None:
        which, other = self._readings(text)
        if which is None or not 1900 <= which.year < 2200:
            return None
        midnight = datetime(which.year, which.month, which.day, tzinfo=self._zone)
        is_steady = midnight.utcoffset() == (midnight + timedelta(days=1)).utcoffset()
        return which, midnight.timestamp(), is_steady and not other, other

    def _readings(self, text: str) -> tuple[date | None, date | None]:
        if len(text) == 8 and text.isdecimal():
            return _valid(int(text[:4]), int(text[4:6]), int(text[6:])), None
        fields = _DAY_FIELDS.findall(text)
        numbers = [int(number) for number, _ in fields if number]
        words = [word for _, word in fields if word]
        if words:
            month = month_number(words[0])
            if not month or not numbers:
                return None, None
            if len(numbers) == 1:
                return self._recent(month, numbers[0])
            day, year = numbers[:2] if numbers[0] < 100 else numbers[1::-1]
            which = _valid(_full_year(year), month, day)
            return which, self._year_first(which, day, month, year)
        if len(numbers) == 2:
            return self._recent(*numbers)
        if len(numbers) != 3:
            return None, None
        if numbers[0] > 31:
            return _valid(_full_year(numbers[0]), *numbers[1:]), None
        return self._all_numbers(*numbers, dotted="." in text)

    def _all_numbers(self, first: int, second: int, year: int, *, dotted: bool) -> tuple[date | None, date | None]:
        month, day = (second, first) if dotted else (first, second)
        usual, swapped = _valid(_full_year(year), month, day), _valid(_full_year(year), day, month)
        if usual and swapped:
            self._order_matters |= usual != swapped
            self._is_dotted |= dotted
            return usual, None if usual == swapped else swapped
        which = usual or swapped
        if which:
            self._proofs[which] = bool(usual)
        other = self._year_first(which, first, second, year)
        if other and (not which or self._today - other <= _AHEAD_NEXT_YEAR or which - self._today > _AHEAD_NEXT_YEAR):
            return other, which
        return which, other

    def _year_first(self, usual: date | None, year: int, month: int, day: int) -> date | None:
        """`26-10-03` may be of 2026. That counts if it has come, and the usual reading is older or has not come."""
        which, horizon = _valid(2000 + year, month, day), self._today + _AHEAD_NEXT_YEAR
        return which if which and which <= horizon and not (usual and which <= usual <= horizon) else None

    def _recent(self, month: int, day: int) -> tuple[date | None, date | None]:
        today = self._today
        for year in range(today.year + 1, today.year - 9, -1):  # 29 February may be eight years back
            which = _valid(year, month, day)
            if which and which - today <= (_AHEAD_NEXT_YEAR if year > today.year else _AHEAD_THIS_YEAR):
                later = _valid(year + 1, month, day)
                return which, later if later and later - today <= _AHEAD_PERHAPS else None
        return None, None


def _orders(entry: Entry) -> tuple[float, float] | None:
    """The two readings, if they differ by the order of day and month: not by an hour, nor by the year."""
    one, other = entry.mtime, entry.other_mtime
    return (one, other) if one is not None and other is not None and DAY < abs(one - other) < 330 * DAY else None


def _full_year(year: int) -> int:
    return year if year >= 100 else year + (1900 if year >= 70 else 2000)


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
    seconds = match[4] or match[6]
    hour, minute, second = int(match[2]), int(match[3] or match[5]), int(seconds or 0)
    half = re.sub(r"[\s.]", "", match[1] + match[7]).lower()
    if half and hour <= 12:
        if half not in _HALF_OF_DAY:
            return None  # it could be twelve hours out
        hour = hour % 12 + _HALF_OF_DAY[half]
    if hour > 23 or minute > 59 or second > 60:
        return None
    return hour * HOUR + minute * MINUTE + second, SECOND if seconds else MINUTE


def _offset(zone: str) -> int:
    if match := _OFFSET.search(zone):
        return (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE) * (-1 if match[1] == "-" else 1)
    return int(_ZONE_HOURS[zone] * HOUR)
