"""Dated directories and rules around midnight, and after downtime."""

from datetime import UTC, datetime

import pytest

from sr_poll.model import DAY, HOUR
from tests.rig.commands import put

pytestmark = pytest.mark.parametrize("source", ["ftp"], indirect=True)
EVENING = datetime(2026, 12, 31, 23, 59, tzinfo=UTC).timestamp()


def test_a_file_that_lands_just_before_midnight_is_announced(source, passes):
    feed = passes(f"directory {source.path}/${{YYYYMMDD}}", "accept .* rename=/in/${YYYYMMDD}/", now=EVENING)
    assert feed.new() == []
    assert not feed.result.problems, "a dated directory need not exist yet"
    put(source.root, "20261231/last")
    put(source.root, "20270101/first")
    feed.wait(120)
    assert sorted(file.rename for file in feed.announcements()) == ["/in/20261231/last", "/in/20270101/first"]
    feed.wait(HOUR)
    feed.new()
    put(source.root, "20261231/too late")
    assert feed.new() == []


def test_skipped_directories_are_caught_up_as_far_back_as_history(source, passes):
    feed = passes("history 3d", f"directory {source.path}/${{%Y/%m/%d}}", now=EVENING)
    feed.new()
    for day in range(1, 7):
        put(source.root, f"2027/01/0{day}/f")
    feed.wait(5.5 * DAY)
    feed.restart()
    assert feed.new() == [f"2027/01/0{day}/f" for day in (3, 4, 5, 6)]


def test_a_directory_is_caught_up_until_it_has_been_listed(source, passes):
    feed = passes(f"directory {source.path}/${{YYYYMMDD}}", f"directory {source.path}/fixed", now=EVENING)
    feed.new()
    assert feed.result.problems
    feed.wait(2 * DAY)
    feed.new()
    put(source.root, "20261231/f")
    assert feed.new() == ["20261231/f"]


@pytest.mark.parametrize("days", [1, 10])
def test_todays_file_is_not_repeated_as_an_earlier_days(source, passes, days):
    put(source.root, "20261231/f")
    lines = [f"directory {source.path}/${{YYYYMMDD}}", f"directory {source.path}/$<YYYYMMDD-{days}D>"]
    feed = passes(*lines, now=EVENING - HOUR)
    assert feed.new() == ["20261231/f"]
    for _ in range(2 * days + 2):
        feed.wait(DAY / 2)
        assert feed.new() == []


def test_a_dated_accept_lingers(source, passes):
    feed = passes("accept obs_${YYYYMMDD}", "reject .*", now=EVENING)
    feed.new()
    for day in ("20261230", "20261231", "20270101"):
        put(source.root, f"obs_{day}")
    feed.wait(120)
    assert feed.new() == ["obs_20261231", "obs_20270101"]


def test_a_dated_reject_holds_from_midnight(source, passes):
    feed = passes("reject .*_${YYYYMMDD}", "accept .*", now=EVENING)
    put(source.root, "log_20261231")
    assert feed.new() == []
    put(source.root, "log_20270101")
    feed.wait(120)
    assert feed.new() == ["log_20261231"]
