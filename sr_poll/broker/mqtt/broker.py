"""MQTT 5. It has no exchanges to declare, no way to count what waits, and no locks."""

import itertools
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from typing import Any

from paho.mqtt.client import MQTTMessage, topic_matches_sub
from paho.mqtt.subscribeoptions import SubscribeOptions

from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.broker.confirms import LARGEST_BODY, PublishedBatch
from sr_poll.broker.mqtt.messages import (
    FOREVER,
    PackedProperties,
    filter_of,
    message_from,
    one_level,
    seconds,
    topic_of,
)
from sr_poll.broker.mqtt.session import Identity, MqttSession
from sr_poll.broker.mqtt.slots import SessionSlots
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message, to_bytes

log = logging.getLogger(__name__)

KEPT_IF_NOT_DURABLE = 300
NO_MATCHING_SUBSCRIBERS = 0x10
PACKET_OVERHEAD = 9
MOST_IN_FLIGHT = 2000
TAGS_PER_SLOT = 2**48
SAMPLES = 5  # brokers deal in turn or at random, so the first may come back though others read
TIME_TO_RETURN = 3.0


class MqttConsumer:
    """Until `deliver_to` is called it only looks: what it is sent is never acknowledged, and stays in the session."""

    def __init__(self, endpoint: Endpoint, settings: Settings, client_id: str, queue: Queue, prefetch: int) -> None:
        self._origin, self._queue = endpoint.origin, queue
        self._on_delivery: Callable[[Delivery], None] = lambda _delivery: None
        self._exchanges = frozenset(exchange for exchange, topic in queue.bindings if "/" not in topic)
        self._delivered = self._released = 0  # the last tag of each kind
        self._packets: dict[int, tuple[int, int]] = {}  # number and QoS, by tag
        self._done: set[int] = set()
        self._kept_for = seconds(queue.expire or (FOREVER if queue.durable else KEPT_IF_NOT_DURABLE))
        self.session = MqttSession(endpoint, settings, Identity(client_id, self._kept_for, prefetch))
        self.session.client.on_message = self._on_message

    def deliver_to(self, on_delivery: Callable[[Delivery], None], tags_from: int) -> None:
        self._on_delivery = on_delivery
        self._delivered = self._released = tags_from

    def open(self) -> "MqttConsumer":
        self.session.open()
        return self

    def close(self) -> None:
        self.session.close()

    @property
    def shortened_to(self) -> int | None:
        """For how many seconds the broker keeps the session, if for fewer than we asked."""
        granted = getattr(self.session.limits, "SessionExpiryInterval", self._kept_for)
        return granted if granted < self._kept_for else None

    def filters(self) -> list[str]:
        shared = getattr(self.session.limits, "SharedSubscriptionAvailable", True)
        group = f"$share/{one_level(self._queue.name)}/" if shared else ""
        return [group + filter_of(binding) for binding in self._queue.bindings]

    def subscribe(self) -> None:
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        wanted = [(each, options) for each in self.filters()]
        reasons = self.session.subscribe(wanted) if wanted else ()
        for (topic, _), reason in zip(wanted, reasons, strict=False):
            if reason.value != 1:
                raise BrokerError(f"{self._origin}: it answered {reason} to a QoS 1 subscription to {topic}")

    def unsubscribe(self) -> None:
        """What the session has been dealt stays in it."""
        self.session.unsubscribe(self.filters())

    def ack(self, tags: Sequence[int]) -> None:
        done = list(tags)
        self.session.later(lambda: self._release(done))

    def drained(self) -> bool:
        """MQTT cannot be asked. But a broker that has nothing out with us, and sends nothing, has nothing."""
        self._round_trip()
        released = self._released
        for _ in range(2):  # the first answer can overtake messages that the last acks set free
            self._round_trip()
        return released == self._delivered

    def _round_trip(self) -> None:
        self.session.unsubscribe(["sr_poll/nothing"])

    def _release(self, tags: list[int]) -> None:
        """MQTT wants acknowledgements in the order of arrival, so a later one waits for those before it."""
        self._done.update(tag for tag in tags if tag in self._packets)
        while self._released + 1 in self._done:
            self._released += 1
            self._done.remove(self._released)
            self.session.client.ack(*self._packets.pop(self._released))

    def _on_message(self, _client: object, _data: object, received: MQTTMessage) -> None:
        self._delivered += 1
        self._packets[self._delivered] = received.mid, received.qos
        self._on_delivery(Delivery(self._delivered, message_from(received, self._exchanges), bool(received.dup)))


class MqttPublisher:
    def __init__(self, session: MqttSession) -> None:
        self._session = session
        self._confirms = session.confirms
        self._unsent: deque[tuple[PublishedBatch, int, Message]] = deque()
        self._window = min(MOST_IN_FLIGHT, getattr(session.limits, "ReceiveMaximum", MOST_IN_FLIGHT))
        self._largest = min(LARGEST_BODY, getattr(session.limits, "MaximumPacketSize", LARGEST_BODY))
        self._last_refusal = ""
        session.client.on_publish = self._on_answer

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._session.replies.new()
        batch = PublishedBatch(len(messages), future)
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
                log.warning("the broker refuses messages: %s", reason)
        self._confirms.settle(number, outcome)
        self._fill_window()


class MqttBroker:
    """A session is chosen when its connection opens, so each of a queue's sessions has a connection of its own."""

    blocked = None
    retention = Retention()

    def __init__(self, endpoint: Endpoint, settings: Settings, _name: str) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._session = MqttSession(endpoint, settings, Identity(f"srpoll{secrets.token_hex(8)}")).open()
        self._publisher = MqttPublisher(self._session)
        self._consumers: dict[int, MqttConsumer] = {}  # by slot
        self._consuming: tuple[SessionSlots, Queue, int, Callable[[Delivery], None]] | None = None

    def declare_exchange(self, name: str) -> bool:
        self.check()
        return False

    def declare_queue(self, queue: Queue) -> bool:
        self.check()
        if self._consuming and self._consuming[1] == queue:
            return False
        with closing(SessionSlots(queue.name)) as slots:
            if not slots.take(1):  # it is in use, and a visit would throw its consumer out
                return False
            with closing(self._consumer(slots, 1, queue).open()) as visitor:
                if queue.declare or visitor.session.resumed:
                    self._subscribe(visitor, slots, 1)
                    return not visitor.session.resumed
            self._end_session(slots, 1)
            raise BrokerError(f"{self._endpoint.origin}: there is no session {slots.client_id(1)}")

    def unbind(self, queue: str, bindings: Sequence[Binding]) -> None:
        """Each session has subscriptions of its own, and gives up the stale ones when it is next opened."""
        self.check()

    def usage(self, queue: str) -> Usage | None:
        """Of the sessions of this state directory."""
        self.check()
        with closing(SessionSlots(queue)) as slots:
            if not (known := slots.known()):
                return None
            if not all(map(slots.take, known)):
                return Usage(waiting=False, read=True)
            return Usage(not all(self._is_empty(slots, slot, queue) for slot in known), read=False)

    def delete_exchange(self, name: str, force: bool) -> bool:
        self.check()
        return True

    def delete_queue(self, name: str, force: bool) -> bool:
        """Ends the sessions of this state directory. Those of other hosts stay."""
        self.check()
        if not force and any(self.usage(name) or ()):
            return False
        with closing(SessionSlots(name)) as slots:
            for slot in slots.known():
                self._end_session(slots, slot)
        return True

    def leave(self, queue: Queue, held: Sequence[Message]) -> bool:
        """With the last session the queue would go, so we stay unless a message is seen to reach another host."""
        with closing(SessionSlots(queue.name)) as slots, ExitStack() as visits:

            def visit(slot: int, sent: list[Delivery]) -> MqttConsumer:
                visitor = self._consumer(slots, slot, queue, MOST_IN_FLIGHT)
                visitor.deliver_to(sent.append, tags_from=0)
                return visits.enter_context(closing(visitor.open()))

            if not (known := slots.known()) or not all(map(slots.take, known)):
                return False  # we have no session, or another config here reads them
            dealt: list[Delivery] = []
            visitors = [visit(slot, dealt) for slot in known]
            for visitor in visitors:
                visitor.drained()
            if not (messages := [*held, *(each.message for each in dealt)]):
                return False
            # An empty session stands in for ours, as in those a message that came back would be behind the rest.
            slot = next(filter(slots.take, itertools.count(known[-1] + 1)))
            returned: list[Delivery] = []
            self._subscribe(spare := visit(slot, returned), slots, slot)
            for visitor in visitors:
                visitor.unsubscribe()
            if not any(self._goes_elsewhere(each, returned) for each in _samples(queue, messages)):
                raise BrokerError(
                    f"no other host is seen to read {queue.name}, and MQTT keeps a queue only for its readers. "
                    "Start one first, or let this one finish"
                )
            spare.unsubscribe()
            return True

    def _goes_elsewhere(self, message: Message, returned: list[Delivery]) -> bool:
        before = len(returned)
        try:
            if self.publish([message]).result(self._settings.timeout) != [Outcome.ROUTED]:
                return False
        except TimeoutError:
            return False
        deadline = time.monotonic() + TIME_TO_RETURN
        while not any(each.message.body == message.body for each in returned[before:]):
            if time.monotonic() > deadline:
                return len(returned) < MOST_IN_FLIGHT  # else the session is sent no more
            time.sleep(0.01)
        return False

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        return self._publisher.publish(messages)

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        self.check()
        slots = SessionSlots(queue.name)
        self._consuming = slots, queue, prefetch, on_delivery
        first = slots.take_first_free()
        self._take_up([first])
        if first == 1:  # it inherits the slots of instances that are no more
            self._take_up([slot for slot in slots.known() if slot > self._settings.instances])

    def ack(self, tags: Sequence[int]) -> None:
        self.check()
        for slot in {tag // TAGS_PER_SLOT for tag in tags}:
            self._consumers[slot].ack(tags)

    def drained(self) -> bool:
        if self._consuming:  # what waits for instances that are not running counts too
            self._take_up(self._consuming[0].known())
        return all(consumer.drained() for consumer in self._consumers.values())

    def backlog(self, queue: str) -> int | None:
        self.check()
        return None

    def first_waiting(self, queue: str) -> Message | None:
        return None

    def take_lock(self, name: str) -> bool:
        raise BrokerError(f"{self._endpoint.origin}: MQTT has no locks, so `failover` needs an AMQP broker or `local:`")

    def check(self) -> None:
        self._session.replies.check()
        for consumer in list(self._consumers.values()):
            consumer.session.replies.check()

    def close(self) -> None:
        for consumer in self._consumers.values():
            consumer.close()
        if self._consuming:
            self._consuming[0].close()
        self._session.close()

    def _take_up(self, wanted: list[int]) -> None:
        self.check()
        assert self._consuming
        slots, queue, prefetch, on_delivery = self._consuming
        for slot in wanted:
            if slot not in self._consumers and slots.take(slot):
                consumer = self._consumers[slot] = self._consumer(slots, slot, queue, prefetch)
                consumer.deliver_to(on_delivery, tags_from=slot * TAGS_PER_SLOT)
                self._subscribe(consumer.open(), slots, slot)
                self.retention = self.retention._replace(shortened_to=consumer.shortened_to)

    def _subscribe(self, consumer: MqttConsumer, slots: SessionSlots, slot: int) -> None:
        had, wanted = slots.subscriptions(slot), consumer.filters()
        if had is not None and not consumer.session.resumed:
            self.retention = self.retention._replace(lost=True)
        stale = [each for each in had or () if each not in wanted]
        slots.note_subscriptions(slot, [*wanted, *stale])
        consumer.subscribe()
        if stale and wanted:  # with no filter the queue is not ours to bind, nor to unbind
            consumer.session.unsubscribe(stale)
            slots.note_subscriptions(slot, wanted)

    def _consumer(self, slots: SessionSlots, slot: int, queue: Queue, prefetch: int = 1) -> MqttConsumer:
        return MqttConsumer(self._endpoint, self._settings, slots.client_id(slot), queue, prefetch)

    def _is_empty(self, slots: SessionSlots, slot: int, queue: str) -> bool:
        with closing(self._consumer(slots, slot, Queue(queue, expire=self._settings.expire)).open()) as visitor:
            return visitor.drained()

    def _end_session(self, slots: SessionSlots, slot: int) -> None:
        MqttSession(self._endpoint, self._settings, Identity(slots.client_id(slot))).open().close()
        slots.remove(slot)


def _samples(queue: Queue, messages: Sequence[Message]) -> list[Message]:
    """One that the queue is still bound to, several times."""
    filters = list(map(filter_of, queue.bindings))
    bound = (each for each in messages if any(topic_matches_sub(one, topic_of(each)) for one in filters))
    return list(itertools.islice(bound, 1)) * SAMPLES
