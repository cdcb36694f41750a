"""Waits so as to stay under `post_rate_limit` announcements a second (1)."""

import time

from sr_poll.plugin import Parent


class RateLimit:
    def __init__(self, parent: Parent) -> None:
        rate = float(parent.option("post_rate_limit", "1"))
        if not rate > 0:
            raise ValueError("post_rate_limit must be above 0")
        self.spacing = 1 / rate
        self.next_turn = 0.0

    def on_post(self, parent: Parent) -> bool:
        now = time.monotonic()
        if now < self.next_turn:
            time.sleep(self.next_turn - now)
        self.next_turn = max(now, self.next_turn) + self.spacing
        return True


plugin = RateLimit
