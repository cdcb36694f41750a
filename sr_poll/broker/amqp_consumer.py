"""Consuming one AMQP queue."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

from sr_poll.broker.amqp_session import Session
from sr_poll.broker.base import Delivery
from sr_poll.model import Message, to_text

LARGEST_PREFETCH = 65535


class Consumer:
    def __init__(self, session: Session, queue: str, on_delivery: Callable[[Delivery], None]) -> None:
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
        self._session.promises.fail(f"it cancelled our use of the queue {self._queue}, which was deleted or is down")


def _text(value: Any) -> Any:
    """pika gives bytes for a string that is not UTF-8."""
    return to_text(value) if isinstance(value, bytes) else value
