"""Keeps a program's `transfers` log up to date, in a routine of its own so that no file waits for it."""

import threading
import time

from sr_poll.errors import StateError
from sr_poll.model import HOUR
from sr_poll.runtime.health import Health
from sr_poll.runtime.routines import Steps
from sr_poll.runtime.shared import Shared
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.transfers import Transfers

EVERY = 2.0
TOPIC = "transfers"
EXPIRED_AT = "transfers_expired_at"


class LogWriter:
    def __init__(self, database: Database, health: Health, shared: Shared) -> None:
        self._transfers, self._facts, self._health = Transfers(database), Facts(database), health
        self._writing, self._is_closing = threading.Lock(), False
        self._may_be_failing = True  # an earlier run may have said so
        self._routine = shared.routine("transfers")
        self._routine.start(self._run(EVERY * shared.leisure))

    def wake(self) -> None:
        self._routine.wake()

    def close(self) -> None:
        with self._writing:
            self._is_closing = True
            self._write()
        self.wake()

    def _run(self, every: float) -> Steps[None]:
        while True:
            yield every
            with self._writing:
                if self._is_closing:
                    return
                self._write()

    def _write(self) -> None:
        """What cannot be written stays in the state, where `why` finds it too."""
        try:
            if abs((now := time.time()) - self._facts.get(EXPIRED_AT, 0)) > 6 * HOUR:
                self._transfers.expire(now)
                self._facts.set(EXPIRED_AT, now)
            self._transfers.write()
        except StateError as error:
            self._may_be_failing = True
            self._health.failing(TOPIC, str(error))
        else:
            if self._may_be_failing:
                self._health.fine(TOPIC)
                self._may_be_failing = self._health.is_unwritable
