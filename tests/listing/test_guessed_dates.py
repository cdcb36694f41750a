"""A date that can be read in two ways keeps both, so that a fresh file is never known only as an old one."""

import random
from datetime import UTC, datetime

import pytest

from sr_poll.listing import parse_line, parse_list, parse_page
from sr_poll.model import DAY, Page
from tests.rig.listings import instant


def on_the_web(dates, now, banner="", **options):
    rows = "".join(f'<a href="{number}.nc">{number}.nc</a>  {date}  5\n' for number, date in enumerate(dates))
    body = f"<html><body>{banner}<pre>{rows}</pre></body></html>".encode()
    return sorted(parse_page(Page("http://host/d/", "", body), now, **options).entries)


def in_dos(dates, now):
    return parse_list("".join(f"{date}   5 {number}.nc\r\n" for number, date in enumerate(dates)).encode(), now).entries


@pytest.mark.parametrize("read", [on_the_web, in_dos])
@pytest.mark.parametrize(
    ("dates", "today", "likelier", "other"),
    [
        (["03-10-2026"], "2026-10-03", "2026-10-03", "2026-03-10"),
        (["10-03-2026"], "2026-10-03", "2026-10-03", "2026-03-10"),
        (["10/03/2026"], "2026-03-11", "2026-03-10", "2026-10-03"),
        (["03/04/2020"], "2026-03-11", "2020-03-04", "2020-04-03"),
        (["10.03.2026"], "2026-10-03", "2026-03-10", "2026-10-03"),
        (["03-03-2026"], "2026-10-03", "2026-03-03", None),
        (["03-10-2026", "03-13-2026"], "2026-10-03", "2026-03-10", None),
        (["10-03-2026", "13-03-2026"], "2026-10-03", "2026-03-10", None),
        (["03-10-2026", "13-03-2026", "03-14-2026"], "2026-10-03", "2026-10-03", "2026-03-10"),
        (["26-10-03"], "2026-10-03", "2026-10-03", "2003-10-26"),
        (["26-10-03"], "2026-11-03", "2003-10-26", "2026-10-03"),
        (["99-10-03"], "2026-11-03", "1999-10-03", None),
    ],
)
def test_order_of_day_month_and_year(read, dates, today, likelier, other):
    entry = read([f"{date} 07:34" for date in dates], instant(f"{today}T09:00"))[0]
    assert (entry.mtime, entry.other_mtime) == (instant(f"{likelier}T07:34"), other and instant(f"{other}T07:34"))


def test_a_date_outside_the_rows_proves_no_order():
    banner = '<p><a href="news.html">News</a> 12/25/2025</p>'
    (entry,) = on_the_web(["03/10/2026 07:34"], instant("2026-10-03T09:00"), banner)
    assert (entry.mtime, entry.other_mtime) == (instant("2026-10-03T07:34"), instant("2026-03-10T07:34"))


def test_a_clock_that_is_already_in_next_year():
    line, now = "-rw-r--r-- 1 a b 5 Jan  9 10:00 f", instant("2026-12-31T12:00")
    for entry in (parse_line(line, now), *parse_list(f"{line}\n".encode(), now).entries):
        assert entry.other_mtime == instant("2027-01-09T10:00")


def test_the_hour_that_comes_twice():
    dates = ["01-Nov-2026 01:30", "01-Nov-2026 03:30"]
    twice, once = on_the_web(dates, instant("2026-11-01T09:00"), timezone="America/Toronto")
    assert (twice.mtime, twice.other_mtime) == (instant("2026-11-01T05:30"), instant("2026-11-01T06:30"))
    assert once.other_mtime is None


@pytest.mark.parametrize(
    ("shown", "meant"),
    [
        ("2026:03:10 00:21:47", "2026-03-10T00:21:47"),
        ("05Mar2025 18:22", "2025-03-05T18:22"),
        ("Mar-05-2025 18:22", "2025-03-05T18:22"),
        ("2025 Mar 05 18:22", "2025-03-05T18:22"),
        ("2025-03-05 06:22p", "2025-03-05T18:22"),
        ("2025-03-05 6:22  PM", "2025-03-05T18:22"),
        ("2025-03-05 6:22 p. m.", "2025-03-05T18:22"),
        ("2025/3/5 下午 06:22", "2025-03-05T18:22"),
        ("2025-03-05 13:22:00-05", "2025-03-05T18:22"),
        ("2025-03-05 13:22 (EST)", "2025-03-05T18:22"),
        ("2025-03-05 14:52 NST", "2025-03-05T18:22"),
        ("2025-03-05 14:52 GMT-3:30", "2025-03-05T18:22"),
        ("2025-07-05 14:22 ET", "2025-07-05T18:22"),
    ],
)
def test_forms(shown, meant):
    (entry,) = on_the_web([shown], instant("2026-03-10T14:30"))
    assert (entry.mtime, entry.other_mtime, entry.size) == (instant(meant), None, 5)


@pytest.mark.parametrize("form", ["%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%m.%d.%Y", "%y-%m-%d"])
def test_the_true_time_is_always_one_of_the_readings(form):
    chance = random.Random(form)
    for _ in range(150):
        now = instant("2026-01-01") + chance.randrange(1500 * 1440) * 60
        times = [
            now - chance.randrange(chance.choice([1, 9, 90]) * DAY // 60) * 60 for _ in range(chance.randint(1, 4))
        ]
        dates = [datetime.fromtimestamp(time, UTC).strftime(f"{form} %H:%M") for time in times]
        for time, entry in zip(times, in_dos(dates, now), strict=True):
            assert time in (entry.mtime, entry.other_mtime), (dates, now)
