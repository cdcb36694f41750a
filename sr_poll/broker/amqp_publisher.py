"""Publishing on AMQP, with pipelined confirms."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import pika
from pika.exceptions import AMQPError

from sr_poll.broker.amqp_session import Session
from sr_poll.broker.base import Outcome
from sr_poll.broker.confirms import Batch, Confirms
from sr_poll.broker.network import LARGEST_BODY
from sr_poll.model import Message, to_bytes

LONGEST_TTL = 10 * 365 * 86400  # RabbitMQ refuses more
FRAME_OVERHEAD = 20


def milliseconds(seconds: float) -> int:
    return max(1, round(min(seconds, LONGEST_TTL) * 1000))


class _Properties(pika.BasicProperties):
    """Refuses here what the broker would answer by closing the channel on the whole batch."""

    def __init__(self, message: Message, number: int, room: int) -> None:
        super().__init__(
            message.content_type,
            "utf-8",
            dict(message.headers) or None,
            2 if message.persistent else 1,
            expiration=str(milliseconds(message.ttl)) if message.ttl else None,
            message_id=str(number),  # a returned message carries no other clue to which one it is
        )
        self._room = room
        if len(message.body) > LARGEST_BODY:
            raise ValueError(f"its body is over {LARGEST_BODY} bytes")
        if "CC" in message.headers or "BCC" in message.headers:
            raise ValueError("RabbitMQ keeps the headers CC and BCC for routing")

    def encode(self) -> list[bytes]:
        pieces = super().encode()
        if sum(map(len, pieces)) > self._room:
            raise ValueError(f"its headers are over {self._room} bytes")
        return pieces


class Publisher:
    def __init__(self, session: Session, patience: float) -> None:
        self._session = session
        self._confirms = Confirms(patience)
        self._sent = self._confirmed_through = 0
        self._returned: set[int] = set()
        self._channel = session.channel()
        session.later(lambda: self._channel.add_on_return_callback(self._on_return))
        session.ask(self._channel.confirm_delivery, self._on_confirm)
        session.each_second = self._tick

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._session.promises.new()
        copy = tuple(messages)
        self._session.later(lambda: self._send(copy, Batch(len(copy), future)))
        return future

    def _send(self, messages: Sequence[Message], batch: Batch) -> None:
        room = self._session.connection.params.frame_max - FRAME_OVERHEAD
        publish, expect = self._channel.basic_publish, self._confirms.expect
        for index, message in enumerate(messages):
            try:
                properties = _Properties(message, self._sent + 1, room)
                topic: Any = to_bytes(message.topic)
                publish(message.exchange, topic, message.body, properties, True)
            except (AMQPError, ValueError, TypeError) as error:
                batch.refuse(index, message, error)
            else:
                self._sent += 1
                expect(self._sent, batch, index)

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

    def _tick(self) -> None:
        if not self._session.blocked:
            self._confirms.tick()
