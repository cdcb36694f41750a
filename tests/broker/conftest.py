import pytest

from sr_poll.broker.base import Queue
from sr_poll.config.model import Binding
from sr_poll.model import Message
from tests.rig.processes import wait_until


class Inbox:
    """A consumer that acknowledges only when told to."""

    def __init__(self, connection, queue, prefetch):
        self.connection, self.deliveries = connection, []
        connection.declare_queue(queue)
        connection.consume(queue, prefetch, self.deliveries.append)

    @property
    def numbers(self):
        return [int(delivery.message.body) for delivery in self.deliveries]

    def wait(self, count):
        wait_until(lambda: len(self.deliveries) >= count or self.connection.check(), explain=lambda: self.deliveries)
        return self.deliveries

    def ack_all(self):
        self.connection.ack([delivery.tag for delivery in self.deliveries])

    def drain(self):
        wait_until(lambda: self.ack_all() or self.connection.drained())


class Chain:
    """A declared exchange, a publisher to it, and a queue that is not declared yet."""

    def __init__(self, access):
        self.access = access
        self.publisher = access.connect()
        self.publisher.declare_exchange(access.exchange)
        self.queue = Queue(access.queue, (Binding(access.exchange, "v02.post.#"),))

    def messages(self, numbers, topic="v02.post.a"):
        return [Message(self.access.exchange, topic, b"%d" % number) for number in numbers]

    def send(self, numbers, topic="v02.post.a"):
        return self.publisher.publish(self.messages(numbers, topic)).result(30)

    def declare(self, **changes):
        self.queue = self.queue._replace(**changes)
        connection = self.access.connect()
        created = connection.declare_queue(self.queue)
        connection.close()
        return created

    def inbox(self, prefetch=100, **options):
        return Inbox(self.access.connect(**options), self.queue, prefetch)


@pytest.fixture
def chain(broker):
    return Chain(broker)
