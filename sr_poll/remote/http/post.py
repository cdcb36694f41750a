"""A POST to a webhook or to an issuer of tokens, on requests. It trusts, and goes by, what the sources' client does."""

import base64
import contextlib
import logging
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from http.client import BadStatusLine
from typing import Any, NamedTuple

import requests
from requests.adapters import HTTPAdapter

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.remote.failures import reason, timed_out, without_queries
from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.http.client import USER_AGENT
from sr_poll.remote.http.response import WORTH_DRAINING
from sr_poll.remote.http.route import find_route, identify
from sr_poll.system.tls import client_context

logging.getLogger("urllib3").setLevel(logging.ERROR)  # it logs paths and queries, which may be secrets


class Reply(NamedTuple):
    status: int
    reason: str
    body: bytes


class _Adapter(HTTPAdapter):
    """Used without a session, which would read .netrc and follow redirects."""

    def __init__(self, **tls: object) -> None:
        super().__init__()
        self._tls = tls

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **options)
        return host, self._tls

    def cert_verify(self, *_: object, **__: object) -> None:
        """It would add the authorities of certifi."""


def post(
    address: WebAddress,
    endpoint: Endpoint,
    headers: Mapping[str, str],
    body: bytes,
    ca_file: str | None,
    timeout: float,
) -> Reply:
    """Errors name only the host."""
    origin = address.origin
    route = find_route(origin, endpoint, ca_file, timeout)
    tls: dict[str, object] = {}
    if origin.scheme == "https":
        login = (endpoint.client_cert, endpoint.client_key, endpoint.passphrase)
        context = client_context(ca_file, *login, verify=not route.pin, legacy=endpoint.legacy_crypto)
        pin = route.pin and base64.b64decode(route.pin.removeprefix("SHA256:") + "=").hex()
        tls = {"ssl_context": context, "cert_reqs": context.verify_mode, "assert_fingerprint": pin}
    headers = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity", **headers}
    reply: Future[Reply] = Future()

    def send() -> None:
        try:
            request = requests.Request("POST", address.url, headers, data=body).prepare()
            with (
                contextlib.closing(_Adapter(**tls)) as adapter,
                adapter.send(request, True, timeout, proxies={"all": route.proxy} if route.proxy else None) as response,
            ):
                reply.set_result(Reply(response.status_code, without_queries(response.reason or ""), _head(response)))
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=send, name="post", daemon=True).start()  # a trickle outlasts the timeouts of requests
    try:
        return reply.result(timeout)
    except TimeoutError:
        raise Unreachable(f"{origin}: {timed_out(timeout)}") from None
    except (requests.exceptions.InvalidHeader, UnicodeError):  # whose text would show the header
        raise RemoteError(f"{origin}: a header or the address holds a character that HTTP forbids") from None
    except OSError as error:
        if isinstance(error, requests.exceptions.SSLError):
            identify(origin, endpoint, ca_file, timeout)  # which says how to trust it, if that is the trouble
        raise Unreachable(f"{origin}: {_cause(error)}") from None


def _head(response: requests.Response) -> bytes:
    start = b""
    with contextlib.suppress(OSError):
        for data in response.iter_content(WORTH_DRAINING):
            if len(start := start + data) >= WORTH_DRAINING:
                break
    return start


def _cause(error: BaseException) -> str:
    """The error that says something is wrapped in others, which name the path and the library's own objects."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if type(error) is BadStatusLine:  # which may be our request, sent back
        return "the reply is not HTTP"
    return without_queries(reason(error))[:300]
