"""Which directories are likely to have news. Pure decisions."""

import heapq
import re
from collections.abc import Callable, Mapping
from datetime import date, timedelta
from enum import IntEnum

from sr_poll.model import DAY, MINUTE
from sr_poll.store.activity import Activity

LATELY = 30 * MINUTE
QUARTER = 15 * MINUTE
QUARTERS_A_DAY = DAY // QUARTER
HABITS_LAST = 8 * QUARTERS_A_DAY  # long enough for a weekly product
WIDE = 32  # subdirectories with times, from which one listing of their parent is a cheap look at them all
MOST_LIKELY = 1000

_DATE = re.compile(r"(?<!\d)(20\d\d)(?:([-/_.]?)(\d\d)\2(\d\d)|[-/_.]?(\d{3})(?!\d))")


class Odds(IntEnum):
    """The best come first."""

    BUSY = 0  # it had news more than once lately
    LIKELY = 1  # it had news lately or at this time on earlier days, it is new, or its parent showed it changed
    POSSIBLE = 2  # it shows the changes of others, or had fresh files when the feed began


class Busy:
    def __init__(self, known: dict[str, Activity], habits: dict[str, list[int]], has_walked: bool, now: float) -> None:
        self._known, self._habits = known, habits
        self._has_walked = has_walked  # so a directory that is not known is new
        self._lively = {path for path, each in known.items() if now - max(each.stirred_at, each.news_at) < LATELY}
        self._possible: dict[str, float] = {}  # since when
        self._habitual: set[str] = set()
        self._quarter = 0  # for which those are
        self._ranked: list[tuple[Odds, str]] = []
        self._ranked_at: float | None = None
        self._changed_known: dict[str, Activity | None] = {}
        self._changed_habits: dict[str, list[int] | None] = {}

    def note_news(self, path: str, now: float) -> None:
        old = self._known.get(path, Activity())
        self._set(path, old._replace(news_at=now, earlier_at=old.news_at), lively=True)
        key, quarter = _undated(path, now), int(now // QUARTER)
        if quarter not in (quarters := self._habits.get(key, [])):
            others = [each for each in quarters if (quarter - each) % QUARTERS_A_DAY and quarter - each < HABITS_LAST]
            self._habits[key] = self._changed_habits[key] = [*others, quarter]

    def note_possible(self, path: str, now: float) -> None:
        self._possible[path] = now

    def note_below(self, parent: str | None, shown: Mapping[str, float | None], files: int, now: float) -> None:
        """`shown` has the time that a directory of so many files shows for each of its subdirectories."""
        known = self._known
        new = [path for path in shown if path not in known]
        moved = [path for path, time in shown.items() if path in known and time not in (None, known[path].shown)]
        # A change of zone moves them all, and some servers date every directory by the clock.
        is_telling = len(moved) <= max(WIDE, len(shown) // 2)
        for paths, stirs in ((new, self._has_walked), (moved, is_telling)):
            for path in paths:
                old = known.get(path, Activity())
                self._set(path, old._replace(shown=shown[path], stirred_at=now if stirs else old.stirred_at), stirs)
        if parent is None:
            return
        if new and self._has_walked:
            self.note_news(parent, now)
        if is_telling and (moved or sum(time is not None for time in shown.values()) >= max(WIDE, files)):
            self.note_possible(parent, now)

    def likely(self, now: float) -> list[tuple[Odds, str]]:
        if self._ranked_at is None or abs(now - self._ranked_at) >= 1:
            self._lively = {path for path in self._lively if self._odds(path, now) is not Odds.POSSIBLE}
            self._possible = {path: at for path, at in self._possible.items() if abs(now - at) < LATELY}
            odds = {
                **dict.fromkeys(self._possible, Odds.POSSIBLE),
                **dict.fromkeys(self._habitual_at(now), Odds.LIKELY),
                **{path: self._odds(path, now) for path in self._lively},
            }
            self._ranked = heapq.nsmallest(MOST_LIKELY, ((each, path) for path, each in odds.items()))
            self._ranked_at = now
        return self._ranked

    def end_walk(self, is_there: Callable[[str], bool], now: float) -> None:
        self._has_walked = True
        for path in [path for path in self._known if not is_there(path)]:
            del self._known[path]
            self._changed_known[path] = None
            self._lively.discard(path)
            self._possible.pop(path, None)
        for key in [key for key, quarters in self._habits.items() if now // QUARTER - quarters[-1] > HABITS_LAST]:
            del self._habits[key]
            self._changed_habits[key] = None

    def take_changes(self) -> tuple[dict[str, Activity | None], dict[str, list[int] | None]]:
        changes = self._changed_known, self._changed_habits
        self._changed_known, self._changed_habits = {}, {}
        return changes

    def _set(self, path: str, activity: Activity, lively: bool) -> None:
        self._known[path] = self._changed_known[path] = activity
        if lively:
            self._lively.add(path)
            if len(self._lively) <= MOST_LIKELY:  # more are not worth ranking again for each
                self._ranked_at = None

    def _odds(self, path: str, now: float) -> Odds:
        activity = self._known[path]
        if abs(now - activity.earlier_at) < LATELY:
            return Odds.BUSY
        return Odds.LIKELY if abs(now - max(activity.news_at, activity.stirred_at)) < LATELY else Odds.POSSIBLE

    def _habitual_at(self, now: float) -> set[str]:
        """Those that had news on an earlier day, in this quarter hour or one beside it."""
        if (quarter := int(now // QUARTER)) != self._quarter:
            days = range(quarter - HABITS_LAST, quarter, QUARTERS_A_DAY)
            near = {each + step for each in days for step in (-1, 0, 1)}
            keys = {key for key, quarters in self._habits.items() if not near.isdisjoint(quarters)}
            self._habitual = {path for path in self._known if _undated(path, now) in keys} if keys else set()
            self._quarter = quarter
        return self._habitual


def _undated(path: str, now: float) -> str:
    """Today's `20270102/12` takes after yesterday's `20270101/12`."""

    def distance(found: re.Match[str]) -> str:
        year, _, month, day, day_of_year = found.groups()
        try:
            named = date(int(year), int(month or 1), int(day or 1)) + timedelta(int(day_of_year or 1) - 1)
        except ValueError:
            return found[0]
        return f"<{(named - date(1970, 1, 1)).days - int(now // DAY)}>"

    return _DATE.sub(distance, path)
