"""We override private parts of paramiko. A release that no longer calls one must fail here, not in use."""

from unittest.mock import patch

import pytest

from sr_poll.errors import LoginRefused, Unreachable
from sr_poll.remote.sftp.known_hosts import KnownHost
from sr_poll.remote.sftp.ssh import Packets
from tests.rig.faulty_sources import Scripted
from tests.rig.processes import wait_until
from tests.rig.sites import fetched
from tests.rig.sources import OpenSsh, introduce

over_sftp = pytest.mark.parametrize("source", ["sftp"], indirect=True)


def spy(owner, name):
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@over_sftp
def test_paramiko_feeds_reads_and_closes_our_in_buffer(source, connect, pool):
    source.put("a", b"the content")
    with spy(Packets, "feed") as feed, spy(Packets, "read") as read, spy(Packets, "close") as close:
        assert fetched(connect(source), f"{source.path}/a") == b"the content"
        assert b"the content" in b"".join(call.args[1] for call in feed.call_args_list)
        assert read.called and not close.called
        pool.close()
        wait_until(lambda: close.called)


@over_sftp
def test_paramiko_offers_our_preferred_keys(source, connect):
    with patch.object(KnownHost, "preferred", return_value=("ecdsa-sha2-nistp521",)):  # the server has none such
        assert "no acceptable host key" in str(connect(source).home().exception())


def test_paramiko_logs_what_a_server_says_before_its_greeting(connect):
    def turn_away(sock):
        sock.recv(4096)
        sock.sendall(b"Closed for the holidays\r\n")

    with Scripted(turn_away, "sftp") as server:
        error = connect(server).home().exception()
    assert type(error) is Unreachable and "Closed for the holidays" in str(error)


def test_paramiko_logs_why_a_server_hung_up(connect):
    with OpenSsh(extra="MaxAuthTries 1") as server:
        introduce(server)
        server.authorized_keys.write_text("")
        error = connect(server).home().exception()
    assert isinstance(error, LoginRefused) and "Too many authentication failures" in str(error)
