"""Handing one mail to the `smtp` server."""

import contextlib
import smtplib
import socket
import ssl
import threading
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from sr_poll.config.credentials import Credentials
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import LoginRefused, RemoteError, Unreachable, Untrusted
from sr_poll.system.tls import client_context


class _NoTls(Exception):
    """The server offered STARTTLS, and it did not work."""


def send(settings: Settings, credentials: Credentials, to: str, subject: str, body: str) -> None:
    """Hand one mail to the `smtp` server within `timeout`, or raise RemoteError.

    It has one recipient, since a server may take a mail for some of several and put off the others.
    """
    if not settings.smtp:
        raise RemoteError("cannot send mail: set `smtp`, as in smtps://alerts@mail.example.org")
    server = credentials.endpoint(settings.smtp)
    try:
        message = _compose(settings, server, to, subject, body)
        try:
            _deliver(server, settings, message, may_start_tls=True)
        except _NoTls:
            _deliver(server, settings, message, may_start_tls=False)
    except smtplib.SMTPAuthenticationError as error:
        raise LoginRefused(f"{server.origin} refused the login ({error.smtp_code}): see credentials.conf") from None
    except ssl.SSLCertVerificationError as error:
        raise Untrusted(f"{server.origin}: {error.verify_message}. Name its authority in `ca_file`") from error
    except (smtplib.SMTPRecipientsRefused, smtplib.SMTPResponseException, smtplib.SMTPNotSupportedError) as error:
        raise RemoteError(f"{server.origin} did not take the mail: {error}") from error
    except OSError as error:
        raise Unreachable(f"cannot send mail through {server.origin}: {error}") from error
    except UnicodeError:
        raise RemoteError(f"{server.origin}: the user, password and addresses must be ASCII") from None


def _compose(settings: Settings, server: Endpoint, to: str, subject: str, body: str) -> EmailMessage:
    host = socket.gethostname()
    message = EmailMessage()
    message["From"] = _one_line(
        settings.mail_from or (server.user if "@" in str(server.user) else None) or f"sr_poll@{host}"
    )
    message["To"] = _one_line(to)
    # The mail library decodes what looks like an encoded word, and one of those can hold a line break.
    message["Subject"] = _one_line(subject[:200]).replace("=?", "= ?")
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=host)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(body.encode(errors="backslashreplace").decode(), cte="quoted-printable")
    return message


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _deliver(server: Endpoint, settings: Settings, message: EmailMessage, *, may_start_tls: bool) -> None:
    implicit = server.scheme == "smtps"
    context = client_context(settings.ca_file, legacy=server.legacy_crypto) if implicit or server.password else None
    me = socket.gethostname()  # smtplib would ask DNS, with no deadline
    smtp = smtplib.SMTP_SSL(local_hostname=me, context=context) if implicit else smtplib.SMTP(local_hostname=me)
    smtp.timeout = settings.timeout
    smtp._host = server.host  # type: ignore[attr-defined]  # the name to verify, which connect() does not set
    deadline = threading.Timer(settings.timeout, _cut, [smtp])
    deadline.daemon = True
    deadline.start()
    try:
        smtp.connect(server.host, server.port or 0)
        if server.password:
            if not implicit:
                smtp.starttls(context=context)
            smtp.login(server.user or "", server.password)
        elif may_start_tls and not implicit:
            _start_tls_if_offered(smtp)
        smtp.send_message(message)
        with contextlib.suppress(OSError):  # the mail is taken
            smtp.quit()
    finally:
        deadline.cancel()
        smtp.close()


def _start_tls_if_offered(smtp: smtplib.SMTP) -> None:
    """Unverified, as between mail servers: most relays sign their own certificate, and no password is at stake."""
    smtp.ehlo_or_helo_if_needed()
    if smtp.has_extn("starttls"):
        try:
            smtp.starttls(context=client_context(None, verify=False))
        except OSError as error:
            raise _NoTls from error


def _cut(smtp: smtplib.SMTP) -> None:
    """A socket's timeout is for each read, so a trickle would outlast it."""
    if connection := smtp.sock:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
