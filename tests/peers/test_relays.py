"""A sarra of one make between the programs of the other, with real checksums."""

import hashlib

import pytest

from sr_poll import wire
from tests.rig.commands import tree
from tests.rig.pump import PREFIXES, difference
from tests.rig.sources import Source

NAMES = ["a.txt", "deep/er/b.grib2", "a+b.txt", *(f"many/{number}.bin" for number in range(10))]


@pytest.fixture
def shelf(source_server, home):
    """Where the sarra stores files, and from where nginx serves them."""
    return Source("http", source_server("http"))


def relaying(pump, shelf, exchange):
    return [
        f"post_broker {pump.poster.url}",
        f"post_exchange {exchange}",
        f"post_base_url {shelf.url}{shelf.path}/",
        f"post_base_dir {shelf.root}",
        "mirror True",
        f"directory {shelf.root}",
        "accept .*",
    ]


def checksums(messages):
    return {file.path.lstrip("/"): tuple(file.checksum) for file in map(wire.decode, messages)}


def sha512_of(files):
    return {name: ("sha512", hashlib.sha512(data).hexdigest()) for name, data in files.items()}


@pytest.mark.parametrize(("kind", "form"), [("sarra", "v02"), ("subscribe", "v03")])
def test_their_subscribers_take_what_we_relay(pump, shelf, tmp_path, kind, form):
    """A subscriber with a `post_broker` relays too, as it does in Sarracenia."""
    pump.put_everywhere([*NAMES, "météo.txt"])
    onward = pump.new_exchange()
    announced = pump.tap(onward)
    relay = pump.ours(kind, "relay", f"post_topic_prefix {PREFIXES[form]}", *relaying(pump, shelf, onward))
    peers = {
        tmp_path / version: pump.theirs(
            version, "subscribe", form, "mirror True", f"directory {tmp_path / version}", "accept .*", exchange=onward
        )
        for version in ("v2", "sr3")
    }
    for each in (*pump.our_pollers(), relay):
        each.run("once")

    wanted = pump.mirrored()
    assert checksums(announced.drain()) == sha512_of(wanted)
    for folder, peer in peers.items():
        peer.wait(lambda folder=folder: tree(folder) == wanted, lambda folder=folder: difference(tree(folder), wanted))
    assert "differ from message" not in peers[tmp_path / "v2"].output()  # its warning of a wrong checksum


@pytest.mark.parametrize(("version", "form"), [("v2", "v02"), ("sr3", "v03")])
def test_we_take_what_they_relay_and_verify_it(pump, shelf, tmp_path, version, form):
    pump.put_everywhere(NAMES)
    onward = pump.new_exchange()
    announced = pump.tap(onward)
    ours = pump.ours(
        "subscribe", "fetch", f"topic_prefix {form}", "mirror on", f"directory {tmp_path}", exchange=onward
    )
    peer = pump.theirs(version, "sarra", form, *relaying(pump, shelf, onward))
    for each in pump.our_pollers(f"post_format {form}", "sum z,s"):
        each.run("once")
    wanted = pump.mirrored()
    peer.wait(lambda: len(announced.messages) >= len(wanted))
    assert checksums(announced.messages) == sha512_of(wanted)

    spoilt = next(iter(wanted))
    (shelf.root / spoilt).write_bytes(wanted.pop(spoilt)[::-1])
    assert "checksum is not the announced one" in ours.run("once", expect=1).stderr
    assert tree(tmp_path) == wanted
