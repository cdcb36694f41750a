"""RabbitMQ, through AMQP 0-9-1."""

import functools
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import takewhile
from typing import Any

import pika
from pika.channel import Channel
from pika.exceptions import AMQPError

from sr_poll.broker.amqp.frames import frames_of, milliseconds
from sr_poll.broker.amqp.session import AmqpSession, ChannelRefused
from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.broker.confirms import PublishedBatch
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message, to_bytes, to_text

log = logging.getLogger(__name__)

LARGEST_PREFETCH = 65535
FORBIDDEN, NOT_FOUND, LOCKED, CONFLICT = 403, 404, 405, 406
LONGEST_NAME = 255


class AmqpConsumer:
    def __init__(self, session: AmqpSession, queue: str, on_delivery: Callable[[Delivery], None]) -> None:
        self._session, self._queue, self._on_delivery = session, queue, on_delivery
        self._unacknowledged: dict[int, None] = {}  # in order of arrival
        self._channel = session.channel()
        session.later(lambda: self._channel.add_on_cancel_callback(self._on_cancel))

    def start(self, prefetch: int) -> None:
        self._session.ask(self._channel.basic_qos, prefetch_count=min(prefetch, LARGEST_PREFETCH))
        self._session.ask(self._channel.basic_consume, self._queue, self._on_message)

    def ack(self, tags: Sequence[int]) -> None:
        done = set(tags)
        self._session.later(lambda: self._send_acks(done))

    def drained(self) -> bool:
        # The first answer can overtake messages that have left the queue. The second comes behind them.
        return not any(self._waiting() for _ in range(2))

    def _waiting(self) -> int:
        return int(self._session.ask(self._channel.queue_declare, self._queue, passive=True).method.message_count)

    def _send_acks(self, done: set[int]) -> None:
        oldest = list(takewhile(done.__contains__, self._unacknowledged))
        if oldest:
            self._channel.basic_ack(oldest[-1], multiple=True)
        for tag in oldest:
            del self._unacknowledged[tag]
        for tag in done:
            if tag in self._unacknowledged:  # a second ack would close the channel
                del self._unacknowledged[tag]
                self._channel.basic_ack(tag)

    def _on_message(self, _channel: Any, method: Any, properties: Any, body: bytes) -> None:
        message = Message(
            _text(method.exchange),
            _text(method.routing_key),
            body,
            {_text(key): _text(value) for key, value in (properties.headers or {}).items()},
            _text(properties.content_type or ""),
            persistent=properties.delivery_mode == 2,
        )
        self._unacknowledged[method.delivery_tag] = None
        self._on_delivery(Delivery(method.delivery_tag, message, method.redelivered))

    def _on_cancel(self, _frame: Any) -> None:
        self._session.replies.fail(f"it cancelled our use of the queue {self._queue}, which was deleted or is down")


def _text(value: Any) -> Any:
    """pika gives bytes for a string that is not UTF-8."""
    return to_text(value) if isinstance(value, bytes) else value


class AmqpPublisher:
    def __init__(self, session: AmqpSession) -> None:
        self._session = session
        self._confirms = session.confirms
        self._sent = self._confirmed_through = 0
        self._returned: set[int] = set()
        self._channel = session.channel()
        session.later(lambda: self._channel.add_on_return_callback(self._on_return))
        session.ask(self._channel.confirm_delivery, self._on_confirm)

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._session.replies.new()
        copy = tuple(messages)
        self._session.later(lambda: self._send(copy, PublishedBatch(len(copy), future)))
        return future

    def _send(self, messages: Sequence[Message], batch: PublishedBatch) -> None:
        connection, channel, expect = self._session.connection, self._channel.channel_number, self._confirms.expect
        frame_max, frames = connection.params.frame_max, []
        for index, message in enumerate(messages):
            try:
                frames.append(frames_of(message, self._sent + 1, channel, frame_max))
            except (AMQPError, ValueError, TypeError) as error:
                batch.refuse(index, message, error)
            else:
                self._sent += 1
                expect(self._sent, batch, index)
        connection.send_frames(frames)

    def _on_return(self, _channel: Any, _method: Any, properties: Any, _body: bytes) -> None:
        self._returned.add(int(properties.message_id))

    def _on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        first = self._confirmed_through + 1 if frame.method.multiple else last
        outcome = Outcome.ROUTED if isinstance(frame.method, pika.spec.Basic.Ack) else Outcome.REFUSED
        for number in range(first, last + 1):
            if number in self._returned:
                self._returned.remove(number)
                self._confirms.settle(number, Outcome.RETURNED)
            else:
                self._confirms.settle(number, outcome)
        if not self._confirms:
            self._confirmed_through = self._sent
        elif frame.method.multiple:
            self._confirmed_through = last


class AmqpBroker:
    retention = Retention()

    def __init__(self, endpoint: Endpoint, settings: Settings, name: str) -> None:
        self._open_session = functools.partial(_open_vhost, endpoint, settings, name)
        self._session = self._open_session()
        self._requests: Channel | None = None
        self._consumer: AmqpConsumer | None = None
        self._locks: set[str] = set()
        try:
            self._publisher = AmqpPublisher(self._session)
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
            if queue.durable or queue.quorum or not self._declare_transient(queue):
                self._try(Channel.queue_declare, queue.name, durable=True, arguments=self._arguments(queue))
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
        return Usage(bool(found.message_count), found.consumer_count) if found else None

    def delete_exchange(self, name: str, force: bool) -> bool:
        return bool(self._try(Channel.exchange_delete, name, if_unused=not force, unless=(CONFLICT,)))

    def delete_queue(self, name: str, force: bool) -> bool:
        # A quorum queue answers `if_empty` by closing the connection. A consumer may hold messages, uncounted.
        if not force and any(self.usage(name) or ()):
            return False
        self._try(Channel.queue_delete, name)
        return True

    def leave(self, queue: Queue, held: Sequence[Message]) -> bool:
        return False  # only those that consume are dealt any

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        return self._publisher.publish(messages)

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        self._consumer = AmqpConsumer(self._session, queue.name, on_delivery)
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

    def first_waiting(self, queue: str) -> Message | None:
        return None

    def take_lock(self, name: str) -> bool:
        """The lock is an exclusive queue, so its name must be one that the user may declare."""
        self.check()
        arguments = self._arguments(Queue(name))
        if name not in self._locks and self._try(
            Channel.queue_declare, name, exclusive=True, arguments=arguments, unless=(LOCKED,)
        ):
            AmqpConsumer(self._session, name, lambda _delivery: None).start(1)  # so that we hear if somebody deletes it
            self._locks.add(name)
        return name in self._locks

    def check(self) -> None:
        self._session.replies.check()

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
        except ChannelRefused as refusal:
            self._requests = None
            if refusal.code not in unless:
                raise
            return None

    def _declare_transient(self, queue: Queue) -> bool:
        """False if the broker has no such queues. RabbitMQ 4.3 says so by closing the connection, so it is a spare."""
        with closing(self._open_session()) as spare:
            try:
                spare.ask(Channel.queue_declare, spare.channel(), queue.name, arguments=self._arguments(queue))
            except BrokerError as error:
                if "transient_nonexcl_queues" not in str(error):
                    raise
                log.warning("%s allows no `durable off`, so %s is durable", spare.origin, queue.name)
                return False
        return True

    def _arguments(self, queue: Queue) -> dict[str, Any]:
        # The type is always named: a virtual host's default may be quorum, with a limit on deliveries.
        arguments: dict[str, Any] = {"x-queue-type": "quorum" if queue.quorum else "classic"}
        if queue.expire:
            arguments["x-expires"] = milliseconds(queue.expire)
        if queue.message_ttl:
            arguments["x-message-ttl"] = milliseconds(queue.message_ttl)
        if queue.refuses_when_full:
            arguments["x-overflow"] = "reject-publish"
        # From version 4 on, a message is dropped at its 21st delivery unless the limit is lifted.
        if queue.quorum and not str((self._session.connection.server_properties or {}).get("version")).startswith("3."):
            arguments["x-delivery-limit"] = -1
        return arguments


def _open_vhost(endpoint: Endpoint, settings: Settings, name: str) -> AmqpSession:
    vhost = endpoint.path.removeprefix("/") or "/"
    try:
        return AmqpSession(endpoint, vhost, settings, name)
    except BrokerError as error:
        if vhost != "/" and "NOT_ALLOWED" in str(error):
            with suppress(BrokerError):  # Sarracenia v2 keeps the slash, so its sites have named their vhosts so
                return AmqpSession(endpoint, f"/{vhost}", settings, name)
        raise
