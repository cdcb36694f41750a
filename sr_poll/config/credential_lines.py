"""The syntax of credentials.conf. Any word of it may be a secret, so no error repeats one."""

import contextlib
import os
import re
from dataclasses import dataclass, field
from typing import Any

from sr_poll.config import values, vocabulary
from sr_poll.config.lines import refuse, written_lines
from sr_poll.config.model import Origin
from sr_poll.config.urls import WEB, Url, split_url

_SWITCHES = {
    "passive": ("passive", True),
    "active": ("passive", False),
    "binary": ("binary", True),
    "ascii": ("binary", False),
    "tls": ("tls", True),
    "ssl": ("tls", True),
    "prot_p": ("tls", True),
    "implicit_ftps": ("implicit_ftps", True),
    "s3_default_credentials": ("s3_default_credentials", True),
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
_QUOTE_ADVICE = "quote a value that holds a blank or a comma, and write a blank in the URL as %20"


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


def read_logins(text: str, file: str) -> list[Login]:
    logins = []
    for line, origin in written_lines(text, file):
        try:
            logins.append(_login(line, origin))
        except ValueError as error:
            raise refuse(origin, str(error)) from None
    return logins


def _login(line: str, origin: Origin) -> Login:
    first = _URL.match(line)
    assert first  # the line starts with a word
    url = split_url(first[2] or first[3].rstrip(","), strict=True)
    if not url.host and url.scheme not in ("file", "local"):
        raise ValueError("the URL names no host; write it as scheme://user:password@host/")
    options: dict[str, Any] = {}
    if url.scheme == "s3" and url.user and url.password:
        options = {"s3_access_key": url.user, "s3_secret_key": url.password}
        url = url._replace(user=None, password=None)
    position = first.end()
    while position < len(line):
        found = _OPTION.match(line, position)
        if not found:
            raise ValueError(f"the option at column {position + 2} cannot be read; {_QUOTE_ADVICE}")
        if found[1]:
            _add_option(options, found, origin)
        position = found.end()
    if bool(options.get("s3_access_key")) != bool(options.get("s3_secret_key")):
        raise ValueError("s3_access_key and s3_secret_key go together; give both or neither")
    return Login(url, options)


def _add_option(options: dict[str, Any], found: re.Match[str], origin: Origin) -> None:
    written, value = found[1].lower().replace("-", "_"), found[3] or found[4]
    name = _SYNONYMS.get(written, written)
    if name in _WITHOUT_BEARING:
        return
    if name not in OPTIONS:
        guess = vocabulary.closest(name, OPTIONS)
        advice = f"did you mean '{guess}'?" if guess else _QUOTE_ADVICE
        raise ValueError(f"the option at column {found.start(1) + 1} is unknown; {advice}")
    if name in _SWITCHES:
        if value and value.lower() not in values.BOOLEANS:
            raise ValueError(f"{name} is a switch; write it with no value")
        switch, meaning = _SWITCHES[name]
        options[switch] = meaning == values.boolean(value or "on")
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


def _header(text: str, origin: Origin) -> tuple[str, str | Secret]:
    found = re.fullmatch(r"([A-Za-z0-9_.-]+):\s*(\S.*)", text)
    if not found:
        raise ValueError("header needs a name and a value; write header=Name:value, in quotes if it holds a blank")
    return found[1], _text_or_secret(found[2], origin)


def _host(text: str) -> str:
    with contextlib.suppress(ValueError):
        url = split_url(text if "://" in text else f"any://{text}", strict=True)
        if url.host and "*" not in url.host and url.path in ("", "/"):
            return text
    raise ValueError("for needs one host, with no path; write for=data.example or for=data.example:8443")


def _text_or_secret(text: str, origin: Origin) -> str | Secret:
    kind, _, name = text.partition(":")
    if kind not in ("env", "file") or not name:
        return text
    return Secret(kind, _path(name, origin) if kind == "file" else name, origin)


def _path(text: str, origin: Origin) -> str:
    """A relative path starts beside credentials.conf, which serves programs started from anywhere."""
    return os.path.join(os.path.dirname(origin.file), os.path.expanduser(os.path.expandvars(text)))
