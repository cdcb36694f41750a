"""The inboxes of a config, one for each of its brokers, used as one."""

from collections.abc import Callable, Sequence

from sr_poll.broker.base import Broker, Delivery
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.runtime.health import Health
from sr_poll.subscribe.inbox import BROKER, Inbox
from sr_poll.subscribe.task import Task


class Inboxes:
    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        health: Health,
        instance: int,
        on_delivery: Callable[[Broker, Delivery], None],
    ) -> None:
        subscriptions = enumerate(config.subscriptions, 1)
        self._all = [Inbox(each, credentials, health, instance, on_delivery, number) for number, each in subscriptions]
        for topic in set(health.topics()) - {inbox.topic for inbox in self._all}:
            if topic.startswith(f"{BROKER} "):  # of one that the config no longer names
                health.fine(topic)

    @property
    def may_have_missed(self) -> bool:
        return any(inbox.may_have_missed for inbox in self._all)

    @property
    def is_standby(self) -> bool:
        return self._all[0].is_standby

    @property
    def failures(self) -> int:
        """While one still has messages to give, those of the others do not count."""
        if len(self._all) > 1 and not all(inbox.failures or inbox.is_drained() for inbox in self._all):
            return 0
        return max(inbox.failures for inbox in self._all)

    def in_hand(self) -> tuple[int, float | None]:
        counts, times = zip(*(inbox.in_hand() for inbox in self._all), strict=True)
        return sum(counts), min(filter(None, times), default=None)

    def keep_connected(self, patience: float | None = None) -> None:
        """With several, none is waited for at length, since another may have work."""
        for inbox in self._all:
            inbox.keep_connected(patience if len(self._all) == 1 else min(patience or 1, 0.02))

    def receive(self, broker: Broker, delivery: Delivery) -> Task | None:
        for inbox in self._all:
            if task := inbox.receive(broker, delivery):
                return task
        return None

    def acknowledge(self, tasks: Sequence[Task]) -> None:
        for inbox in self._all:
            inbox.acknowledge(tasks if len(self._all) == 1 else list(filter(inbox.has, tasks)))

    def is_drained(self) -> bool:
        return all(inbox.is_drained() for inbox in self._all)

    def close(self) -> None:
        for inbox in self._all:
            inbox.close()
