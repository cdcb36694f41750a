"""A failover node of today beside one of 0.1.0."""

import json
import os

import pytest

from sr_poll.model import Message
from tests.rig.commands import poller, put

pytestmark = pytest.mark.parametrize("source", ["mlsd"], indirect=True)

# All that 0.1.0 sent when it announced the files of `node`, which it knew as being in /data.
SAVED = r"""
{"node": "old_e149fd0b", "hello": true}
{"node": "old_e149fd0b", "whole": true}
{"node": "old_e149fd0b", "files": [["/data", ["a.dat", 4, 1, 1700000000.0, 1, null, 1700000000.0, 4, null, null, 0, 0, null, null, null]]]}
{"node": "old_e149fd0b", "covered": 1798900617.5671823}
{"node": "old_e149fd0b", "files": [["/data/sub", ["caf\udce9 two.dat", 4, 1, 1700000000.0, 1, null, 1700000000.0, 4, null, null, 0, 0, null, null, null]]]}
"""  # noqa: E501
EXCHANGE, TOPIC = "xs_local_sr_poll.feed", "sr_poll.failover"


@pytest.fixture
def saved(source):
    return SAVED.replace('"/data', f'"{source.path}').strip().splitlines()


@pytest.fixture
def node(source, local):
    for name in ("a.dat", "sub/caf\udce9 two.dat"):
        os.utime(put(source.root, name), (1_700_000_000,) * 2)
    return poller(source, local, "failover on", "settle 0")


def test_what_0_1_0_announced_is_not_repeated(source, local, node, saved):
    tap = local.tap()
    node.run("once", "-vip", "192.0.2.1")  # only compared with this host's addresses: it joins as a standby
    local.connect().publish([Message(EXCHANGE, TOPIC, line.encode()) for line in saved]).result()
    put(source.root, "new")
    assert "ignored a message" not in node.run("once").stderr
    assert [message.body.split()[2].rpartition(b"/")[2] for message in tap.drain()] == [b"new"]


def test_we_say_what_0_1_0_would_have_said(local, node, saved):
    """It reads the first two parts of a row, and fails on a field more in the second."""

    def rows(bodies):
        found = [row for body in bodies for row in json.loads(body).get("files", ())]
        return {(row[0], len(row[1]), *row[1][:12]) for row in found}  # the last three say how a file is watched

    def kinds(bodies):
        return {(key, type(value)) for body in bodies for key, value in json.loads(body).items()}

    local.tap()
    heard = local.tap(TOPIC, EXCHANGE)
    with node.foreground():
        node.wait(lambda: len(rows(bodies := [each.body for each in heard.messages])) == 2 and len(kinds(bodies)) >= 5)
    bodies = [message.body for message in heard.drain()]
    assert (rows(bodies), kinds(bodies)) == (rows(saved), kinds(saved))
