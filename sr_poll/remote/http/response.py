"""One exchange as libcurl tells of it, piece by piece, and as a coroutine reads it."""

import asyncio
import contextlib
import http
import math
import re
import time
from collections.abc import Callable

import pycurl

from sr_poll.errors import RemoteError, Unreachable
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Lost, without_queries

MOST_UNREAD = 1 << 20  # beyond it the server is made to wait
WORTH_DRAINING = 64 << 10
STATUS_LINE = re.compile(r"HTTP/(\S+) +(\d{3}) *(.*?)\r?$")
LEFTOVERS = re.compile(rb"Leftovers after chunking: (\d+)")
PHRASES = {status.value: status.phrase for status in http.HTTPStatus}  # HTTP/2 sends none


class Response:
    """Has a status once the body has begun, or has ended. Whoever does not read it to its end must close it."""

    status = 0
    reason = ""
    is_http2 = False
    is_diverted = False  # a temporary redirect led to it
    ended = False
    error: Exception | None = None
    times_sent = 0  # libcurl sends again what a dead connection or a refused stream has lost
    local_port = 0  # which tells its connection from the others
    received = 0
    answered_at = 0.0
    heard_at = -math.inf  # when it last earned more time

    def __init__(self, handle: pycurl.Curl, timeout: float, abort: Callable[["Response"], None]) -> None:
        self.handle = handle
        self.may_be_resent = True
        self.headers: dict[str, str] = {}  # by their names in lower case
        self.cookies: list[str] = []
        self.began_at = time.monotonic()
        self.deadline = Deadline(timeout)
        self.deadline.start()
        self.lines: list[bytes] = []
        self._latest_read = b""
        self._bytes_read = 0  # from the connection after the headers, whether or not they belong to the body
        self._after_chunks = 0
        self._abort = abort
        self._chunks: list[bytes] = []
        self._unread = 0
        self._paused = False
        self._news: asyncio.Future[None] | None = None

    # libcurl calls these.

    def on_connection(self, _address: str, _local_address: str, _port: int, local_port: int) -> int:
        if self.times_sent and not self.may_be_resent:  # as libcurl does by itself where a kept connection dies
            return pycurl.PREREQFUNC_ABORT
        self.local_port = local_port
        self.times_sent += 1
        self.lines.clear()
        self.deadline.start()
        self.heard_at = time.monotonic()
        return pycurl.PREREQFUNC_OK

    def on_trace(self, kind: int, data: bytes) -> None:
        """The only place where it shows what it has read beyond the end of a body."""
        if kind == pycurl.INFOTYPE_HEADER_IN:
            self.lines.append(data)
        elif kind == pycurl.INFOTYPE_DATA_IN and data:
            self._bytes_read += len(data)
            self._latest_read = data
        elif kind == pycurl.INFOTYPE_DATA_OUT and self.deadline.progress(len(data)):
            self.heard_at = time.monotonic()
        elif kind == pycurl.INFOTYPE_TEXT and (said := LEFTOVERS.match(data)):
            self._after_chunks = int(said[1])

    def on_body(self, data: bytes) -> int | None:
        if self._unread >= MOST_UNREAD:
            self._paused = True
            self.deadline.pause()
            return pycurl.WRITEFUNC_PAUSE
        if not self._unread:
            self._wake()
        self._chunks.append(data)
        self._unread += len(data)
        self.received += len(data)
        if self.deadline.progress(len(data)):
            self.heard_at = time.monotonic()
        return None

    def end(self, error: Exception | None) -> None:
        self.ended, self.error, self._latest_read = True, error, b""
        self._wake()

    def read_headers(self) -> bool:
        """Whether those of the final reply have all come."""
        if self.status:
            return True
        status, fields = None, list[str]()
        for line in b"".join(self.lines).decode("latin-1").split("\n")[:-1]:
            if not status:
                status, fields = STATUS_LINE.match(line), []
            elif line not in ("", "\r"):
                fields.append(line)
            elif status[2] >= "200":
                break
            else:
                status = None
        else:
            return False
        self.status, self.is_http2, self.answered_at = int(status[2]), status[1] == "2", time.monotonic()
        self.reason = (status[3] if self.status < 300 else without_queries(status[3])) or PHRASES.get(self.status, "")
        headers = self.headers
        for field in fields:
            name, _, value = field.partition(":")
            name, value = name.lower(), value.strip(" \t\r")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
            if name == "set-cookie":
                self.cookies.append(value)
        return True

    def surplus(self) -> bytes:
        count = self._after_chunks if "transfer-encoding" in self.headers else self._bytes_read - self.received
        return self._latest_read[-count:] if count > 0 else b""

    # A coroutine calls these.

    async def begin(self) -> None:
        await self._wait()
        if isinstance(self.error, Unreachable) or not self.read_headers():  # then any lines are a proxy's
            self.close()
            raise self.error or Lost("the reply has no headers that can be read")

    @property
    def is_here(self) -> bool:
        """Whether the next `read` brings all that is left."""
        return self.ended and not self.error

    async def read(self) -> bytes:
        """What has come of the body, as it was sent and never unpacked. Nothing at its end."""
        await self._wait()
        if not self._chunks and self.error:
            raise self.error
        data = b"".join(self._chunks)
        self._chunks.clear()
        self._unread = 0
        if self._paused and not self.ended:
            self._paused = False
            self.deadline.resume()
            with contextlib.suppress(pycurl.error):  # the exchange ends with it
                self.handle.pause(pycurl.PAUSE_CONT)
        return data

    async def head(self, most: int = WORTH_DRAINING) -> bytes:
        """The start of a body that ought to be short, and may be broken. Closes the response."""
        start = b""
        try:
            while len(start) < most and (data := await self.read()):
                start += data
        except OutOfStep:
            raise
        except RemoteError:
            pass
        finally:
            self.close()
        return start[:most]

    def close(self) -> None:
        if not self.ended:
            self._abort(self)
            self.end(Lost("the request was given up"))

    async def _wait(self) -> None:
        while not self._chunks and not self.ended:
            self._news = asyncio.Future()
            await self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)


class Stale(Lost):
    """Likely the loss of a kept connection, and no fault of the request."""


class Late(Lost):
    """The server has not done its part in time."""


class OutOfStep(Lost):
    """What was read may be the reply to another request."""
