"""The thread that owns one connection."""

import contextlib
import logging
import threading
import time
from typing import TYPE_CHECKING

from sr_poll.errors import Error, RemoteError, Unreachable
from sr_poll.remote.account import Account
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.request import Request
from sr_poll.remote.signals import Alone, Requeued, reason

if TYPE_CHECKING:
    from sr_poll.remote.host import Host

log = logging.getLogger(__name__)

IDLE = 240.0  # before a connection is closed: under the five minutes that many servers allow
FORGOTTEN = 20.0  # idle for this long, a connection may have been dropped in silence by a firewall


class Worker(threading.Thread):
    def __init__(self, host: "Host", account: Account) -> None:
        super().__init__(name="remote", daemon=True)
        self.host = host
        self.account = account
        self.pipelined = account.protocol.pipelined
        self.deadline = Deadline(account.settings.timeout, self._give_up)
        self.wakeup = threading.Event()
        self.born = time.monotonic()
        self.identity: object = None
        self.culprit: Request | None = None  # of a lost connection, when that is not the oldest one held
        # The host's lock guards these.
        self.held: dict[Request, None] = {}
        self.connected = False
        self.coming = True  # will ask for a request without being called
        self.listening = False  # found none, and waits to be called
        self.retiring = False
        self._origin = ""
        self._served = False
        self._rested = False

    def call(self) -> None:
        self.listening, self.coming = False, True
        self.wakeup.set()

    def retire(self) -> None:
        self.retiring, self.listening, self.coming = True, False, False
        self.wakeup.set()

    def take(self) -> Request | None:
        request = self.host.take(self)
        if request:
            self.deadline.seconds = request.settings.timeout
        return request

    def next(self) -> Request | None:
        """Wait for a request, and start its deadline. None when the connection should close."""
        self.deadline.stop()
        since = time.monotonic()
        while not self.deadline.expired:
            if request := self.take():
                self._rested = time.monotonic() - since > FORGOTTEN
                self.deadline.start()
                return request
            left = since + IDLE - time.monotonic()
            if self.retiring or left <= 0:
                break
            self.wait(left)
        return None

    def wait(self, seconds: float) -> None:
        """Until called, or until the pace of requests allows another."""
        if self.listening and (self.account.small or self.account.big):
            seconds = min(seconds, self.host.allowance.requests.delay() or 0.05)
        self.wakeup.wait(seconds)
        self.wakeup.clear()

    def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.deadline.pause()
            self.host.closing.wait(seconds)
            self.deadline.resume()

    def count_request(self) -> None:
        """Wait for the turn of a request beyond the first that one call needs."""
        if interval := self.host.allowance.interval:
            self.sleep(self.host.allowance.requests.book(interval))

    def succeed(self, request: Request, result: object) -> None:
        self._release(request)
        request.succeed(result)

    def fail(self, request: Request, error: Exception) -> None:
        """Fail this request alone."""
        self._release(request, again=isinstance(error, Requeued))
        if isinstance(error, Alone):
            request.fail(error.error)
        elif not isinstance(error, Requeued):
            request.fail(error if isinstance(error, Error) else _unexpected(request.path, error))

    def was_stale(self, request: Request) -> bool:
        """Whether the loss is likely that of a kept connection, and no fault of this request."""
        return self._served and not request.answered and (self._rested or not self.deadline.expired)

    def run(self) -> None:
        failure = None
        with self.deadline:
            try:
                self._serve()
            except Exception as error:
                failure = self._explain(error)
        self.host.ended(self, failure)

    def _serve(self) -> None:
        self.sleep(self.host.allowance.requests.delay())
        self.identity = self.account.identity()
        endpoint = self.account.endpoint()
        self._origin = endpoint.origin
        with contextlib.closing(self.account.protocol(endpoint, self.account, self.deadline)) as connection:
            self.deadline.start()
            connection.open()
            self.deadline.check()
            self.host.opened(self)
            log.debug("connected to %s", self._origin)
            connection.serve(self)

    def _release(self, request: Request, *, again: bool = False) -> None:
        self._served, self._rested = True, False
        self.host.release(self, request, again=again)

    def _explain(self, error: Exception) -> RemoteError:
        if isinstance(error, Unreachable) and not self.deadline.expired:
            return error
        culprit = self.culprit or next(iter(self.held), None)
        where = self._origin + (culprit.path if culprit else "")
        if self.deadline.expired or isinstance(error, TimeoutError):
            text = f"{where}: timed out: no answer, or only a trickle, for {self.deadline.seconds:g} s"
        elif isinstance(error, (Error, *self.account.protocol.broken)):
            text = f"{where}: {reason(error)}"
        else:
            text = str(_unexpected(where, error))
        return RemoteError(text) if self.connected and not isinstance(error, Unreachable) else Unreachable(text)

    def _give_up(self) -> None:
        """On the watchdog's thread: this one is held by a name lookup or a dead mount, which nothing interrupts."""
        self.retiring = True
        self.host.ended(self, self._explain(TimeoutError()), stuck=True)


def _unexpected(where: str, error: Exception) -> RemoteError:
    log.debug("unexpected failure at %s", where, exc_info=error)
    return RemoteError(f"{where}: unexpected {type(error).__name__}: {error}")
