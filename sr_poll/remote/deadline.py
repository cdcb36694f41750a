"""Deadlines for blocking network calls: one thread shuts the sockets of whatever is late."""

import contextlib
import math
import socket
import threading
import time
from collections.abc import Callable

SLOWEST_BYTES_PER_SECOND = 256
TICK = 0.2
KEEPALIVE = 30  # seconds. By default the first probe comes after two hours, when a NAT has long forgotten us
KEEPALIVE_IDLE: int = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # type: ignore[attr-defined]  # macOS
GRACE = 2.0  # for a thread to notice that its socket was shut


class Deadline:
    """The time that one connection has for its present step."""

    def __init__(self, seconds: float, on_stuck: Callable[[], None] = lambda: None) -> None:
        self.seconds = seconds
        self.expired = False
        self._on_stuck = on_stuck
        self._due = self._left = math.inf
        self._bytes = 0
        self._sockets: list[socket.socket] = []

    def start(self) -> None:
        self._bytes = 0
        self._due = time.monotonic() + self.seconds

    def stop(self) -> None:
        self._due = math.inf

    def progress(self, count: int) -> bool:
        """Bytes arrived. Whether they are enough to earn more time, as a trickle is not."""
        self._bytes += count
        if earned := self._bytes >= SLOWEST_BYTES_PER_SECOND * self.seconds:
            self.start()
        return earned

    def allow_from(self, moment: float) -> None:
        """The time before it was spent waiting for others."""
        self._due = max(self._due, moment + self.seconds)

    def is_past(self, now: float) -> bool:
        return now >= self._due

    def pause(self) -> None:
        """Our own work, such as writing to disk, is not the server's time."""
        self._left, self._due = self._due - time.monotonic(), math.inf

    def resume(self) -> None:
        self._due = time.monotonic() + self._left

    def watch(self, sock: socket.socket) -> None:
        self._sockets = [*(other for other in self._sockets if other.fileno() >= 0), sock]
        if self.expired:
            self.expire()

    def connect(self, host: str, port: int) -> socket.socket:
        """A blocking socket under this deadline. Each of the host's addresses is given the whole time."""
        for *_, address in (addresses := socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)):
            self._due = time.monotonic() + self.seconds + 1  # the socket's own timeout comes first
            try:
                sock = socket.create_connection((str(address[0]), port), self.seconds)
                break
            except OSError:
                if address is addresses[-1][-1]:
                    raise
        self.start()
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (KEEPALIVE_IDLE, socket.TCP_KEEPINTVL):
            sock.setsockopt(socket.IPPROTO_TCP, option, KEEPALIVE)
        self.watch(sock)
        return sock

    def check(self) -> None:
        """A socket that was shut reads as a clean end of file, so ask before believing one."""
        if self.expired:
            raise TimeoutError

    def expire(self) -> None:
        self.expired = True
        for sock in self._sockets:
            with contextlib.suppress(OSError):
                # Not SSLSocket.shutdown, which would pull the TLS state from under the reading thread.
                socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def enforce(self, now: float) -> None:
        if not self.is_past(now):
            return
        if not self.expired:
            self.expire()
            self._due = now + GRACE
        else:
            self.stop()
            self._on_stuck()

    def __enter__(self) -> "Deadline":
        _watchdog.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watchdog.discard(self)


class _Watchdog:
    """Its thread runs only while there are deadlines."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: set[Deadline] = set()
        self._thread: threading.Thread | None = None

    def add(self, deadline: Deadline) -> None:
        with self._lock:
            self._deadlines.add(deadline)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="watchdog", daemon=True)
                self._thread.start()

    def discard(self, deadline: Deadline) -> None:
        with self._lock:
            self._deadlines.discard(deadline)

    def _run(self) -> None:
        while True:
            time.sleep(TICK)
            with self._lock:
                deadlines = list(self._deadlines)
                if not deadlines:
                    self._thread = None
                    return
            now = time.monotonic()
            for deadline in deadlines:
                deadline.enforce(now)


_watchdog = _Watchdog()
