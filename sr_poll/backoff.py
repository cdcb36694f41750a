"""The one retry policy: double the wait after each failure, with jitter and a cap."""

import random
from typing import NamedTuple


class Backoff(NamedTuple):
    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """The wait after this many failures in a row, counted from 1."""
        return min(self.longest, self.first * 2.0 ** min(failures - 1, 40)) * random.uniform(0.8, 1.0)


# Short, so that work flows within seconds of a server's return.
RECONNECT = Backoff(0.5, 5)
# Long, so that a wrong password does not lock the account.
LOGIN = Backoff(60, 3600)
# For one file that fails while its server answers.
FILE = Backoff(1, 900)
