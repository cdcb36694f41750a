"""Alerts about what only the supervisor knows: a worker that keeps dying or is stuck cannot send them."""

import math
import threading
import time
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.errors import Error
from sr_poll.model import MINUTE

LASTED = 5.0  # a worker that is replaced within this is no news
AGAIN = MINUTE  # for an alert that could not be delivered


class Alerter:
    def __init__(self) -> None:
        self._troubled, self._due = False, math.inf
        self._thread: threading.Thread | None = None

    def note(self, config: Config, troubled: bool) -> None:
        """Call it often. It never waits."""
        now = time.monotonic()
        if troubled != self._troubled:
            self._troubled, self._due = troubled, now + min(LASTED, config.settings.stall_after) * troubled
        if now >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = now + AGAIN if troubled else math.inf
            self._thread = threading.Thread(target=_alert, args=[config], name="alert", daemon=True)
            self._thread.start()


def _alert(config: Config) -> None:
    from sr_poll.runtime.health import from_outside  # seldom needed, and a supervisor should be small

    for member in config.members:
        with suppress(Error), from_outside(member) as health:
            health.review()
