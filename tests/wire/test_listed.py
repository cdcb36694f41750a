import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, Listed, Message
from sr_poll.wire import Encoder, decode, dump_announcement, load_announcement

FORMATS = ("v02", "v03", "wis2")


@st.composite
def listed(draw):
    size, mtime = draw(st.none() | st.integers(0, 2**60)), draw(st.none() | st.integers(-(10**9), 2**33))
    flags = draw(st.tuples(*[st.booleans()] * 5))
    return Listed(
        size,
        size is not None and flags[0],
        mtime,
        0 if mtime is None else draw(st.sampled_from([1, 60, 86400])),
        mtime is not None and flags[1],
        draw(st.none() | st.text(min_size=1, max_size=12)),
        *flags[2:],
    )


def encode(form, announcement):
    return Encoder(Settings(post_format=form, post_topic="origin/a/wis2/x" * (form == "wis2")), "host").encode(
        announcement
    )


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(listed(), st.sampled_from(FORMATS), st.sampled_from(["a/f", "/a b/é#?"]))
def test_what_the_listing_knew_reaches_the_subscriber(facts, form, path):
    announcement = Announcement("https://partner.example/", path, listed=facts)
    assert decode(encode(form, announcement)).listed == facts
    assert load_announcement(dump_announcement(announcement)) == announcement


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("facts", [None, Listed(2**60, False, 2.0**33, 86400, False, "x" * 120, True, True, True)])
def test_a_version_reaches_the_subscriber_in_a_field_that_sarracenia_passes_on(form, facts):
    file = Announcement("https://partner.example/", "f", listed=facts, version="0123456789abcdef", replay="0a1b2c3d")
    message = encode(form, file._replace(priority=0, is_backlog=True))
    found = decode(message)
    assert (found.listed, found.version, found.replay, found.priority, found.is_backlog) == (
        facts,
        file.version,
        file.replay,
        0,
        True,
    )
    assert len(message.headers.get("sr_poll_listed", "")) <= 255
    if form == "v03":
        assert decode(message._replace(body=message.body.replace(b"v=0", b'v=\\"'))).version is None


@pytest.mark.parametrize("form", FORMATS)
def test_it_does_not_outlast_a_relay_that_moved_the_file(form):
    message = encode(form, Announcement("https://partner.example/", "f", listed=Listed(5, True)))
    moved = decode(message._replace(body=message.body.replace(b"partner.example", b"relay.example")))
    assert (moved.listed, "sr_poll_listed" in moved.headers) == (None, False)


@pytest.mark.parametrize("fraction", [".88758087e-05", "e-05", ".5e-07", ".", ""])
def test_sarracenias_times_with_an_exponent_are_read(fraction):
    v03 = f'{{"pubTime": "20270102T115114{fraction}", "baseUrl": "file:", "relPath": "f"}}'
    for body in (v03, f"20270102115114{fraction} file: f"):
        assert decode(Message("x", "v03.a", body.encode())).published == pytest.approx(1798890674, abs=1e-4)


@pytest.mark.parametrize("form", ["v02", "v03"])
def test_each_change_has_a_sum_of_its_own(form):
    file = Announcement("https://partner.example/", "f")
    sums = [decode(encode(form, file._replace(changed=changed))).checksum for changed in (False, True, True)]
    assert (sums[0], len(set(sums))) == (("random", "0"), 3)
