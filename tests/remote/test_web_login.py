import base64
import hashlib
import json
import logging
import select
import socket

import pytest
from cryptography.hazmat.primitives import serialization

from sr_poll.errors import LoginRefused, RemoteError
from sr_poll.remote.http.digest import Digest
from tests.rig.faulty_sources import Web
from tests.rig.sites import Memory, fetched, names, write_credentials
from tests.rig.sources import Apache, Nginx

BASIC = "Basic " + base64.b64encode(b"me:right").decode()


def guarded(header, value):
    return Web(
        lambda exchange: exchange.reply(200, b"data") if exchange.headers[header] == value else exchange.reply(401)
    )


def with_login(server, password="right"):
    return server.url.replace("//", f"//me:{password}@")


@pytest.mark.parametrize(
    ("line", "header", "value"),
    [
        ("http://me:{secret}@{host}", "Authorization", BASIC),
        ("http://{host} bearer_token={secret}", "Authorization", "Bearer right"),
        ("http://{host} header=X-Api-Key:{secret}", "X-Api-Key", "right"),
    ],
)
def test_a_wrong_secret_is_tried_once_and_a_new_one_at_once(connect, caplog, line, header, value):
    caplog.set_level(logging.DEBUG)
    with guarded(header, value) as server:
        write_credentials(line.format(secret="wr0ng", host=f"127.0.0.1:{server.port}"))
        site = connect(server)
        errors = [future.exception() for future in [site.stat("/a", "key=t0ken") for _ in range(12)]]
        assert all(isinstance(error, LoginRefused) and "401" in str(error) for error in errors)
        assert len(server.seen) == 1
        write_credentials(line.format(secret="right", host=f"127.0.0.1:{server.port}"))
        assert fetched(site, "/a") == b"data"
    assert not any(secret in f"{errors}{caplog.text}" for secret in ("wr0ng", "t0ken"))


def test_a_login_added_or_changed_reaches_a_kept_connection(connect):
    wanted = ["Bearer one"]
    with Web(lambda exchange: exchange.reply(200 if exchange.headers["Authorization"] in wanted else 401)) as server:
        site = connect(server)
        error = site.stat("/a").exception()
        assert isinstance(error, LoginRefused) and "credentials.conf" in str(error)
        for token in ("one", "two"):
            wanted[:] = [f"Bearer {token}"]
            write_credentials(f"{server.url} bearer_token={token}")
            assert site.stat("/a").result()


def test_one_path_closed_to_a_good_login_fails_alone(connect):
    def answer(exchange):
        exchange.reply(200 if exchange.headers["Authorization"] == BASIC and exchange.path != "/closed" else 401)

    with Web(answer) as server:
        site = connect(with_login(server))
        assert site.stat("/a").result()
        assert type(site.stat("/closed").exception()) is RemoteError
        assert site.stat("/b").result()


def test_secrets_go_only_where_they_were_written_for(connect, home):
    (home / ".netrc").write_text("default login netrc password netrc\n")
    with (
        Web(lambda exchange: exchange.reply(200, b"data")) as other,
        Web(lambda exchange: exchange.reply(302, Location=with_login(other) + "/a")) as server,
    ):
        write_credentials(f"{with_login(server)} header=X-Api-Key:right")
        assert fetched(connect(server), "/a") == b"data"
        assert server.seen[0][2]["X-Api-Key"] == "right"
        assert not {"Authorization", "X-Api-Key"} & set(other.seen[0][2])


def test_no_secret_follows_a_redirect_out_of_tls(connect):
    with (
        Web(lambda exchange: exchange.reply(200, b"data")) as plain,
        Nginx(tls=True, extra=f"add_header Set-Cookie a=b; return 302 {plain.url}/a;") as server,
    ):
        write_credentials(with_login(server), with_login(plain))
        assert fetched(connect(server), "/a") == b"data"
        assert not {"Authorization", "Cookie"} & set(plain.seen[0][2])


def test_a_login_host_then_a_cookie(connect):
    def data(exchange):
        if exchange.path == "/back?code=1":
            exchange.reply(302, Location="/a", Set_Cookie="session=1; Path=/")
        elif exchange.headers["Cookie"] == "session=1":
            exchange.reply(200, b"data")
        else:
            exchange.reply(302, Location=f"{login.url}/oauth/authorize")

    def log_in(exchange):
        right = exchange.headers["Authorization"] == BASIC
        exchange.reply(302, Location=f"{server.url}/back?code=1") if right else exchange.reply(401)

    with Web(data) as server, Web(log_in) as login:
        write_credentials(with_login(login, "wrong"))
        site = connect(server)
        assert all(isinstance(f.exception(), LoginRefused) for f in [site.fetch("/a", Memory()) for _ in range(9)])
        write_credentials(with_login(login))
        assert [fetched(site, "/a") for _ in range(3)] == [b"data"] * 3
        assert len(login.seen) == 2
        assert not any("Authorization" in headers for *_, headers in server.seen)


def test_oauth_tokens_are_shared_and_renewed(connect):
    issued = []

    def issue(exchange):
        if exchange.headers["Authorization"] != BASIC or exchange.body != b"grant_type=client_credentials&scope=read":
            exchange.reply(401, b'{"error": "invalid_client"}')
            return
        issued.append(f"token{len(issued)}")
        exchange.reply(200, json.dumps({"access_token": issued[-1], "expires_in": lifetime}).encode())

    def data(exchange):
        exchange.reply(200 if exchange.headers["Authorization"] == f"Bearer {issued[-1]}" else 401)

    with Web(issue) as issuer, Web(data) as server:
        line = (
            f"{server.url} oauth_token_url={issuer.url}/token,oauth_client_id=me,oauth_scope=read,oauth_client_secret="
        )
        write_credentials(line + "wrong")
        site, lifetime = connect(server), 3600
        error = site.stat("/a").exception()
        assert isinstance(error, LoginRefused) and "invalid_client" in str(error)
        write_credentials(line + "right")
        assert all(future.result() for future in [site.stat("/a") for _ in range(20)])
        assert len(issued) == 1
        issued.append("the first is revoked")
        lifetime = 0
        assert site.stat("/a").result() and len(issued) == 3
        before = len(server.seen)
        assert site.stat("/a").result() and len(issued) == 4 and len(server.seen) == before + 1


def test_a_client_certificate(connect, home):
    server = Nginx(tls=True)
    server.extra = f"ssl_client_certificate {server.ca_file}; ssl_verify_client on;"
    client = server.authority.issue_cert("client")
    client.cert_chain_pems[0].write_to_path(home / "cert.pem")
    key = serialization.load_pem_private_key(client.private_key_pem.bytes(), None)
    locked = serialization.BestAvailableEncryption(b"sesame")
    (home / "key.pem").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, locked)
    )
    with server:
        assert "400" in str(connect(server).list("/").exception())
        write_credentials(f"{server.url} client_cert={home}/cert.pem,client_key={home}/key.pem,passphrase=sesame")
        assert connect(server.url + "/", ca_file=str(server.ca_file)).list("/").result().entries == []


@pytest.mark.parametrize("source", ["http", "https"], indirect=True)
@pytest.mark.parametrize("named_in", ["credentials", "environment"])
def test_a_proxy(source, connect, monkeypatch, named_in):
    def relay(exchange):
        if exchange.command == "GET":
            exchange.reply(200, b"data")
            return
        exchange.reply(200, Content_Length=None)
        with socket.create_connection(("127.0.0.1", source.port)) as far:
            near = exchange.connection
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    source.put("a", b"data")
    with Web(relay) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        if named_in == "credentials":
            write_credentials(f"{source.url} proxy={with_login(proxy)}")
        else:
            monkeypatch.setenv(f"{source.kind}_proxy", with_login(proxy))
        assert fetched(connect(source), f"{source.path}/a") == b"data"
        ((_, target, headers),) = proxy.seen
    assert f"127.0.0.1:{source.port}" in target and headers["Proxy-Authorization"] == BASIC


def test_a_digest_login(connect):
    server = Apache(modules=("auth_digest", "authn_core", "authn_file", "authz_user"))
    users = server.write("users", "me:a, b:" + hashlib.md5(b"me:a, b:right").hexdigest())
    server.extra = (
        f'<Location />\nAuthType Digest\nAuthName "a, b"\nAuthUserFile {users}\nRequire valid-user\n</Location>'
    )
    (server.root / "é 1").write_bytes(b"data")
    with server:
        write_credentials(with_login(server, "wrong"))
        assert isinstance(connect(server).list("/").exception(), LoginRefused)
        write_credentials(with_login(server))
        assert names(connect(server), "/") == ["é 1"]
        assert [fetched(connect(server), "/é 1", query="a=b") for _ in range(5)] == [b"data"] * 5
        server.await_rest()
        assert sum('" 401 ' in line for line in server.requests()) == 2


def test_a_digest_login_with_a_backslash_in_the_user(connect):
    server = Apache(modules=("auth_digest", "authn_core", "authn_file", "authz_user"))
    users = server.write("users", "OFFICE\\me:data:" + hashlib.md5(b"OFFICE\\me:data:right").hexdigest())
    server.extra = (
        f"<Location />\nAuthType Digest\nAuthName data\nAuthUserFile {users}\nRequire valid-user\n</Location>"
    )
    (server.root / "a").write_bytes(b"data")
    with server:
        write_credentials(server.url.replace("//", "//OFFICE%5Cme:right@"))
        assert names(connect(server), "/") == ["a"]


def test_a_digest_with_sha_256_among_other_challenges(monkeypatch):
    """The example of RFC 7616, section 3.9.1."""
    monkeypatch.setattr("secrets.token_hex", lambda _: "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ")
    fields = 'realm="http-auth@example.org", qop="auth, auth-int", nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"'
    header = f"Negotiate, Digest {fields}, algorithm=SHA-256, Digest {fields}, algorithm=MD5"
    answer = Digest.asked_by(header).answer("Mufasa", "Circle of Life", "GET", "/dir/index.html")
    assert 'response="753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"' in answer
    assert Digest.asked_by(f'{header}, Basic realm="x"') is None
