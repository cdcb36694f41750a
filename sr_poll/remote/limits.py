"""How many connections, requests and bytes a server is asked for."""

import threading
import time

from sr_poll.config.settings import Settings

USUAL_CONNECTIONS = 4
REMEMBERED = 300.0  # how long a feed's limits bind the others after its last request


class Pace:
    """Spreads work evenly over time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._free_at = 0.0

    def delay(self, now: float | None = None) -> float:
        return max(0.0, self._free_at - (now or time.monotonic()))

    def book(self, seconds: float) -> float:
        """Take the next slot of this length, and return the wait until it begins."""
        with self._lock:
            now = time.monotonic()
            begins = max(now, self._free_at)
            self._free_at = begins + seconds
            return begins - now

    def hold(self, seconds: float) -> None:
        with self._lock:
            self._free_at = max(self._free_at, time.monotonic() + seconds)


class HostLimits:
    """The strictest limits among the feeds that use a server, and what the server itself has put up with."""

    def __init__(self, usual: int = USUAL_CONNECTIONS) -> None:
        """`usual` is the number of connections where a feed writes none."""
        self._usual = usual
        self.is_written = False  # whether any does
        self.requests = Pace()
        self.bytes = Pace()
        self.interval = 0.0  # between requests
        self._configured = 1
        self._asked: dict[tuple[int | None, int], float] = {}
        self._tolerated = 0
        self._tolerated_until = 0.0

    def note(self, settings: Settings, now: float) -> None:
        limits = (settings.max_connections, settings.max_requests_per_minute)
        unchanged = len(self._asked) == 1 and limits in self._asked
        self._asked[limits] = now
        if not unchanged:
            self._asked = {limits: last for limits, last in self._asked.items() if now - last < REMEMBERED}
            self._configured = min(connections or self._usual for connections, _ in self._asked)
            self.is_written = any(connections for connections, _ in self._asked)
            self.interval = max(60 / rate if rate else 0.0 for _, rate in self._asked)

    @property
    def connections(self) -> int:
        return self.tolerated(self._configured)

    def tolerated(self, wanted: int) -> int:
        if self._tolerated and time.monotonic() < self._tolerated_until:
            return min(wanted, self._tolerated)
        return wanted

    def lower(self, connections: int, seconds: float) -> None:
        self._tolerated = connections
        self._tolerated_until = time.monotonic() + seconds

    def restore(self) -> None:
        self._tolerated = 0
