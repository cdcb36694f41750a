"""What a subscriber does now and then, so that it can run for years."""

import os
import threading
import time

from sr_poll.config import patterns
from sr_poll.config.model import Config
from sr_poll.hooks import Hooks
from sr_poll.model import DAY
from sr_poll.runtime.control import Control
from sr_poll.runtime.health import Health
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.receipts import Receipts
from sr_poll.store.record import Record
from sr_poll.subscribe.download.partial import sweep

TIDY_EVERY = 5.0


class Housekeeping:
    def __init__(self, config: Config, control: Control, database: Database, jobs: Jobs, hooks: Hooks) -> None:
        self._config, self._database, self._jobs, self._hooks = config, database, jobs, hooks
        self._is_first = control.instance <= 1
        self._sweeps = self._is_first and not control.once
        self._receipts, self._facts = Receipts(database), Facts(database)
        self._tidy_at, self._heartbeat_at = 0.0, time.monotonic() + config.settings.heartbeat

    def tick(self, health: Health) -> None:
        settings, clock, now = self._config.settings, time.monotonic(), time.time()
        if clock >= self._heartbeat_at:
            self._heartbeat_at = clock + settings.heartbeat
            self._hooks.notify("on_heartbeat")
        if clock < self._tidy_at or not self._is_first:
            return
        self._tidy_at = clock + TIDY_EVERY
        self._receipts.review(now, now + settings.history, os.path.lexists)
        if abs(now - self._facts.get("tidied_at", 0)) > min(60 * TIDY_EVERY, settings.history):
            self._facts.set("tidied_at", now)
            self._receipts.forget_versions(now)
            self._jobs.forget(now - settings.history)
            Record(self._database).forget(now - settings.history)
        if self._sweeps and abs(now - self._facts.get("swept_at", 0)) > DAY:
            self._facts.set("swept_at", now)
            threading.Thread(target=self._sweep, args=[now - max(DAY, settings.retry_ttl)], daemon=True).start()
        health.fine("state")
        if not health.topics():
            health.passed()

    def _sweep(self, before: float) -> None:
        """For the leftovers whose message went elsewhere. Others are used again by their own download."""
        for root in {patterns.fixed_part(rule.directory) for rule in self._config.rules if rule.accept} - {"", "/"}:
            sweep(root, before, self._receipts)
