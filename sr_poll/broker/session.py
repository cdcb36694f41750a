"""One connection to a broker, on a thread of its own: asking it things from another, noticing silence, and closing."""

import logging
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Self

from sr_poll.broker.confirms import Confirms, fulfil
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError, Unreachable
from sr_poll.system.tls import client_context

log = logging.getLogger(__name__)

SILENCE = 7  # seconds without a word from a broker before we give it up
CLOSING = 2  # seconds that a broker gets to say goodbye
CLOSED = "the connection was closed"


class PendingReplies:
    """Every future that a connection has yet to answer, so that its end fails them all."""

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


class Session(ABC):
    """The library is touched only on the session's thread: by its callbacks, and by what `later` and `_ask` run.

    A protocol supplies the loop. It calls `_answered` once it has logged in, and `_tick` once a second.
    """

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.origin = endpoint.origin
        self.replies = PendingReplies(self.origin, settings.timeout)
        self.blocked: str | None = None  # the broker's reason, while it holds publishers back
        self.confirms = Confirms(settings.timeout)
        self._answer = self.replies.new()  # to the login, then to the latest `_ask`
        self._silent_seconds = self._bytes_heard = 0
        self._lock = threading.Lock()
        self._ended = False
        self._thread = threading.Thread(target=self._run, name="broker", daemon=True)

    def open(self) -> Self:
        self._thread.start()
        try:
            self.replies.wait(self._answer, SILENCE + 1)  # the library's own timeouts come first, and say more
        except BrokerError:
            self.close()
            raise
        return self

    def later(self, action: Callable[[], object]) -> None:
        """Does nothing once the connection has failed."""
        self._schedule(lambda: self.replies.failure or action())

    def close(self) -> None:
        """What was given to `later` before is done first."""

        def end() -> None:
            self.replies.fail(CLOSED)
            self._say_goodbye()

        self._schedule(end)
        if threading.current_thread() is not self._thread:
            self._thread.join(CLOSING + 1)
        self.replies.fail(CLOSED)

    @abstractmethod
    def _serve(self) -> None:
        """Connect, and run the loop until the connection has ended."""

    @abstractmethod
    def _call_in_loop(self, action: Callable[[], object]) -> None:
        """From any thread, and in order. Never called after `_close_loop`."""

    @abstractmethod
    def _say_goodbye(self) -> None:
        """End the connection within CLOSING seconds."""

    @abstractmethod
    def _close_loop(self) -> None:
        """Free the loop's descriptors."""

    def _ask(self, request: Callable[[], object]) -> Any:
        """Have `request` sent, and wait for what `_answered` is given."""
        answer = self._answer = self.replies.new()
        self.later(request)
        return self.replies.wait(answer)

    def _answered(self, reply: Any = None) -> None:
        fulfil(self._answer, reply)

    def _tick(self, bytes_heard: int) -> None:
        """Raises BrokerError at a silence. It counts ticks, so that a pause of our own is not blamed on the broker."""
        self._silent_seconds = self._silent_seconds + 1 if bytes_heard == self._bytes_heard else 0
        self._bytes_heard = bytes_heard
        if self._silent_seconds >= SILENCE:
            raise BrokerError(f"it has been silent for {SILENCE} s")
        if not self.blocked:
            self.confirms.tick()

    def _schedule(self, action: Callable[[], object]) -> None:
        with self._lock:
            if not self._ended:
                self._call_in_loop(action)

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.debug("the connection's thread failed", exc_info=True)
            self.replies.fail(explain(error))
        finally:
            with self._lock:
                self._ended = True
            self._close_loop()


def tls_context(endpoint: Endpoint, settings: Settings) -> ssl.SSLContext:
    try:
        files = (settings.ca_file, endpoint.client_cert, endpoint.client_key)
        return client_context(*files, endpoint.passphrase, legacy=endpoint.legacy_crypto)
    except Unreachable as error:
        raise BrokerError(f"{endpoint.origin}: {error}") from error


def explain(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}). Name a private CA with `ca_file`"
    return str(error) or type(error).__name__
