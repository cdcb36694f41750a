"""Single HTTP exchanges on requests, under our deadline and our certificate checks. Follows no redirect."""

import contextlib
import functools
import http.client
import io
import logging
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.download import CHUNK
from sr_poll.remote.failures import Lost, reason, without_queries
from sr_poll.remote.tls import Tls, secure

MOST_INTERIM = 100
SWITCHING_PROTOCOLS = 101
MOST_ORIGINS = 8
WORTH_DRAINING = 64 << 10
BROKEN = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)
logging.getLogger("urllib3").setLevel(logging.ERROR)  # it logs queries and headers, which may hold tokens
Response = urllib3.BaseHTTPResponse


class Reply(http.client.HTTPResponse):
    """http.client takes any 1xx but 100 for the final reply, and overlooks what follows a body."""

    def __init__(self, sock: socket.socket, *args: Any, on_surplus: Callable[[bytes], None], **options: Any) -> None:
        super().__init__(sock, *args, **options)
        self.fp = _Reader(self.fp.detach(), sock, on_surplus)

    def begin(self) -> None:
        for _ in range(MOST_INTERIM):
            super().begin()
            if self.status >= 200 or self.status == SWITCHING_PROTOCOLS:
                break
            self.headers = None  # type: ignore[assignment]  # or it would not read on
        if self.status < 200:
            raise http.client.HTTPException(f"{self.status} {self.reason}, and no final reply")
        codings = {word.strip().lower() for word in (self.getheader("Transfer-Encoding") or "identity").split(",")}
        if self.length != 0 and codings != {"chunked" if self.chunked else "identity"}:
            raise http.client.HTTPException("the reply has a Transfer-Encoding that was not asked for")
        if self.status in (204, 304) and (self.chunked or self.getheader("Content-Length", "0") != "0"):
            self.will_close = True  # a body may follow, although none is allowed


class _Reader(io.BufferedReader):
    """When it is closed, tells of the bytes that have come and were not read."""

    def __init__(self, raw: Any, sock: socket.socket, on_surplus: Callable[[bytes], None]) -> None:
        super().__init__(raw)
        self._sock, self._on_surplus = sock, on_surplus

    def close(self) -> None:
        if not self.closed:
            with contextlib.suppress(OSError, ValueError):
                timeout = self._sock.gettimeout()
                self._sock.settimeout(0)
                try:
                    self._on_surplus(self.peek(1))
                finally:
                    self._sock.settimeout(timeout)
        super().close()


class WebOrigin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, scheme: str, host: str, port: int | None) -> "WebOrigin":
        return cls(scheme, host.lower(), port or (443 if scheme == "https" else 80))

    def __str__(self) -> str:
        usual = self == self.of(self.scheme, self.host, None)
        return Endpoint(self.scheme, self.host, None if usual else self.port).origin


class WebAddress(NamedTuple):
    origin: WebOrigin
    path: str  # escaped
    query: str | None = None

    @classmethod
    def parse(cls, url: str) -> "WebAddress":
        """Drops any user and password."""
        try:
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname:
                return cls(
                    WebOrigin.of(parts.scheme, parts.hostname, parts.port), parts.path or "/", parts.query or None
                )
        except ValueError:
            pass
        raise RemoteError(f"an address beginning with {re.split('[:?]', url)[0][:20]!r} is not a valid web address")

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def url(self) -> str:
        return f"{self.origin}{self.target}"

    def __str__(self) -> str:
        """Without the query, which may hold a token."""
        return f"{self.origin}{self.path}"


class _KeptConnection:
    """The one kept connection to an origin."""

    def __init__(self, origin: WebOrigin, endpoint: Endpoint, client: "WebClient") -> None:
        self.client = client
        self.origin = origin
        self.endpoint = endpoint
        self.replies = 0  # on the present socket
        self.surplus = b""  # what followed the latest one
        url = str(origin)
        proxy = endpoint.proxy or requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
        self._adapter = HTTPAdapter(pool_connections=1, pool_maxsize=1)
        manager = self._adapter.poolmanager
        if proxy:
            proxy = requests.utils.prepend_scheme_if_needed(proxy, "http")  # type: ignore[no-untyped-call]
            if not proxy.startswith(("http://", "https://")):
                raise Unreachable(f"the proxy for {origin} must be an http:// or https:// address")
            manager = self._adapter.proxy_manager_for(proxy)
        self.pool = manager.connection_from_host(origin.host, origin.port, origin.scheme)
        secure_class = origin.scheme == "https"
        self.pool.ConnectionCls = functools.partial(_Secure if secure_class else _Plain, kept=self)
        if proxy and not secure_class and self.pool.scheme == "https":
            raise Unreachable(f"{origin} cannot be reached through an https:// proxy: give the proxy's http:// address")
        self.prefix = url if proxy and not secure_class else ""  # a proxy is told the whole address
        self.headers = {"Host": url.partition("//")[2]} if self.prefix else {}

    def note_surplus(self, data: bytes) -> None:
        self.surplus = data

    def close(self) -> None:
        self.pool.close()
        self._adapter.close()


class _Plain(HTTPConnection):
    def __init__(self, *args: Any, kept: _KeptConnection, **options: Any) -> None:
        super().__init__(*args, **options)
        self.kept = kept
        self.response_class = functools.partial(Reply, on_surplus=kept.note_surplus)  # type: ignore[assignment]

    def _new_conn(self) -> socket.socket:
        self.kept.replies = 0
        try:
            sock = self.kept.client.deadline.connect(self._dns_host, self.port)
        except (OSError, UnicodeError) as error:
            through = f" (through the proxy {self.host}:{self.port})" if self.proxy else ""
            raise Unreachable(f"{self.kept.origin}{through}: {reason(error)}") from error
        sock.settimeout(self.kept.client.deadline.seconds)  # covers a TLS handshake, when the socket is out of reach
        return sock


class _Secure(_Plain, HTTPSConnection):
    def connect(self) -> None:
        kept, client = self.kept, self.kept.client
        try:
            client.fingerprint = secure(
                kept.endpoint, kept.origin.port, client.ca_file, self._shake, repin=client.repin
            )
        except BROKEN as error:
            self.close()
            raise Unreachable(f"{kept.origin}: no TLS connection: {_cause(error)}") from error
        except RemoteError:
            self.close()
            raise
        self.is_verified = True

    def _shake(self, tls: Tls) -> str:
        if self.sock:
            self.sock.close()
        self.ssl_context, self.cert_reqs = tls.context, tls.context.verify_mode
        super().connect()
        sock = cast(ssl.SSLSocket, self.sock)
        self.kept.client.deadline.watch(getattr(sock, "socket", sock))  # TLS within a proxy's TLS has a wrapper
        return tls.check(sock)


class WebClient:
    """Skips `requests.Session`, which costs more than the exchange itself and would read .netrc."""

    _latest: _KeptConnection

    def __init__(self, deadline: Deadline, ca_file: str | None, erratic: set[WebOrigin] | None = None) -> None:
        """`erratic` gathers the origins that have sent replies unasked. No connection to one is used twice."""
        self._erratic = set() if erratic is None else erratic
        self.deadline = deadline
        self.ca_file = ca_file
        self.repin = False
        self.fingerprint = ""  # of the latest certificate
        self._kept: dict[tuple[WebOrigin, str | None], _KeptConnection] = {}

    def send(
        self,
        method: str,
        address: WebAddress,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        body: bytes | None = None,
    ) -> Response:
        """`endpoint` gives the proxy and the client certificate. The caller must `release` the response."""
        kept = self._latest = self._kept_for(address.origin, endpoint)
        self.deadline.start()
        try:
            response: Response = kept.pool.urlopen(
                method, kept.prefix + address.target, body, {**headers, **kept.headers}, retries=False, redirect=False,
                assert_same_host=False, timeout=_NO_TIMEOUT, preload_content=False, decode_content=False,
            )  # fmt: skip
        except BROKEN as error:
            raise Lost(_cause(error)) from error
        except ValueError:  # whose text would show the header
            raise RemoteError(f"{address}: a header or the address holds a character that HTTP forbids") from None
        self.deadline.check()  # headers that were cut off look complete
        kept.replies += 1
        response.reason = without_queries(response.reason or "")
        if response.status == 408 and kept.replies > 1:  # its farewell to an idle connection crossed our request
            release(response)
            raise Lost(f"408 {response.reason}")
        return response

    def chunks(self, response: Response) -> Iterator[bytes]:
        """The body as it was sent, never unpacked."""
        try:
            while chunk := response.read1(CHUNK, decode_content=False):
                yield chunk
        except BROKEN as error:
            raise Lost(f"the reply was cut short: {_cause(error)}") from error
        self.deadline.check()
        self._check_in_step()
        surplus = self._latest.surplus.removeprefix(b"\r\n")  # which some old servers add
        if surplus and not surplus.startswith(b"HTTP/") and "Transfer-Encoding" not in response.headers:
            raise RemoteError(f"{self._latest.origin} sent more bytes than its Content-Length states")

    def head_of(self, response: Response, most: int = WORTH_DRAINING) -> bytes:
        """The start of a body that ought to be short. Releases the response."""
        start = b""
        try:
            with contextlib.suppress(*BROKEN):
                start = response.read(most, decode_content=False)
        finally:
            release(response)
        self._check_in_step()
        return start

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()

    def _check_in_step(self) -> None:
        """Of two replies to one request, only the first on its connection is surely the right one."""
        kept = self._latest
        if kept.surplus.startswith(b"HTTP/"):
            self._erratic.add(kept.origin)
            if kept.replies > 1:
                raise Lost("the server sent a reply that was not asked for")

    def _kept_for(self, origin: WebOrigin, endpoint: Endpoint) -> _KeptConnection:
        key = (origin, endpoint.client_cert)  # a connection that has shown a certificate is logged in for good
        if kept := self._kept.get(key):
            if not kept.surplus and origin not in self._erratic:
                return kept
            self._kept.pop(key).close()
        if len(self._kept) >= MOST_ORIGINS:
            self._kept.popitem()[1].close()
        self._kept[key] = kept = _KeptConnection(origin, endpoint, self)
        return kept


_NO_TIMEOUT = urllib3.Timeout(connect=None, read=None)


def release(response: Response) -> None:
    """A connection whose body was read to its end is back in the pool already. Any other is closed."""
    response.close()
    response.release_conn()


def _cause(error: BaseException) -> str:
    """urllib3 wraps the error that says something in others that name its own objects."""
    while inner := next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        error = inner
    return without_queries(reason(error))[:300]
