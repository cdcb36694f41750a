"""A faster way of asking, which some servers cannot take."""

import time

from sr_poll.model import DAY, MINUTE

PROOF = 100  # successes, after which a failure is more likely the link's than the server's


class Shortcut:
    """Shared by the connections of one login. It is tried again in the end, as a broken link looks the same."""

    def __init__(self) -> None:
        self.successes = 0
        self._closed_until = 0.0

    @property
    def is_open(self) -> bool:
        return time.monotonic() >= self._closed_until

    def close(self) -> None:
        if self.is_open:
            self._closed_until = time.monotonic() + (5 * MINUTE if self.successes >= PROOF else DAY)
        self.successes = 0
