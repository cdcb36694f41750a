"""The connection on which announcers publish to one exchange. Safe from any thread."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from sr_poll.broker import BrokerLink
from sr_poll.broker.base import Broker, Outcome
from sr_poll.broker.link import TIME_TO_BIND
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError
from sr_poll.model import Message

log = logging.getLogger(__name__)

MOST_UNCONFIRMED = 10_000  # of all its announcers together
WHILE_ANOTHER_TRIES = 2.0


def post_exchanges(settings: Settings) -> list[str]:
    name = settings.post_exchange
    return [f"{name}{number:02}" for number in range(settings.post_exchange_split)] or [name]


class PostLink:
    def __init__(self, settings: Settings, credentials: Credentials, name: str) -> None:
        self._link = BrokerLink(settings.post_broker, settings, credentials, name)
        self._exchanges = post_exchanges(settings) if settings.declare_exchange else []
        self._lock = threading.Lock()
        self._users: set[object] = set()
        self._unconfirmed: dict[Future[list[Outcome]], int] = {}
        self._failure: str | None = None  # of the last try for a connection
        self._is_retrying = False
        self.has_routed = False
        self.quiet_until = 0.0  # nothing is to be published before

    @property
    def wait(self) -> float:
        return WHILE_ANOTHER_TRIES if self._is_retrying else self._link.wait

    @property
    def is_full(self) -> bool:
        return sum(self._unconfirmed.copy().values()) >= MOST_UNCONFIRMED

    @property
    def is_shared(self) -> bool:
        return len(self._users) > 1

    def get(self, user: object, label: str) -> Broker:
        """With its exchanges declared. After a failure only one tries again, as a silent broker holds each for long."""
        self._users.add(user)
        if not self._enter():
            raise BrokerError(self._failure or "the broker is being tried again")
        try:
            self._is_retrying = bool(self._failure) and not self._link.wait
            broker = self._link.get()
            if not (broker.blocked or self._unconfirmed):
                self._link.keep_declared(lambda: self._declare(broker, label))
            self._failure = None
            return broker
        except BrokerError as error:
            self._failure = str(error)
            self._link.drop(error)
            raise
        finally:
            self._is_retrying = False
            self._lock.release()

    def publish(self, broker: Broker, messages: Sequence[Message]) -> Future[list[Outcome]]:
        with self._lock:
            outcomes = broker.publish(messages)
            self._unconfirmed[outcomes] = len(messages)
        outcomes.add_done_callback(self._unconfirmed.pop)
        return outcomes

    def drop_if_lost(self) -> None:
        """Another announcer may have opened a new connection since the caller's failed."""
        if self._enter():
            try:
                self._link.drop_if_lost()
            finally:
                self._lock.release()

    def leave(self, user: object) -> None:
        """The last one closes it."""
        self._users.discard(user)
        if not self._users:
            with self._lock:
                if not self._users:
                    self._link.close()

    def _enter(self) -> bool:
        """Take the lock, unless its holder is trying a broker that has failed."""
        while not self._is_retrying:
            if self._lock.acquire(timeout=0.1):
                return True
        return False

    def _declare(self, broker: Broker, label: str) -> None:
        for exchange in self._exchanges:
            if broker.declare_exchange(exchange) and self.has_routed:
                # Otherwise the first subscriber to bind again would be the only one to get the backlog.
                self.quiet_until = time.monotonic() + TIME_TO_BIND
                log.warning("%s: %s was gone; declared it again, and waiting for bindings", label, exchange)
