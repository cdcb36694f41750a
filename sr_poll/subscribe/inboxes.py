"""The inboxes of a config, one for each of its brokers, used as one."""

from collections.abc import Callable, Sequence

from sr_poll.broker.base import Broker, Delivery
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.runtime.health import Health
from sr_poll.store import queue_depth
from sr_poll.store.queue_depth import Depth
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
        self._state_dir, self._is_first, self._counted_at = config.state_dir, instance <= 1, 0.0
        self._feed = config.feed
        for topic in set(health.topics()) - {inbox.topic for inbox in self._all}:
            if topic.startswith(f"{BROKER} "):  # of one that the config no longer names
                health.fine(topic)

    @property
    def may_have_missed(self) -> bool:
        return any(inbox.may_have_missed for inbox in self._all)

    @property
    def is_connected(self) -> bool:
        return all(inbox.is_connected for inbox in self._all)

    @property
    def has_tried(self) -> bool:
        """Whether each has bound its queue, or has failed to."""
        return self.is_standby or all(inbox.is_connected or inbox.failures for inbox in self._all)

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
        self._save_depth()

    def receive(self, broker: Broker, delivery: Delivery) -> Task | None:
        for inbox in self._all:
            if task := inbox.receive(broker, delivery):
                return task
        return None

    def acknowledge(self, tasks: Sequence[Task]) -> None:
        for inbox in self._all:
            inbox.acknowledge(tasks if len(self._all) == 1 else list(filter(inbox.has, tasks)))

    def backlog(self) -> int | None:
        counts = [inbox.backlog() for inbox in self._all]
        return None if None in counts else sum(filter(None, counts))

    def is_drained(self) -> bool:
        return all(inbox.is_drained() for inbox in self._all)

    def close(self) -> None:
        if self._is_first:  # it is out of date, and might pass for work that was left
            queue_depth.forget(self._state_dir, self._feed)
        for inbox in self._all:
            inbox.close()

    def _save_depth(self) -> None:
        """Whenever all have been counted anew."""
        depths = [inbox.depth for inbox in self._all if inbox.depth]
        if len(depths) == len(self._all) and (at := min(depth.at for depth in depths)) != self._counted_at:
            self._counted_at, oldest = at, min((depth.oldest for depth in depths if depth.oldest), default=None)
            queue_depth.save(self._state_dir, Depth(sum(depth.messages for depth in depths), oldest, at), self._feed)
