"""`file_age_max` drops no file on a guess."""

import os
import time

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.model import DAY, HOUR
from sr_poll.remote.pool import Pool
from tests.rig.commands import poller, put
from tests.rig.passes import Passes
from tests.rig.sources import Source, Vsftpd

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731


def questions(source):
    return len([line for line in source.requests() if "MDTM" in line or "HEAD" in line])


@pytest.fixture
def in_toronto(monkeypatch):
    """vsftpd as Debian ships it: listings and MDTM are both in local time."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Toronto")
        server = Vsftpd(extra="use_localtime=YES").start()
    try:
        with Pool(Credentials()) as pool:
            source = Source("ftp", server)

            def make(*lines):
                return Passes(poller(source, None, *lines), lambda it: pool.site(source.url, it.settings))

            yield source, make
    finally:
        server.close()


def test_mdtm_in_local_time_does_not_overrule_the_zone(in_toronto):
    source, make = in_toronto
    put(source.root, "first", age=600)
    put(source.root, "old", age=4 * HOUR)
    feed = make("timezone America/Toronto", "file_age_max 3h")
    assert feed.names(source.path) == ["first"]
    mtime = put(source.root, "new", age=5).stat().st_mtime
    (file,) = feed.announcements()
    assert mtime - file.listed.mtime > 3 * HOUR, "the download will show the local time"


def test_nor_does_that_of_a_links_target(in_toronto):
    source, make = in_toronto
    (source.root / "latest").symlink_to(put(source.root, "t.nc", age=900).name)
    (source.root / "stale").symlink_to(put(source.root, "old", age=4 * HOUR).name)
    assert make("timezone America/Toronto", "file_age_max 3h").names(source.path) == ["latest", "t.nc"]


def test_an_unknown_zone_shows_when_a_file_comes(in_toronto):
    source, make = in_toronto
    put(source.root, "old", age=DAY)
    put(source.root, "recent", age=HOUR)
    feed = make("file_age_max 3h")
    feed.make_pass()
    put(source.root, "new", age=5)
    feed.restart()
    assert sorted(feed.names(source.path) + feed.names(source.path)) == ["new", "recent"]


@only("http", "ftp")
def test_a_wrong_zone_is_put_right_by_asking(source, passes):
    put(source.root, "new", age=600)
    put(source.root, "old", age=5 * HOUR)
    assert passes("timezone Asia/Tokyo", "file_age_max 3h").new() == ["new"]


@only("sftp", "ftp", "mlsd", "http")
@pytest.mark.parametrize("behind", [4 * HOUR + 700, 400 * DAY])
def test_a_server_whose_clock_is_behind_loses_no_file(source, passes, behind):
    put(source.root, "in/old", age=2 * DAY)
    feed = passes("file_age_max 3h", now=time.time() + behind)
    assert feed.new() == []
    for name in ("in/a", "in/b"):
        put(source.root, name, age=None)
        feed.wait(60)
        feed.restart()
        assert feed.new() == [name]


@only("sftp", "ftp")
def test_a_copy_that_keeps_an_old_time_is_left_out_and_why_says_so(source):
    feed = poller(source, None, "file_age_max 3h")
    feed.run("once")
    put(source.root, "copy", age=5 * HOUR)
    assert feed.run("once").stdout == ""
    assert "older than file_age_max: it came while we watched" in feed.json("why", "copy")[0]["text"]


@only("file")
@pytest.mark.parametrize("event", ["a wider rule", "an empty listing"])
def test_the_last_file_of_a_quiet_directory_is_not_taken_for_one_that_has_just_come(source, passes, event):
    path = put(source.root, "in/f", age=30 * DAY)
    os.utime(path.parent, (path.stat().st_mtime,) * 2)
    passes("file_age_max 3h", "accept x" if event == "a wider rule" else "accept .*").new()
    feed = passes("file_age_max 3h", "accept .*")
    if event == "an empty listing":
        path.parent.rename(f"{source.root}.away")
        feed.new()
        os.rename(f"{source.root}.away", path.parent)
    assert feed.new() == []


@only("ftp", "http")
def test_old_files_are_not_asked_about_in_every_pass(source, passes):
    for number in range(30):
        put(source.root, f"f{number}", age=3 * HOUR + 300 + number * 600)
    feed = passes("timezone Asia/Tokyo", "file_age_max 3h")
    assert feed.new() == []
    asked = questions(source)
    assert 0 < asked < 15
    feed.restart()
    assert feed.new() == []
    assert questions(source) == asked
