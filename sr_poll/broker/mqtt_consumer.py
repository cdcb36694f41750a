"""One persistent session, holding a share of the subscriptions that stand for a queue."""

from collections.abc import Callable, Sequence

from paho.mqtt.client import MQTTMessage
from paho.mqtt.subscribeoptions import SubscribeOptions

from sr_poll.broker.base import Delivery, Queue
from sr_poll.broker.mqtt_messages import FOREVER, filter_of, message_from, one_level, seconds
from sr_poll.broker.mqtt_session import Identity, Session
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError

KEPT_IF_NOT_DURABLE = 300


class Consumer:
    """Until `deliver_to` is called it only looks: what it is sent is never acknowledged, and stays in the session."""

    def __init__(self, endpoint: Endpoint, settings: Settings, client_id: str, queue: Queue, prefetch: int) -> None:
        self._origin, self._queue = endpoint.origin, queue
        self._on_delivery: Callable[[Delivery], None] = lambda _delivery: None
        self._exchanges = frozenset(exchange for exchange, topic in queue.bindings if "/" not in topic)
        self._delivered = self._released = 0  # the last tag of each kind
        self._packets: dict[int, tuple[int, int]] = {}  # number and QoS, by tag
        self._done: set[int] = set()
        self._kept_for = seconds(queue.expire or (FOREVER if queue.durable else KEPT_IF_NOT_DURABLE))
        self.session = Session(endpoint, settings, Identity(client_id, self._kept_for, prefetch))
        self.session.client.on_message = self._on_message

    def deliver_to(self, on_delivery: Callable[[Delivery], None], tags_from: int) -> None:
        self._on_delivery = on_delivery
        self._delivered = self._released = tags_from

    def open(self) -> "Consumer":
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

    def unsubscribe(self, filters: list[str]) -> None:
        self.session.ask(lambda: self.session.client.unsubscribe(filters))

    def subscribe(self) -> None:
        options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        wanted = [(each, options) for each in self.filters()]
        reasons = self.session.ask(lambda: self.session.client.subscribe(wanted)) if wanted else ()
        for (topic, _), reason in zip(wanted, reasons, strict=False):
            if reason.value != 1:
                raise BrokerError(f"{self._origin}: it answered {reason} to a QoS 1 subscription to {topic}")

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
        self.unsubscribe(["sr_poll/nothing"])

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
