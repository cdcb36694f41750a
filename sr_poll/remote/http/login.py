"""What a web account sends to prove itself: each origin's own secrets, OAuth2 tokens and cookies."""

import base64
import email.message
import http.cookiejar
import json
import math
import threading
import time
import types
import urllib.request
from typing import Any
from urllib.parse import quote_plus, urlencode

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Unreachable
from sr_poll.model import to_bytes
from sr_poll.remote.http.client import Response, WebAddress, WebClient, WebOrigin

MOST_COOKIES = 300
REFUSAL_LASTS = 5.0  # long enough for the host to hear of it, and to start backing off


def has_secrets(endpoint: Endpoint) -> bool:
    return bool(endpoint.password or endpoint.bearer_token or endpoint.headers or endpoint.oauth_token_url)


class WebLogin:
    """Shared by the connections of one account."""

    def __init__(self) -> None:
        self.turn = threading.Lock()  # held while secrets that have not worked yet are being tried
        self.proven: dict[WebOrigin, Endpoint] = {}
        self.last_success: WebAddress | None = None
        self._refusal: tuple[Endpoint, float, str] | None = None
        self._cookies = http.cookiejar.CookieJar()
        self._has_cookies = False
        self._token_lock = threading.Lock()
        self._tokens: dict[WebOrigin, tuple[Endpoint, str, float]] = {}

    def headers(self, address: WebAddress, endpoint: Endpoint, client: WebClient) -> dict[str, str]:
        headers = dict(endpoint.headers)
        if endpoint.oauth_token_url:
            headers["Authorization"] = f"Bearer {self._token(address.origin, endpoint, client)}"
        elif endpoint.bearer_token:
            headers["Authorization"] = f"Bearer {endpoint.bearer_token}"
        elif endpoint.password is not None:
            headers["Authorization"] = _basic(endpoint.user or "", endpoint.password)
        if self._has_cookies:
            request = urllib.request.Request(address.url)
            self._cookies.add_cookie_header(request)
            if cookie := request.get_header("Cookie"):
                headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookie)))
        return headers

    def keep_cookies(self, address: WebAddress, response: Response) -> None:
        if "Set-Cookie" not in response.headers:
            return
        message = email.message.Message()
        for cookie in response.headers.getlist("Set-Cookie"):
            message["Set-Cookie"] = cookie
        if len(self._cookies) > MOST_COOKIES:
            self._cookies.clear()
        reply: Any = types.SimpleNamespace(info=lambda: message)
        self._cookies.extract_cookies(reply, urllib.request.Request(address.url))
        self._has_cookies = True

    def drop_token(self, origin: WebOrigin, authorization: str | None) -> None:
        """Unless another connection has replaced it already."""
        with self._token_lock:
            if origin in self._tokens and authorization == f"Bearer {self._tokens[origin][1]}":
                del self._tokens[origin]

    def refused(self, origin: WebOrigin, endpoint: Endpoint, text: str) -> LoginRefused:
        self.proven.pop(origin, None)
        self._refusal = (endpoint, time.monotonic() + REFUSAL_LASTS, text)
        return LoginRefused(text)

    def check_not_refused(self, endpoint: Endpoint) -> None:
        if (refusal := self._refusal) and refusal[0] == endpoint and time.monotonic() < refusal[1]:
            raise LoginRefused(refusal[2])

    def _token(self, origin: WebOrigin, endpoint: Endpoint, client: WebClient) -> str:
        with self._token_lock:
            owner, token, renew_at = self._tokens.get(origin, (None, "", 0.0))
            if owner != endpoint or time.monotonic() >= renew_at:
                self.check_not_refused(endpoint)
                token, lifetime = self._ask_for_token(origin, endpoint, client)
                self._tokens[origin] = (endpoint, token, time.monotonic() + max(lifetime * 0.9, lifetime - 60))
            return token

    def _ask_for_token(self, origin: WebOrigin, endpoint: Endpoint, client: WebClient) -> tuple[str, float]:
        """The client credentials grant, RFC 6749 section 4.4."""
        address = WebAddress.parse(endpoint.oauth_token_url or "")
        issuer = Endpoint(
            address.origin.scheme, address.origin.host, address.origin.port, proxy=endpoint.proxy,
            client_cert=endpoint.client_cert, client_key=endpoint.client_key, passphrase=endpoint.passphrase,
        )  # fmt: skip
        name, secret = endpoint.oauth_client_id or "", endpoint.oauth_client_secret or ""
        form = {"grant_type": "client_credentials"} | ({"scope": endpoint.oauth_scope} if endpoint.oauth_scope else {})
        headers = {
            "Authorization": _basic(quote_plus(name), quote_plus(secret)),
            "Content-Type": "application/x-www-form-urlencoded",
            "Accept": "application/json",
        }
        response = client.send("POST", address, issuer, headers, urlencode(form).encode())
        fields = _json_object(client.head_of(response))
        token, lifetime = fields.get("access_token"), str(fields.get("expires_in"))
        if response.status == 200 and isinstance(token, str):
            return token, int(lifetime) if lifetime.isdecimal() and len(lifetime) < 12 else math.inf
        words = str(fields.get("error", ""))[:100]
        text = f"{address} gave no token: {response.status} {response.reason} {words.replace(secret or '***', '***')}"
        if response.status in (400, 401, 403):
            raise self.refused(origin, endpoint, text.strip())
        raise Unreachable(text.strip())


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(to_bytes(f"{user}:{password}")).decode()


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
