"""Limits on how many files are taken, how fast, and which."""

import pytest

from sr_poll.config.settings import Settings
from sr_poll.runtime.quota import Quota
from tests.rig.commands import put, subscriber, tree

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


def test_a_download_is_set_aside_after_its_last_retry(source, local, announce, tmp_path):
    fetch = subscriber(source, local, tmp_path, "retryCountMax 1")
    announce("absent")
    for failed in (0, 1):
        fetch.run("once", expect=1)
        assert fetch.status()["failed"] == failed
