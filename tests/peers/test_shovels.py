"""A shovel or a winnow of one make between the programs of the other."""

import pytest

from sr_poll import wire
from tests.rig.commands import tree
from tests.rig.pump import PREFIXES, difference

NAMES = ["a.txt", "deep/er/b.grib2", "a+b.txt"]
FORMS = {"v2": "v02", "sr3": "v03"}


def posting(pump, exchange):
    return f"post_broker {pump.poster.url}", f"post_exchange {exchange}"


@pytest.mark.parametrize(("kind", "first", "last"), [("shovel", "v2", "sr3"), ("winnow", "sr3", "v2")])
def test_ours_between_their_pollers_and_subscribers(pump, tmp_path, kind, first, last):
    pump.sources = {"sftp": pump.sources["sftp"]}  # one publisher, so that the order is certain
    pump.put_everywhere(NAMES)
    onward = pump.new_exchange()
    came, went = pump.tap(pump.exchange), pump.tap(onward)
    formats = f"topic_prefix {'v02.post' if first == 'v2' else 'v03'}", f"post_topic_prefix {PREFIXES[FORMS[last]]}"
    pump.ours(kind, "ours", *formats, *posting(pump, onward)).run("start")
    storing = "mirror True", f"directory {tmp_path}", "accept .*"
    reader = pump.theirs(last, "subscribe", FORMS[last], *storing, exchange=onward)
    pump.their_pollers(first)
    wanted = pump.mirrored()
    reader.wait(lambda: tree(tmp_path) == wanted, lambda: difference(tree(tmp_path), wanted))
    before, after = ([wire.decode(message).url for message in tap.wait(len(wanted))] for tap in (came, went))
    assert before[: len(wanted)] == after[: len(wanted)]


@pytest.mark.parametrize("version", FORMS)
def test_our_winnow_makes_one_of_what_our_poller_and_their_shovel_both_bring(pump, tmp_path, version):
    pump.put_everywhere(NAMES)
    form, winnowed = FORMS[version], pump.new_exchange()
    shovelled, prefix = pump.new_exchange(), PREFIXES[form]
    peer = pump.theirs(version, "shovel", form, "accept .*", f"post_topic_prefix {prefix}", *posting(pump, shovelled))
    both = f"topic_prefix {prefix}", "subtopic #", f"exchange {shovelled}", "subtopic #"
    winnow = pump.ours("winnow", "ours", *both, *posting(pump, winnowed))
    fetch = pump.ours(
        "subscribe", "in", f"topic_prefix {prefix}", "mirror on", f"directory {tmp_path}", exchange=winnowed
    )
    copies, went, wanted = pump.tap(shovelled), pump.tap(winnowed), pump.mirrored()
    for each in pump.our_pollers(f"post_topic_prefix {prefix}"):
        each.run("once")
    peer.wait(lambda: len(copies.messages) >= len(wanted))
    winnow.run("once")
    fetch.run("once")
    assert len(went.drain()) == len(wanted)
    assert tree(tmp_path) == wanted


def test_our_shovel_announces_what_sr3s_does_from_the_same_config(pump):
    pump.put_everywhere(NAMES)
    exchanges = pump.new_exchange(), pump.new_exchange()
    taps = list(map(pump.tap, exchanges))
    lines = "post_baseUrl http://127.0.0.1/copy/", "strip 1", "directory /added", "header via=here", "reject .*a.txt"
    peer = pump.theirs("sr3", "shovel", "v03", *lines, *posting(pump, exchanges[0]))
    ours = pump.ours("shovel", "ours", "dialect sr3", "subtopic #", *lines, *posting(pump, exchanges[1]))
    for each in pump.our_pollers("post_topic_prefix v03", "leading_slash off", "header unheard_of=kept"):
        each.run("once")
    ours.run("once")
    count = len(taps[1].drain())
    peer.wait(lambda: len(taps[0].messages) >= count)
    theirs, our = (
        [(file.topic, file.url, file.size, file.headers["unheard_of"], file.headers["via"]) for file in files]
        for files in (map(wire.decode, tap.messages) for tap in taps)
    )
    assert (our, count) == (theirs, 6)
