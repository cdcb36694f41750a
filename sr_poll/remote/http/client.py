"""Single HTTP exchanges on libcurl, many at once, under our deadlines and certificate checks. Follows no redirect."""

import asyncio
import contextlib
import functools
import re
import socket
import time
from collections.abc import Mapping

import pycurl

from sr_poll import __version__
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.model import NOTHING
from sr_poll.remote import scheduler
from sr_poll.remote.deadline import TICK
from sr_poll.remote.download import CHUNK
from sr_poll.remote.failures import Lost, timed_out, without_queries
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.channel import Channel, Setup
from sr_poll.remote.http.loop import aside, within
from sr_poll.remote.http.response import Late, OutOfStep, Response, Stale
from sr_poll.remote.http.route import NO_CONNECTION, UNTRUSTED, Options, Route, configure, find_route
from sr_poll.remote.limits import HostLimits

USER_AGENT = f"sr_poll/{__version__}"
ROUTE_LASTS = 5.0  # before pins and certificates are read again
BULK_LINGERS = 2.0
MOST_ROUTES = 64
NO_SIGNATURE: Options = {}
FORBIDDEN = re.compile(r"[^\x01-\x09\x0b\x0c\x0e-\xff]")  # NUL, CR, LF, and what is not Latin-1
# A cache would answer with the version before. `max-age=0` lets it, if the rewrite kept the file's time.
NO_CACHE = {"Cache-Control": "no-cache", "Pragma": "no-cache"}
ALWAYS: Options = {
    pycurl.USERAGENT: USER_AGENT,
    pycurl.ACCEPT_ENCODING: "identity",
    pycurl.HTTP_CONTENT_DECODING: 0,
    pycurl.PATH_AS_IS: 1,
    pycurl.BUFFERSIZE: CHUNK,
    pycurl.MAXAGE_CONN: int(scheduler.IDLE),
}


class Doubted(Unreachable):
    """libcurl's words for a certificate that it refused."""


class WebClient:
    """The connections for one host, and for those that it redirects to. It lives on the loop."""

    def __init__(self, limits: HostLimits, *, offers_http2: bool) -> None:
        self.multiplexes: dict[WebOrigin, bool] = {}  # of those that were offered HTTP/2
        self.extra_connections = 0  # that ranges have now, beyond the limits
        self._limits = limits
        self._offers_http2 = offers_http2
        self._erratic: set[WebOrigin] = set()  # they have sent replies unasked, so no connection is used twice
        self._routes: dict[tuple[object, ...], tuple[float, asyncio.Future[Route]]] = {}
        self._channels: list[Channel] = []
        self._in_use: dict[bool, Channel] = {}  # by whether it is for bulk; the others only finish what they have
        self._spare: list[tuple[pycurl.Curl, Setup]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._is_ticking = False

    async def send(
        self,
        method: str,
        address: WebAddress,
        endpoint: Endpoint,
        settings: Settings,
        headers: Mapping[str, str] = NOTHING,
        *,
        signing: Options = NO_SIGNATURE,
        bulk: bool = False,
        body: bytes | None = None,
    ) -> Response:
        """`endpoint` gives the proxy and the client certificate.

        A `bulk` reply is kept off the connection that others share: they would wait behind it, and many links limit
        the speed of each connection.
        """
        fields = [f"{name}: {value}" if value else f"{name};" for name, value in {**NO_CACHE, **headers}.items()]
        if FORBIDDEN.search("".join(fields) + address.target):
            raise RemoteError(f"{address}: a header or the address holds a character that HTTP forbids")
        origin = address.origin
        tls = (endpoint.client_cert, endpoint.client_key, endpoint.passphrase, endpoint.legacy_crypto)
        key = (origin, endpoint.proxy, tls, settings.ca_file, settings.timeout)
        try:
            finding = self._route(key, origin, endpoint, settings)
            route = finding.result() if finding.done() else await within(2 * settings.timeout, finding, str(origin))
            response = self._start(method, address, route, fields, signing, bulk, _posting(body, settings))
            try:
                await response.begin()
            except BaseException:
                response.close()
                raise
        except Unreachable as error:
            self._routes.pop(key, None)
            if isinstance(error, Doubted):
                raise await within(2 * settings.timeout, aside(route.distrust, str(error)), str(origin)) from None
            raise
        if not response.ended and "transfer-encoding" not in response.headers:
            response.handle.setopt(pycurl.VERBOSE, 0)  # from here on it reads only what belongs to the body
        if response.status == 408 and isinstance(response.error, Stale):
            raise response.error
        return response

    def close(self) -> "list[asyncio.Future[None]]":
        """It can be used again. The process should not end before what is returned: libcurl is still at work."""
        closing = [channel.close() for channel in self._channels]
        self._channels.clear()
        while self._spare:
            self._spare.pop()[0].close()
        self._in_use.clear()
        self._routes.clear()
        self.multiplexes.clear()
        if self._timer:
            self._timer.cancel()
        self._is_ticking = False
        return closing

    def _route(
        self, key: tuple[object, ...], origin: WebOrigin, endpoint: Endpoint, settings: Settings
    ) -> "asyncio.Future[Route]":
        found_at, route = self._routes.get(key, (0.0, None))
        if route is None or (time.monotonic() - found_at > ROUTE_LASTS and route.done()):
            if len(self._routes) >= MOST_ROUTES:
                del self._routes[next(iter(self._routes))]
            known = route.result() if route and not route.exception() else None
            route = aside(find_route, origin, endpoint, settings.ca_file, settings.timeout, known)
            self._routes[key] = time.monotonic(), route
        return route

    def _start(
        self,
        method: str,
        address: WebAddress,
        route: Route,
        fields: list[str],
        signing: Options,
        bulk: bool,
        posting: Options,
    ) -> Response:
        origin, connections = address.origin, self._limits.connections + self.extra_connections
        multiplexes = self.multiplexes.get(origin)
        http2 = self._offers_http2 and origin.scheme == "https" and multiplexes is not False
        in_bulk = len(self._in_use[True].exchanges) if True in self._in_use else 0
        bulk = bulk and (http2 or self.extra_connections > 0) and in_bulk < connections - 1
        http2 = http2 and not bulk
        setup = Setup(route, signing, method, http2, origin in self._erratic)
        if bulk not in self._in_use:
            self._channels.append(self._in_use.setdefault(bulk, Channel(self._on_end)))
        channel, handle = self._in_use[bulk], self._handle(setup)
        response = Response(handle, route.timeout, functools.partial(self._abort, channel))
        response.may_be_resent = method != "DELETE"
        handle.setopt(pycurl.URL, origin.ascii + address.target.encode("latin-1"))
        handle.setopt(pycurl.HTTPHEADER, [field.encode("latin-1") for field in fields])
        configure(handle, posting)
        handle.setopt(pycurl.PREREQFUNCTION, response.on_connection)
        handle.setopt(pycurl.WRITEFUNCTION, response.on_body)
        handle.setopt(pycurl.DEBUGFUNCTION, response.on_trace)
        # Each call from libcurl takes the GIL and gives it up again, so a header is told of once: traced, or else here.
        is_traced = not (http2 and multiplexes)
        configure(
            handle, {pycurl.VERBOSE: is_traced, pycurl.HEADERFUNCTION: None if is_traced else response.lines.append}
        )
        channel.add(response, setup, connections if bulk else max(1, connections - in_bulk))
        if not self._is_ticking:
            self._tick_in(TICK)
        return response

    def _handle(self, setup: Setup) -> pycurl.Curl:
        if self._spare:
            handle, former = self._spare.pop()
            if former == setup:
                return handle
            handle.close()
        handle = pycurl.Curl()
        own = {
            pycurl.NOBODY: setup.method == "HEAD",
            pycurl.CUSTOMREQUEST: None if setup.method in ("GET", "HEAD") else setup.method,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_2TLS if setup.offers_http2 else pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.PIPEWAIT: setup.offers_http2,
            pycurl.FRESH_CONNECT: setup.is_alone,
            pycurl.FORBID_REUSE: setup.is_alone,
        }
        configure(handle, {**ALWAYS, **setup.route.options, **setup.signing, **own})
        return handle

    @staticmethod
    def _abort(channel: Channel, response: Response) -> None:
        channel.remove(response.handle)
        response.handle.close()

    def _on_end(self, response: Response, setup: Setup, channel: Channel, code: int, text: str) -> None:
        if code or not response.read_headers():
            error: Exception | None = _failure(response, setup.route, code, text or "the connection was closed")
        else:
            if setup.offers_http2:
                self.multiplexes[setup.route.origin] = response.is_http2
            error = None if response.is_http2 else self._check_connection(response, setup, channel)
        channel.remove(response.handle)
        channel.used_at = time.monotonic()
        if setup.method in ("PUT", "POST"):
            response.handle.setopt(pycurl.POSTFIELDS, b"")  # or a spare handle would keep the body in memory
        self._spare.append((response.handle, setup))
        response.end(error)

    def _check_connection(self, response: Response, setup: Setup, channel: Channel) -> Exception | None:
        """HTTP/1 has nothing but their order to match replies with requests. Hangs up where that is in doubt."""
        origin, headers, handle = setup.route.origin, response.headers, response.handle
        chunked = "transfer-encoding" in headers
        surplus = response.surplus()
        states_a_body = chunked or headers.get("content-length", "0") != "0"
        unfit = response.status in (408, 429, 503) or (response.status in (204, 304) and states_a_body)
        descriptor = handle.getinfo(pycurl.ACTIVESOCKET)
        if descriptor >= 0 and not channel.has_successor(response):  # whose bytes they would be
            surplus += _left_over(handle)
        if descriptor >= 0 and (unfit or surplus):
            _hang_up(descriptor)
        surplus = surplus.removeprefix(b"\r\n")  # which some old servers add
        if surplus.startswith(b"HTTP/"):
            self._erratic.add(origin)
            # Of two replies to one request, only the first on its connection is surely the right one.
            return OutOfStep("the server sent a reply that was not asked for") if _is_on_kept(response) else None
        if response.status == 408 and _is_on_kept(response):  # its farewell to an idle connection crossed our request
            return Stale(f"408 {response.reason}")
        if surplus and not chunked and setup.method != "HEAD":
            return RemoteError(f"{origin} sent more bytes than its Content-Length states")
        return None

    def _tick_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._is_ticking = seconds <= TICK
        self._timer = asyncio.get_running_loop().call_later(seconds, self._tick)

    def _tick(self) -> None:
        now = time.monotonic()
        for channel in list(self._channels):
            for response, setup in channel.late(now):
                self._time_out(response, setup, channel)
            is_shared = channel is self._in_use.get(False)
            lingers = scheduler.IDLE if is_shared else BULK_LINGERS if channel is self._in_use.get(True) else 0
            if not channel.exchanges and now - channel.used_at >= lingers:
                self._retire(channel)
                self._channels.remove(channel)
                channel.close()
        if not self._channels:
            self.close()
            return None
        shared = self._in_use.get(False)
        if self._channels != [shared] or not shared or shared.exchanges or now - shared.used_at < BULK_LINGERS:
            return self._tick_in(TICK)
        while self._spare:
            self._spare.pop()[0].close()
        return self._tick_in(shared.used_at + scheduler.IDLE - now)

    def _time_out(self, response: Response, setup: Setup, channel: Channel) -> None:
        error: Exception = Late(timed_out(setup.route.timeout))
        if not response.times_sent:
            error = setup.route.unreachable(response.handle, pycurl.E_OPERATION_TIMEDOUT, "")
        elif not response.lines and response.began_at - channel.used_at > scheduler.LONG_IDLE:
            error = Stale(*error.args)
        self._abort(channel, response)
        self._retire(channel)  # libcurl would go on using a connection that has died in silence
        response.end(error)

    def _retire(self, channel: Channel) -> None:
        self._in_use = {bulk: other for bulk, other in self._in_use.items() if other is not channel}


def _posting(body: bytes | None, settings: Settings) -> Options:
    if body is None:
        return {}
    return {pycurl.POSTFIELDS: body, pycurl.MAX_SEND_SPEED_LARGE: int(settings.kbytes_ps * 1024)}


def _failure(response: Response, route: Route, code: int, text: str) -> Exception:
    if code in UNTRUSTED:
        return Doubted(text)
    if code in NO_CONNECTION or not response.times_sent:
        return route.unreachable(response.handle, code, text)
    if code == pycurl.E_ABORTED_BY_CALLBACK and not response.may_be_resent:
        return Stale("the connection was closed")
    text = without_queries(text)[:300]
    if response.read_headers():
        return Lost(f"the reply was cut short: {text}")
    return Stale(text) if _is_on_kept(response) else Lost(text)


def _is_on_kept(response: Response) -> bool:
    return not response.handle.getinfo(pycurl.NUM_CONNECTS)


def _left_over(handle: pycurl.Curl) -> bytes:
    """libcurl reads no further than the stated length, and the rest may lie within TLS, where it would not notice."""
    handle.setopt(pycurl.CONNECT_ONLY, 1)  # or it would not let us read
    try:
        return handle.recv(7)
    except (BlockingIOError, pycurl.error):
        return b""
    finally:
        handle.setopt(pycurl.CONNECT_ONLY, 0)


def _hang_up(descriptor: int) -> None:
    with contextlib.suppress(OSError), socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as copy:
        copy.shutdown(socket.SHUT_RDWR)
