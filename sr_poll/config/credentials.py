"""credentials.conf: its syntax, and completing a URL with its port, password and options. Any word may be a secret."""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sr_poll.config import values, vocabulary
from sr_poll.config.dialects import SR3
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.lines import read_text, refuse, written_lines
from sr_poll.config.model import Origin
from sr_poll.config.urls import WEB, Url, split_url, without_password
from sr_poll.errors import ConfigError
from sr_poll.system import places

log = logging.getLogger(__name__)

_SWITCHES = {
    "passive": ("passive", True),
    "active": ("passive", False),
    "binary": ("binary", True),
    "ascii": ("binary", False),
    "tls": ("tls", True),
    "ssl": ("tls", True),
    "prot_p": ("tls", True),
    "prot_c": ("prot_c", True),
    "implicit_ftps": ("implicit_ftps", True),
    "legacy_crypto": ("legacy_crypto", True),
    "system_ssh": ("system_ssh", True),
    "s3_default_credentials": ("s3_default_credentials", True),
    "s3_requester_pays": ("s3_requester_pays", True),
}
_PATHS = ("ssh_keyfile", "client_cert", "client_key")
_URLS = ("oauth_token_url", "s3_endpoint")
_TEXTS = (
    "password", "passphrase", "bearer_token", "oauth_client_id", "oauth_client_secret", "oauth_scope", "proxy",
    "s3_region", "s3_access_key", "s3_secret_key", "s3_session_token", "login_method",
)  # fmt: skip
_SYNONYMS = {"bt": "bearer_token", "s3_access_key_id": "s3_access_key", "s3_secret_access_key": "s3_secret_key"}
_WITHOUT_BEARING = ("sftp_compat_mode", "azure_storage_credentials", "s3_anonymous")
OPTIONS = (*_SWITCHES, *_PATHS, *_URLS, *_TEXTS, "header", "for")
_URL = re.compile(r"""(["'])(\S+)\1(?!\S)|(\S+)""")
_OPTION = re.compile(r"""[\s,]*(?:#.*|$|([\w-]+)(?:\s*=\s*(?:(["'])(.*?)\2|(?!["'])([^\s,]+)))?(?![^\s,]))""")
_JOINED_TO_THE_URL = re.compile(r",([\w-]+)(?=(?:[=,][^@]*)?$)")  # an @ further on shows that it is in the password
_HOST = re.compile(r"[\w.:%-]+")
_CURLY_QUOTES = tuple("\u201c\u201d\u2018\u2019")
_QUOTE_ADVICE = "quote a value that holds a blank or a comma, and write a blank in the URL as %20"
__all__ = ["Credentials", "without_password"]
_AMQP = ("amqp", "amqps")
DEFAULT_PORTS = {
    "ftp": 21, "ftps": 21, "sftp": 22, "http": 80, "https": 443, "amqp": 5672, "amqps": 5671,
    "mqtt": 1883, "mqtts": 8883, "smtp": 25, "smtps": 465,
}  # fmt: skip
_IMPLICIT_FTPS_PORT = 990


@dataclass(frozen=True)
class Secret:
    """Where a secret is kept: `env:NAME` or `file:PATH`."""

    kind: str
    name: str
    origin: Origin


@dataclass(frozen=True)
class Login:
    url: Url = field(repr=False)
    options: dict[str, Any] = field(repr=False)  # by the name of Endpoint's field


ByServer = dict[tuple[str, str], list[Login]]


def read_logins(text: str, file: str) -> list[Login]:
    logins = []
    for line, origin in written_lines(text, file):
        try:
            logins.append(_login(line, origin))
        except ValueError as error:
            raise refuse(origin, str(error)) from None
    return logins


def read_sr3_logins(text: str, file: str) -> tuple[list[Login], list[str]]:
    """With the problems. As in sr3, a bad line or an unknown option spoils nothing else."""
    logins, problems = [], list[str]()
    for line, origin in written_lines(text, file):
        try:
            logins.append(login := _login(line, origin, problems))
            if isinstance(token := login.options.get("s3_session_token"), str):
                login.options["s3_session_token"] = unquote(token)
        except ValueError as error:
            problems.append(f"{refuse(origin, str(error))}; the line is ignored")
    return logins, problems


def _login(line: str, origin: Origin, tolerated: list[str] | None = None) -> Login:
    first = _URL.match(line)
    assert first  # the line starts with a word
    joined = (each for each in _JOINED_TO_THE_URL.finditer(first[3] or "") if _option_name(each) in OPTIONS)
    position = next((each.start() for each in joined), first.end())
    url = split_url(first[2] or line[:position].rstrip(","), strict=True)
    if not url.host and url.scheme not in ("file", "local"):
        raise ValueError("the URL names no host; write it as scheme://user:password@host/")
    if "," in url.host:
        raise ValueError("the host has a comma; give each host a line, and put a blank before the options")
    options: dict[str, Any] = {}
    if url.scheme == "s3" and url.user and url.password:
        options = {"s3_access_key": url.user, "s3_secret_key": url.password}
        url = url._replace(user=None, password=None)
    while position < len(line):
        found = _OPTION.match(line, position)
        if not found:
            raise ValueError(f"the option at column {position + 2} cannot be read; {_QUOTE_ADVICE}")
        if found[1] and tolerated is not None and _option_name(found) not in (*OPTIONS, *_WITHOUT_BEARING):
            tolerated.append(f"{origin}: the option at column {found.start(1) + 1} is unknown, and is ignored")
        elif found[1]:
            _add_option(options, found, origin)
        position = found.end()
    if bool(options.get("s3_access_key")) != bool(options.get("s3_secret_key")):
        raise ValueError("s3_access_key and s3_secret_key go together; give both or neither")
    return Login(url, options)


def _option_name(found: re.Match[str]) -> str:
    written = found[1].lower().replace("-", "_")
    return _SYNONYMS.get(written, written)


def _add_option(options: dict[str, Any], found: re.Match[str], origin: Origin) -> None:
    name, value = _option_name(found), found[3] or found[4]
    if name in _WITHOUT_BEARING:
        return
    if name not in OPTIONS:
        raise ValueError(f"the option at column {found.start(1) + 1} is unknown; {_advice_for_unknown(name)}")
    if (found[4] or "").startswith(_CURLY_QUOTES):
        raise ValueError(f'the value of {name} starts with a curly quote; put the whole value between two "')
    if name in _SWITCHES:
        if value and value.lower() not in values.BOOLEANS:
            raise ValueError(f"{name} is a switch; write it with no value")
        _set_switch(options, name, values.boolean(value or "on"))
    elif not value:
        raise ValueError(f"{name} needs a value; write {name}=VALUE")
    elif name == "header":
        options["headers"] = (*options.get("headers", ()), _header(value, origin))
    elif name == "for":
        options["lent_to"] = (*options.get("lent_to", ()), _host(value))
    elif name in _PATHS:
        options[name] = _path(value, origin)
    elif name in _URLS and not value.lower().startswith(tuple(f"{scheme}://" for scheme in WEB)):
        raise ValueError(f"{name} is not a web address; start it with https://")
    else:
        options[name] = _text_or_secret(value, origin)


def _advice_for_unknown(name: str) -> str:
    if name in values.BOOLEANS:
        return "write a switch alone to turn it on, and leave it out to turn it off"
    guess = vocabulary.closest(name, OPTIONS)
    return f"did you mean '{guess}'?" if guess else _QUOTE_ADVICE


def _set_switch(options: dict[str, Any], name: str, is_on: bool) -> None:
    """Any word for TLS turns it on and none turns it off, or `tls,prot_p=off` would send the password in the clear."""
    switch, meaning = _SWITCHES[name]
    if switch != "tls":
        options[switch] = meaning == is_on
    if is_on and switch in ("tls", "prot_c"):
        options["tls"] = True


def _header(text: str, origin: Origin) -> tuple[str, str | Secret]:
    found = re.fullmatch(r"([A-Za-z0-9_.-]+):\s*(\S.*)", text)
    if not found:
        raise ValueError("header needs a name and a value; write header=Name:value, in quotes if it holds a blank")
    return found[1], _text_or_secret(found[2], origin)


def _host(text: str) -> str:
    with contextlib.suppress(ValueError):
        url = split_url(text if "://" in text else f"any://{text}", strict=True)
        if _HOST.fullmatch(url.host) and url.path in ("", "/"):
            return text
    raise ValueError("for needs one host, with no path; write for=data.example,for=other.example:8443")


def _text_or_secret(text: str, origin: Origin) -> str | Secret:
    kind, _, name = text.partition(":")
    if kind not in ("env", "file") or not name:
        return text
    return Secret(kind, _path(name, origin) if kind == "file" else name, origin)


def _path(text: str, origin: Origin) -> str:
    """A relative path starts beside credentials.conf, which serves programs started from anywhere."""
    return os.path.join(os.path.dirname(origin.file), os.path.expanduser(os.path.expandvars(text)))


class Credentials:
    """Follows the file, and the files of secrets, as they change. A broken edit leaves the last good content in use.

    sr3's file serves the URLs for which ours has no line.
    """

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path) if path else places.config_root() / "credentials.conf"
        self.sr3_path = None if path else SR3.root / self.path.name
        self._lock = threading.Lock()
        self._sr3_text, self._sr3_by_server = "", _by_server(())
        self._text: str | None = None
        self._by_server: ByServer | None = None
        self._problem = ""
        self._last_secrets: dict[str, str] = {}
        self._tokens: dict[tuple[str, str, int | None], str] = {}

    def set_token(self, url: str, bearer_token: str) -> None:
        """One that a plugin has fetched. It is kept in memory, and serves only that server."""
        self._tokens[_server_of(_split(url))] = bearer_token

    def check(self) -> None:
        """Raise ConfigError if the file, as it is now, has a bad line."""
        read_logins(_read(self.path), str(self.path))

    def sr3_problems(self) -> list[str]:
        try:
            return read_sr3_logins(_read(self.sr3_path), str(self.sr3_path))[1]
        except ConfigError as error:
            return [str(error)]

    def hides_sr3s(self, url: str) -> bool:
        """Whether each file has a login for it, and they differ."""
        ours, theirs = (_closest(logins, _split(url)) for logins in (self._current(), self._sr3s()))
        return bool(ours and theirs and (ours.url.password, ours.options) != (theirs.url.password, theirs.options))

    def endpoint(self, url: str) -> Endpoint:
        """A URL that has no entry stands alone."""
        asked = _split(url)
        login = self._login(asked)
        known, options = (login.url, login.options) if login else (asked, {})
        fields: dict[str, Any] = {"user": _user(asked, known), "password": known.password}
        fields |= {name: self._revealed(value) for name, value in options.items()}
        if asked.password is not None:
            fields["password"] = asked.password
        if token := self._tokens.get(_server_of(asked)):
            fields["bearer_token"] = token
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
        return _closest(self._current(), asked) or _closest(self._sr3s(), asked)

    def _sr3s(self) -> ByServer:
        with self._lock:
            with contextlib.suppress(ConfigError):
                if (text := _read(self.sr3_path)) != self._sr3_text:
                    self._sr3_text, self._sr3_by_server = text, _by_server(read_sr3_logins(text, str(self.sr3_path))[0])
            return self._sr3_by_server

    def _current(self) -> ByServer:
        with self._lock:
            try:
                # Reading costs little more than a stat, and sees an edit that a coarse timestamp would hide.
                self._take(_read(self.path))
            except ConfigError as error:
                if self._by_server is None:
                    raise
                if self._problem != str(error):
                    log.error("%s. The credentials read before stay in use", error)
                self._problem = str(error)
            return self._by_server or {}

    def _take(self, text: str) -> None:
        if text != self._text:
            self._text, self._by_server, self._problem = text, _by_server(read_logins(text, str(self.path))), ""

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


def _read(path: Path | None) -> str:
    return read_text(path) if path and os.path.lexists(path) else ""


def _by_server(logins: Iterable[Login]) -> ByServer:
    found: ByServer = {}
    for login in logins:
        found.setdefault((login.url.scheme, login.url.host.lower()), []).append(login)
    return found


def _closest(logins: ByServer, asked: Url) -> Login | None:
    fitting = [login for login in logins.get((asked.scheme, asked.host.lower()), ()) if _fits(login, asked)]
    return max(fitting, key=lambda login: _closeness(login, asked), default=None)


def _split(url: str) -> Url:
    try:
        return split_url(url)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _server_of(url: Url) -> tuple[str, str, int | None]:
    return url.scheme, url.host.lower(), url.port or DEFAULT_PORTS.get(url.scheme)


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
