"""How many requests a web server has at once: a few, and more while its replies stay quick."""

import math

FIRST = 32
FEWEST = 4  # that slow replies bring it down to
QUICK = 0.05  # seconds that a quick reply may take, beyond a few of the quickest


class Width:
    def __init__(self, first: int = FIRST) -> None:
        self.allowed = self._first = first
        self.halvings = 0
        self._quickest = math.inf

    def note_reply(self, seconds: float, wanted: int, most: int) -> None:
        """One more for each quick reply doubles it at each round trip. Quick leaves room for opening a connection.

        `wanted` is how many are in flight or waiting: a width that is not used proves nothing.
        """
        self._quickest = min(self._quickest, seconds)
        if seconds <= 4 * self._quickest + QUICK:
            if self.allowed < most and 2 * wanted >= self.allowed:
                self.allowed += 1
        elif seconds > 8 * self._quickest + 10 * QUICK and self.allowed > FEWEST:
            self.allowed -= 1

    def halve(self, in_flight: int) -> int:
        self.halvings += 1
        self.allowed = max(1, min(self.allowed, in_flight) // 2)
        return self.allowed

    def start_over(self) -> None:
        """After a rest, when nothing is known of the server's load."""
        self.allowed, self._quickest = self._first, math.inf
