"""Who may see the page and press its buttons."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from flask import Response, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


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
