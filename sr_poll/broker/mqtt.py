"""MQTT 5. It has no exchanges to declare, no way to count what waits, and no locks."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing

from sr_poll.broker.base import Delivery, Outcome, Queue
from sr_poll.broker.mqtt_consumer import Consumer, client_id
from sr_poll.broker.mqtt_publisher import Publisher
from sr_poll.broker.mqtt_session import Identity, Session
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message


class MqttBroker:
    """A session is chosen when its connection opens, so a queue gets a second connection."""

    blocked = None

    def __init__(self, endpoint: Endpoint, settings: Settings, name: str) -> None:
        self._endpoint, self._settings, self._name = endpoint, settings, name
        self._session = Session(endpoint, settings, Identity(f"srpoll{secrets.token_hex(8)}")).open()
        self._publisher = Publisher(self._session, settings.timeout)
        self._consumer: Consumer | None = None

    def declare_exchange(self, name: str) -> None:
        self.check()

    def declare_queue(self, queue: Queue) -> bool:
        if self._consumer and self._consumer.queue.name == queue.name:  # a visit would take its session away
            self._consumer.subscribe(queue.bindings)
            return False
        visitor = self._visit(queue)
        with closing(visitor.session):
            if queue.declare or visitor.session.resumed:
                visitor.subscribe(queue.bindings)
                return not visitor.session.resumed
        self._end_session(queue.name)
        raise BrokerError(f"{self._endpoint.origin}: there is no session {client_id(queue.name, self._name)}")

    def delete_exchange(self, name: str, force: bool) -> bool:
        self.check()
        return True

    def delete_queue(self, name: str, force: bool) -> bool:
        """Ends the session of this instance alone."""
        if not force:
            visitor = self._visit(Queue(name))
            with closing(visitor.session):
                if not visitor.drained():
                    return False
        self._end_session(name)
        return True

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        return self._publisher.publish(messages)

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        self.check()
        self._consumer = Consumer(self._endpoint, self._settings, self._name, queue, prefetch, on_delivery)
        if not self._consumer.session.resumed:  # some public brokers keep no sessions
            self._consumer.subscribe(queue.bindings)

    def ack(self, tags: Sequence[int]) -> None:
        self.check()
        if self._consumer:
            self._consumer.ack(tags)

    def drained(self) -> bool:
        return self._consumer is None or self._consumer.drained()

    def backlog(self, queue: str) -> int | None:
        self.check()
        return None

    def take_lock(self, name: str) -> bool:
        raise BrokerError(f"{self._endpoint.origin}: MQTT has no locks, so `failover` needs an AMQP broker or `local:`")

    def check(self) -> None:
        self._session.promises.check()
        if self._consumer:
            self._consumer.session.promises.check()

    def close(self) -> None:
        if self._consumer:
            self._consumer.session.close()
        self._session.close()

    def _visit(self, queue: Queue) -> Consumer:
        """It acknowledges nothing, so the one message that it may be sent stays in the session."""
        self.check()
        return Consumer(self._endpoint, self._settings, self._name, queue)

    def _end_session(self, queue: str) -> None:
        Session(self._endpoint, self._settings, Identity(client_id(queue, self._name))).open().close()
