"""What became of each published message, from the broker's confirms."""

import logging
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from sr_poll.broker.base import Outcome
from sr_poll.errors import BrokerError
from sr_poll.model import Message

log = logging.getLogger(__name__)

LARGEST_BODY = 16 * 2**20  # RabbitMQ 4 closes the channel on a larger one, failing every message around it


def fulfil(future: Future[Any], result: Any = None) -> None:
    """Give the answer, unless the connection's end came first."""
    with suppress(InvalidStateError):
        future.set_result(result)


class PublishedBatch:
    """The messages of one call to `publish`."""

    def __init__(self, size: int, future: Future[list[Outcome]]) -> None:
        self._outcomes = [Outcome.REFUSED] * size
        self._open = size
        self._future = future
        if not size:
            fulfil(future, [])

    def settle(self, index: int, outcome: Outcome) -> None:
        self._outcomes[index] = outcome
        self._open -= 1
        if not self._open:
            fulfil(self._future, self._outcomes)

    def refuse(self, index: int, message: Message, reason: Exception) -> None:
        """For a message that cannot be put on the wire. It must not take the others down with it."""
        log.warning("cannot send a message on %.300r: %.300r", message.topic, reason)
        self.settle(index, Outcome.REFUSED)


class Confirms:
    """The messages that await an answer, by the number under which each was sent."""

    def __init__(self, patience: float) -> None:
        self._waiting: dict[int, tuple[PublishedBatch, int]] = {}
        self._patience = patience
        self._seconds_unanswered = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def expect(self, number: int, batch: PublishedBatch, index: int) -> None:
        self._waiting[number] = batch, index

    def settle(self, number: int, outcome: Outcome) -> None:
        """Only the first answer for a number counts."""
        self._seconds_unanswered = 0
        if place := self._waiting.pop(number, None):
            place[0].settle(place[1], outcome)

    def tick(self) -> None:
        """Call once a second, except while the broker has said that it holds publishers back."""
        self._seconds_unanswered = self._seconds_unanswered + 1 if self._waiting else 0
        if self._seconds_unanswered > self._patience:
            raise BrokerError(f"it has confirmed nothing for {self._patience:g} s")
