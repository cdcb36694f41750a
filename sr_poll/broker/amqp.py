"""RabbitMQ, through AMQP 0-9-1."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from pika.channel import Channel

from sr_poll.broker.amqp_consumer import Consumer
from sr_poll.broker.amqp_publisher import Publisher, milliseconds
from sr_poll.broker.amqp_session import Refused, Session
from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message, to_bytes

log = logging.getLogger(__name__)

FORBIDDEN, NOT_FOUND, LOCKED, CONFLICT = 403, 404, 405, 406
LONGEST_NAME = 255


class AmqpBroker:
    retention = Retention()

    def __init__(self, endpoint: Endpoint, settings: Settings, name: str) -> None:
        self._session = _open_vhost(endpoint, settings, name)
        self._requests: Channel | None = None
        self._consumer: Consumer | None = None
        self._locks: set[str] = set()
        try:
            self._publisher = Publisher(self._session, settings.timeout)
        except BrokerError:
            self.close()
            raise

    def declare_exchange(self, name: str) -> bool:
        if self._try(Channel.exchange_declare, name, passive=True, unless=(NOT_FOUND, FORBIDDEN)):
            return False
        return bool(self._try(Channel.exchange_declare, name, "topic", durable=True, unless=(CONFLICT,)))

    def declare_queue(self, queue: Queue) -> bool:
        created = False
        if not self._try(Channel.queue_declare, queue.name, passive=True, unless=(NOT_FOUND,) if queue.declare else ()):
            durable = queue.durable or queue.quorum
            self._try(Channel.queue_declare, queue.name, durable=durable, arguments=self._arguments(queue))
            created = True
        for exchange, topic in queue.bindings:
            if not self._try(Channel.queue_bind, queue.name, exchange, topic, unless=(NOT_FOUND,)):
                raise BrokerError(
                    f"{self._session.origin}: cannot bind {queue.name}, as there is no exchange {exchange}. "
                    "Check `exchange`, or run `declare` on the config that posts to it"
                )
        return created

    def unbind(self, queue: str, bindings: Sequence[Binding]) -> None:
        for exchange, topic in bindings:
            if not self._try(Channel.queue_unbind, queue, exchange, topic, unless=(NOT_FOUND, FORBIDDEN)):
                log.warning("%s: it refused to unbind %s from %s on %s", self._session.origin, queue, topic, exchange)

    def usage(self, queue: str) -> Usage | None:
        found = self._try(Channel.queue_declare, queue, passive=True, unless=(NOT_FOUND, FORBIDDEN))
        return Usage(bool(found.message_count), bool(found.consumer_count)) if found else None

    def delete_exchange(self, name: str, force: bool) -> bool:
        return bool(self._try(Channel.exchange_delete, name, if_unused=not force, unless=(CONFLICT,)))

    def delete_queue(self, name: str, force: bool) -> bool:
        # A quorum queue answers `if_empty` by closing the connection. A consumer may hold messages, uncounted.
        if not force and any(self.usage(name) or ()):
            return False
        self._try(Channel.queue_delete, name)
        return True

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        return self._publisher.publish(messages)

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        self._consumer = Consumer(self._session, queue.name, on_delivery)
        self._consumer.start(prefetch)

    def ack(self, tags: Sequence[int]) -> None:
        self.check()
        if self._consumer:
            self._consumer.ack(tags)

    def drained(self) -> bool:
        return self._consumer is None or self._consumer.drained()

    def backlog(self, queue: str) -> int | None:
        found = self._try(Channel.queue_declare, queue, passive=True, unless=(NOT_FOUND, FORBIDDEN))
        return int(found.message_count) if found else None

    def take_lock(self, name: str) -> bool:
        """The lock is an exclusive queue, so its name must be one that the user may declare."""
        self.check()
        arguments = self._arguments(Queue(name))
        if name not in self._locks and self._try(
            Channel.queue_declare, name, exclusive=True, arguments=arguments, unless=(LOCKED,)
        ):
            Consumer(self._session, name, lambda _delivery: None).start(1)  # so that we hear if somebody deletes it
            self._locks.add(name)
        return name in self._locks

    def check(self) -> None:
        self._session.promises.check()

    @property
    def blocked(self) -> str | None:
        return self._session.blocked

    def close(self) -> None:
        self._session.close()

    def _try(self, request: Callable[..., object], *names: str, unless: tuple[int, ...] = (), **options: Any) -> Any:
        """The broker's reply, or None if it refuses with one of the codes in `unless`."""
        for name in names:
            if len(to_bytes(name)) > LONGEST_NAME:
                raise BrokerError(f"{self._session.origin}: {name} is longer than AMQP's {LONGEST_NAME} bytes")
        self._requests = self._requests or self._session.channel(vital=False)
        try:
            return self._session.ask(request, self._requests, *names, **options).method
        except Refused as refusal:
            self._requests = None
            if refusal.code not in unless:
                raise
            return None

    def _arguments(self, queue: Queue) -> dict[str, Any]:
        # The type is always named: a virtual host's default may be quorum, with a limit on deliveries.
        arguments: dict[str, Any] = {"x-queue-type": "quorum" if queue.quorum else "classic"}
        if queue.expire:
            arguments["x-expires"] = milliseconds(queue.expire)
        if queue.message_ttl:
            arguments["x-message-ttl"] = milliseconds(queue.message_ttl)
        # From version 4 on, a message is dropped at its 21st delivery unless the limit is lifted.
        if queue.quorum and not str((self._session.connection.server_properties or {}).get("version")).startswith("3."):
            arguments["x-delivery-limit"] = -1
        return arguments


def _open_vhost(endpoint: Endpoint, settings: Settings, name: str) -> Session:
    vhost = endpoint.path.removeprefix("/") or "/"
    try:
        return Session(endpoint, vhost, settings, name)
    except BrokerError as error:
        if vhost != "/" and "NOT_ALLOWED" in str(error):
            with suppress(BrokerError):  # Sarracenia v2 keeps the slash, so its sites have named their vhosts so
                return Session(endpoint, f"/{vhost}", settings, name)
        raise
