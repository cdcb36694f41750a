"""When announcements that could not leave get another try."""

import time
from collections.abc import Iterable

from sr_poll import backoff
from sr_poll.health import Health
from sr_poll.store.outbox import AFTER_ERROR, Outbox

PROBE_EVERY = 2.0
PROBES_A_SECOND = 200
ERROR_BACKOFF = backoff.Backoff(1, 60)


class Holds:
    """One announcement of each hold goes as a probe. When that is routed, the rest follow."""

    def __init__(self, outbox: Outbox, health: Health) -> None:
        self._outbox, self._health = outbox, health
        self.probes: dict[int, str] = {}  # the hold that each came from, by turn
        self.lifted: set[str] = set()
        self.refused = False  # the broker has nacked some of those that failed
        self._probe_at, self._retry_at, self._retries = 0.0, 0.0, 0

    def need_review(self) -> bool:
        if time.monotonic() < self._probe_at:
            return False
        if self._outbox.held() or self._outbox.failed():
            return True
        self._probe_at, self._retries, self.refused = time.monotonic() + PROBE_EVERY, 0, False
        self._health.fine("announce")
        return False

    def note_routed(self, turns: Iterable[int]) -> None:
        if self.probes:
            self.lifted.update(self.probes[turn] for turn in turns if turn in self.probes)

    def release_lifted(self) -> None:
        for hold in self.lifted:
            self._outbox.release(hold)
        self.lifted.clear()

    def review(self) -> None:
        now = time.monotonic()
        self.probes = self._outbox.release_probes()
        self._probe_at = now + max(PROBE_EVERY, len(self.probes) / PROBES_A_SECOND)
        if not self._outbox.failed():
            self._retries, self.refused = 0, False
            self._health.fine("announce")
        elif now >= self._retry_at:
            self._retries += 1
            self._retry_at = now + ERROR_BACKOFF.delay(self._retries)
            self._outbox.release(AFTER_ERROR)
        elif self.refused:  # one is enough to learn that a full queue has room again
            self.probes[self._outbox.release_any(AFTER_ERROR)] = AFTER_ERROR
