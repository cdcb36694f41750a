"""MQTT 5. It has no exchanges to declare, no way to count what waits, and no locks."""

import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing

from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.broker.mqtt_consumer import Consumer
from sr_poll.broker.mqtt_publisher import Publisher
from sr_poll.broker.mqtt_seats import Seats
from sr_poll.broker.mqtt_session import Identity, Session
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message

TAGS_PER_SEAT = 2**48


class MqttBroker:
    """A session is chosen when its connection opens, so each of a queue's sessions has a connection of its own."""

    blocked = None
    retention = Retention()

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._session = Session(endpoint, settings, Identity(f"srpoll{secrets.token_hex(8)}")).open()
        self._publisher = Publisher(self._session, settings.timeout)
        self._consumers: dict[int, Consumer] = {}  # by seat
        self._consuming: tuple[Seats, Queue, int, Callable[[Delivery], None]] | None = None

    def declare_exchange(self, name: str) -> bool:
        self.check()
        return False

    def declare_queue(self, queue: Queue) -> bool:
        self.check()
        if self._consuming and self._consuming[1] == queue:
            return False
        with closing(Seats(queue.name)) as seats:
            if not seats.take(1):  # it is in use, and a visit would throw its consumer out
                return False
            with closing(self._consumer(seats, 1, queue).open()) as visitor:
                if queue.declare or visitor.session.resumed:
                    self._subscribe(visitor, seats, 1)
                    return not visitor.session.resumed
            self._end_session(seats, 1)
            raise BrokerError(f"{self._endpoint.origin}: there is no session {seats.client_id(1)}")

    def unbind(self, queue: str, bindings: Sequence[Binding]) -> None:
        """Each session has subscriptions of its own, and gives up the stale ones when it is next opened."""
        self.check()

    def usage(self, queue: str) -> Usage | None:
        """Of the sessions of this state directory."""
        self.check()
        with closing(Seats(queue)) as seats:
            if not (known := seats.known()):
                return None
            if not all(map(seats.take, known)):
                return Usage(waiting=False, read=True)
            return Usage(not all(self._is_empty(seats, seat, queue) for seat in known), read=False)

    def delete_exchange(self, name: str, force: bool) -> bool:
        self.check()
        return True

    def delete_queue(self, name: str, force: bool) -> bool:
        """Ends the sessions of this state directory. Those of other hosts stay."""
        self.check()
        if not force and any(self.usage(name) or ()):
            return False
        with closing(Seats(name)) as seats:
            for seat in seats.known():
                self._end_session(seats, seat)
        return True

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        return self._publisher.publish(messages)

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        self.check()
        seats = Seats(queue.name)
        self._consuming = seats, queue, prefetch, on_delivery
        first = seats.take_first_free()
        self._take_up([first])
        if first == 1:  # it inherits the seats of instances that are no more
            self._take_up([seat for seat in seats.known() if seat > self._settings.instances])

    def ack(self, tags: Sequence[int]) -> None:
        self.check()
        for seat in {tag // TAGS_PER_SEAT for tag in tags}:
            self._consumers[seat].ack(tags)

    def drained(self) -> bool:
        if self._consuming:  # what waits for instances that are not running counts too
            self._take_up(self._consuming[0].known())
        return all(consumer.drained() for consumer in self._consumers.values())

    def backlog(self, queue: str) -> int | None:
        self.check()
        return None

    def take_lock(self, name: str) -> bool:
        raise BrokerError(f"{self._endpoint.origin}: MQTT has no locks, so `failover` needs an AMQP broker or `local:`")

    def check(self) -> None:
        self._session.promises.check()
        for consumer in list(self._consumers.values()):
            consumer.session.promises.check()

    def close(self) -> None:
        for consumer in self._consumers.values():
            consumer.close()
        if self._consuming:
            self._consuming[0].close()
        self._session.close()

    def _take_up(self, wanted: list[int]) -> None:
        self.check()
        assert self._consuming
        seats, queue, prefetch, on_delivery = self._consuming
        for seat in wanted:
            if seat not in self._consumers and seats.take(seat):
                consumer = self._consumers[seat] = self._consumer(seats, seat, queue, prefetch)
                consumer.deliver_to(on_delivery, tags_from=seat * TAGS_PER_SEAT)
                self._subscribe(consumer.open(), seats, seat)
                self.retention = self.retention._replace(shortened_to=consumer.shortened_to)

    def _subscribe(self, consumer: Consumer, seats: Seats, seat: int) -> None:
        had, wanted = seats.subscriptions(seat), consumer.filters()
        if had is not None and not consumer.session.resumed:
            self.retention = self.retention._replace(lost=True)
        stale = [each for each in had or () if each not in wanted]
        seats.note_subscriptions(seat, [*wanted, *stale])
        consumer.subscribe()
        if stale and wanted:  # with no filter the queue is not ours to bind, nor to unbind
            consumer.unsubscribe(stale)
            seats.note_subscriptions(seat, wanted)

    def _consumer(self, seats: Seats, seat: int, queue: Queue, prefetch: int = 1) -> Consumer:
        return Consumer(self._endpoint, self._settings, seats.client_id(seat), queue, prefetch)

    def _is_empty(self, seats: Seats, seat: int, queue: str) -> bool:
        with closing(self._consumer(seats, seat, Queue(queue, expire=self._settings.expire)).open()) as visitor:
            return visitor.drained()

    def _end_session(self, seats: Seats, seat: int) -> None:
        Session(self._endpoint, self._settings, Identity(seats.client_id(seat))).open().close()
        seats.remove(seat)
