"""Dated directories and rules around midnight, and after downtime."""

import os
import shutil
from datetime import UTC, datetime

import pytest

from sr_poll.model import DAY, HOUR, MINUTE
from sr_poll.runtime.expect import SINCE, deadlines
from sr_poll.store.facts import Facts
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
    feed.wait(DAY)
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


def daily(source):
    return f"directory {source.path}/${{YYYYMMDD}}"


def written_at(source, name, moment):
    os.utime(put(source.root, name), (moment, moment))


def asked_for(feed):
    """The times at which each directory is listed from now on."""
    times, list_it = {}, feed.site.list
    feed.site.list = lambda path, *more, **options: (
        times.setdefault(path.rpartition("/")[2], []).append(feed.now) or list_it(path, *more, **options)
    )
    return times


@pytest.mark.parametrize("from_cron", [False, True])
def test_a_late_run_in_yesterdays_directory_is_found(source, passes, from_cron):
    put(source.root, "20261231/12Z")
    feed, found = passes(daily(source), "sleep 5m", now=EVENING), []
    for minutes in range(0, 95, 5):
        if minutes == 80:
            put(source.root, "20261231/18Z")
        found += feed.new()
        feed.wait(5 * MINUTE)
        if from_cron:
            feed.restart()
    assert found == ["20261231/12Z", "20261231/18Z"]


def test_yesterday_is_listed_less_often_but_every_ten_minutes(source, passes):
    put(source.root, "20261231/f")
    feed = passes(daily(source), now=EVENING)
    times = asked_for(feed)
    for _ in range(6 * 60):
        feed.new()
        feed.wait(MINUTE)
    gaps = [later - earlier for earlier, later in zip(times["20261231"], times["20261231"][1:], strict=False)]
    assert gaps[:55] == [MINUTE] * 55
    assert 9 * MINUTE <= gaps[-1] <= max(gaps) <= 10 * MINUTE
    assert feed.database.query("SELECT gone_at FROM directories") == [(None,)]


@pytest.mark.parametrize("line", ["${YYYYMMDD-1D}/18Z by 05:00", "${YYYYMMDD}/18Z by 23:30"])
def test_yesterday_is_listed_in_every_pass_while_its_run_is_expected(source, passes, line):
    put(source.root, "20261231/12Z")
    feed = passes(daily(source), f"expect {line}", now=EVENING)
    (facts := Facts(feed.database)).set(SINCE, EVENING)

    def listings_in_five_minutes():
        times = asked_for(feed)
        for _ in range(5):
            feed.wait(MINUTE)
            feed.new()
        return len(times.get("20261231", ()))

    feed.new()
    feed.wait(4.5 * HOUR)
    feed.new()
    assert listings_in_five_minutes() == 5
    (expectation,) = feed.config.expectations
    due = [each for each in deadlines(expectation, feed.now, 0) if each < feed.now + HOUR]
    facts.set(f"batches {expectation.text}", [[(each, feed.now) for each in due], 0])
    assert listings_in_five_minutes() <= 1


def test_an_hourly_pattern_does_not_cost_a_day_of_listings_in_each_pass(source, passes):
    feed = passes(f"directory {source.path}/${{YYYYMMDDHH}}", now=EVENING)
    feed.new()
    times = asked_for(feed)
    for _ in range(20):
        feed.wait(MINUTE)
        feed.new()
    assert len(times) >= 24
    assert sum(map(len, times.values())) < 20 * 6


@pytest.mark.parametrize("in_names", [False, True])
def test_a_new_feed_takes_from_yesterday_only_what_is_written_now(source, passes, in_names):
    noon = EVENING + 12 * HOUR
    written_at(source, f"20261231{'/_'[in_names]}backlog", noon - 14 * HOUR)
    written_at(source, f"20261231{'/_'[in_names]}just_now", noon - 10 * MINUTE)
    feed = passes("accept ${YYYYMMDD}_.*" if in_names else daily(source), now=noon)
    assert [name[9:] for name in feed.new()] == ["just_now"]
    written_at(source, f"20261231{'/_'[in_names]}copied", noon - 20 * HOUR)
    feed.wait(10 * MINUTE)
    assert [name[9:] for name in feed.new()] == ["copied"]


def test_a_written_linger_is_a_first_passs_reach(source, passes):
    written_at(source, "20261230/f", EVENING - 30 * HOUR)
    assert passes("linger 2d", daily(source), now=EVENING).new() == ["20261230/f"]


def test_an_upgraded_feed_finds_what_came_late_into_a_directory_of_its_own(source, passes):
    put(source.root, "20261231/12Z")
    old = passes("linger 1h", daily(source), now=EVENING)
    for hours in (2, 8, 0):
        old.new()
        old.wait(hours * HOUR)
    written_at(source, "20261231/18Z", EVENING + 3 * HOUR)
    old.database.execute("DELETE FROM facts WHERE name IN ('pasts', 'passed_at')")
    assert passes(daily(source), now=old.now).new() == ["20261231/18Z"]


@pytest.mark.parametrize(("linger", "hours"), [("1h", 4), ("1d", 70)])
def test_a_directory_that_was_missing_has_not_been_covered(source, passes, linger, hours):
    put(source.root, "data/20261231/22h00")
    feed = passes(f"linger {linger}", f"directory {source.path}/data/${{YYYYMMDD}}", now=EVENING - 2 * HOUR)
    feed.new()
    put(source.root, "data/20261231/22h15")
    (source.root / "data").rename(source.root / "away")
    assert feed.new() == []
    assert "missing now" in feed.result.problems[0]
    for _ in range(hours):
        feed.wait(HOUR)
        feed.restart()
        feed.new()
    put(source.root, "away/20270101/never seen")
    (source.root / "away").rename(source.root / "data")
    feed.wait(10 * MINUTE)
    assert feed.new() == ["data/20261231/22h15", "data/20270101/never seen"]


def test_a_purged_day_is_no_failure_and_is_given_up_after_history(source, passes):
    put(source.root, "20261231/f")
    feed = passes("history 3d", daily(source), now=EVENING)
    feed.new()
    shutil.rmtree(source.root / "20261231")
    times = asked_for(feed)
    for _ in range(12):
        feed.wait(DAY / 2)
        feed.new()
        assert not feed.result.problems
    assert 3 * DAY <= times["20261231"][-1] - EVENING < 4 * DAY
