"""How many files came, how large and how late: by ten minutes for a week, by day for over a year, and in all."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sr_poll.model import DAY, MINUTE
from sr_poll.store.database import Database

PERIOD = 10 * MINUTE
ALL_TIME = 0  # in place of a length
KEPT = {PERIOD: 8 * DAY, DAY: 401 * DAY}  # a day goes when all of it is 400 days old


class Period(NamedTuple):
    start: int = 0
    files: int = 0
    bytes: float = 0
    sizes_rounded: int = 0
    sizes_unknown: int = 0
    timed: int = 0  # the files that have a delay
    delays_estimated: int = 0
    delay_total: float = 0
    repeats: int = 0  # they are in no other figure
    missed: int = 0  # deadlines
    delay_most: float = 0

    @property
    def delay_mean(self) -> float | None:
        return self.delay_total / self.timed if self.timed else None


SUMMED = Period._fields[1:-1]


def combined(periods: Sequence[Period]) -> Period:
    start, *summed, most = zip(*periods or [Period()], strict=True)
    return Period._make((min(start), *map(sum, summed), max(most)))


class Totals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, more: Period, delays: Sequence[float], now: float) -> None:
        self._add(now, more._replace(timed=len(delays), delay_total=sum(delays), delay_most=max(delays, default=0)))
        counts = Counter(map(_to_two_digits, delays))
        self._database.execute_rows(
            "INSERT INTO delays VALUES {rows}"
            " ON CONFLICT (length, start, delay) DO UPDATE SET files = files + excluded.files",
            [(length, _start(now, length), *count) for length in (DAY, ALL_TIME) for count in counts.items()],
        )
        for table, length in (("totals", PERIOD), ("totals", DAY), ("delays", DAY)):
            self._database.execute(f"DELETE FROM {table} WHERE length = ? AND start < ?", length, now - KEPT[length])

    def add_missed(self, deadline: float) -> None:
        self._add(deadline, Period(missed=1))

    def periods(self, since: float, length: int) -> list[Period]:
        """`length` is a multiple of ten minutes."""
        rows = self._database.query(
            f"""SELECT start / ?2 * ?2, {", ".join(f"sum({name})" for name in SUMMED)}, max(delay_most) FROM totals
                WHERE length = {PERIOD} AND start >= ?1 GROUP BY 1 ORDER BY 1""",
            since,
            length,
        )
        return list(map(Period._make, rows))

    def days(self) -> list[Period]:
        return self._stored(DAY)

    def all_time(self) -> Period:
        return combined(self._stored(ALL_TIME))

    def delays(self, length: int, first: int = 0, last: int = 0) -> list[tuple[float, int]]:
        """Each delay with its number of files, shortest first, over the days from `first` to `last` or in all time."""
        return self._database.query(
            "SELECT delay, sum(files) FROM delays WHERE length = ? AND start BETWEEN ? AND ? GROUP BY 1 ORDER BY 1",
            *(length, first, last),
        )

    def _stored(self, length: int) -> list[Period]:
        sql = f"SELECT {', '.join(Period._fields)} FROM totals WHERE length = ? ORDER BY start"
        return list(map(Period._make, self._database.query(sql, length)))

    def _add(self, when: float, more: Period) -> None:
        self._database.execute_rows(
            "INSERT INTO totals VALUES {rows} ON CONFLICT (length, start) DO UPDATE SET "
            + "".join(f"{name} = {name} + excluded.{name}, " for name in SUMMED)
            + "delay_most = max(delay_most, excluded.delay_most)",
            [(length, _start(when, length), *more[1:]) for length in (PERIOD, DAY, ALL_TIME)],
        )


def _start(instant: float, length: int) -> int:
    return length and int(instant // length * length)


def _to_two_digits(delay: float) -> float:
    return float(f"{delay:.2g}" if delay >= 1 else f"{delay:.1f}")
