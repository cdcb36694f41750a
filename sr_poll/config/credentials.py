"""credentials.conf: completing a URL with its port, password and ways of logging in."""

import logging
import os
import re
import threading
from pathlib import Path
from typing import Any

from sr_poll.config import places
from sr_poll.config.credential_lines import Login, Secret, read_logins
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.lines import read_text, refuse
from sr_poll.config.urls import WEB, Url, split_url, without_password
from sr_poll.errors import ConfigError

__all__ = ["Credentials", "without_password"]

log = logging.getLogger(__name__)

_AMQP = ("amqp", "amqps")
DEFAULT_PORTS = {
    "ftp": 21, "ftps": 21, "sftp": 22, "http": 80, "https": 443, "amqp": 5672, "amqps": 5671,
    "mqtt": 1883, "mqtts": 8883, "smtp": 25, "smtps": 465,
}  # fmt: skip
_IMPLICIT_FTPS_PORT = 990


class Credentials:
    """Follows the file, and the files of secrets, as they change. A broken edit leaves the last good content in use."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path) if path else places.config_root() / "credentials.conf"
        self._lock = threading.Lock()
        self._text: str | None = None
        self._by_server: dict[tuple[str, str], list[Login]] | None = None
        self._problem = ""
        self._last_secrets: dict[str, str] = {}

    def check(self) -> None:
        """Raise ConfigError if the file, as it is now, has a bad line."""
        read_logins(self._read(), str(self.path))

    def endpoint(self, url: str) -> Endpoint:
        """A URL that has no entry stands alone."""
        asked = _split(url)
        login = self._login(asked)
        known, options = (login.url, login.options) if login else (asked, {})
        fields: dict[str, Any] = {"user": _user(asked, known), "password": known.password}
        fields |= {name: self._revealed(value) for name, value in options.items()}
        if asked.password is not None:
            fields["password"] = asked.password
        port = asked.port or known.port
        if asked.scheme == "ftps" or fields.get("tls") or fields.get("implicit_ftps"):
            fields |= {"tls": True, "implicit_ftps": fields.get("implicit_ftps", port == _IMPLICIT_FTPS_PORT)}
        return Endpoint(asked.scheme, asked.host, port, path=asked.path, **fields)

    def server(self, url: str) -> Endpoint:
        """Only the user and the port are completed, so no secret has to be at hand."""
        asked = _split(url)
        login = self._login(asked)
        known = login.url if login else asked
        return Endpoint(asked.scheme, asked.host, asked.port or known.port, _user(asked, known))

    def _login(self, asked: Url) -> Login | None:
        if not asked.host:
            return None
        logins = self._current().get((asked.scheme, asked.host.lower()), ())
        fitting = [login for login in logins if _fits(login, asked)]
        return max(fitting, key=lambda login: _closeness(login, asked), default=None)

    def _read(self) -> str:
        return read_text(self.path) if os.path.lexists(self.path) else ""

    def _current(self) -> dict[tuple[str, str], list[Login]]:
        with self._lock:
            try:
                # Reading costs little more than a stat, and sees an edit that a coarse timestamp would hide.
                self._take(self._read())
            except ConfigError as error:
                if self._by_server is None:
                    raise
                if self._problem != str(error):
                    log.error("%s. The credentials read before stay in use", error)
                self._problem = str(error)
            return self._by_server or {}

    def _take(self, text: str) -> None:
        if text != self._text:
            by_server: dict[tuple[str, str], list[Login]] = {}
            for login in read_logins(text, str(self.path)):
                by_server.setdefault((login.url.scheme, login.url.host.lower()), []).append(login)
            self._text, self._by_server, self._problem = text, by_server, ""

    def _revealed(self, value: object) -> object:
        if isinstance(value, Secret):
            return self._from_variable(value) if value.kind == "env" else self._from_file(value)
        return tuple(map(self._revealed, value)) if isinstance(value, tuple) else value

    def _from_variable(self, secret: Secret) -> str:
        if not os.environ.get(secret.name):
            raise refuse(secret.origin, f"the environment variable {secret.name} is empty or not set; set it")
        return os.environ[secret.name]

    def _from_file(self, secret: Secret) -> str:
        """A file that is missing or empty for a moment, while it is replaced, gives what it held before."""
        try:
            content, problem = read_text(Path(secret.name)).strip("\n"), f"{secret.name} is empty"
        except ConfigError as error:
            content, problem = "", str(error)
        if content and "\n" not in content:
            self._last_secrets[secret.name] = content
        elif secret.name not in self._last_secrets:
            cause = f"{secret.name} has several lines" if content else problem
            raise refuse(secret.origin, f"{cause}; it must hold the secret alone")
        return self._last_secrets[secret.name]


def _split(url: str) -> Url:
    try:
        return split_url(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _user(asked: Url, known: Url) -> str | None:
    """Public Sarracenia pumps take `anonymous`. RabbitMQ's own `guest` works only on the broker's host."""
    is_a_far_broker = asked.scheme in _AMQP and not re.fullmatch(r"localhost|127[0-9.]+|::1", asked.host.lower())
    return asked.user or known.user or ("anonymous" if is_a_far_broker and known is asked else None)


def _own_port(login: Login) -> int | None:
    return _IMPLICIT_FTPS_PORT if login.options.get("implicit_ftps") else DEFAULT_PORTS.get(login.url.scheme)


def _fits(login: Login, asked: Url) -> bool:
    known = login.url
    return (
        asked.port in (None, known.port or _own_port(login))
        and asked.user in (None, known.user)
        and (asked.password is None or known.password in (None, asked.password))
        and (asked.scheme not in _AMQP or (asked.path[1:] or "/") == (known.path[1:] or "/"))
    )


def _closeness(login: Login, asked: Url) -> tuple[bool, int]:
    """The scheme's own port comes before one that completes the URL, and then the longest path that leads to it."""
    prefix = login.url.path.rstrip("/") + "/"
    leads_there = asked.scheme in (*WEB, "s3") and f"{asked.path}/".startswith(prefix)
    return asked.port is not None or login.url.port in (None, _own_port(login)), len(prefix) if leads_there else 0
