"""Whom libcurl trusts and what it shows: the system's authorities, pins, client certificates and proxies."""

import os
import select
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
import trustme

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError, Unreachable, Untrusted
from sr_poll.remote.http import route, webhook
from sr_poll.remote.trust import pin
from tests.rig.faulty_sources import Scripted, Web, trickle
from tests.rig.processes import program
from tests.rig.sites import Memory, fetched, write_credentials
from tests.rig.source_servers import Apache
from tests.rig.web_servers import Http2


@pytest.fixture(scope="module")
def server():
    with Http2(extra="location /hook { return 204; }") as made:
        (made.root / "a").write_bytes(b"data")
        yield made


def alert(url, **settings):
    webhook.post(f"{url}/hook/s3cret", {}, Settings(**settings), Credentials())


@pytest.mark.parametrize("has_ca_file", [False, True])
@pytest.mark.parametrize("store", ["bundle", "folder", "both"])
def test_the_systems_authorities_wherever_they_lie(server, connect, monkeypatch, tmp_path, store, has_ca_file):
    (folder := tmp_path / "certs").mkdir()
    trustme.CA().cert_pem.write_to_path(other := tmp_path / "other.pem")
    shutil.copy(server.ca_file, bundle := (tmp_path if store == "bundle" else folder) / "bundle.pem")
    if store != "bundle":
        subprocess.run([program("openssl"), "rehash", folder], check=True)
    monkeypatch.setenv("SSL_CERT_DIR", str(folder))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent" if store == "folder" else bundle))
    route._tls_options.cache_clear()
    try:
        assert fetched(connect(server.url, ca_file=str(other) if has_ca_file else None), "/a") == b"data"
    finally:
        route._tls_options.cache_clear()


def test_nothing_is_sent_to_a_server_that_is_not_the_pinned_one(connect):
    with Http2(extra="location /hook { return 204; }") as server:
        (server.root / "a").write_bytes(b"data")
        write_credentials(f"{server.url} bearer_token=s3cret")
        site = connect(server.url)
        with pytest.raises(Untrusted, match="sr_poll trust"):
            alert(server.url)
        pin(server.url, Settings(), Credentials())
        assert fetched(site, "/a") == b"data"
        alert(server.url)
        server.stop()
        server.issue_certificate(server.authority)
        server.log.write_text("")
        server.start()
        for each in (site, connect(server)):  # which has checked the pin before, and which has not
            assert "NOT the one" in str(each.stat("/a").exception())
        with pytest.raises(Untrusted, match="NOT the one"):
            alert(server.url, ca_file=str(server.ca_file))
        assert not server.requests()


@pytest.mark.parametrize("key", ["rsa-pss", "ed25519"])
def test_a_pin_of_any_kind_of_certificate(connect, key):
    server = Http2()
    request = [program("openssl"), "req", "-new", "-newkey", key, "-nodes", "-subj", "/CN=x", "-keyout", "key.pem"]
    signing = [program("openssl"), "x509", "-req", "-signkey", "key.pem"]  # which may make one of version 1
    asked = subprocess.check_output(request, cwd=server.directory, stderr=subprocess.DEVNULL)
    made = subprocess.check_output(signing, input=asked, cwd=server.directory, stderr=subprocess.DEVNULL)
    server.certificate.write_bytes(made + (server.directory / "key.pem").read_bytes())
    with server:
        pin(server.url, Settings(), Credentials())
        assert connect(server.url).stat("/").result().kind == "dir"


def test_a_webhook_trusts_ca_file_has_a_deadline_and_keeps_its_path_secret(server):
    alert(server.url, ca_file=str(server.ca_file))
    with (
        Scripted(lambda sock: trickle(sock, b"HTTP/1.1 200 OK\r\nServer: "), "http") as slow,
        Scripted(lambda sock: sock.sendall(sock.recv(4096)), "http") as echo,
    ):
        with pytest.raises(RemoteError, match="timed out"):
            alert(slow.url, timeout=0.3)
        with pytest.raises(RemoteError) as caught:
            alert(echo.url)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("protocols", ["http/1.1", "h2 http/1.1"])
def test_a_client_certificate_for_one_directory_under_tls_13(connect, home, protocols):
    server = Apache(tls=True)
    server.scheme = "https"
    modules = next(path for path in ("/usr/lib/apache2/modules", "/usr/lib64/httpd/modules") if os.path.isdir(path))
    server.extra = f"""
        LoadModule ssl_module {modules}/mod_ssl.so
        LoadModule http2_module {modules}/mod_http2.so
        Protocols {protocols}
        SSLEngine on
        SSLProtocol TLSv1.3
        SSLCertificateFile {server.certificate}
        SSLCACertificateFile {server.ca_file}
        <Location /private>
            SSLVerifyClient require
        </Location>
    """
    server.authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(home / "me.pem")
    with server:
        for folder in ("public", "private"):
            Path(server.root / folder).mkdir()
            (server.root / folder / "a").write_bytes(b"data")
        assert connect(server).fetch("/private/a", Memory()).exception()
        write_credentials(f"{server.url} client_cert={home}/me.pem")
        site = connect(server.url + "/", ca_file=str(server.ca_file))
        assert [fetched(site, f"/{folder}/a") for folder in ("public", "private", "public")] == [b"data"] * 3


def test_a_socks_proxy(server, connect):
    def relay(near):
        near.recv(16)
        near.sendall(b"\5\0")
        asked.append(int.from_bytes(near.recv(64)[-2:]))
        near.sendall(b"\5\0\0\1" + bytes(6))
        with socket.create_connection(("127.0.0.1", server.port)) as far:
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    asked = []
    with Scripted(relay, "socks5h") as proxy:
        write_credentials(f"{server.url} proxy={proxy.url}")
        assert fetched(connect(server), "/a") == b"data" and asked == [server.port]


@pytest.mark.parametrize("status", [403, 407])
def test_a_proxys_refusal_is_not_the_servers_reply(server, connect, status):
    with Web(lambda exchange: exchange.reply(status, b"no")) as proxy:
        write_credentials(f"{server.url} proxy=http://me:s3cret@127.0.0.1:{proxy.port}")
        error = connect(server).fetch("/a", Memory()).exception()
    assert isinstance(error, Unreachable) and "s3cret" not in str(error)
    assert f"through the proxy 127.0.0.1:{proxy.port}" in str(error) and str(status) in str(error)


@pytest.mark.parametrize("surplus", [b" of it", b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nother"])
def test_what_follows_a_long_body_within_tls_is_seen(server, connect, surplus):
    def answer(plain):
        with context.wrap_socket(plain, server_side=True) as sock:
            while request := sock.recv(4096):
                body, more = (bytes(600_000), surplus) if b"/odd" in request else (b"data", b"")
                sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s%s" % (len(body), body, more))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server.certificate)
    with Scripted(answer, "https") as odd:
        site = connect(odd.url, ca_file=str(server.ca_file))
        assert bool(site.fetch("/odd", Memory()).exception()) == (surplus == b" of it")
        assert fetched(site, "/a") == b"data"
