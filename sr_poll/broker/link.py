"""Opening a connection, and opening it again."""

import logging
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec

from sr_poll.backoff import RECONNECT
from sr_poll.broker.base import Broker
from sr_poll.config.credentials import Credentials
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.config.values import BROKER_SCHEMES
from sr_poll.errors import BrokerError, ConfigError

log = logging.getLogger(__name__)

REDECLARE_EVERY = 3.0
TIME_TO_BIND = RECONNECT.longest + 0.5  # in which all have bound again to an exchange that is back


def connect(urls: Sequence[str], settings: Settings, credentials: Credentials, *, name: str = "") -> Broker:
    """The first broker that lets us in. RabbitMQ shows `name` in its list of connections."""
    return _first_that_opens(urls, settings, credentials, name)[1]


class BrokerLink:
    """A connection that is opened on demand, with a growing wait after each failure. One thread uses it."""

    def __init__(self, urls: Sequence[str], settings: Settings, credentials: Credentials, name: str = "") -> None:
        self._urls = list(urls)  # the one in use, or to be tried next, is first
        self._settings, self._credentials, self._name = settings, credentials, name
        self._broker: Broker | None = None
        self._reason = ""
        self._failures = 0
        self._tried_at = self._next_try = self._declare_at = 0.0

    @property
    def wait(self) -> float:
        """Seconds until `get` will try again."""
        return max(0.0, self._next_try - time.monotonic())

    def get(self) -> Broker:
        """The same connection until it is dropped. One that was lost is dropped here, and its error is raised."""
        if self._broker is None:
            self._broker, self._declare_at = self._open(), 0.0
        broker = self._broker
        if error := self.drop_if_lost():
            raise error
        return broker

    def drop_if_lost(self) -> BrokerError | None:
        try:
            if self._broker:
                self._broker.check()
        except BrokerError as error:
            self.drop(error)
            return error
        return None

    def keep_declared(self, declare: Callable[[], object]) -> None:
        """Call `declare` for each new connection, and every few seconds: nobody is told of a deleted exchange."""
        if (began := time.monotonic()) >= self._declare_at:
            declare()
            # Many bindings on a far broker must not take up all our time.
            self._declare_at = began + max(REDECLARE_EVERY, 10 * min(time.monotonic() - began, 6))

    def drop(self, error: Exception | None = None) -> None:
        """Close the connection and start the wait. Without a connection, there is nothing to do."""
        if self._broker is None:
            return
        self.close()
        self._start_at(1)
        # A broker that lets us in, only to refuse the first request, must not be asked twice a second.
        if time.monotonic() - self._tried_at > RECONNECT.longest:
            self._failures = 0
        self._back_off(str(error or "the connection to the broker was dropped"), time.monotonic())

    def close(self) -> None:
        broker, self._broker = self._broker, None
        if broker:
            broker.close()

    def _open(self) -> Broker:
        if self.wait:
            raise BrokerError(self._reason)
        self._tried_at = time.monotonic()
        try:
            index, broker = _first_that_opens(self._urls, self._settings, self._credentials, self._name)
        except (BrokerError, ConfigError) as error:  # a secret's file may be back by the next try
            self._back_off(str(error), self._tried_at)
            raise BrokerError(str(error)) from error
        self._start_at(index)
        return broker

    def _start_at(self, index: int) -> None:
        self._urls = self._urls[index:] + self._urls[:index]

    def _back_off(self, reason: str, since: float) -> None:
        self._reason = reason
        self._failures += 1
        self._next_try = since + RECONNECT.delay(self._failures)


def _first_that_opens(
    urls: Sequence[str], settings: Settings, credentials: Credentials, name: str
) -> tuple[int, Broker]:
    reasons = []
    for index, url in enumerate(urls):
        try:
            broker = _open(credentials.endpoint(url), settings, name)
        except BrokerError as error:
            reasons.append(str(error))
            continue
        for reason in reasons:
            log.warning("%s; using the next broker", reason)
        return index, broker
    raise BrokerError("; ".join(reasons) or "no broker is named")


def _open(endpoint: Endpoint, settings: Settings, name: str) -> Broker:
    if endpoint.scheme not in BROKER_SCHEMES:
        raise ConfigError(f"{endpoint.origin} is not a broker: use one of {', '.join(BROKER_SCHEMES)}")
    module, kind = BROKER_SCHEMES[endpoint.scheme].rsplit(".", 1)
    if module == "mqtt.broker" and not find_spec("paho"):
        raise ConfigError(f"{endpoint.origin} needs paho-mqtt. In sr_poll's checkout, run: pip install '.[mqtt]'")
    broker: Broker = getattr(import_module(f"sr_poll.broker.{module}"), kind)(endpoint, settings, name)
    return broker
