"""Logs the first failures of each server by name, and sums up the rest of the minute's."""

import logging
import time
from collections import Counter

from sr_poll.model import MINUTE

log = logging.getLogger(__name__)

BY_NAME = 20


class FailureLog:
    def __init__(self, label: str) -> None:
        self._label, self._since = label, time.monotonic()
        self._counts = Counter[tuple[int, str]]()
        self._latest: dict[tuple[int, str], str] = {}

    def tell(self, level: int, server: str, text: str) -> None:
        self._counts[level, server] += 1
        if self._counts[level, server] <= BY_NAME or log.isEnabledFor(logging.DEBUG):
            log.log(level, "%s: %s", self._label, text)
        else:
            self._latest[level, server] = text

    def sum_up(self, now: bool = False) -> None:
        """Once a minute, or `now`."""
        if not now and time.monotonic() - self._since < MINUTE:
            return
        for (level, server), text in self._latest.items():
            more = f"{self._counts[level, server] - BY_NAME:,} more failures"
            log.log(level, "%s: %s at %s, which `jobs` lists. The last: %s", self._label, more, server, text)
        self._counts.clear()
        self._latest.clear()
        self._since = time.monotonic()
