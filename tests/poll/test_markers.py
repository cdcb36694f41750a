"""`done_file`: a marker speaks only for the version that it came after."""

import os
import time

import pytest

from sr_poll.model import DAY, HOUR, MINUTE
from tests.rig.commands import put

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
