"""Makes a trouble of work that waits and does not move. It runs beside the threads that do the work."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.errors import StateError
from sr_poll.runtime.announcer import Announcer
from sr_poll.runtime.control import Control
from sr_poll.runtime.health import Health
from sr_poll.runtime.routines import Routine
from sr_poll.runtime.stalls import Check, Stall, Stillness, ThreadCheck
from sr_poll.store.database import Database
from sr_poll.store.fact_names import STANDBY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.outbox import Outbox

TOPIC = "stalled "  # and the instance
NOT_RUNNING = f"{TOPIC}0"  # as another process has noted


class Watchdog:
    def __init__(self, config: Config, control: Control, database: Database, health: Health) -> None:
        self._config, self._control, self._health = config, control, health
        self._facts, self._outbox = Facts(database), Outbox(database)
        self._topic = f"{TOPIC}{control.number}"
        self._has_stalled = self._topic in health.topics()  # an earlier run's lasts until this one has had a look
        self._head = Stillness()
        self._announces, self._was_woken = False, True
        self.checks: list[Check] = []
        control.watched.add(self._look)
        for topic in health.topics() if control.is_first else ():
            looking = range(1, 1 if control.once else config.settings.instances + 1)
            if topic.startswith(TOPIC) and int(topic.removeprefix(TOPIC)) not in looking:
                health.fine(topic)

    def watch(self, what: str, progress: Callable[[], object] = lambda: None, routine: Routine | None = None) -> Check:
        """That routine, or else the caller's thread."""
        self.checks.append(check := ThreadCheck(self._config, routine or threading.current_thread(), what, progress))
        return check

    def watch_announcer(self, announcer: Announcer) -> None:
        self.watch("the announcer", routine=announcer.routine)
        self.checks += [self._check_outbox, *announcer.checks()]
        self._announces = True

    def close(self) -> None:
        self._control.watched.discard(self._look)
        if self._announces:
            with suppress(StateError):
                self._check_outbox()

    def wake(self) -> None:
        self._was_woken = True

    def _look(self) -> None:
        with suppress(StateError):  # the program itself tells of that
            stalls = [stall for check in list(self.checks) if (stall := check())]
            if stalls:
                self._health.failing(self._topic, "; ".join(stall.text for stall in stalls), stalls[0].since)
            elif self._has_stalled:
                self._health.fine(self._topic)
            self._has_stalled = bool(stalls)
            if self._was_woken:  # or just started: another process may have left an alert, or ended a trouble
                self._was_woken = False
                self._health.review()
                self._health.notifier.resume()

    def _check_outbox(self) -> Stall | None:
        head = self._outbox.ready(0, 1)
        if bool(head) != bool(self._facts.get(Fact.OUTBOX_SINCE)):
            self._facts.set(Fact.OUTBOX_SINCE, time.time() if head else None)
        waiting = head[0].turn if head and self._facts.get(Fact.ROLE) != STANDBY else object()
        return self._head.stall(waiting, self._config.settings.stall_after, "announcements wait, and none leaves")
