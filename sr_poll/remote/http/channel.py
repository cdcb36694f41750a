"""Exchanges that share connections: one of libcurl's multi handles, driven by the loop."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import pycurl

from sr_poll.remote.http.loop import aside
from sr_poll.remote.http.response import Response
from sr_poll.remote.http.route import Options, Route

MOST_ORIGINS = 8  # whose connections are kept


class Setup(NamedTuple):
    """All that a handle keeps from one exchange to the next."""

    route: Route
    signing: Options
    method: str
    offers_http2: bool
    is_alone: bool  # on a connection that serves no other


class Channel:
    def __init__(self, on_end: Callable[[Response, Setup, "Channel", int, str], None]) -> None:
        self.exchanges: dict[pycurl.Curl, tuple[Response, Setup]] = {}  # oldest first
        self.used_at = time.monotonic()
        self._connections = 0
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._watched: dict[int, int] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._due: asyncio.Handle | None = None  # libcurl has something to do at once
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)

    def add(self, response: Response, setup: Setup, connections: int) -> None:
        if connections != self._connections:
            self._connections = connections
            self._multi.setopt(pycurl.M_MAX_HOST_CONNECTIONS, connections)
            self._multi.setopt(pycurl.M_MAXCONNECTS, connections * MOST_ORIGINS)
            self._multi.setopt(pycurl.M_MAX_CONCURRENT_STREAMS, 1000)  # so, as many as the server allows
        self._multi.add_handle(response.handle)
        self.exchanges[response.handle] = response, setup

    def remove(self, handle: pycurl.Curl) -> None:
        del self.exchanges[handle]
        self._multi.remove_handle(handle)

    def has_successor(self, ended: Response) -> bool:
        """Whether its connection has another exchange already. The socket of one that is paused is not watched."""
        port = ended.local_port
        return any(other.local_port == port and other is not ended for other, _ in self.exchanges.values())

    def late(self, now: float) -> Iterator[tuple[Response, Setup]]:
        """One that waits for a connection, or for its turn on one, is not late while those before it move."""
        heard_at = 0.0
        for response, setup in list(self.exchanges.values()):
            if not response.times_sent or setup.offers_http2:
                response.deadline.allow_from(heard_at)
            if response.deadline.is_past(now):
                yield response, setup
            heard_at = max(heard_at, response.heard_at)

    def close(self) -> "asyncio.Future[None]":
        for response, _ in list(self.exchanges.values()):
            response.close()
        for descriptor in list(self._watched):
            self._watch(pycurl.POLL_REMOVE, descriptor)
        for call in filter(None, (self._timer, self._due)):
            call.cancel()
        for callback in (pycurl.M_SOCKETFUNCTION, pycurl.M_TIMERFUNCTION):
            self._multi.setopt(callback, lambda *_: None)
        return aside(self._multi.close)  # which waits for any lookup of a name

    def _watch(self, wanted: int, descriptor: int, *_: object) -> None:
        wanted &= pycurl.POLL_INOUT
        changed = wanted ^ self._watched.pop(descriptor, 0)
        if wanted:
            self._watched[descriptor] = wanted
        if changed & wanted & pycurl.POLL_IN:
            self._loop.add_reader(descriptor, self._act, descriptor, pycurl.CSELECT_IN)
        if changed & wanted & pycurl.POLL_OUT:
            self._loop.add_writer(descriptor, self._act, descriptor, pycurl.CSELECT_OUT)
        if changed & ~wanted & pycurl.POLL_IN:
            self._loop.remove_reader(descriptor)
        if changed & ~wanted & pycurl.POLL_OUT:
            self._loop.remove_writer(descriptor)

    def _set_timer(self, milliseconds: int) -> None:
        """Each exchange moves it several times. It is never put off: if called early, libcurl only asks again."""
        if not milliseconds:
            self._due = self._due or self._loop.call_soon(self._on_due)
        elif milliseconds > 0:
            when = self._loop.time() + milliseconds / 1000
            if self._timer and self._timer.when() <= when:
                return
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._act(pycurl.SOCKET_TIMEOUT, 0)

    def _on_due(self) -> None:
        self._due = None
        self._act(pycurl.SOCKET_TIMEOUT, 0)

    def _act(self, descriptor: int, events: int) -> None:
        if self._due:  # else a new exchange could take a connection before it has been checked
            self._due.cancel()
            self._on_due()
        if self._multi.socket_action(descriptor, events)[1] < len(self.exchanges):
            _, good, bad = self._multi.info_read()
            for handle, code, text in (*((handle, 0, "") for handle in good), *bad):
                self._on_end(*self.exchanges[handle], self, code, text)
