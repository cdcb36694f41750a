"""What an announcement tells its download."""

import json
import math
import os
import random

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.model import DAY, MINUTE, SECOND, Announcement, Entry, Listed
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.change import Change, compare, same_size
from sr_poll.poll.failover import _as_row, _from_row
from sr_poll.store.outbox import Outbox
from sr_poll.store.record import FileHistory, Known
from sr_poll.wire import dump_announcement
from tests.rig.commands import put

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731


def listed(feed):
    address = FeedAddress(feed.config.settings, Credentials())
    return {file.path.rpartition("/")[2]: address.announcement(file).listed for file in feed.announcements()}


def test_the_facts_are_those_that_a_download_will_show(source, passes):
    for number in range(20):
        put(source.root, f"f{number}", bytes(50_000), age=(number + 1) * 20 * DAY)
    feed = passes()
    found = listed(feed)
    assert len(found) == 20
    for name, facts in found.items():
        own = feed.site.stat(f"{source.path}/{name}").result()
        assert facts.size == 50_000 if facts.size_exact else 49_000 < facts.size < 51_000
        assert facts.mtime is None or facts.mtime <= own.mtime < facts.mtime + facts.precision
        assert facts.tag in (None, own.tag)
        assert not facts.rewritten
    assert found["f0"].mtime


@only("sftp", "ftp", "http")
def test_a_rewrite_says_so_and_so_does_its_replay(source, passes):
    put(source.root, "f")
    feed = passes()
    feed.new()
    mtime = int(os.stat(put(source.root, "f", b"longer", age=30)).st_mtime)
    facts = listed(feed)["f"]
    assert facts._replace(tag=None) == Listed(6, True, mtime, SECOND, zone_known=True, rewritten=True)
    Outbox(feed.database).replay([(source.path, "f")], "again")
    assert listed(feed) == {"f": facts}


@only("ftp", "http")
def test_one_witness_does_not_vouch_for_the_zone_of_other_files(source, passes):
    for number in range(3):
        put(source.root, f"f{number}", age=(number + 1) * 40 * DAY)
    facts = listed(passes("timezone Asia/Tokyo"))["f2"]
    assert facts.mtime == os.stat(source.root / "f2").st_mtime // 60 * 60
    assert (facts.precision, facts.zone_known) == (MINUTE, False)


@only("sftp")
def test_another_servers_copy_is_held_to_less(source, passes):
    put(source.root, "f")
    feed = passes("post_base_url https://mirror.example/")
    assert listed(feed) == {"f": Listed(4, True, is_a_copy=True)}
    mtime = int(os.stat(put(source.root, "f", b"longer")).st_mtime)
    assert listed(feed) == {"f": Listed(6, True, mtime, SECOND, rewritten=True, is_a_copy=True)}


def test_failover_rows_suit_both_releases():
    linked = Announcement("https://h/", "/f", listed=Listed(5, whole=True))
    known = Known(
        "f", 5, False, 60.0, MINUTE, None, 1.0, details=dump_announcement(linked), post_mtime=61.0, whole=True
    )
    row = json.loads(json.dumps(_as_row(FileHistory("/d", known, False, None, None, None, None))))
    assert _from_row(row) == known
    assert len(row[1]) == 15
    assert json.loads(row[1][9]) == {"base_url": "https://h/", "path": "/f"}
    assert _from_row(row[:2])[:9] == known[:9]


def test_a_size_that_differs_is_a_change_even_behind_an_equal_tag():
    known = Known("f", 5, True, 60.0, SECOND, "tag", 1.0)
    assert compare(known, Entry("f", "file", 6, True, 60.0, SECOND, tag="tag")) is Change.SURE
    assert compare(known, Entry("f", "file", 5, True, 99.0, SECOND, tag="tag")) is Change.NONE


def test_a_rounded_size_fits_the_size_that_it_was_made_from():
    dice = random.Random(1)
    for _ in range(5000):
        size, base = int(10 ** dice.uniform(3, 12)), dice.choice([1000, 1024])
        power = int(math.log(size, base))
        digits = 10 ** dice.choice([0, 1])
        number = dice.choice([math.floor, math.ceil, round])(size / base**power * digits) / digits
        shown = Entry("f", size=round(number * 1024**power))
        assert same_size(shown, Entry("f", size=size, size_exact=True)), (size, number)
        assert not same_size(shown, Entry("f", size=4 * size, size_exact=True)), (size, number)
