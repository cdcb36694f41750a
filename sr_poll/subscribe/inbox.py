"""The subscriber's side of the broker: the queue, reconnecting and acknowledgements."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TypeVar

from sr_poll.broker import BrokerLink
from sr_poll.broker.base import Broker, Delivery, Queue, Retention
from sr_poll.config import queues
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.queues import KnownQueue
from sr_poll.errors import BrokerError
from sr_poll.model import MINUTE, Message
from sr_poll.runtime.health import Health
from sr_poll.store.queue_depth import Depth
from sr_poll.subscribe import former_queues, subscription
from sr_poll.subscribe.overflow import Overflow
from sr_poll.subscribe.task import Task
from sr_poll.subscribe.unread_queues import published_at
from sr_poll.system.vip import has_address

log = logging.getLogger(__name__)

MOST_ORPHANS = 10_000
LOOK_AT_FORMER_EVERY = MINUTE
BROKER = "broker"  # the topic of a trouble with the connection
SHORTENED = "session expiry"

T = TypeVar("T")


@dataclass
class Emptying:
    """A former queue that is read before the config's own."""

    queue: KnownQueue
    sent: int = 0  # deliveries, counted by the broker's thread
    received: int = 0
    reached_end: bool = False


class Inbox:
    """One thread uses it. A task outlives the connection that brought it: the broker sends its message again."""

    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        health: Health,
        instance: int,
        on_delivery: Callable[[Broker, Delivery], None],
        number: int,
    ) -> None:
        """`number` is that of its broker in the config, from 1. The first sees to what concerns them all."""
        self.topic, self._leads = BROKER if number == 1 else f"{BROKER} {number}", number == 1 and instance <= 1
        settings = self._settings = config.settings
        self._config, self._health, self._on_delivery = config, health, on_delivery
        self._link = BrokerLink(settings.broker, settings, credentials, f"{config.program}.{config.label}.{instance}")
        self._broker: Broker | None = None
        self._via = number - 1
        self._unacked: set[Task] = set()
        self._unread: deque[Message] = deque()  # delivered by the broker's thread, and not received yet
        self._overflow = Overflow(config.state_dir, lambda _: None)
        self._orphans: dict[tuple[str, bytes, str], Task | None] = {}  # None once it is finished
        self._vip_checked_at, self._has_vip = 0.0, True
        self._credentials, self._is_first = credentials, instance <= 1
        self._queue = subscription.queue_of(config)
        self._retention: Retention | None = None  # as last heeded
        self._emptying: Emptying | None = None
        self._emptied: KnownQueue | None = None
        self._opening: Future[tuple[Broker, KnownQueue | None]] | None = None  # the link is its thread's meanwhile
        self._look: Future[list[str]] | None = None  # a former queue's broker may be far, or gone
        self._look_at = 0.0
        self.failures = 0
        self.depth: Depth | None = None  # the last count of its queue; only the first instance counts

    @property
    def may_have_missed(self) -> bool:
        return not {subscription.LOST, former_queues.STRANDED, SHORTENED}.isdisjoint(self._health.topics())

    @property
    def is_connected(self) -> bool:
        return self._broker is not None

    @property
    def is_standby(self) -> bool:
        return not self._has_vip

    def in_hand(self) -> tuple[int, float | None]:
        """How many messages are not acknowledged yet, and the time of the oldest. Any thread may ask."""
        tasks, unread = list(self._unacked), list(self._unread)
        times = [min(task.received, task.announcement.published or task.received) for task in tasks]
        times += filter(None, map(published_at, unread[:1]))
        return len(tasks) + len(unread) + len(self._overflow), min(times, default=None)

    def keep_connected(self, patience: float | None = None) -> None:
        """A connection that takes longer than `patience` to open is taken up by a later call."""
        if not self._opening and not self._is_our_turn():
            return self._disconnect()
        try:
            if self._broker is None:
                self._opening = self._opening or _in_background("connect", self._open)
                if not wait([self._opening], patience).done:
                    return None
                opened, self._opening = self._opening, None
                self._consume(*opened.result())
            broker = self._link.get()
            self._link.keep_declared(lambda: self._declare_again(broker))
            self._heed(broker.retention)
            if self._emptying:
                self._finish_emptying(broker, self._emptying)
            elif self._leads:
                self._look_at_former_queues()
        except BrokerError as error:
            self._lost(error)
        return None

    def receive(self, broker: Broker, delivery: Delivery) -> Task | None:
        """None if there is nothing new to do for it."""
        if broker is not self._broker:
            return None
        if self._unread:
            self._unread.popleft()
        if self._emptying:
            self._emptying.received += 1
        task = Task(delivery.message, time.time(), delivery.tag, again=delivery.redelivered)
        self._unacked.add(task)
        if not (delivery.redelivered and _identity(task.message) in self._orphans):
            return task
        if earlier := self._orphans.pop(_identity(task.message)):
            self._unacked.remove(task)
            self._unacked.add(earlier)
            earlier.tag = delivery.tag
        else:
            self.acknowledge([task])
        return None

    def has(self, task: Task) -> bool:
        """Whether it came this way."""
        return task in self._unacked or (bool(self._orphans) and self._orphans.get(_identity(task.message)) is task)

    def acknowledge(self, tasks: Sequence[Task]) -> None:
        tags = [task.tag for task in tasks if task.tag is not None]
        for task in tasks:
            if self._orphans and task.tag is None and self._orphans.get(_identity(task.message)) is task:
                self._orphans[_identity(task.message)] = None
            task.tag = None
        self._unacked.difference_update(tasks)
        try:
            if tags and self._broker:
                self._broker.ack(tags)
                self._overflow.acknowledged(tags)
        except BrokerError as error:
            self._lost(error)

    def backlog(self) -> int | None:
        """How many messages wait in the queue now, if the broker can tell."""
        try:
            return self._broker.backlog(self._queue.name) if self._broker else 0
        except BrokerError as error:
            self._lost(error)
            return 0

    def is_drained(self) -> bool:
        try:
            if not self._has_vip:
                return True
            if self._broker is None or self._emptying or (self._leads and (self._look or not self._look_at)):
                return False
            drained = self._broker.drained()
            self._heed(self._broker.retention)
            return drained and not len(self._overflow)
        except BrokerError as error:
            self._lost(error)
            return False

    def close(self) -> None:
        self._overflow.close()
        if self._opening:
            self._opening.add_done_callback(lambda _: self._link.close())
        else:
            self._link.close()

    def _open(self) -> tuple[Broker, KnownQueue | None]:
        """A connection with our queue set up, and the former queue to empty first."""
        config, broker = self._config, self._link.get()
        subscription.establish(config, broker, self._note_loss)
        if self._emptied:
            former_queues.retire(config, broker, self._emptied)
            self._emptied = None
        return broker, former_queues.next_to_empty(config, broker) if self._is_first else None

    def _consume(self, broker: Broker, former: KnownQueue | None) -> None:
        config, queue = self._config, self._queue
        emptying = self._emptying = Emptying(former) if former else None
        unread = self._unread = deque[Message]()
        back = way_back(former.name if former else queue.name)

        def deliver(delivery: Delivery) -> None:
            if emptying:
                if emptying.reached_end:  # it came after the new queue was bound
                    return
                emptying.sent += 1
            if (message := delivery.message).exchange.startswith(back):
                delivery = delivery._replace(message=message._replace(exchange=message.exchange.removeprefix(back)))
            if self._via:
                delivery = delivery._replace(message=delivery.message._replace(via=self._via))
            overflow.add(delivery)

        def pass_on(delivery: Delivery) -> None:
            unread.append(delivery.message)
            self._on_delivery(broker, delivery)

        overflow = self._overflow = Overflow(config.state_dir, pass_on)
        if former:
            queue = Queue(former.name, tuple(former.bindings))
        broker.consume(queue, self._settings.prefetch, deliver)
        self._broker, self.failures, self._retention = broker, 0, None
        log.info("%s: taking messages from %s", config.label, queue.name)
        self._health.fine(self.topic)

    def _declare_again(self, broker: Broker) -> None:
        if broker.declare_queue(self._queue):
            self._note_loss(subscription.gone(self._config))
        if self._is_first and (waiting := broker.backlog(self._queue.name)) is not None:
            waiting += (self._emptying and broker.backlog(self._emptying.queue.name)) or 0
            oldest = self.in_hand()[1] if waiting else None  # those in hand were the head of the queue
            self.depth = Depth(waiting, oldest, time.time())

    def _heed(self, retention: Retention) -> None:
        if retention == self._retention or self._emptying:
            return None
        if retention.lost and not (self._retention and self._retention.lost):
            self._note_loss(subscription.gone(self._config))
        self._retention = retention
        if (seconds := retention.shortened_to) is None:
            return self._health.fine(SHORTENED)
        advice = f"Write `expire {seconds}s` to accept that" if seconds else "Use a broker that keeps sessions"
        return self._health.failing(
            SHORTENED,
            f"the broker keeps our session for only {seconds} s, less than we asked. "
            f"After a longer absence, the poller must `replay`. {advice}",
        )

    def _note_loss(self, text: str) -> None:
        self._health.failing(subscription.LOST, text)

    def _finish_emptying(self, broker: Broker, emptying: Emptying) -> None:
        emptying.reached_end = emptying.reached_end or broker.drained()
        if emptying.reached_end and emptying.received >= emptying.sent and not self._unacked:
            self._emptied = emptying.queue
            self._disconnect()

    def _look_at_former_queues(self) -> None:
        if self._look is None and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_AT_FORMER_EVERY
            if queues.former(self._config):
                self._look = _in_background(
                    "former queues", lambda: former_queues.stranded(self._config, self._credentials)
                )
            else:
                self._health.fine(former_queues.STRANDED)
        elif self._look and self._look.done():
            look, self._look = self._look, None
            if found := look.result():
                self._health.failing(former_queues.STRANDED, "; ".join(found))
            else:
                self._health.fine(former_queues.STRANDED)

    def _is_our_turn(self) -> bool:
        if self._settings.vip and time.monotonic() > self._vip_checked_at + 1:
            self._vip_checked_at, self._has_vip = time.monotonic(), has_address(self._settings.vip)
        return self._has_vip

    def _lost(self, error: BrokerError) -> None:
        self._link.drop(error)
        self._disconnect()
        self.failures += 1
        self._health.failing(self.topic, str(error))

    def _disconnect(self) -> None:
        self._link.close()
        self._overflow.close()
        self._broker = self._emptying = None
        for task in self._unacked:
            task.tag = None
            self._orphans[_identity(task.message)] = task
        self._unacked.clear()
        self._unread = deque()
        while len(self._orphans) > MOST_ORPHANS:  # their messages went to other workers
            del self._orphans[next(iter(self._orphans))]


def way_back(queue: str) -> str:
    """Starts the name of an exchange by which messages are handed back. Rights to the queue's name cover it."""
    return f"{queue}.back."


def _identity(message: Message) -> tuple[str, bytes, str]:
    """The same when the broker delivers it again."""
    return message.topic, message.body, repr(message.headers)


def _in_background(name: str, call: Callable[[], T]) -> Future[T]:
    """On a thread that, unlike an executor's, does not keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return future
