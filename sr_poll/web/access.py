"""Who may see the page and press its buttons, and the file that holds its token."""

import codecs
import hmac
import ipaddress
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from flask import Response, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from sr_poll.errors import ConfigError, StateError
from sr_poll.system import places

TOKEN = re.compile(rb"[\w.~+/-]{16,1000}=*")
MAKE_TOKEN = "(umask 077; openssl rand -hex 24 > FILE)"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def own_token_file() -> Path:
    return places.state_root() / "web.token"


def own_token() -> str:
    """Made on first use. It is kept, so that a restart logs nobody out."""
    path = own_token_file()
    if not os.path.lexists(path):
        _make(path)
    token, facts = _read(path, "remove it, and a new one is made")
    if facts.st_mode & 0o066 or facts.st_uid != os.geteuid():
        raise ConfigError(f"other users may know the token in {path}; remove it, and a new one is made")
    return token


def given_token(path: Path) -> str:
    """Its group may read it, as a Prometheus server has to."""
    token, facts = _read(path, f"make one: {MAKE_TOKEN}")
    if facts.st_mode & 0o006:
        raise ConfigError(f"every user can read or write the token file; run: chmod 600 {path}")
    return token


def _make(path: Path) -> None:
    """The file appears private and whole, and pages that start together all get the first one."""
    try:
        places.make_private_dir(path.parent)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
            print(secrets.token_hex(24), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise StateError(f"cannot make the token file {path}: {error.strerror}; give one with --token-file") from error


def _read(path: Path, advice: str) -> tuple[str, os.stat_result]:
    try:
        with path.open("rb") as file:
            token, facts = file.read(1024).removeprefix(codecs.BOM_UTF8).strip(), os.fstat(file.fileno())
    except OSError as error:
        raise ConfigError(f"cannot read the token file {path}: {error.strerror}") from error
    if not TOKEN.fullmatch(token):
        raise ConfigError(f"{path} must hold one word of 16 to 1000 letters and digits; {advice}")
    return token.decode(), facts


def is_loopback(host: str) -> bool:
    """Without asking DNS, which is what a rebinding site controls."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_monitoring() -> bool:
    return request.path in ("/metrics", "/healthz")


def admit(token: str | None, open_monitoring: bool) -> None:
    """Raises unless the request may go on."""
    if open_monitoring and is_monitoring() and request.method in ("GET", "HEAD") and is_loopback(_host_name()):
        return
    if token:
        # Any name will do: a browser sends the token only to the name that it was typed for.
        _check_token(token)
    elif not is_loopback(_host_name()):
        raise Forbidden("This page answers only to localhost. To reach it by another name, start it with a token.")
    if request.method not in ("GET", "HEAD") and not _comes_from_this_page():
        raise Forbidden("An action must come from this page.")


def with_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _host_name() -> str:
    try:
        return urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        return ""


def _check_token(token: str) -> None:
    given = request.authorization and (request.authorization.token or request.authorization.password)
    if not hmac.compare_digest((given or "").encode(), token.encode()):
        challenge = WWWAuthenticate("basic", {"realm": "sr_poll"})
        text = "Open the address that `sr_poll web` printed, or give its token as the password, with any user name."
        raise Unauthorized(text, www_authenticate=challenge)


def _comes_from_this_page() -> bool:
    # Browsers send Sec-Fetch-Site only to loopback and over TLS, and Origin with every POST.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    return request.origin in (f"http://{request.host}", f"https://{request.host}")
