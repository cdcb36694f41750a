"""Writing to servers that refuse, take files away, fill up or hang up."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from sr_poll.errors import InUse, RemoteError, Unavailable
from sr_poll.remote import writer
from sr_poll.remote.site import Upload
from tests.remote.test_write_conformance import LARGE, Disturbed
from tests.rig.faulty_sources import Ftp, Web
from tests.rig.processes import wait_until
from tests.rig.proxy import Proxy
from tests.rig.sites import DAY_AGO, write_credentials
from tests.rig.source_servers import OpenSsh, Proftpd, Pyftpdlib, Vsftpd, sftp_server
from tests.rig.sources import Source

pytestmark = pytest.mark.servers
# Each of these is added to pyftpdlib. What the customer takes is counted in `taken`.
SMALL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
logging.disable()
handler.abstracted_fs.open = lambda self, path, mode: open(path, mode, 0)  # it never answers if a close fails
"""
TAKE = """
def take(path):
    with open("taken", "a") as file:
        print(os.path.basename(path), file=file)
    os.unlink(path)
"""
TAKES_WHAT_IS_CLOSED = f"""{TAKE}
def respond(self, reply, *more, respond=handler.respond, **options):
    if reply.startswith("226"):
        take(self.stored)
    respond(self, reply, *more, **options)
def store(self, path, store=handler.ftp_STOR):
    self.stored = path
    store(self, path)
handler.respond, handler.ftp_STOR = respond, store
"""
HANGS_UP_AT_RENAME = f"""{TAKE}
renames = []
def rename(self, path, rename=handler.ftp_RNTO):
    renames.append(path)
    if len(renames) > {{times}}:
        return rename(self, path)
    {{deed}}
    self.close()
handler.ftp_RNTO = rename
"""


@pytest.fixture
def start(home):
    with contextlib.ExitStack() as stack:

        def started(server):
            source = Source("other", stack.enter_context(server))
            source.root.chmod(0o777)
            return source

        yield started


def openssh_without(requests):
    return OpenSsh(sftp_command=f"{sftp_server()} -P {requests}")


def taken(source):
    return (source.server.directory / "taken").read_text().splitlines()


def deliver(site, path, upload):
    """As a sender does, which tries again."""
    wait_until(lambda: not site.upload(path, upload).exception())


@pytest.mark.parametrize(
    "server",
    [
        pytest.param(lambda: openssh_without("posix-rename"), id="sftp-no-overwrite"),
        pytest.param(lambda: openssh_without("setstat,fsetstat"), id="sftp-no-setstat"),
        pytest.param(lambda: openssh_without("stat,lstat,fstat,opendir,realpath,posix-rename"), id="sftp-blind"),
        pytest.param(lambda: Vsftpd(extra="cmds_denied=SIZE,MDTM,LIST,NLST,CWD,SITE"), id="ftp-blind"),
        pytest.param(lambda: Proftpd(extra="<Limit SIZE MDTM DIRS SITE_CHMOD MFMT>\nDenyAll\n</Limit>"), id="proftpd"),
    ],
)
def test_servers_that_allow_little(start, connect, server):
    source = start(server())
    site = connect(source)
    for data in (b"the first", b"second", b"third"):
        upload = Upload(data, mode=0o644, times=(DAY_AGO, DAY_AGO), directory_mode=0o755)
        site.upload(f"{source.path}/x/y/a", upload).result()
        assert source.contents() == {"x/y/a": data}


def test_a_refusal_to_set_modes_is_told_once_and_remembered(start, connect, caplog):
    source = start(Vsftpd())  # which lets no anonymous user do it
    for name in "abc":
        connect(source).upload(f"{source.path}/{name}", Upload(b"x", mode=0o600, times=(0, DAY_AGO))).result()
    assert sum("SITE CHMOD" in line for line in source.requests()) == 1
    assert caplog.text.count("does not let us set the mode") == 1
    assert (source.root / "c").stat().st_mtime == DAY_AGO


@pytest.mark.parametrize(
    "server", [lambda: openssh_without("rename,posix-rename"), lambda: Vsftpd(extra="cmds_denied=RNFR")]
)
def test_where_nothing_can_be_renamed_the_older_file_stays_and_the_error_says_what_to_do(start, connect, server):
    source = start(server())
    source.put("a", b"old")
    with pytest.raises(RemoteError, match="inflight none"):
        connect(source).upload(f"{source.path}/a", Upload(b"new")).result()
    assert source.contents() == {"a": b"old"}
    connect(source).upload(f"{source.path}/a", Upload(b"new", inflight="none")).result()
    assert source.contents() == {"a": b"new"}


def test_an_older_file_that_can_be_neither_replaced_nor_removed_leaves_no_growing_litter(start, connect):
    source = start(openssh_without("posix-rename,remove"))
    source.put("a", b"old")
    for _ in range(4):
        assert connect(source).upload(f"{source.path}/a", Upload(b"new")).exception()
    assert source.contents()["a"] == b"old" and len(source.contents()) == 2


@pytest.mark.parametrize("inflight", [".tmp", "none"])
@pytest.mark.parametrize(
    "server",
    [
        pytest.param(
            lambda: OpenSsh(sftp_command=f"ulimit -f 1024; env --ignore-signal=XFSZ {sftp_server()}"), id="sftp"
        ),
        pytest.param(lambda: Pyftpdlib(extra=SMALL_DISK), id="pyftpdlib"),
        pytest.param(lambda: Proftpd(extra="MaxStoreFileSize 1 Mb"), id="proftpd"),
    ],
)
def test_a_full_disk_leaves_nothing(start, connect, server, inflight):
    source = start(server())
    site = connect(source)
    with pytest.raises(Unavailable):
        site.upload(f"{source.path}/a", Upload(LARGE, inflight=inflight)).result()
    site.upload(f"{source.path}/b", Upload(b"b", inflight=inflight)).result()
    assert source.contents() == {"b": b"b"}


def test_a_server_that_confirms_a_file_which_it_has_cut_short(start, connect):
    cut = "handler.ftp_SIZE = lambda self, path, size=handler.ftp_SIZE: (os.truncate(path, 2), size(self, path))"
    source = start(Pyftpdlib(extra=cut))
    with pytest.raises(Unavailable, match="has 2 of 5 bytes"):
        connect(source).upload(f"{source.path}/a", Upload(b"12345")).result()
    assert source.contents() == {}


def test_a_server_that_takes_each_file_as_it_is_closed_gets_it_under_its_own_name(start, connect):
    source = start(Pyftpdlib(extra=TAKES_WHAT_IS_CLOSED))
    for name in "abc":
        connect(source).upload(f"{source.path}/{name}", Upload(b"x", mode=0o644)).result()
    assert taken(source)[2:] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("deed", "times", "stored"),
    [
        pytest.param("pass", 1, 1, id="before"),
        pytest.param("os.rename(self._rnfr, path)", 99, 1, id="after"),
        pytest.param("os.unlink(self._rnfr)", 1, 2, id="discarded"),
    ],
)
def test_a_lost_reply_to_the_rename_is_no_loss(start, connect, deed, times, stored):
    source = start(Pyftpdlib(extra=HANGS_UP_AT_RENAME.format(deed=deed, times=times)))
    source.put("a", b"older")
    deliver(connect(source), f"{source.path}/a", Upload(b"new"))
    assert source.contents() == {"a": b"new"}
    assert sum("<- STOR" in line for line in source.requests()) == stored


def test_a_server_that_takes_each_file_and_hangs_up_gets_it_twice_and_no_more(start, connect):
    source = start(Pyftpdlib(extra=HANGS_UP_AT_RENAME.format(deed="os.rename(self._rnfr, path); take(path)", times=99)))
    deliver(connect(source), f"{source.path}/a", Upload(b"new"))
    assert taken(source) == ["a", "a"]


def test_a_server_that_forbids_temporary_names(start, connect):
    source = start(Proftpd(extra='PathAllowFilter "[.]txt$"'))
    site, path = connect(source), f"{source.path}/a.txt"
    assert "write another `inflight`" in str(site.upload(path, Upload(b"data")).exception())
    site.upload(path, Upload(b"data", inflight="none")).result()
    assert source.contents() == {"a.txt": b"data"}


def test_a_server_that_refuses_a_begun_upload_and_stops_reading(connect):
    def store(session, _):
        links.append(session.listener.accept()[0])
        session.say("150 go on")
        session.say("553 not that name")

    links = []
    with Ftp(STOR=store) as server:
        error = connect(server).upload("/a", Upload(LARGE)).exception()
    for link in links:
        link.close()
    assert "553 not that name" in str(error)


def test_a_server_that_drops_commands_which_come_together(start, connect):
    drop = "handler.recv = lambda self, size, recv=handler.recv: b''.join(recv(self, size).splitlines(True)[:1])"
    source = start(Pyftpdlib(extra=drop))
    deliver(connect(source, timeout=2), f"{source.path}/a", Upload(b"a", mode=0o644))
    assert source.contents() == {"a": b"a"}


@pytest.mark.parametrize("options", ["ascii", "active"])
def test_ftp_options(start, connect, options):
    server = Pyftpdlib()
    server.options = options
    source, text = start(server), b"line\n" * 100_000
    connect(source).upload(f"{source.path}/a", Upload(text)).result()
    assert source.contents() == {"a": text}


@pytest.fixture(params=[OpenSsh, Vsftpd])
def far(request, home):
    """A source, and the proxy through which it is reached."""
    with request.param() as server, Proxy(server.port, ftp=server.scheme == "ftp") as proxy:
        own, server.port = server.port, proxy.port
        source = Source("far", server)
        server.port = own
        yield source, proxy


def cut_off(site, source, proxy):
    upload = Disturbed(LARGE)
    upload.disturb = proxy.cut
    assert site.upload(f"{source.path}/a", upload).exception()
    assert len(source.contents()) == 1 and "a" not in source.contents()
    proxy.restore()


def test_what_a_cut_connection_leaves_is_removed_by_the_next_try(far, connect):
    source, proxy = far
    cut_off(connect(source), source, proxy)
    deliver(connect(source), f"{source.path}/a", Upload(LARGE))
    assert source.contents() == {"a": LARGE}


def test_or_else_by_a_later_upload(far, connect, monkeypatch):
    source, proxy = far
    cut_off(connect(source), source, proxy)
    monkeypatch.setattr(writer, "ABANDONED", 0)
    deliver(connect(source), f"{source.path}/b", Upload(b"b"))
    assert source.contents() == {"b": b"b"}


STOPS_BEFORE_THE_END = """
import signal, sys
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Upload
def stop(_):
    print(flush=True)
    signal.pause()
Pool(Credentials()).site(sys.argv[1], Settings()).upload(sys.argv[2], Upload(sys.argv[3], check=stop)).result()
"""


@contextlib.contextmanager
def another_process_uploading(source, local):
    local.write_bytes(LARGE * 2)
    command = [sys.executable, "-c", STOPS_BEFORE_THE_END, source.url, f"{source.path}/a", local]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield
        finally:
            os.kill(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("source", ["file", "sftp", "ftp"], indirect=True)
def test_one_process_at_a_time_writes_a_path_and_what_a_killed_one_leaves_is_used_again(source, connect, tmp_path):
    site = connect(source)
    with another_process_uploading(source, tmp_path / "local"), pytest.raises(InUse):
        site.upload(f"{source.path}/a", Upload(b"new")).result()
    assert len(source.contents()) == 1 and "a" not in source.contents()
    site.upload(f"{source.path}/a", Upload(b"new")).result()
    assert source.contents() == {"a": b"new"}


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_so_does_one_thread(source, connect):
    site, reached, go_on = connect(source), threading.Event(), threading.Event()
    first = site.upload(f"{source.path}/a", Upload(b"first", check=lambda _: (reached.set(), go_on.wait())))
    reached.wait()
    error = site.upload(f"{source.path}/a", Upload(b"second")).exception()
    go_on.set()
    first.result()
    assert isinstance(error, InUse) and source.contents() == {"a": b"first"}


def unfinished(s3):
    found = s3.server.client.list_multipart_uploads(Bucket=s3.server.bucket).get("Uploads", ())
    return [each["Key"] for each in found if each["Key"].startswith(s3.path[1:] + "/")]


def test_the_parts_of_an_object_that_failed_are_aborted(s3, connect, tmp_path):
    (tmp_path / "local").write_bytes(LARGE * 2)

    def refuse(_):
        wait_until(lambda: unfinished(s3))
        raise ValueError

    with pytest.raises(ValueError):
        connect(s3).upload(f"{s3.path}/a", Upload(str(tmp_path / "local"), check=refuse)).result()
    assert (unfinished(s3), s3.contents()) == ([], {})


def test_the_parts_that_a_kill_leaves_are_aborted_by_the_next_try(s3, connect, tmp_path):
    with another_process_uploading(s3, tmp_path / "local"):
        wait_until(lambda: unfinished(s3))
    s3.server.client.create_multipart_upload(Bucket=s3.server.bucket, Key=f"{s3.path[1:]}/another")
    connect(s3).upload(f"{s3.path}/a", Upload(LARGE)).result()
    assert (unfinished(s3), s3.contents()) == ([f"{s3.path[1:]}/another"], {"a": LARGE})


def store_in_parts(complete, failing_parts=0):
    failures = iter(range(failing_parts))

    def answer(exchange):
        if exchange.command == "PUT":
            return exchange.reply(200, ETag='"x"') if next(failures, None) is None else exchange.reply(500)
        if exchange.command == "POST" and "uploadId" in exchange.path:
            return complete(exchange)
        return exchange.reply(200, b"<Result><UploadId>1</UploadId></Result>")

    server = Web(answer)
    write_credentials(f"s3://data s3_endpoint={server.url}")
    return server


def cut_after_the_status(exchange):
    exchange.reply(200, Content_Length=100)
    exchange.close_connection = True


@pytest.mark.parametrize(
    "complete",
    [cut_after_the_status, lambda exchange: exchange.reply(200, b"<Error><Code>InternalError</Code></Error>")],
)
def test_a_status_of_200_does_not_prove_that_the_parts_were_joined(connect, complete):
    with store_in_parts(complete) as server:
        assert isinstance(connect("s3://data").upload("/a", Upload(LARGE)).exception(), RemoteError)
        assert server.seen[-1][:2] == ("DELETE", "/data/a?uploadId=1")


def test_a_part_that_fails_is_sent_again_by_itself(connect):
    with store_in_parts(lambda exchange: exchange.reply(200, b"<Result/>"), failing_parts=1) as server:
        connect("s3://data").upload("/a", Upload(LARGE)).result()
        assert [method for method, *_ in server.seen if method != "GET"] == ["POST", "PUT", "PUT", "PUT", "POST"]
