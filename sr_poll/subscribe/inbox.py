"""The subscriber's side of the broker: the queue, reconnecting and acknowledgements."""

import logging
import time
from collections.abc import Callable, Sequence

from sr_poll.broker import Link
from sr_poll.broker.base import Broker, Delivery, Queue
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import BrokerError
from sr_poll.health import Health
from sr_poll.subscribe.task import Task
from sr_poll.vip import has_address

log = logging.getLogger(__name__)

MOST_ORPHANS = 10_000


def queue_of(config: Config) -> Queue:
    settings = config.settings
    return Queue(
        settings.queue_name,
        config.bindings if settings.bind_queue else (),
        settings.durable,
        settings.expire,
        settings.message_ttl,
        settings.queue_type == "quorum",
        settings.declare_queue,
    )


class Inbox:
    """One thread uses it. A task outlives the connection that brought it: the broker sends its message again."""

    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        health: Health,
        instance: int,
        on_delivery: Callable[[Broker, Delivery], None],
    ) -> None:
        settings = self._settings = config.settings
        self._config, self._health, self._on_delivery = config, health, on_delivery
        self._link = Link(settings.broker, settings, credentials, f"{config.program}.{config.name}.{instance}")
        self._broker: Broker | None = None
        self._unacked: set[Task] = set()
        self._orphans: dict[tuple[str, bytes, str], Task | None] = {}  # None once it is finished
        self._vip_checked_at, self._has_vip = 0.0, True
        self.failures = 0

    def keep_connected(self) -> None:
        if not self._is_our_turn():
            return self._disconnect()
        try:
            broker, queue = self._link.get(), queue_of(self._config)
            self._link.keep_declared(lambda: broker.declare_queue(queue))
            if broker is not self._broker:
                broker.consume(queue, self._settings.prefetch, lambda delivery: self._on_delivery(broker, delivery))
                self._broker, self.failures = broker, 0
                log.info("%s: taking messages from %s", self._config.label, queue.name)
                self._health.fine("broker")
        except BrokerError as error:
            self._lost(error)
        return None

    def receive(self, broker: Broker, delivery: Delivery) -> Task | None:
        """None if there is nothing new to do for it."""
        if broker is not self._broker:
            return None
        task = Task(delivery.message, time.time(), delivery.tag, again=delivery.redelivered)
        self._unacked.add(task)
        if not (delivery.redelivered and task.identity in self._orphans):
            return task
        if earlier := self._orphans.pop(task.identity):
            self._unacked.remove(task)
            self._unacked.add(earlier)
            earlier.tag = delivery.tag
        else:
            self.acknowledge([task])
        return None

    def acknowledge(self, tasks: Sequence[Task]) -> None:
        tags = [task.tag for task in tasks if task.tag is not None]
        for task in tasks:
            if self._orphans and task.tag is None and self._orphans.get(task.identity) is task:
                self._orphans[task.identity] = None
            task.tag = None
        self._unacked.difference_update(tasks)
        try:
            if tags and self._broker:
                self._broker.ack(tags)
        except BrokerError as error:
            self._lost(error)

    def is_drained(self) -> bool:
        try:
            return not self._has_vip or (self._broker is not None and self._broker.drained())
        except BrokerError as error:
            self._lost(error)
            return False

    def close(self) -> None:
        self._link.close()

    def _is_our_turn(self) -> bool:
        if self._settings.vip and time.monotonic() > self._vip_checked_at + 1:
            self._vip_checked_at, self._has_vip = time.monotonic(), has_address(self._settings.vip)
        return self._has_vip

    def _lost(self, error: BrokerError) -> None:
        self._link.drop(error)
        self._disconnect()
        self.failures += 1
        self._health.failing("broker", str(error))

    def _disconnect(self) -> None:
        self._link.close()
        self._broker = None
        for task in self._unacked:
            task.tag = None
            self._orphans[task.identity] = task
        self._unacked.clear()
        while len(self._orphans) > MOST_ORPHANS:  # their messages went to other workers
            del self._orphans[next(iter(self._orphans))]
