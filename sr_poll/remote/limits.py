"""How many connections, requests and bytes a server is asked for."""

import logging
import math
import os
import time

from sr_poll.config.settings import Settings
from sr_poll.remote.shared import NO_NOTE, Note, Notes, SharedNotes
from sr_poll.remote.slots import Slots

log = logging.getLogger(__name__)

USUAL_CONNECTIONS = 4
REMEMBERED = 300.0  # how long a feed's limits bind the others after its last request
LATE = 0.02  # seconds by which any turn may be missed
FIRST_SLOWED, SLOWEST = 0.25, 8.0  # seconds between requests to a server that throttles
SLOWED_FOR = 600.0  # before its rate doubles again
MOST_PATHS = 1000
HOLD, PAUSED, SLOWED, ASKED = "hold", "paused", "slowed", "interval of "  # names of notes


class Pace:
    """Spreads work evenly over time, among all processes, in the order in which they ask."""

    def __init__(self, shared: SharedNotes, name: str) -> None:
        self._shared, self._name = shared, name
        self._turn: float | None = None  # when a slot begins that is booked and not used yet

    def delay(self, now: float | None = None) -> float:
        return max(self._shared.left(HOLD), self._turn - (now or time.monotonic()) if self._turn else 0.0)

    def book(self, seconds: float) -> float:
        """Take the next slot of this length, and return the wait until it begins."""
        if not seconds:
            return self._shared.left(HOLD)
        with self._shared.changing() as notes:
            now = time.time()
            begins = max(now, notes.get(self._name, NO_NOTE).until, notes.get(HOLD, NO_NOTE).until)
            notes[self._name] = Note(begins + seconds)
        return begins - now

    def take_turn(self, seconds: float) -> bool:
        """Whether a slot of this length begins now. If not, one is kept, and `delay` tells when to come back."""
        now = time.monotonic()
        if self._turn is None or now > self._turn + max(seconds / 2, LATE):  # one used late would crowd the next
            self._turn = now + self.book(seconds)
        if now < self._turn:
            return False
        self._turn = None
        return True

    def hold(self, seconds: float) -> None:
        if seconds:
            with self._shared.changing() as notes:
                notes[HOLD] = Note(max(notes.get(HOLD, NO_NOTE).until, time.time() + seconds))


class HostLimits:
    """The strictest limits among the feeds that use a server, and what the server itself has put up with."""

    def __init__(self, shared: SharedNotes, usual: int = USUAL_CONNECTIONS) -> None:
        """`usual` is the number of connections where a feed writes none."""
        self._usual = usual
        self.is_written = False  # whether any does
        self.shared = shared
        self.requests = Pace(shared, "requests")
        self.bytes = Pace(shared, "bytes")
        self.slots = Slots(shared)
        self._interval = 0.0  # that this process asks for
        self._asking = ASKED + shared.me
        self._told = (0.0, 0.0)  # which interval the others were told, and when
        self._throttled: set[str] = set()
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
            self.slots.most = self._configured if self.is_written and self.shared.path else 0
            self._interval = max(60 / rate if rate else 0.0 for _, rate in self._asked)
        if self._interval != self._told[0] or (self._interval and now - self._told[1] > REMEMBERED / 10):
            self._tell_interval(now)

    @property
    def interval(self) -> float:
        """Between requests."""
        notes = self.shared.read()
        return self._interval_in(notes) if notes else self._interval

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

    def note_throttled(self, path: str) -> None:
        """Halve the rate. One address may be broken for good, so it takes several, and each counts once."""
        if path in self._throttled:
            return
        self._throttled = {path} if len(self._throttled) >= MOST_PATHS else self._throttled | {path}
        with self.shared.changing() as notes:
            now = time.time()
            if len(self._throttled) == 1 or PAUSED in notes:  # it was sent at the old rate
                return
            interval = max(FIRST_SLOWED, min(2 * self._interval_in(notes), SLOWEST))
            notes[SLOWED] = Note(now + SLOWED_FOR * math.log2(2 * interval / FIRST_SLOWED), interval)
            notes[PAUSED] = Note(now + 4 * interval)
        self.requests.hold(4 * interval)
        log.warning("the server throttled %s, so it gets at most %.0f requests a minute for now", path, 60 / interval)

    def _tell_interval(self, now: float) -> None:
        self._told = self._interval, now
        with self.shared.changing() as notes:
            notes[self._asking] = Note(time.time() + REMEMBERED, (os.getpid(), self._interval))

    def _interval_in(self, notes: Notes) -> float:
        intervals = [self._interval]
        for name, note in notes.items():
            if name == SLOWED:  # it halves for each SLOWED_FOR that passes
                halvings_left = math.ceil((note.until - time.time()) / SLOWED_FOR) - 1
                intervals.append(min(note.value, FIRST_SLOWED * 2.0 ** min(halvings_left, 10)))
            elif name.startswith(ASKED) and name != self._asking and _is_running(note.value[0]):
                intervals.append(note.value[1])
        return max(intervals)


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
