"""The answers that a connection still owes, so that its end fails them all."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from sr_poll.errors import BrokerError


class Promises:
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


def keep(future: Future[Any], result: Any = None) -> None:
    """Give the answer, unless the connection's end came first."""
    with suppress(InvalidStateError):
        future.set_result(result)
