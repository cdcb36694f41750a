"""`message_rate_max` and `message_count_max`."""

import math
import time
from collections.abc import Callable

from sr_poll.config.settings import Settings


class Quota:
    """What goes unused is saved up for one second at most. One thread uses it."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._left = settings.message_rate_max, settings.message_count_max or math.inf
        self._clock, self._saved, self._saved_at = clock, 1.0, clock()
        self.is_limited = bool(settings.message_rate_max or settings.message_count_max)

    @property
    def is_spent(self) -> bool:
        return self._left <= 0

    def room(self, wanted: int) -> int:
        """How many of those may go now."""
        if not self._rate:
            return int(min(wanted, self._left))
        now = self._clock()
        # The one more keeps the fraction that a late call would otherwise lose.
        self._saved, self._saved_at = min(self._rate + 1, self._saved + (now - self._saved_at) * self._rate), now
        return int(min(wanted, self._left, self._saved))

    def spend(self, count: int) -> None:
        self._left -= count
        self._saved -= count
