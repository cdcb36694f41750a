"""`done_file`: a marker speaks only for the version that it came after."""

import os
import time

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.model import DAY, HOUR, MINUTE
from sr_poll.remote.pool import Pool
from tests.rig.commands import poller, put
from tests.rig.passes import Passes
from tests.rig.sources import Source, Vsftpd

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
START = time.time() // 60 * 60 - HOUR


def write(source, name, second, size=4):
    os.utime(put(source.root, name, bytes(size)), (START + second,) * 2)


def announced(feed):
    return [(file.path.rpartition("/")[2], file.size, file.listed.whole) for file in feed.announcements()]


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("marker", ["a.nc.done", "DONE"])
@pytest.mark.parametrize("later", [20, 600])
@pytest.mark.parametrize("half", [100, 50])
def test_last_times_marker_does_not_release_a_correction(source, passes, marker, later, half):
    feed = passes(f"done_file {marker.replace('a.nc', '${name}')}", r"accept .*\.nc$", now=START + 10)
    write(source, "a.nc", 1, 100)
    write(source, marker, 5)
    assert announced(feed) == [("a.nc", 100, marker != "DONE")]
    write(source, "a.nc", later, half)
    for _ in range(2):
        feed.wait(later)
        assert announced(feed) == []
    write(source, "a.nc", later + 5, 200)
    write(source, marker, later + 6)
    assert announced(feed) == [("a.nc", 200, marker != "DONE")]


@only("file", "ftp")
@pytest.mark.parametrize("marker", ["older", "absent"])
def test_with_no_fitting_marker_a_file_goes_when_it_has_been_still_even_from_cron(source, passes, marker):
    if marker == "older":
        write(source, "a.done", 0)
    write(source, "a", 30)
    feed = passes("done_file ${name}.done", now=START + 60)
    for minutes, size in ((10, 4), (10, 5), (4, 5), (2, 5)):
        write(source, "a", 30, size)
        assert announced(feed) == []
        feed.wait(minutes * MINUTE)
        feed.restart()
    assert announced(feed) == [("a", 5, False)]
    feed.wait(HOUR)
    assert announced(feed) == []


@only("file")
@pytest.mark.parametrize(("marked_again", "whole"), [(False, False), (True, True)])
def test_a_marker_that_a_collected_file_left_behind_proves_nothing_of_the_next(source, passes, marked_again, whole):
    feed = passes("done_file ${name}.done", "drop_box on")
    write(source, "a", 0)
    write(source, "a.done", 120)
    assert announced(feed) == [("a", 4, True)]
    (source.root / "a").unlink()
    assert announced(feed) == []
    write(source, "a", 30, 2)
    write(source, "a.done", 120 + marked_again)
    assert announced(feed) == [("a", 2, whole)]


@only("ftp")
def test_a_marker_that_was_left_behind_is_known_again_when_it_is_asked_about(source, passes):
    feed = passes("done_file ${name}.done", "drop_box on", now=START + 30)
    write(source, "a", -600)
    write(source, "a.done", 20)
    assert announced(feed) == [("a", 4, True)]
    (source.root / "a").unlink()
    assert announced(feed) == []
    write(source, "a", 10, 2)  # in the marker's minute
    assert announced(feed) == [("a", 2, False)]


@only("file")
def test_a_marker_that_is_dated_ahead_is_spent_once_it_has_released_a_version(source, passes):
    feed = passes("done_file ${name}.done")
    write(source, "a", 0)
    write(source, "a.done", 2 * HOUR)
    assert announced(feed) == [("a", 4, False)]  # it may have been there before the upload began
    write(source, "a", 30, 2)
    assert announced(feed) == []


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("ahead", [180, HOUR, 2 * DAY])
@pytest.mark.parametrize("age", [5, DAY])
def test_a_marker_that_is_dated_ahead_proves_nothing_however_it_is_listed(source, passes, ahead, age):
    """vsftpd shows only the day of a time to come."""
    now = time.time()
    feed = passes("done_file ${name}.done", now=now)
    write(source, "a", now - START - age)
    write(source, "a.done", now - START + ahead)
    assert announced(feed) == [("a", 4, False)]


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("rule", ["accept .*", "reject .*done$"])
@pytest.mark.parametrize("marked_again", [False, True])
def test_a_marker_that_was_seen_before_its_file_proves_nothing(source, passes, rule, marked_again):
    """Its date is in the past throughout, as where the server's clock is slower than the sender's."""
    feed = passes("done_file ${name}.done", rule, "accept .*", now=START + 600)
    write(source, "a.done", 300)
    for _ in range(2):
        assert announced(feed) == []
        feed.restart()
    write(source, "a", 0)
    write(source, "a.done", 300 + 120 * marked_again)
    assert announced(feed) == [("a", 4, marked_again)]


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("is_a_correction", [False, True])
def test_a_marker_that_was_dated_ahead_proves_nothing_once_its_date_has_passed(source, passes, is_a_correction):
    feed = passes("done_file ${name}.done", now=START + 120)
    if is_a_correction:
        write(source, "a", 0, 100)
        write(source, "a.done", 60)
        assert announced(feed) == [("a", 100, True)]
    write(source, "a.done", 600)
    assert announced(feed) == []
    write(source, "a", 300)
    feed.wait(600)
    assert announced(feed) == [("a", 4, False)]


@only("ftp")
def test_a_stray_marker_is_known_again_when_its_day_has_become_a_minute(source, passes):
    feed, ahead = passes("done_file ${name}.done", now=time.time()), time.time() - START + 2
    write(source, "a.done", ahead)
    assert announced(feed) == []
    write(source, "a", ahead - 120)
    time.sleep(3)  # for vsftpd's own clock
    feed.wait(MINUTE)
    assert announced(feed) == [("a", 4, False)]


@pytest.mark.parametrize("zone", ["America/Toronto", "Asia/Kolkata"])
@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize(("ahead", "whole"), [(-2, True), (20, False), (HOUR, False)])
def test_a_marker_is_held_against_the_clock_of_a_server_that_tells_local_time(
    monkeypatch, zone, is_written, ahead, whole
):
    monkeypatch.setenv("TZ", zone)
    with Vsftpd(extra="use_localtime=YES") as server, Pool(Credentials()) as pool:
        source = Source("ftp", server)
        program = poller(source, None, "done_file ${name}.done", f"timezone {zone}" * is_written)
        feed = Passes(program, lambda config: pool.site(source.url, config.settings))
        assert announced(feed) == []
        write(source, "a", feed.now - START - 5)
        write(source, "a.done", feed.now - START + ahead)
        assert announced(feed) == [("a", 4, whole)]


@only("http")
def test_a_marker_that_is_ahead_within_its_listed_minute_proves_nothing_after_that(source, passes):
    feed = passes("done_file ${name}.done", "settle 8", now=START + 10)
    assert announced(feed) == []
    write(source, "a", 9)
    write(source, "a.done", 15)
    assert announced(feed) == [("a", 4, False)]


@only("file")
def test_a_baseline_notes_stray_markers(source, passes):
    write(source, "a.done", 300)
    poller(source, None, "done_file ${name}.done").run("baseline")
    write(source, "a", 0)
    assert announced(passes("done_file ${name}.done")) == [("a", 4, False)]


@only("sftp")
def test_a_stray_marker_that_chmod_hides_proves_nothing(source, passes):
    feed = passes("chmod 040", "done_file ${name}.done")
    write(source, "a.done", 1)
    (source.root / "a.done").chmod(0o600)
    assert announced(feed) == []
    write(source, "a", 0)
    assert announced(feed) == [("a", 4, False)]


@only("ftp")
def test_a_stray_marker_that_has_gone_casts_no_doubt_on_the_next(source, passes):
    feed = passes("done_file ${name}.done", now=START + 600)
    write(source, "a.done", 120)
    assert announced(feed) == []
    (source.root / "a.done").unlink()
    assert announced(feed) == []
    write(source, "a", 0)
    write(source, "a.done", 130)
    assert announced(feed) == [("a", 4, True)]


@only("file")
def test_in_a_drop_box_a_marker_of_the_last_ones_second_releases_the_next_file(source, passes):
    feed = passes("done_file ${name}.done", "drop_box on")
    write(source, "a", 0)
    write(source, "a.done", 1)
    assert announced(feed) == [("a", 4, True)]
    write(source, "a", 1, 2)
    assert announced(feed) == [("a", 2, False)]


@only("file")
@pytest.mark.parametrize(
    ("pattern", "marker", "second"),
    [("DONE", "DONE", 0), ("${name}.done", "a.nc.done", 0), ("${stem}.done", "a.done", 5)],
)
def test_a_marker_that_is_shared_or_of_the_same_second_releases_but_proves_nothing(
    source, passes, pattern, marker, second
):
    write(source, "a.nc", 0)
    write(source, marker, second)
    assert announced(passes(f"done_file {pattern}", r"accept .*\.nc$")) == [("a.nc", 4, False)]


@only("sftp")
def test_a_marker_that_chmod_hides_counts(source, passes):
    write(source, "a", 0)
    write(source, "a.done", 1)
    (source.root / "a.done").chmod(0o600)
    assert announced(passes("chmod 040", "done_file ${name}.done")) == [("a", 4, True)]
