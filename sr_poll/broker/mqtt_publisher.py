"""Publishing on MQTT at QoS 1, with as many messages in flight as the broker allows."""

import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from sr_poll.broker.base import Outcome
from sr_poll.broker.confirms import Batch, Confirms
from sr_poll.broker.mqtt_messages import PackedProperties, topic_of
from sr_poll.broker.mqtt_session import Session
from sr_poll.broker.network import LARGEST_BODY
from sr_poll.model import Message, to_bytes

log = logging.getLogger(__name__)

NO_MATCHING_SUBSCRIBERS = 0x10
PACKET_OVERHEAD = 9
MOST_IN_FLIGHT = 2000


class Publisher:
    def __init__(self, session: Session, patience: float) -> None:
        self._session = session
        self._confirms = Confirms(patience)
        self._unsent: deque[tuple[Batch, int, Message]] = deque()
        self._window = min(MOST_IN_FLIGHT, getattr(session.limits, "ReceiveMaximum", MOST_IN_FLIGHT))
        self._largest = min(LARGEST_BODY, getattr(session.limits, "MaximumPacketSize", LARGEST_BODY))
        self._last_refusal = ""
        session.client.on_publish = self._on_answer
        session.each_second = self._confirms.tick

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._session.promises.new()
        batch = Batch(len(messages), future)
        self._unsent.extend([(batch, index, message) for index, message in enumerate(messages)])
        self._session.later(self._fill_window)
        return future

    def _fill_window(self) -> None:
        while self._unsent and len(self._confirms) < self._window:
            batch, index, message = self._unsent.popleft()
            try:
                self._confirms.expect(self._send(message), batch, index)
            except (ValueError, TypeError, OverflowError) as error:
                batch.refuse(index, message, error)

    def _send(self, message: Message) -> int:
        topic = topic_of(message)
        properties: Any = PackedProperties(message)
        if not topic:
            raise ValueError("it has no topic")
        if len(to_bytes(topic)) + len(properties.pack()) + len(message.body) + PACKET_OVERHEAD > self._largest:
            raise ValueError(f"it is over {self._largest} bytes")
        return self._session.client.publish(topic, message.body, 1, properties=properties).mid

    def _on_answer(self, _client: Any, _data: Any, number: int, reason: Any, _properties: Any) -> None:
        outcome = Outcome.RETURNED if reason.value == NO_MATCHING_SUBSCRIBERS else Outcome.ROUTED
        if reason.is_failure:
            outcome = Outcome.REFUSED
            if str(reason) != self._last_refusal:
                self._last_refusal = str(reason)
                log.warning("the broker refuses messages: %s", reason, extra={"event": "publish_refused"})
        self._confirms.settle(number, outcome)
        self._fill_window()
