"""Limits on how many files are taken, how fast, and which."""

import hashlib
import time

import pytest

from sr_poll.config.settings import Settings
from sr_poll.model import Checksum
from sr_poll.runtime.quota import Quota
from tests.rig.commands import poller, put, subscriber, tree

pytestmark = pytest.mark.parametrize("source", ["file"], indirect=True)


@pytest.fixture
def offer(source, announce):
    def offer(*names, **facts):
        for name in names:
            put(source.root, name)
            announce(name, **facts)

    return offer


@pytest.mark.parametrize(("rate", "step"), [(0.25, 0.2), (3, 0.2), (3, 1), (1000, 0.2)])
def test_a_rate_is_kept_and_a_rest_earns_no_burst(source, rate, step):
    now, taken = 0.0, 0
    quota = Quota(Settings(message_rate_max=rate), lambda: now)
    while (now := now + step) < 100:
        taken += (room := quota.room(10**6))
        quota.spend(room)
    assert rate * 98 <= taken <= rate * 100 + 1
    now += 3600
    assert quota.room(10**6) <= rate + 1


def test_a_rate_holds_files_back_and_rejected_ones_do_not_count(source, local, offer, tmp_path):
    fetch = subscriber(source, local, tmp_path, "messageRateMax 0.01", "reject .*no$", "accept .*")
    offer("no", "first", "second")
    with fetch.foreground():
        fetch.wait(lambda: tree(tmp_path))
    assert list(tree(tmp_path)) == ["first"]
    fetch.run("once", "--message_rate_max", "50")
    assert list(tree(tmp_path)) == ["first", "second"]


def test_a_count_ends_the_service_and_the_rest_waits(source, local, offer, tmp_path):
    fetch = subscriber(source, local, tmp_path, "messageCountMax 2", "reject .*no$", "accept .*")
    offer("a", "no", "b", "c", "d", "e")
    fetch.run("foreground")
    assert list(tree(tmp_path)) == ["a", "b"]
    fetch.run("once")
    assert list(tree(tmp_path)) == ["a", "b", "c", "d"]


def test_overwrite_off_spares_what_is_here_in_sr3(source, local, offer, tmp_path):
    fetch = subscriber(source, local, tmp_path, "dialect sr3", "topicPrefix v02.post", "overwrite False")
    put(tmp_path, "here", b"mine")
    offer("here", "new")
    fetch.run("once")
    assert tree(tmp_path) == {"here": b"mine", "new": b"data"}
    assert "`replace` (sr3's `overwrite`) is off" in fetch.run("why", "here").stdout


def test_a_download_is_set_aside_after_its_last_retry(source, local, announce, tmp_path):
    fetch = subscriber(source, local, tmp_path, "retryCountMax 1")
    announce("absent")
    for failed in (0, 1):
        fetch.run("once", expect=1)
        assert fetch.status()["failed"] == failed


def test_what_is_too_old_or_too_large_is_left_and_what_is_too_young_waits(source, local, offer, tmp_path):
    limits = "messageAgeMax 1h", "fileAgeMax 1d", "fileAgeMin 10m", "fileSizeMax 1k"
    fetch, now = subscriber(source, local, tmp_path, "dialect sr3", "topicPrefix v02.post", *limits), time.time()
    checksum = Checksum("md5", hashlib.md5(b"data").hexdigest())
    offer("fits", mtime=now - 3600, size=4, checksum=checksum)
    offer("announced long ago", published=now - 7200)
    offer("old", mtime=now - 2 * 86400, checksum=checksum)
    offer("young", mtime=now, checksum=checksum)
    offer("large", size=1001)
    fetch.run("once")
    assert (list(tree(tmp_path)), fetch.status()["backlog"]) == (["fits"], 1)
    assert "larger than `file_size_max`" in fetch.run("why", "large").stdout


@pytest.mark.parametrize(
    ("basis", "taken"),
    [
        ("path", ["a/f", "a/g", "b/f", "c/f"]),
        ("name", ["a/f", "a/g", "c/f"]),
        ("data", ["a/f", "c/f"]),
        ("name_only", ["a/f", "a/g"]),
    ],
)
@pytest.mark.parametrize("in_a_burst", [False, True])
def test_the_basis_of_duplicates(source, local, announce, tmp_path, basis, taken, in_a_burst):
    fetch = subscriber(source, local, tmp_path, "mirror on", "nodupe_ttl 1h", f"nodupe_basis {basis}")
    for files in ({"a/f": b"same"}, {"a/g": b"same", "b/f": b"same", "c/f": b"else"}):
        for name, data in files.items():
            put(source.root, name, data)
            announce(name, checksum=Checksum("md5", hashlib.md5(data).hexdigest()))
        if not in_a_burst or "a/f" not in files:
            fetch.run("once")
    assert [name[-3:] for name in tree(tmp_path)] == taken


def test_a_poll_keeps_to_its_rate_and_count_and_the_rest_waits(source):
    for name in "abcde":
        put(source.root, name)
    poll = poller(source, None, "messageCountMax 2", "messageRateMax 1")
    started = time.monotonic()
    outputs = [poll.run("foreground").stdout]
    assert time.monotonic() - started >= 1
    outputs += [poll.run("once", "--message_rate_max", "0").stdout for _ in range(2)]
    assert [len(output.split()) for output in outputs] == [2, 2, 1]
    assert sorted(url[-1] for output in outputs for url in output.split()) == list("abcde")
