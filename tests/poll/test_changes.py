"""What is a change, on real servers."""

import os
import shutil
import time

import pytest

from sr_poll.model import DAY, HOUR
from tests.rig.commands import put

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
BY_THE_MINUTE = only("ftp", "http", "apache")
QUESTIONS = ("MDTM", "SIZE", "HEAD")


def stamp(path, mtime):
    os.utime(path, (mtime, mtime))


def test_new_and_changed_files_are_announced_once(source, passes):
    for name in ("a", "deep/er/b"):
        put(source.root, name)
    feed = passes()
    assert feed.new() == ["a", "deep/er/b"]
    assert feed.new() == []
    put(source.root, "a", b"longer than before", age=None)
    put(source.root, "old upload", age=400 * DAY)
    assert feed.new() == ["a", "old upload"]
    feed.wait(90 * DAY)
    feed.restart()
    assert feed.new() == []


@BY_THE_MINUTE
@pytest.mark.parametrize("clock_error", [0, -3 * HOUR, 2 * HOUR])
def test_a_rewrite_at_the_same_size_within_the_minute_is_caught(source, passes, clock_error):
    minute = time.time() // 60 * 60 - 60
    feed = passes(now=minute + 10 - clock_error)
    stamp(put(source.root, "f", b"one"), minute + 5)
    assert feed.new() == ["f"]
    stamp(put(source.root, "f", b"two"), minute + 20)
    feed.wait(300)
    feed.restart()
    assert feed.new() == ["f"]
    feed.wait(300)
    assert feed.new() == []
    asked = len([line for line in source.requests() if any(word in line for word in QUESTIONS)])
    feed.wait(300)
    assert feed.new() == []
    assert len([line for line in source.requests() if any(word in line for word in QUESTIONS)]) == asked


@BY_THE_MINUTE
@pytest.mark.parametrize("age", [HOUR, 3 * DAY])
def test_a_backlog_costs_no_request_per_file(source, passes, age):
    for number in range(300):
        put(source.root, f"d{number % 10}/f{number}", bytes(2000), age=age)
    assert len(passes().new()) == 300
    assert 0 < len([line for line in source.requests() if any(word in line for word in QUESTIONS)]) < 25


@BY_THE_MINUTE
def test_an_hourly_product_is_not_taken_for_a_clock_change(source, passes):
    start = time.time() - 3 * DAY
    for number in range(5):
        stamp(put(source.root, f"f{number}"), start)
    feed = passes()
    assert len(feed.new()) == 5
    for step in (HOUR, -HOUR):
        stamp(source.root / "f1", start + step)
        assert feed.new() == ["f1"]


@only("ftp")
def test_a_rewrite_is_caught_when_the_listing_goes_from_the_day_to_the_minute(source, passes):
    put(source.root, "f", b"one", age=-90)  # vsftpd shows only the day of a time that is ahead
    put(source.root, "a")  # shows the time zone, so that f is not asked about for that
    feed = passes()
    assert feed.new() == ["a", "f"]
    put(source.root, "f", b"two", age=600)
    put(source.root, "newer", age=120)
    assert feed.new() == ["f", "newer"]


@BY_THE_MINUTE
def test_mending_the_time_zone_repeats_nothing(source, passes):
    for number in range(20):
        put(source.root, f"f{number}", age=(number + 1) * DAY)
    assert len(passes().new()) == 20
    assert passes("timezone Asia/Tokyo").new() == []


@only("sftp", "ftp", "http", "file")
def test_a_growing_file_is_announced_when_it_holds_still(source, passes):
    feed, sizes = passes(), [200, 300, 400]
    put(source.root, "f", bytes(100), age=None)
    feed.while_settling = lambda: sizes and put(source.root, "f", bytes(sizes.pop(0)), age=None)
    assert [(file.path, file.size) for file in feed.announcements()] == [(f"{source.path}/f", 400)]
    assert feed.new() == []


@only("file")
def test_a_file_that_never_holds_still_is_announced_after_settle_max(source, passes):
    feed = passes("settle_max 1m")
    path = put(source.root, "log", age=None)
    feed.while_settling = lambda: path.write_bytes(path.read_bytes() + b"more")
    started = feed.steady
    assert feed.new() == ["log"]
    assert 60 <= feed.steady - started <= 63


@only("file")
def test_a_file_that_was_seen_to_grow_outwaits_a_pause_of_its_writer(source, passes):
    feed, path = passes(), put(source.root, "f", bytes(100), age=None)
    started = feed.steady
    feed.while_settling = lambda: os.truncate(path, 200 if feed.steady - started < 10 else 300)
    assert [(file.size, file.listed.rewritten) for file in feed.announcements()] == [(300, True)]


@only("file")
def test_a_file_that_is_replaced_at_the_same_size_waits_no_longer_for_that(source, passes):
    feed, ages = passes(), [50]
    put(source.root, "f", age=100)
    started, feed.while_settling = feed.steady, lambda: ages and put(source.root, "f", age=ages.pop())
    assert (feed.new(), feed.steady - started) == (["f"], 4)


@only("file")
def test_a_growing_log_is_looked_at_less_and_less_often(source, passes):
    feed, path, looks = passes(), put(source.root, "log", age=None), []
    feed.while_settling = lambda: (looks.append(feed.steady - 1000), os.truncate(path, 10 + len(looks)))
    assert feed.new() == ["log"]
    assert len([at for at in looks if at <= 60]) <= 3
    assert len(looks) <= 20


@only("file")
def test_ages_and_done_files(source, passes):
    for name, age in (("young", 60), ("ripe", HOUR), ("ancient", 9 * DAY)):
        put(source.root, name, age=age)
    feed = passes("file_age_min 10m", "file_age_max 1w")
    assert feed.new() == ["ripe"]
    feed.wait(600)
    assert feed.new() == ["young"]

    feed = passes("done_file ${name}.done")
    put(source.root, "product")
    assert feed.new() == []
    put(source.root, "product.done", b"")
    assert feed.new() == ["product"]


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("outage", ["empty", "missing"])
def test_a_directory_that_goes_and_comes_back_repeats_nothing(source, passes, outage):
    put(source.root, "in/sub/f")
    put(source.root, "in/g")
    feed = passes(f"directory {source.path}/in")
    assert len(feed.new()) == 2
    (source.root / "in").rename(source.root / "away")
    if outage == "empty":
        (source.root / "in").mkdir()
    for _ in range(3):
        assert feed.new() == []
        assert bool(feed.result.problems) == (outage == "missing")
        feed.wait(DAY if outage == "empty" else 30 * DAY)
    shutil.rmtree(source.root / "in", ignore_errors=True)
    (source.root / "away").rename(source.root / "in")
    assert feed.new() == []


@only("file")
def test_what_has_been_gone_for_history_is_forgotten(source, passes):
    put(source.root, "sub/f")
    put(source.root, "g")
    feed = passes()
    feed.new()
    shutil.rmtree(source.root / "sub")
    (source.root / "g").unlink()
    for _ in range(2):
        feed.new()
        feed.wait(8 * DAY)
    assert feed.database.query("SELECT (SELECT count(*) FROM files), (SELECT count(*) FROM directories)") == [(0, 0)]


@only("file")
def test_an_unchanged_file_costs_no_write(source, passes):
    for number in range(500):
        put(source.root, f"f{number}")
    feed = passes()
    feed.new()
    ((before,),) = feed.database.query("SELECT total_changes()")
    feed.wait(60)
    feed.new()
    assert feed.database.query("SELECT total_changes()")[0][0] - before <= 2


@only("sftp", "ftp", "mlsd", "file")
def test_a_link_to_a_file_has_its_targets_size(source, passes):
    put(source.root, "target", bytes(1234))
    (source.root / "latest").symlink_to("target")
    (source.root / "dangling").symlink_to("nothing")
    feed = passes("accept latest")
    assert [file.size for file in feed.announcements()] == [1234]
    assert not feed.result.problems
    put(source.root, "target", bytes(99))
    assert [file.size for file in feed.announcements()] == [99]


@only("sftp", "ftp", "file")
def test_linked_directories_are_followed_only_when_asked(source, passes):
    put(source.root, "in/real/f")
    put(source.root, "elsewhere/sub/g")
    (source.root / "in/alias").symlink_to("real")
    (source.root / "in/out").symlink_to("../elsewhere")
    (source.root / "in/out again").symlink_to("../elsewhere")
    (source.root / "elsewhere/back").symlink_to("../in")
    assert passes(f"directory {source.path}/in").new() == ["in/real/f"]
    assert passes("follow_symlinks on", f"directory {source.path}/in").new() == ["in/out/sub/g"]


def test_a_loop_ends_without_repeating_files(source, passes):
    put(source.root, "f")
    put(source.root, "a/g")
    (source.root / "self").symlink_to(".")
    (source.root / "a/up").symlink_to("..")
    feed = passes("follow_symlinks on")
    assert feed.new() == ["a/g", "f"]
    assert not feed.result.problems


@only("http")
def test_directories_that_only_look_alike_are_no_loop(source, passes):
    put(source.root, "01/01/01/f")
    assert passes().new() == ["01/01/01/f"]


@only("http")
def test_recursive_max_depth_and_prune(source, passes):
    for name in ("top", "a/one", "a/b/two", "archive/old"):
        put(source.root, name)
    assert passes("recursive off").new() == ["top"]
    assert passes("max_depth 1", "prune archive").new() == ["a/one"]
    assert passes("prune .*/archive/").new() == ["a/b/two"]
    assert not [line for line in source.requests() if "archive" in line]


@only("sftp", "ftp")
def test_the_chmod_mask_holds_for_files_and_directories(source, passes):
    for name in ("open", "closed", "private/inside"):
        put(source.root, name)
    (source.root / "closed").chmod(0o604)
    (source.root / "private").chmod(0o705)
    feed = passes("chmod 040")
    assert feed.new() == ["open"]
    (source.root / "closed").chmod(0o644)
    assert feed.new() == ["closed"]


@only("file")
def test_overlapping_directories_announce_a_file_once(source, passes):
    put(source.root, "a/b/x.one")
    put(source.root, "a/b/x.two")
    put(source.root, "a/x.two")
    lines = [f"directory {source.path}/a", r"accept .*\.one", f"directory {source.path}/a/b/", "accept .*"]
    assert passes(*lines).new() == ["a/b/x.one", "a/b/x.two"]
