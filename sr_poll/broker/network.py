"""What AMQP and MQTT connections have in common: their limits, TLS, and the replies and confirms still owed."""

import logging
import ssl
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from sr_poll.broker.base import Outcome
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError, Unreachable
from sr_poll.model import Message
from sr_poll.system.tls import client_context

log = logging.getLogger(__name__)

SILENCE = 7  # seconds without a word from a broker before we give it up
CLOSING = 2  # seconds that a broker gets to say goodbye
LARGEST_BODY = 16 * 2**20  # RabbitMQ 4 closes the channel on a larger one, failing every message around it


class Silence:
    """Counted in ticks and not by the clock, so that a pause of our own is not blamed on the broker."""

    def __init__(self) -> None:
        self._seconds = self._heard = 0

    def tick(self, bytes_heard: int) -> None:
        self._seconds = self._seconds + 1 if bytes_heard == self._heard else 0
        self._heard = bytes_heard
        if self._seconds >= SILENCE:
            raise BrokerError(f"it has been silent for {SILENCE} s")


def tls_context(endpoint: Endpoint, settings: Settings) -> ssl.SSLContext:
    try:
        return client_context(settings.ca_file, endpoint.client_cert, endpoint.client_key, endpoint.passphrase)
    except Unreachable as error:
        raise BrokerError(f"{endpoint.origin}: {error}") from error


def explain(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Name a private CA with `ca_file`"
    return str(error) or type(error).__name__


class PendingReplies:
    def __init__(self, broker: str, timeout: float) -> None:
        self.failure: str | None = None
        self._broker, self._timeout = broker, timeout
        self._open: set[Future[Any]] = set()
        self._lock = threading.RLock()

    def new(self) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if self.failure:
                future.set_exception(BrokerError(self.failure))
            else:
                self._open.add(future)
                future.add_done_callback(self._open.discard)
        return future

    def wait(self, future: Future[Any], timeout: float | None = None) -> Any:
        timeout = min(timeout or self._timeout, self._timeout)
        with suppress(TimeoutError):
            return future.result(timeout)
        self.fail(f"no answer in {timeout:g} s")
        raise BrokerError(self.failure)

    def fail(self, reason: str) -> None:
        """The first reason is the one that is kept."""
        with self._lock:
            self.failure = self.failure or f"{self._broker}: {reason}"
            broken = self._open.copy()
        for future in broken:
            with suppress(InvalidStateError):
                future.set_exception(BrokerError(self.failure))

    def check(self) -> None:
        if self.failure:
            raise BrokerError(self.failure)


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
        log.warning("cannot send a message on %.300r: %.300r", message.topic, reason, extra={"event": "unsendable"})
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
