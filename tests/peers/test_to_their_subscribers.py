"""Our poller announces, and Sarracenia's subscribers download."""

import os
import time

import pytest

from tests.rig.commands import poller, put, tree
from tests.rig.peers import Peer
from tests.rig.pump import PREFIXES, content, difference

PLAIN = ["a.txt", "deep/er/b.grib2", "dotted.dir/c", *(f"many/{number}.bin" for number in range(20))]
AWKWARD = ["100%.txt", "what?.txt", "a+b.txt", "météo.txt", "a&b=c;d.txt", "é/%41.txt"]
WITH_BLANK_OR_HASH = ["a b.txt", "no#1.txt", "d e#f/g.txt"]


def names_within_reach(version, protocol):
    """No form of message lets v2 fetch a literal %20, nor a blank or # over HTTP."""
    if version == "sr3":
        return [*AWKWARD, *WITH_BLANK_OR_HASH, "x%20y.txt"]
    return AWKWARD if protocol == "http" else AWKWARD + WITH_BLANK_OR_HASH


def rewrite(path, version, mtime, size=3000):
    path.write_bytes(content(f"{path}{version}", size))
    os.utime(path, (mtime, mtime))


@pytest.mark.parametrize("form", PREFIXES)
@pytest.mark.parametrize("version", ["v2", "sr3"])
def test_they_fetch_new_and_changed_files(pump, tmp_path, version, form):
    minute = time.time() // 60 * 60 + 60  # the next one, so that it cannot be over before the first pass
    for protocol, source in pump.sources.items():
        for name in PLAIN + names_within_reach(version, protocol):
            put(source.root, name, content(protocol + name))
        put(source.root, "large.bin", content(protocol, 3_000_000))
        put(source.root, "empty", b"")
        (source.root / "few").mkdir()  # among many, a rewrite is looked for only when its minute is over
        for name in ("grows", "same_size", "goes_back"):
            rewrite(source.root / "few" / name, 1, minute)
    peer = pump.theirs(version, "subscribe", form, "mirror True", f"directory {tmp_path}", "accept .*")
    pollers = pump.our_pollers(f"post_topic_prefix {PREFIXES[form]}", "settle 0")

    def poll_and_compare():
        for each in pollers:
            each.run("once")
        wanted = pump.mirrored()
        peer.wait(lambda: tree(tmp_path) == wanted, lambda: difference(tree(tmp_path), wanted))

    poll_and_compare()
    for source in pump.sources.values():
        rewrite(source.root / "few/grows", 2, minute, size=4000)
        rewrite(source.root / "few/same_size", 2, minute + 2)
        rewrite(source.root / "few/goes_back", 2, minute - 7200)
    poll_and_compare()


def test_files_land_where_they_do_when_their_own_poller_announces(pump, tmp_path):
    ways = {"flat": "mirror False", "mirrored": "mirror True", "stripped": "strip 2", "moved": "strip 0", "named": ""}
    polling = []
    for protocol, source in pump.sources.items():
        polling += [f"accept {protocol}.moved rename=/model/", f"accept {protocol}.named rename=/now/{protocol}"]
        for way in ways:
            put(source.root, f"sub/{protocol}.{way}", content(protocol + way))
    polling.append(r"accept .*\.(flat|mirrored|stripped)")
    contents = sorted(pump.mirrored().values())

    def placing(reader):
        return [f"{option}\ndirectory {tmp_path}/{reader}/{way}\naccept .*{way}$" for way, option in ways.items()]

    peers = {version: pump.theirs(version, "subscribe", "v02", *placing(version)) for version in ("v2", "sr3")}
    ours = pump.ours("subscribe", "fetch", *placing("ours"))

    def take_what_landed():
        for version, peer in peers.items():
            peer.wait(lambda version=version: sorted(tree(tmp_path / version).values()) == contents)
            peer.wait(lambda version=version: not list(tmp_path.glob(f"{version}/**/*.tmp")))
        ours.run("once")
        landed = {reader: tree(tmp_path / reader) for reader in (*peers, "ours")}
        for name in tree(tmp_path):
            (tmp_path / name).unlink()
        return landed

    pump.their_pollers("v2", rules=polling)
    from_theirs = take_what_landed()
    for each in pump.our_pollers(rules=polling):
        each.run("once")
    assert take_what_landed() == from_theirs
    assert from_theirs["ours"] == from_theirs["v2"]
    assert {"flat/ftp.flat", "moved/model/ftp.moved", "named/now/ftp"} < from_theirs["v2"].keys()


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_sr3_downloads_what_we_announce_on_mqtt(source, mqtt, tmp_path):
    for name in PLAIN + AWKWARD + WITH_BLANK_OR_HASH:
        put(source.root, name, content(name))
    lines = [f"broker {mqtt.url}", f"exchange {mqtt.exchange}", f"queueName {mqtt.queue}", "subtopic #", "mirror True"]
    ours = poller(source, mqtt, "post_format v03")
    # Until sr3 has subscribed, the announcements are held.
    with Peer("sr3", "subscribe", "t", *lines, f"directory {tmp_path}") as peer, ours.foreground():
        peer.wait(lambda: tree(f"{tmp_path}{source.path}") == tree(source.root), ours.log)
