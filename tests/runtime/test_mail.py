import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import LoginRefused, RemoteError, Unreachable, Untrusted
from sr_poll.runtime.mail import send
from tests.rig.mail import MailServer

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
OPS = "ops@example.org"


def credentials(tmp_path, line=""):
    (tmp_path / "credentials.conf").write_text(line)
    (tmp_path / "credentials.conf").chmod(0o600)
    return Credentials(tmp_path / "credentials.conf")


def check_password(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == b"s3cret", handled=False)


@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_a_password_goes_only_to_a_verified_server(tmp_path, scheme):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    tls = {"tls_context": context} if scheme == "smtp" else {"ssl_context": context, "auth_require_tls": False}
    with MailServer(authenticator=check_password, auth_required=True, **tls) as server:

        def attempt(password, **settings):
            known = credentials(tmp_path, f"{scheme}://alerts:{password}@127.0.0.1:{server.port}")
            send(Settings(smtp=f"{scheme}://alerts@127.0.0.1:{server.port}", **settings), known, OPS, "hello", "café")

        with pytest.raises(Untrusted, match="ca_file"):
            attempt("s3cret")
        with pytest.raises(LoginRefused):
            attempt("wrong", ca_file=ca_file)
        attempt("s3cret", ca_file=ca_file)
    assert [mail.get_content().strip() for mail in server.mails] == ["café"]


@pytest.mark.parametrize("has_certificate", [True, False], ids=["it insists", "its TLS is broken"])
def test_a_relay_with_starttls_and_no_login(tmp_path, has_certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if has_certificate:
        trustme.CA().issue_cert("relay.invalid").configure_cert(context)
    with MailServer(tls_context=context, require_starttls=has_certificate) as server:
        send(Settings(smtp=server.url), credentials(tmp_path), OPS, "hello", "")
    assert server.recipients == [OPS]


def test_a_password_is_never_sent_in_the_clear(tmp_path):
    with MailServer(authenticator=check_password, auth_require_tls=False) as server:
        known = credentials(tmp_path, f"smtp://alerts:s3cret@127.0.0.1:{server.port}")
        with pytest.raises(RemoteError, match="STARTTLS"):
            send(Settings(smtp=server.url), known, OPS, "hello", "")


@pytest.mark.parametrize(
    "subject", ["a\r\nBcc: x@example.org", "=?utf-8?q?a=0D=0ABcc:_x@example.org?=", "\udce9\u2028"]
)
def test_a_file_name_cannot_add_a_header(tmp_path, subject):
    with MailServer() as server:
        send(Settings(smtp=server.url), credentials(tmp_path), OPS, subject, f"{subject}\n.\n{'x' * 5000}")
    assert (server.recipients, server.mails[0]["Bcc"]) == ([OPS], None)
    assert "x" * 5000 in server.mails[0].get_content()


def test_a_server_that_trickles_meets_the_deadline(tmp_path):
    def trickle():
        with listener.accept()[0] as connection, suppress(OSError):
            while connection.send(b"220-wait\r\n"):
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(Unreachable):
        threading.Thread(target=trickle, daemon=True).start()
        settings = Settings(smtp=f"smtp://127.0.0.1:{listener.getsockname()[1]}", timeout=0.3)
        send(settings, credentials(tmp_path), OPS, "hello", "")
