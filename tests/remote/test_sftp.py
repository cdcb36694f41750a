import os
import sys
from concurrent.futures import wait

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.errors import ChangedMeanwhile, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.remote.sftp import conversations, packets
from sr_poll.remote.sftp.connection import SftpConnection
from sr_poll.remote.site import Upload
from tests.rig import odd_sftp
from tests.rig.sites import Memory, fetched, names
from tests.rig.sources import OpenSsh, introduce


@pytest.fixture
def odd(connect):
    servers = []

    def site(*quirks, **options):
        servers.append(OpenSsh(sftp_command=" ".join([sys.executable, odd_sftp.__file__, *quirks])).start())
        introduce(servers[-1])
        return connect(servers[-1], **options)

    yield site
    for server in servers:
        server.close()


@pytest.mark.parametrize(
    "quirks", [["short-reads"], ["no-stat"], ["short-reads", "no-stat"], ["two-handles"], ["no-eof"]]
)
def test_downloads_from_odd_servers(odd, quirks):
    site = odd(*quirks, max_connections=1)
    sinks = [Memory() for _ in range(8)]
    assert all(future.result() for future in [site.fetch("/a", sink) for sink in sinks])
    assert all(sink.data == odd_sftp.CONTENT for sink in sinks)


def test_sparse_attributes_forged_names_and_a_cut_listing(odd):
    site = odd()
    listing = site.list("/").result()
    assert [entry[:3] for entry in listing.entries] == [("extended", "file", 7), ("bare", "dir", None)]
    assert listing.unreadable == ["../up"]
    assert "I/O error" in str(site.list("/cut").exception())
    assert isinstance(site.remove("/a").exception(), Unsupported)


def test_a_request_that_kills_the_server_fails_alone(odd):
    site = odd()
    futures = [site.stat(path) for path in ("/a", "/die", "/b", "/c")]
    assert [bool(future.exception()) for future in futures] == [False, True, False, False]


def test_a_request_that_is_passed_over_ends_on_a_busy_connection(odd):
    site = odd(timeout=4, max_connections=1)
    site.stat("/a").result()
    ignored = site.stat("/ignored")
    while not wait([ignored], 0.05).done:
        assert site.stat("/a").result()
    assert "/ignored: timed out" in str(ignored.exception())


def test_a_file_that_hangs_the_server_fails_alone(connect):
    with OpenSsh() as server:
        introduce(server)
        os.mkfifo(server.root / "pipe")
        (server.root / "a").write_bytes(b"data")
        site = connect(server, timeout=4, max_connections=1)
        assert names(site, server.path) == ["a"]
        futures = [site.fetch(f"{server.path}/{name}", Memory()) for name in ("a", "pipe", "a", "a")]
        wait(futures)
        os.close(os.open(server.root / "pipe", os.O_RDWR))  # lets the abandoned server process end
        assert [type(future.exception()) for future in futures] == [type(None), RemoteError, type(None), type(None)]


@pytest.mark.parametrize(
    ("command", "words"), [("echo Welcome to our host", "Welcome"), ("cat >/dev/null", "timed out")]
)
def test_a_subsystem_that_is_not_sftp(connect, command, words):
    with OpenSsh(sftp_command=command) as server:
        introduce(server)
        error = connect(server, timeout=4 if words == "timed out" else 30).list("/").exception()
    assert isinstance(error, Unreachable) and words in str(error)


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_a_hundred_files_share_one_connection(source, connect):
    source.put("a", b"data")
    site = connect(source)
    assert all(future.result() for future in [site.fetch(f"{source.path}/a", Memory(), 4) for _ in range(100)])
    assert fetched(site, f"{source.path}/a") == b"data"
    assert sum("session opened" in line for line in source.requests()) == 1


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_entries_that_waited_in_the_spool_are_all_there(source, connect, monkeypatch):
    monkeypatch.setattr(conversations, "PARSED_AT_ONCE", 150)
    for number in range(500):
        source.put(f"{number:03}")
    assert names(connect(source), source.path) == [f"{number:03}" for number in range(500)]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.binary(max_size=9), st.integers(0, 15), st.integers(0, 2**64 - 1)), max_size=5))
def test_any_mix_of_attributes_is_read(rows):
    body = packets.U32.pack(len(rows))
    for name, flags, size in rows:
        fields = {1: size.to_bytes(8), 2: bytes(8), 4: (0o100640).to_bytes(4), 8: bytes(4) + (77).to_bytes(4)}
        body += packets.string(name) + bytes(4) + flags.to_bytes(4)
        body += b"".join(field for flag, field in fields.items() if flags & flag)
    entries = []
    packets.read_names(body, "utf-8", False, entries, [])
    assert [(os.fsencode(entry.name), entry.size, entry.mode, entry.mtime) for entry in entries] == [
        (name, size if flags & 1 else None, 0o640 if flags & 4 else None, 77 if flags & 8 else None)
        for name, flags, size in rows
        if name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
    ]


@pytest.mark.parametrize("quirks", [[], ["short-reads"]])
def test_a_file_is_read_to_its_end_whatever_stat_says(odd, quirks):
    site, whole = odd(*quirks), len(odd_sftp.CONTENT)
    for stated in (0, 1, 1500, 4096, 6000, 32767, 32768, 32769, whole - 1):
        assert site.fetch(f"/says/{stated}", sink := Memory()).result().size == whole
        assert sink.data == odd_sftp.CONTENT
    for path in (f"/says/{whole + 1}", "/growing"):
        assert isinstance(site.fetch(path, Memory()).exception(), ChangedMeanwhile)


def round_trips(site, monkeypatch):
    """How many requests are unanswered at each write, once it is logged in."""
    rounds, flush = [], SftpConnection._flush

    def counted(connection):
        if connection._outgoing:
            rounds.append(len(connection._unanswered))
        flush(connection)

    site.home().result()
    monkeypatch.setattr(SftpConnection, "_flush", counted)
    return rounds


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
@pytest.mark.parametrize(("size", "reads"), [(0, 1), (4096, 1), (20_000, 2)])
def test_a_small_download_takes_two_round_trips(source, connect, monkeypatch, size, reads):
    source.put("a", bytes(size))
    rounds = round_trips(site := connect(source), monkeypatch)
    assert fetched(site, f"{source.path}/a") == bytes(size)
    assert rounds[:2] == [2, reads + 1]  # STAT and OPEN, then every READ and STAT
    assert len(rounds) <= 3  # and a CLOSE that is not waited for


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_a_small_upload_takes_three_round_trips(source, connect, monkeypatch):
    rounds = round_trips(site := connect(source), monkeypatch)
    site.upload(f"{source.path}/a", Upload(bytes(4096), mode=0o644, times=(0, 0))).result()
    assert rounds == [1, 5, 1]  # OPEN; WRITE, CLOSE, two SETSTATs and STAT; RENAME


def test_a_gateway_that_has_lost_its_store(odd):
    assert type(odd().fetch("/away", Memory()).exception()) is Unavailable


def test_a_server_that_stalls_on_many_reads_is_asked_for_fewer(odd, caplog):
    site = odd("16-reads", timeout=3, max_connections=1)
    caplog.set_level("INFO")
    sinks = [Memory() for _ in range(8)]
    assert all(future.result() for future in [site.fetch("/a", sink) for sink in sinks])
    assert all(sink.data == odd_sftp.CONTENT for sink in sinks)
    assert "stalled on many requests" in caplog.text


def test_accept_size_wrong_lets_in_a_file_whose_size_is_overstated(odd):
    site, whole = odd(accept_size_wrong=True), len(odd_sftp.CONTENT)
    for stated in (0, whole + 1, 10 * whole, 2**62):
        assert site.fetch(f"/says/{stated}", sink := Memory()).result().size == whole
        assert sink.data == odd_sftp.CONTENT
    assert isinstance(site.fetch("/growing", Memory()).exception(), ChangedMeanwhile)
