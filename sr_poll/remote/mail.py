"""Sending mail, and folding a burst of it into one digest."""

import contextlib
import logging
import smtplib
import socket
import ssl
import threading
from collections.abc import Iterable, Sequence
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import Protocol

from sr_poll.backoff import LOGIN, Backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import Error, LoginRefused, RemoteError, Unreachable, Untrusted

log = logging.getLogger(__name__)

MOST_IN_DIGEST = 100
RETRY = Backoff(1, 300)


def send(settings: Settings, credentials: Credentials, to: Sequence[str], subject: str, body: str) -> None:
    """Hand one mail to the `smtp` server within `timeout`, or raise RemoteError."""
    if not settings.smtp:
        raise RemoteError("cannot send mail: set `smtp`, as in smtps://alerts@mail.example.org")
    server = credentials.endpoint(settings.smtp)
    try:
        _deliver(server, settings, _compose(settings, server, [to] if isinstance(to, str) else to, subject, body))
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


def _compose(settings: Settings, server: Endpoint, to: Sequence[str], subject: str, body: str) -> EmailMessage:
    host = socket.gethostname()
    message = EmailMessage()
    message["From"] = _one_line(
        settings.mail_from or (server.user if "@" in str(server.user) else None) or f"sr_poll@{host}"
    )
    message["To"] = _one_line(", ".join(to))
    # The mail library decodes what looks like an encoded word, and one of those can hold a line break.
    message["Subject"] = _one_line(subject[:200]).replace("=?", "= ?")
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=host)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(body.encode(errors="backslashreplace").decode(), cte="quoted-printable")
    return message


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _deliver(server: Endpoint, settings: Settings, message: EmailMessage) -> None:
    implicit = server.scheme == "smtps"
    context = ssl.create_default_context() if implicit or server.password else None
    if context and settings.ca_file:
        context.load_verify_locations(settings.ca_file)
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
        for address, (code, _) in smtp.send_message(message).items():
            log.error("%s refused mail for %s (%d)", server.origin, address, code)
        with contextlib.suppress(OSError):  # the mail is taken
            smtp.quit()
    finally:
        deadline.cancel()
        smtp.close()


def _cut(smtp: smtplib.SMTP) -> None:
    """A socket's timeout is for each read, so a trickle would outlast it."""
    if connection := smtp.sock:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def digest(label: str, letters: Sequence[tuple[str, str]], count: int) -> tuple[str, str]:
    """One subject and body for `count` letters, of which these are the first."""
    if count == 1:
        return f"{label}: {letters[0][0]}", letters[0][1]
    parts = [f"== {subject}\n\n{body}" for subject, body in letters]
    if count > len(letters):
        parts.append(f"And {count - len(letters)} more, which are in the log.")
    return f"{label}: {letters[0][0]} (and {count - 1} more)", "\n\n".join(parts)


class WaitingMail(Protocol):
    """Where letters wait durably: `store.letters.Letters`."""

    def add(self, recipients: Iterable[str], subject: str, body: str) -> None: ...
    def waiting(self) -> list[tuple[str, int, int]]: ...
    def oldest(self, recipient: str, limit: int) -> list[tuple[str, str]]: ...
    def remove(self, recipient: str, newest: int) -> None: ...


class Mailer:
    """Sends letters from a thread of its own, and drops each only when the server has taken it.

    It waits `gather` seconds for the rest of a burst, and `quiet` seconds after sending.
    """

    def __init__(
        self,
        settings: Settings,
        credentials: Credentials,
        letters: WaitingMail,
        label: str,
        gather: float = 5,
        quiet: float = 60,
    ) -> None:
        self._settings, self._credentials, self._letters, self._label = settings, credentials, letters, label
        self._gather, self._quiet = gather, quiet
        self._posted, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="mail", daemon=True)
        if letters.waiting():
            self._posted.set()
        self._thread.start()

    def post(self, to: Iterable[str], subject: str, body: str) -> None:
        """Joins the caller's transaction, and never waits for the network."""
        self._letters.add(to, subject, body)
        self._posted.set()

    def close(self, patience: float = 10) -> None:
        """Try once to send what waits. What is left goes out after the next start."""
        self._closing.set()
        self._posted.set()
        self._thread.join(patience)

    def _serve(self) -> None:
        failures, closing = 0, False
        while not closing:
            self._posted.wait()
            closing = self._closing.wait(0 if failures else self._gather)
            if not closing:
                self._posted.clear()
            try:
                self._send_waiting()
                failures, pause = 0, self._quiet
            except Error as error:
                failures += 1
                pause = (LOGIN if isinstance(error, LoginRefused) else RETRY).delay(failures)
                log.warning("mail is kept for another try: %s", error, extra={"event": "mail_failed"})
                self._posted.set()
            if self._closing.wait(pause):
                self._posted.set()

    def _send_waiting(self) -> None:
        refusal = None
        for recipient, count, newest in self._letters.waiting():
            subject, body = digest(self._label, self._letters.oldest(recipient, min(count, MOST_IN_DIGEST)), count)
            try:
                send(self._settings, self._credentials, [recipient], subject, body)
            except Unreachable:
                raise
            except RemoteError as error:
                refusal = error  # one bad address must not hold up the others
            else:
                self._letters.remove(recipient, newest)
        if refusal:
            raise refusal
