import socket
import ssl
import threading
import time

import pytest
import trustme

from sr_poll.errors import (
    ChangedMeanwhile,
    LoginRefused,
    Missing,
    NotAListing,
    RemoteError,
    Unavailable,
    Unreachable,
    Unsupported,
)
from sr_poll.remote.deadline import KEEPALIVE_IDLE, Deadline
from sr_poll.remote.ftp import session as ftp_session
from sr_poll.remote.site import Upload
from tests.rig.faulty_sources import Ftp, FtpSession, Scripted, trickle
from tests.rig.sites import Memory, fetched, names, write_credentials
from tests.rig.source_servers import Proftpd, PureFtpd, Rclone
from tests.rig.sources import Pyftpdlib, Vsftpd

LINE = b"-rw-r--r-- 1 u g 5 Jan  2  2020 %s\r\n"
DIRECTORY = b"d" + LINE[1:]


def test_a_wrong_password_is_tried_once_and_a_new_one_at_once(connect):
    with Pyftpdlib() as server:
        write_credentials(server.credentials_line.replace(server.password, "wrong-one"))
        site = connect(server)
        for _ in range(2):
            for error in [future.exception() for future in [site.list("/") for _ in range(10)]]:
                assert isinstance(error, LoginRefused) and "530" in str(error) and "wrong-one" not in str(error)
        assert sum("<- PASS" in line for line in server.requests()) == 1
        write_credentials(server.credentials_line)
        assert names(site, "/") == []


def test_an_echoed_password_is_hidden(connect):
    with Ftp(PASS=lambda session, password: session.say(f"530 {password} is wrong")) as server:
        error = connect(server.url.replace("//", "//me:hunter2@")).list("/").exception()
    assert "530 *** is wrong" in str(error)


def test_an_extra_connection_refused_as_a_login_is_not_tried_again(connect):
    logins = []

    def only_one(session, _):
        logins.append(session)
        session.say("230 in" if len(logins) == 1 else "530 Sorry")

    with Ftp(PASS=only_one, MDTM="213 20200102030405.678") as server:
        site = connect(server)
        assert {future.result().mtime for future in [site.mtime("/a") for _ in range(300)]} == {1577934245}
    assert len(logins) <= 4


@pytest.mark.parametrize("source", ["ftp", "ftps", "mlsd"], indirect=True)
def test_active_mode(source, connect):
    source.put("a", b"data")
    write_credentials(source.server.credentials_line.strip() + " active")
    site = connect(source)
    assert names(site, source.path) == ["a"]
    assert fetched(site, f"{source.path}/a") == b"data"
    assert not any("Entering" in line for line in source.requests())


@pytest.mark.parametrize("source", ["mlsd"], indirect=True)
def test_ascii_mode(source, connect):
    source.put("a", b"one\r\ntwo\n")
    write_credentials(source.server.credentials_line.strip() + " ascii")
    assert not connect(source).fetch(f"{source.path}/a", sink := Memory()).result().size_exact
    assert sink.data == b"one\ntwo\n"


@pytest.mark.parametrize("source", ["ftp"], indirect=True)
def test_a_small_download_takes_three_commands(source, connect):
    source.put("a", b"data")
    fetched(connect(source), f"{source.path}/a", size_hint=4)
    verbs = [line.split('"')[3].split()[0] for line in source.requests() if "FTP command" in line]
    assert verbs[verbs.index("TYPE") + 1 :] == ["PASV", "MDTM", "RETR"]


@pytest.mark.parametrize("source", ["ftp"], indirect=True)
@pytest.mark.parametrize("line_break", ["\r\n", "\n", "\r", "\0"])
def test_a_name_cannot_forge_a_command(source, connect, line_break):
    source.put("victim", b"data")
    site, path = connect(source), f"{source.path}/a{line_break}DELE {source.path}/victim"
    for future in (site.list(path), site.stat(path), site.remove(path), site.fetch(path, Memory())):
        assert type(future.exception()) is RemoteError
    assert fetched(site, f"{source.path}/victim") == b"data"


def test_what_is_closed_to_us_is_not_missing(connect):
    with Vsftpd(extra="deny_file=*closed* anon_world_readable_only=YES") as server:
        write_credentials(server.credentials_line)
        for name in ("closed", "unreadable"):
            (server.root / name).mkdir(0o711)
        (server.root / "private").touch(0o600)
        site = connect(server)
        for name in ("closed", "unreadable"):
            error = site.list(f"{server.path}/{name}").exception()
            assert isinstance(error, RemoteError) and not isinstance(error, Missing)
        assert type(site.fetch(f"{server.path}/private", Memory()).exception()) is RemoteError


def test_the_parent_tells_a_closed_directory_from_an_absent_one(connect):
    def enter(session, path):
        session.say("250 ok" if path == "/" else "550 Failed to change directory.")

    with Ftp(
        CWD=enter, LIST=lambda session, path: session.send(b"" if "/" in path else DIRECTORY % b"closed")
    ) as server:
        site = connect(server)
        assert [type(site.list(path).exception()) for path in ("/closed", "/closed/sub")] == [RemoteError] * 2
        assert [type(site.list(path).exception()) for path in ("/absent", "/absent/sub")] == [Missing] * 2


@pytest.mark.parametrize("refuses", [False, True])
def test_a_server_that_takes_the_option_for_a_name(connect, refuses):
    def listing(session, name):
        session.refuse("550 -a: No such file") if name and refuses else session.send(b"" if name else LINE % b"a")

    with Ftp(LIST=listing, PASV="500 use EPSV") as server:
        assert names(connect(server), "/") == names(connect(server), "/") == ["a"]
        assert server.seen.count("LIST -a") == 1


def test_a_cut_listing_proves_nothing(connect):
    with Ftp(LIST=lambda session, _: session.send(LINE % b"a", closing="426 aborted")) as server:
        assert isinstance(connect(server).list("/").exception(), NotAListing)


@pytest.mark.parametrize(
    ("verbs", "error"),
    [
        ({"RETR": lambda session, _: session.send(b"da", opening="150 a (4 bytes)")}, ChangedMeanwhile),
        ({"RETR": lambda session, _: session.send(b"da"), "SIZE": "213 4"}, ChangedMeanwhile),
        ({"RETR": lambda session, _: session.send(b"da", closing="451 disk error")}, Unavailable),
        ({"RETR": lambda session, _: session.send(b"da", closing="551 bad page")}, RemoteError),
        ({"RETR": lambda session, _: session.send(b"data", opening="150 a (2 bytes)")}, ChangedMeanwhile),
        ({"RETR": lambda session, _: session.send(trickle)}, RemoteError),
    ],
)
def test_a_cut_download_is_refused(connect, verbs, error):
    with Ftp(**verbs) as server:
        assert type(connect(server, timeout=4).fetch("/a", Memory(), 4).exception()) is error


def test_a_server_without_size_or_mdtm(connect):
    with Ftp(RETR=lambda session, _: session.send(b"data"), CWD="550 no") as server:
        site = connect(server)
        assert fetched(site, "/a") == b"data"
        assert isinstance(site.stat("/a").exception(), Unsupported)


@pytest.mark.parametrize("farewell", ["421 Timeout.", "530 Not logged in."])
def test_a_session_that_the_server_has_ended_is_replaced(connect, farewell):
    replies = iter(["213 20200102030405", farewell, "213 20200102030405"])
    with Ftp(MDTM=lambda session, _: session.say(next(replies))) as server:
        assert connect(server).mtime("/a").result() == connect(server).mtime("/a").result()
        assert server.connections == 2


def test_a_refusal_in_the_greeting_is_quoted(connect):
    with Scripted(lambda sock: sock.sendall(b"421 Down until noon\r\n"), "ftp") as server:
        error = connect(server).list("/").exception()
    assert isinstance(error, Unreachable) and "421 Down until noon" in str(error)


def test_ftps_never_falls_back_to_plain_text(connect):
    with Ftp() as server:
        error = connect(server.url.replace("ftp://", "ftps://me:pw@")).list("/").exception()
        assert isinstance(error, Unreachable) and "502" in str(error)
        assert not any(line.startswith(("USER", "PASS")) for line in server.seen)


@pytest.mark.parametrize("keep_lines", [False, True], ids=["MLSD", "LIST"])
def test_pure_ftpd_says_when_it_leaves_files_out(connect, keep_lines):
    with PureFtpd(extra="-L 20:8") as server:
        write_credentials(server.credentials_line)
        (server.root / "few").mkdir()
        for number in range(30):
            (server.root / f"{number}").touch()
        site = connect(server)
        listing = site.list("/", keep_lines=keep_lines).result()
        assert "Output truncated to 20 matches" in listing.cut_short and 18 <= len(listing.entries) <= 20
        assert site.list("/few", keep_lines=keep_lines).result().cut_short is None


@pytest.mark.parametrize(
    ("closing", "is_cut"),
    [
        ("226-Listing truncated\r\n226 Transfer complete", True),
        ("226 Too many files, showing the first 1 entries", True),
        ("226 Directory listing incomplete", True),
        ("226-Options: -a -l\r\n226-2 files used (0%) - authorized: 1000 files\r\n226 1 matches total", False),
        ("226 Sent /truncated", False),
    ],
)
def test_other_words_for_a_cut_listing(connect, closing, is_cut):
    with Ftp(LIST=lambda session, _: session.send(LINE % b"a", closing=closing)) as server:
        assert bool(connect(server).list("/truncated").result().cut_short) == is_cut


@pytest.mark.parametrize(("more", "closing"), [(b"", "226 Output truncated to 1 matches"), (b"what?\r\n", "226 ok")])
def test_part_of_the_parent_proves_no_absence(connect, more, closing):
    def enter(session, path):
        session.say("250 ok" if path == "/" else "550 Failed to change directory.")

    def listing(session, path):
        session.send(b"") if "/" in path else session.send(LINE % b"a" + more, closing=closing)

    with Ftp(CWD=enter, LIST=listing) as server:
        assert type(connect(server).list("/closed").exception()) is RemoteError


@pytest.mark.parametrize(("chmod", "has_the_fact", "lists"), [(0o040, True, 0), (0o040, False, 1), (0o400, False, 0)])
def test_modes_over_mlsd(connect, chmod, has_the_fact, lists):
    without = "handler.on_connect = lambda self: self._available_facts.remove('unix.mode')"
    with Pyftpdlib(extra="" if has_the_fact else without) as server:
        write_credentials(server.credentials_line)
        (server.root / "private").touch(0o600)
        (entry,) = connect(server, chmod=chmod).list("/").result().entries
        assert (entry.mode, entry.precision) == (0o600 if chmod == 0o040 else None, 1)
        assert any("<- LIST" in line for line in server.requests()) == lists


@pytest.mark.parametrize(("opening", "size"), [("150 a (2 bytes)", 2), ("150 a", 2), ("150 a (2 bytes)", 4)])
@pytest.mark.parametrize("holds_still", [True, False])
def test_a_file_that_is_longer_than_stated(connect, opening, size, holds_still):
    times = iter(["213 20200102030405", "213 20200102030405" if holds_still else time.strftime("213 %Y%m%d%H%M%S")])
    verbs = {
        "RETR": lambda session, _: session.send(b"data", opening),
        "MDTM": lambda session, _: session.say(next(times)),
    }
    with Ftp(SIZE=f"213 {size}", **verbs) as server:
        future = connect(server).fetch("/a", Memory())
        assert future.result().size == 4 if holds_still else isinstance(future.exception(), ChangedMeanwhile)


@pytest.mark.parametrize(
    "verbs",
    [
        {"RETR": lambda session, _: session.refuse("425 Cannot open data connection")},
        {"RETR": lambda session, _: session.refuse("450 File busy")},
        {"RETR": lambda session, _: session.refuse("550 Failed"), "SIZE": "451 Local error", "CWD": "451 Local error"},
    ],
)
def test_a_refusal_for_the_moment_is_an_outage(connect, verbs):
    with Ftp(**verbs) as server:
        assert type(connect(server).fetch("/a", Memory()).exception()) is Unavailable


@pytest.mark.parametrize("surplus", ["at once", "late", "within"])
def test_a_surplus_reply_is_not_taken_for_the_next(connect, surplus):
    def retrieve(session, name):
        closings = {"at once": "226 done\r\n213 9", "within": "226-sent\r\n2260 free\r\n226 done", "late": "226 done"}
        session.send(b"data", "150 (4 bytes)", closings[surplus])
        session.owes = surplus == "late"

    def delete(session, name):
        session.say("226 done\r\n" * getattr(session, "owes", 0) + "550 Permission denied")

    with Ftp(RETR=retrieve, DELE=delete) as server:
        site = connect(server, max_connections=1)
        assert fetched(site, "/a") == b"data"
        assert "Permission denied" in str(site.remove("/a").exception())
        assert server.connections == (2 if surplus == "late" else 1)


AHEAD = "MDTM SIZE RETR PASV"
FILES = {f"f{number}": bytes([number]) * (300_000 if number % 5 == 4 else 4096) for number in range(20)}


def fetch_all(site, path=""):
    sinks = {name: Memory() for name in FILES}
    for future in [site.fetch(f"{path}/{name}", sink, len(FILES[name])) for name, sink in sinks.items()]:
        future.result()
    return {name: bytes(sink.data) for name, sink in sinks.items()}


@pytest.fixture
def writes(monkeypatch):
    """The verbs of each write to a control connection."""
    seen, send = [], ftp_session.FtpSession._send

    def noted(session, *commands):
        seen.append(" ".join(command.split()[0].decode() for command in commands))
        send(session, *commands)

    monkeypatch.setattr(ftp_session.FtpSession, "_send", noted)
    return seen


@pytest.mark.parametrize(
    ("make", "takes_them"),
    [
        pytest.param(Vsftpd, True, id="vsftpd"),
        pytest.param(lambda: Vsftpd(tls="explicit"), True, id="vsftpd-tls"),
        pytest.param(Proftpd, True, id="proftpd"),
        pytest.param(lambda: Proftpd(tls=True), True, id="proftpd-tls"),
        pytest.param(PureFtpd, True, id="pure-ftpd"),
        pytest.param(Rclone, True, id="rclone", marks=pytest.mark.conda),  # Debian's serves no FTP
        pytest.param(Pyftpdlib, False, id="pyftpdlib"),
    ],
)
def test_files_in_a_row_take_one_write_each(connect, writes, make, takes_them):
    with make() as server:
        write_credentials(server.credentials_line)
        for name, data in FILES.items():
            (server.root / name).write_bytes(data)
        site = connect(server, max_connections=1)
        missing = site.fetch(f"{server.path}/absent", Memory(), 1)
        assert fetch_all(site, server.path) == FILES
        assert isinstance(missing.exception(), Missing)
    if takes_them:
        assert writes.count("USER") == 1 and writes.count(AHEAD) >= len(FILES) - 1
    else:
        assert writes.count("USER") == 2 and 0 < writes.count(AHEAD) < 10


@pytest.mark.parametrize("drops_them", [False, True])
def test_times_are_asked_for_together_and_each_file_gets_its_own(connect, monkeypatch, writes, drops_them):
    monkeypatch.setattr(ftp_session, "PATIENCE", 0.5)
    all_asked = threading.Event()

    def serve(sock):
        all_asked.wait()
        sock.sendall(b"220 hello\r\n")
        while lines := sock.recv(4096).decode().splitlines():
            for line in lines[-1:] if drops_them else lines:
                verb, _, path = line.partition(" ")
                replies = {"USER": "230 in", "TYPE": "200 ok", "MDTM": f"213 197001010000{path[1:]}"}
                sock.sendall(f"{'550 No such file' if path == '/absent' else replies.get(verb, '502 no')}\r\n".encode())

    with Scripted(serve, "ftp") as server:
        site = connect(server, max_connections=1)
        paths = ["/10", "/absent", *(f"/{second}" for second in range(11, 30))]
        first, absent, *others = map(site.mtime, paths)
        all_asked.set()
        assert [each.result().mtime for each in (first, *others)] == list(range(10, 30))
        assert isinstance(absent.exception(), Missing)
    assert writes.count(" ".join(["MDTM"] * 21)) == 1 and writes.count("MDTM") == (21 if drops_them else 1)


def test_a_refusal_among_files_in_a_row_keeps_the_connection(connect, writes):
    with Vsftpd(extra="anon_world_readable_only=YES") as server:
        write_credentials(server.credentials_line)
        (server.root / "private").touch(0o600)
        for name, data in FILES.items():
            (server.root / name).write_bytes(data)
        site = connect(server, max_connections=1)
        refused = site.fetch(f"{server.path}/private", Memory(), 0)
        assert fetch_all(site, server.path) == FILES
    assert type(refused.exception()) is RemoteError and writes.count("USER") == 1


@pytest.mark.parametrize(
    "quirk", ["drops", "drops in a transfer", "hangs up", "cuts short", "sends it late", "complains", "answers early"]
)
def test_a_server_that_takes_no_commands_ahead(connect, monkeypatch, writes, quirk):
    monkeypatch.setattr(ftp_session, "PATIENCE", 0.5)
    sent = []

    def serve(sock):
        def say(*replies):
            sock.sendall("".join(f"{reply}\r\n" for reply in replies).encode())

        def retrieve(name, is_followed):
            data, oddity = owed.pop() if owed else FILES[name], quirk if is_followed else None
            with listener.accept()[0] as link:
                if oddity == "sends it late":  # on the next data connection, whatever that is for
                    owed.append(data)
                    return say("150 here", "226 done", usual["PASV"])
                say("150 here")
                link.sendall(data[:100] if oddity == "cuts short" else data)
            sent.append(name)
            if oddity == "hangs up":
                raise EOFError
            closings = {"complains": ["500 busy", "226 done"], "answers early": [usual["PASV"], "226 done"]}
            return say(*closings.get(oddity, ["226 done"]), *[usual["PASV"]] * (oddity == "cuts short"))

        owed = []
        with socket.create_server(("127.0.0.1", 0)) as listener:
            usual = {"USER": "230 in", "TYPE": "200 ok", "MDTM": "213 20200102030405"}
            usual["PASV"] = "227 (127,0,0,1,{},{})".format(*divmod(listener.getsockname()[1], 256))
            say("220 hello")
            while lines := sock.recv(4096).decode().splitlines():
                for line in lines[:1] if quirk == "drops" else lines:
                    verb, _, name = line.partition(" /")
                    if verb == "RETR":
                        retrieve(name, len(lines) > 1)
                        break
                    say(f"213 {len(FILES[name])}" if verb == "SIZE" else usual.get(verb.split()[0], "502 no"))

    with Scripted(serve, "ftp") as server:
        site = connect(server, max_connections=1)
        assert fetch_all(site) == fetch_all(site) == FILES
    assert server.connections == 2 and writes.count(AHEAD) == 1
    assert len(sent) == 2 * len(FILES) + (quirk in ("cuts short", "hangs up"))  # some servers hand a file out once


@pytest.mark.parametrize("offered", [True, False])
def test_a_server_that_wants_pret(connect, offered):
    def passive(session, _):
        if not session.server.seen[-2].startswith("PRET "):
            return session.say("503 Bad sequence" if offered else "500 You need a client supporting PRET to use PASV")
        return session.say("227 (127,0,0,1,{},{})".format(*divmod(session.listener.getsockname()[1], 256)))

    verbs = {
        "FEAT": "211-Features\r\n PRET\r\n211 End" if offered else "502 no",
        "PRET": lambda session, what: session.say("550 File not found" if "absent" in what else "200 OK"),
        "LIST": lambda session, _: session.send(LINE % b"a"),
        "RETR": lambda session, path: session.send(FILES[path[1:]]),
    }
    with Ftp(PASV=passive, **verbs) as server:
        site = connect(server, max_connections=1)
        assert fetch_all(site) == FILES and names(site, "/") == ["a"]
        assert isinstance(site.fetch("/absent", Memory()).exception(), Missing)
    assert server.seen.count("PASV") == sum(line[:4] in ("RETR", "LIST") for line in server.seen) + 1


@pytest.mark.parametrize("features", ["502 no", "211-Features\r\n MLSD\r\n211 End"])
@pytest.mark.parametrize("is_late", [False, True])
def test_no_such_file_in_a_directory_that_was_entered_means_empty(connect, features, is_late):
    def complain(session, _):
        words = "550 *: No such file or directory"
        session.send(b"", closing=words) if is_late else session.refuse(words)

    with Ftp(FEAT=features, LIST=complain, MLSD=complain) as server:
        assert names(connect(server), "/empty") == []
    with Ftp(LIST=lambda session, _: session.refuse("550 Permission denied")) as server:
        assert type(connect(server).list("/closed").exception()) is ftp_session.Refused


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: Proftpd(extra="<Limit CWD>\nDenyAll\n</Limit>"), id="proftpd"),
        pytest.param(lambda: Vsftpd(extra="cmds_denied=CWD"), id="vsftpd"),
    ],
)
def test_a_server_that_lets_us_enter_no_directory(connect, make):
    with make() as server:
        write_credentials(server.credentials_line)
        for name in ("with blank", "empty", "w*"):
            (server.root / name).mkdir()
        (server.root / "with blank/a").write_bytes(b"data")
        site, root = connect(server, max_connections=1), server.path
        for keep_lines in (False, True):
            assert names(site, f"{root}/with blank", keep_lines=keep_lines) == ["a"]
            assert names(site, f"{root}/empty", keep_lines=keep_lines) == []
            for path in ("absent", "absent/deeper", "with blank/a"):
                assert isinstance(site.list(f"{root}/{path}", keep_lines=keep_lines).exception(), Missing)
        assert type(site.list(f"{root}/w*").exception()) is RemoteError
        assert site.stat(f"{root}/empty").result().kind == "dir"
        assert fetched(site, f"{root}/with blank/a") == b"data"
        assert isinstance(site.fetch(f"{root}/absent", Memory()).exception(), Missing)


def test_a_server_that_closes_one_directory_to_cwd(connect):
    server = Proftpd()
    server.extra = f"<Directory {server.root}/out>\n<Limit CWD>\nDenyAll\n</Limit>\n</Directory>"
    (server.root / "out").mkdir()
    with server:
        write_credentials(server.credentials_line)
        assert names(connect(server), server.path) == ["out"]
        assert names(connect(server), f"{server.path}/out") == []
        (server.root / "out/a").touch()
        assert names(connect(server), f"{server.path}/out") == ["a"]
        assert isinstance(connect(server).list(f"{server.path}/absent").exception(), Missing)


def test_a_silent_control_connection_is_kept_alive_within_a_minute(connect, monkeypatch):
    sockets, watch = [], Deadline.watch
    monkeypatch.setattr(Deadline, "watch", lambda self, sock: (sockets.append(sock), watch(self, sock)))
    with Ftp() as server:
        connect(server).home().result()
        assert sockets[0].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert all(sockets[0].getsockopt(socket.IPPROTO_TCP, n) < 60 for n in (KEEPALIVE_IDLE, socket.TCP_KEEPINTVL))


def test_accept_size_wrong_lets_in_a_file_whose_size_is_overstated(connect):
    with Ftp(RETR=lambda session, _: session.send(b"data"), SIZE="213 9") as server:
        assert "accept_size_wrong" in str(connect(server).fetch("/a", Memory()).exception())
        assert fetched(connect(server, accept_size_wrong=True), "/a") == b"data"


@pytest.mark.parametrize(
    "extra",
    [
        "<Limit MLSD>\nDenyAll\n</Limit>",
        'FactsAdvertise off\nListOptions "-R" strict',
    ],
)
def test_a_server_that_forbids_what_it_offers_or_lists_too_much(connect, extra):
    with Proftpd(extra=extra) as server:
        write_credentials(server.credentials_line)
        for name in ("sub", "sub/empty"):
            (server.root / name).mkdir()
        for name in ("a", "sub/b"):
            (server.root / name).touch()
        listings = [connect(server).list(server.path + path).result() for path in ("", "/sub", "/sub/empty")]
    assert [sorted(entry.name for entry in each.entries) for each in listings] == [["a", "sub"], ["b", "empty"], []]
    assert not any(each.unreadable for each in listings)


def test_a_refused_mlsd_and_an_empty_list_prove_nothing(connect):
    with Ftp(
        FEAT="211-\r\n MLST\r\n211 end",
        MLSD=lambda session, _: session.refuse("550 Permission denied"),
        LIST=lambda session, _: session.send(b""),
    ) as server:
        assert "Permission denied" in str(connect(server).list("/d").exception())


def test_a_server_that_allows_only_nlst(connect):
    with Vsftpd(extra="cmds_denied=LIST") as server:
        write_credentials(server.credentials_line)
        (server.root / "sub").mkdir()
        (server.root / "a b").write_bytes(b"data")
        site = connect(server)
        assert "550" in str(site.list(f"{server.path}/sub").exception())
        file, directory = site.list(server.path).result().entries
        assert (file[:4], directory[:2]) == (("a b", "file", 4, True), ("sub", "dir"))
        assert file.mtime == int((server.root / "a b").stat().st_mtime)
        assert names(site, f"{server.path}/sub") == []


@pytest.mark.parametrize(
    ("make", "scheme", "option"),
    [
        (lambda: Vsftpd(extra="pasv_enable=NO"), "ftp", "active"),
        (lambda: Vsftpd(tls="explicit"), "ftp", "tls"),
        (lambda: Proftpd(extra="TLSRequired on", tls=True), "ftp", "tls"),
        (lambda: Proftpd(extra="TLSRequired ctrl+!data", tls=True), "ftps", "prot_c"),
    ],
)
def test_an_error_names_the_option_that_the_server_needs(connect, make, scheme, option):
    with make() as server:
        server.scheme = scheme
        (server.root / "a").write_bytes(b"data")
        write_credentials(server.credentials_line)
        assert f"add `{option}`" in str(connect(server).list(server.path).exception())
        write_credentials(f"{server.credentials_line.strip()} {option}")
        assert fetched(connect(server), f"{server.path}/a") == b"data"


@pytest.mark.parametrize(
    "verbs",
    [
        {"PASV": "425 You cannot use PASV on IPv6 connections. Use EPSV instead."},
        {"MDTM": "530 Permission denied"},
        {"LIST": lambda session, _: session.send(b"QSYS   5 02/23/20 15:09:55 *STMF   a\r\n")},
    ],
)
def test_other_ways_round_what_a_server_refuses_or_garbles(connect, verbs):
    usual = {
        "LIST": lambda session, _: session.send(LINE % b"a"),
        "NLST": lambda session, _: session.send(b"a\r\n"),
        "RETR": lambda session, _: session.send(b"hello"),
        "SIZE": "213 5",
    }
    with Ftp(**usual | verbs) as server:
        site = connect(server)
        assert [entry[:3] for entry in site.list("/").result().entries] == [("a", "file", 5)]
        assert fetched(site, "/a") == b"hello"


def test_implicit_tls_that_refuses_pbsz_and_skips_handshakes_and_goodbyes(connect, home):
    def retrieve(session, path):
        if path == "/empty":
            return session.send(b"")
        session.say("150 here (5 bytes)")
        with context.wrap_socket(session.listener.accept()[0], server_side=True) as link:
            link.sendall(b"hello" if path == "/whole" else b"hel")
        return session.say("226 done")

    def store(session, _):
        session.say("150 go on")
        session.say("553 not that name")

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(home / "ca.pem")
    with Ftp(RETR=retrieve, STOR=store, PBSZ="550 Action not taken", PROT="550 Action not taken") as server:
        server.script = lambda sock: FtpSession(context.wrap_socket(sock, server_side=True), server).run()
        write_credentials(f"{server.url} implicit_ftps")
        site = connect(server, ca_file=str(home / "ca.pem"), accept_size_wrong=True)
        assert fetched(site, "/whole") == b"hello"
        assert "broke after 3 of 5 bytes" in str(site.fetch("/cut", Memory()).exception())
        assert fetched(site, "/empty") == b""
        assert "553 not that name" in str(site.upload("/a", Upload(b"data")).exception())
