"""A step that fails on everything is a trouble at once, and not only when its jobs have used up their tries."""

import time
from collections import defaultdict

from sr_poll.runtime.health import Health
from sr_poll.runtime.stalls import Stillness
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import ALARMING_ATTEMPTS, Jobs

TOPIC = "retrying "  # and the step
FAILURES = "failures in a row"  # a fact, since another instance may be the one that succeeds


class FailingSteps:
    def __init__(self, database: Database, health: Health, stall_after: float) -> None:
        self._facts, self._jobs = Facts(database), Jobs(database)
        self._health, self._stall_after = health, stall_after
        self._failing_for: dict[str, Stillness] = defaultdict(Stillness)
        self.succeeded: set[str] = set()  # since the last report

    def failed(self, step: str, now: float) -> None:
        """A job of it is to be tried again."""
        streaks = self._facts.get(FAILURES, {})
        count, since = (0, now) if step in self.succeeded else streaks.get(step, (0, now))
        self.succeeded.discard(step)
        self._facts.set(FAILURES, streaks | {step: (count + 1, since)})

    def report(self, topics: list[str]) -> None:
        """`topics` are those in trouble."""
        streaks, going_on = self._facts.get(FAILURES, {}), {}
        for step, (count, since) in streaks.items():
            if step in self.succeeded or not (error := self._jobs.failure_in(step)):
                continue
            going_on[step] = count, since
            all_wait = count >= ALARMING_ATTEMPTS and (self._jobs.next_due() or 0) > time.time()
            if all_wait or self._failing_for[step].seconds(since) > self._stall_after:
                reason = error.partition("\n")[0]
                self._health.failing(
                    TOPIC + step, f"no job of {step} gets done, and they wait to retry: {reason}", since
                )
        if len(going_on) < len(streaks):
            self._facts.set(FAILURES, going_on)
        self.succeeded.clear()
        for topic in topics:
            if topic.startswith(TOPIC) and topic.removeprefix(TOPIC) not in going_on:
                self._health.fine(topic)
