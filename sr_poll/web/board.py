"""Every feed and worker at one moment, trouble first. Viewers share it, so ten screens cost what one does."""

import threading
import time
from collections import Counter
from collections.abc import Iterable

from sr_poll.model import printable
from sr_poll.operations.status import Summary, everything

HEALTHS = ("failing", "late", "stopped", "paused", "ok")
FRESH_FOR = 1.0


class Board:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._feeds: list[Summary] = []
        self._fresh_until = 0.0

    def feeds(self) -> list[Summary]:
        with self._lock:
            if time.monotonic() >= self._fresh_until:
                self._feeds = sorted(everything(), key=_urgency)
                self._fresh_until = time.monotonic() + FRESH_FOR
            return self._feeds

    def find(self, program: str, label: str) -> Summary | None:
        """The only way from a URL to a state directory: nothing that a request holds becomes a path."""
        if found := self._known(program, label):
            return found
        self.expire()  # it may be newer than the board
        return self._known(program, label)

    def _known(self, program: str, label: str) -> Summary | None:
        return next((feed for feed in self.feeds() if (feed.program, printable(feed.label)) == (program, label)), None)

    def expire(self) -> None:
        with self._lock:
            self._fresh_until = 0


def needs_attention(feed: Summary) -> bool:
    return bool(feed.troubles or feed.failed or feed.held)


def tally(feeds: Iterable[Summary]) -> dict[str, int]:
    counts = Counter(feed.health for feed in feeds)
    return {health: counts[health] for health in HEALTHS}


def _urgency(feed: Summary) -> tuple[bool, int]:
    return not needs_attention(feed), HEALTHS.index(feed.health)
