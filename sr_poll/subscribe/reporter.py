"""`report_back`: telling a source what became of its messages, as well as we can. No file waits for its report."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from sr_poll.broker import BrokerLink
from sr_poll.broker.base import Outcome
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import BrokerError
from sr_poll.hooks import Hooks
from sr_poll.model import Message
from sr_poll.subscribe.task import State, Task
from sr_poll.wire import report

log = logging.getLogger(__name__)

MOST_UNDER_WAY = 100
CODES = {State.DELIVERED: 201, State.APPLIED: 201, State.SKIPPED: 304, State.PASSED_ON: 304, State.FAILED: 499}


class Reporter:
    """Each report goes to the broker that brought its message."""

    def __init__(self, config: Config, credentials: Credentials, hooks: Hooks, instance: int) -> None:
        self._is_on, self._hooks = config.settings.report_back, hooks
        self._routes = [_Route(each, credentials, instance) for each in config.subscriptions]

    def add(self, task: Task, code: int, text: str) -> None:
        with suppress(Exception):  # the hooks have logged it, or the config no longer names its broker
            if self._is_on and not task.made and self._hooks.on_report(task.announcement, code, text):
                self._routes[task.message.via].add(task, code, text)

    def add_ended(self, ended: Sequence[Task]) -> None:
        for task in ended:
            if code := CODES.get(task.state):
                self.add(task, code, str(task.error or task.outcome))

    def send(self) -> None:
        for route in self._routes:
            route.send()

    def close(self) -> None:
        for route in self._routes:
            route.close()


class _Route:
    def __init__(self, config: Config, credentials: Credentials, instance: int) -> None:
        settings = config.settings
        self._label, self._exchange = config.label, settings.report_exchange
        # A connection of its own, since a refused report closes it and a memory alarm blocks it.
        self._link = BrokerLink(settings.broker, settings, credentials, f"report.{config.name}.{instance}")
        self._user = credentials.endpoint(settings.broker[0]).user or "anonymous"
        self._unsent: list[Message] = []
        self._under_way: list[Future[list[Outcome]]] = []

    def add(self, task: Task, code: int, text: str) -> None:
        self._unsent.append(report(task.message, code, text, self._exchange, self._user, time.time() - task.received))

    def send(self) -> None:
        reports, self._unsent = self._unsent, []
        self._under_way = [future for future in self._under_way if not future.done()]
        try:
            if reports and len(self._under_way) < MOST_UNDER_WAY:
                self._under_way.append(self._link.get().publish(reports))
        except BrokerError as error:
            self._link.drop(error)
            log.warning("%s: %d reports were not sent: %s", self._label, len(reports), error)

    def close(self) -> None:
        wait(self._under_way, timeout=2)
        self._link.close()
