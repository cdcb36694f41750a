"""Sarracenia's subscribers obey the removals that our poller announces."""

import shutil

import pytest

from tests.rig.commands import put, tree
from tests.rig.pump import PREFIXES, content, difference


@pytest.mark.parametrize("form", PREFIXES)
def test_their_mirrors_follow_our_deletions(pump, tmp_path, form):
    for protocol, source in pump.sources.items():
        for name in ("stays", "goes", "météo", "sub/deep/a", "sub/b"):
            put(source.root, name, content(protocol + name))
    rules = {version: ("mirror True", f"directory {tmp_path}/{version}", "accept .*") for version in ("v2", "sr3")}
    peers = {tmp_path / version: pump.theirs(version, "subscribe", form, *lines) for version, lines in rules.items()}
    pollers = pump.our_pollers(f"post_topic_prefix {PREFIXES[form]}", "settle 0", "announce_deletions on")

    def poll_and_compare(passes):
        for each in [*pollers] * passes:
            each.run("once")
        wanted = pump.mirrored()
        for copy, peer in peers.items():
            peer.wait(lambda copy=copy: tree(copy) == wanted, lambda copy=copy: difference(tree(copy), wanted))

    poll_and_compare(passes=1)
    for source in pump.sources.values():
        shutil.rmtree(source.root / "sub")
        for name in ("goes", "météo"):
            (source.root / name).unlink()
    poll_and_compare(passes=2)
    peers[tmp_path / "sr3"].wait(lambda: not list(tmp_path.glob("sr3/**/sub")))
    for source in pump.sources.values():
        put(source.root, "goes", b"back again")
    poll_and_compare(passes=1)
