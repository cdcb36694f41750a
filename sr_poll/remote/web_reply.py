"""Reading a reply so that a kept connection stays in step: the next reply must be the next request's."""

import contextlib
import http.client
import io
import socket
from collections.abc import Callable
from typing import Any

MOST_INTERIM = 100
SWITCHING_PROTOCOLS = 101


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
