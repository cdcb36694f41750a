"""What a web account sends to prove itself: each origin's own secrets, OAuth2 tokens and cookies."""

import asyncio
import base64
import json
import math
import time
import types
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_plus, urlencode

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Unreachable
from sr_poll.model import to_bytes
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.digest import Digest
from sr_poll.remote.http.host import Job
from sr_poll.remote.http.loop import aside
from sr_poll.remote.http.response import Response
from sr_poll.remote.scheduler import PROOF_LASTS

if TYPE_CHECKING:  # slow to import, and few servers set cookies
    from http.cookiejar import CookieJar
    from urllib.request import Request

MOST_COOKIES = 300
REFUSAL_LASTS = 5.0  # long enough for the host to hear of it, and to start backing off


def has_secrets(endpoint: Endpoint) -> bool:
    return bool(endpoint.password or endpoint.bearer_token or endpoint.headers or endpoint.oauth_token_url)


def secret_headers(endpoint: Endpoint, token: str | None) -> dict[str, str]:
    """`token` is the one that its `oauth_token_url` gave."""
    headers = dict(endpoint.headers)
    if token := token or endpoint.bearer_token:
        headers["Authorization"] = f"Bearer {token}"
    elif endpoint.password is not None:
        headers["Authorization"] = _basic(endpoint.user or "", endpoint.password)
    return headers


class WebLogin:
    """Shared by the requests of one account, on the loop."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()  # held while secrets that have not worked lately are being tried
        self.last_success: WebAddress | None = None
        self._accepted: dict[WebOrigin, tuple[Endpoint, float]] = {}
        self._refusal: tuple[Endpoint, float, str] | None = None
        self._cookies: CookieJar | None = None
        self._token_lock = asyncio.Lock()
        self._tokens: dict[WebOrigin, tuple[Endpoint, str, float]] = {}
        self._digests: dict[WebOrigin, Digest | None] = {}

    async def headers(self, method: str, address: WebAddress, endpoint: Endpoint, job: Job) -> dict[str, str]:
        token = await self._token(address.origin, endpoint, job) if endpoint.oauth_token_url else None
        headers = secret_headers(endpoint, token)
        if self._digests and _uses_password(endpoint) and (digest := self._digests.get(address.origin)):
            headers["Authorization"] = digest.answer(
                endpoint.user or "", endpoint.password or "", method, address.target
            )
        if self._cookies:
            self._cookies.add_cookie_header(request := _cookie_request(address))
            if cookie := request.get_header("Cookie"):
                headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookie)))
        return headers

    def keep_cookies(self, address: WebAddress, response: Response) -> None:
        if not response.cookies:
            return
        from email.message import Message
        from http.cookiejar import CookieJar

        message = Message()
        for cookie in response.cookies:
            message["Set-Cookie"] = cookie
        if self._cookies is None or len(self._cookies) > MOST_COOKIES:
            self._cookies = CookieJar()
        reply: Any = types.SimpleNamespace(info=lambda: message)
        self._cookies.extract_cookies(reply, _cookie_request(address))

    def renew(self, origin: WebOrigin, endpoint: Endpoint, sent: str | None, refusal: Response) -> bool:
        """After a 401 to the authorization `sent`. Whether another one is worth a try."""
        if _uses_password(endpoint):
            digest = self._digests[origin] = Digest.asked_by(refusal.headers.get("www-authenticate", ""))
            return bool(digest) or (sent or "").startswith("Digest")
        if origin in self._tokens and sent == f"Bearer {self._tokens[origin][1]}":  # or another request has replaced it
            del self._tokens[origin]
        return bool(endpoint.oauth_token_url)

    def note_accepted(self, origin: WebOrigin, endpoint: Endpoint) -> None:
        self._accepted[origin] = endpoint, time.monotonic() + PROOF_LASTS

    def is_proven(self, origin: WebOrigin, endpoint: Endpoint) -> bool:
        accepted, until = self._accepted.get(origin, (None, 0.0))
        return (accepted is endpoint or accepted == endpoint) and time.monotonic() < until

    def refused(self, origin: WebOrigin, endpoint: Endpoint, text: str) -> LoginRefused:
        self._accepted.pop(origin, None)
        self._refusal = (endpoint, time.monotonic() + REFUSAL_LASTS, text)
        return LoginRefused(text)

    def check_not_refused(self, endpoint: Endpoint) -> None:
        if (refusal := self._refusal) and refusal[0] == endpoint and time.monotonic() < refusal[1]:
            raise LoginRefused(refusal[2])

    async def _token(self, origin: WebOrigin, endpoint: Endpoint, job: Job) -> str:
        async with self._token_lock:
            owner, token, renew_at = self._tokens.get(origin, (None, "", 0.0))
            if owner != endpoint or time.monotonic() >= renew_at:
                self.check_not_refused(endpoint)
                if failure := job.account.refusal():  # each that has waited here would wait out a dead issuer in turn
                    raise failure
                settings = job.request.settings
                try:
                    token, lifetime = await aside(ask_for_token, endpoint, settings.ca_file, settings.timeout)
                except LoginRefused as error:
                    raise self.refused(origin, endpoint, str(error)) from None
                self._tokens[origin] = (endpoint, token, time.monotonic() + max(lifetime * 0.9, lifetime - 60))
            return token


def ask_for_token(endpoint: Endpoint, ca_file: str | None, timeout: float) -> tuple[str, float]:
    """It and its lifetime, by the client credentials grant, RFC 6749 section 4.4. Blocks."""
    from sr_poll.remote.http.post import post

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
    response = post(address, issuer, headers, urlencode(form).encode(), ca_file, timeout)
    fields = _json_object(response.body)
    token, lifetime = fields.get("access_token"), str(fields.get("expires_in"))
    if response.status == 200 and isinstance(token, str):
        return token, int(lifetime) if lifetime.isdecimal() and len(lifetime) < 12 else math.inf
    words = str(fields.get("error", ""))[:100]
    text = f"{address} gave no token: {response.status} {response.reason} {words.replace(secret or '***', '***')}"
    if response.status in (400, 401, 403):
        raise LoginRefused(text.strip())
    raise Unreachable(text.strip())


def _uses_password(endpoint: Endpoint) -> bool:
    return endpoint.password is not None and not (endpoint.bearer_token or endpoint.oauth_token_url)


def _cookie_request(address: WebAddress) -> "Request":
    from urllib.request import Request

    return Request(address.url)


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(to_bytes(f"{user}:{password}")).decode()


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
