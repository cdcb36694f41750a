"""The one interface to every kind of broker."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from enum import Enum
from typing import NamedTuple, Protocol

from sr_poll.config.model import Binding
from sr_poll.model import Message


class Outcome(Enum):
    ROUTED = "routed"  # confirmed, and in at least one queue
    RETURNED = "returned"  # nobody is bound
    REFUSED = "refused"  # nacked


class Queue(NamedTuple):
    name: str
    bindings: tuple[Binding, ...] = ()
    durable: bool = True
    expire: float | None = None
    message_ttl: float | None = None
    quorum: bool = False
    declare: bool = True  # False: it must exist already
    refuses_when_full: bool = False  # at a limit that the broker sets, where it would drop the oldest


class Delivery(NamedTuple):
    tag: int
    message: Message
    redelivered: bool

    @property
    def keeps_coming_back(self) -> bool:
        """A quorum queue may have a limit that we cannot see, at which it drops such a message."""
        returns = self.redelivered and self.message.headers.get("x-delivery-count")
        return isinstance(returns, int) and returns >= 2


class Usage(NamedTuple):
    waiting: bool  # it holds messages
    read: int  # by how many consumers; over MQTT, only whether by any


class Retention(NamedTuple):
    """What a broker has told us of the consumed queue, where it does not keep that as we asked."""

    lost: bool = False  # a part that we had was gone
    shortened_to: int | None = None  # seconds for which it is kept while we are away


class Broker(Protocol):
    """One connection. It never reconnects: after a BrokerError, close it and open another.

    One thread calls it. Every call has a deadline, and a silent broker is noticed within 10 s.
    It is opened by `Class(endpoint, settings, name)`, where `name` is for the broker's list of connections.
    """

    def declare_exchange(self, name: str) -> bool:
        """An existing exchange is used as it is, even without the right to declare it. True if it was created."""

    def declare_queue(self, queue: Queue) -> bool:
        """Declare and bind. An existing queue is used whatever its arguments. True if it was created."""

    def unbind(self, queue: str, bindings: Sequence[Binding]) -> None:
        """One that is not there is no error."""

    def usage(self, queue: str) -> Usage | None:
        """None if there is no such queue."""

    def delete_exchange(self, name: str, force: bool) -> bool:
        """False if it was spared because it is in use."""

    def delete_queue(self, name: str, force: bool) -> bool:
        """False if it was spared because it holds messages."""

    def leave(self, queue: Queue, held: Sequence[Message]) -> bool:
        """Before `held` and the rest are handed back: be dealt no share of the queue until it is next declared.

        True if a share that was dealt may still wait. Consume the queue with no bindings to get it.
        """

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        """Send without waiting. The future ends with each message's outcome, or with a BrokerError."""

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        """Have `on_delivery` called, on another thread, for each message. It must not block."""

    def ack(self, tags: Sequence[int]) -> None:
        """In any order. What is not acknowledged when the connection ends is delivered again."""

    def drained(self) -> bool:
        """Whether every message of the consumed queue has been handed to `on_delivery`."""

    def backlog(self, queue: str) -> int | None:
        """How many messages wait in the queue, if the broker can tell."""

    def first_waiting(self, queue: str) -> Message | None:
        """The next message of the queue, if the broker can show it without delivering it."""

    def take_lock(self, name: str) -> bool:
        """Try for a lock that one connection holds at a time, until that connection ends."""

    def check(self) -> None:
        """Raise BrokerError if the connection, a channel or the consumer has been lost. No round trip."""

    @property
    def blocked(self) -> str | None:
        """The broker's reason, while it holds publishers back. Publishing goes on when it lets go."""

    @property
    def retention(self) -> Retention:
        """No round trip."""

    def close(self) -> None:
        """Send the acknowledgements given so far, then end. Never raises, and never waits long."""
