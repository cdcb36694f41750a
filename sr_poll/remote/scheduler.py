"""One server's requests: its accounts, the threads that own its connections, and what a protocol provides to them."""

import contextlib
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from typing import Any, ClassVar, Protocol
from weakref import WeakValueDictionary

from sr_poll import backoff
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import Error, LoginRefused, RemoteError, Unavailable, Unreachable, Untrusted, stops_everything
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Busy, Lost, RequestOnlyError, Requeued, reason
from sr_poll.remote.lending import lent
from sr_poll.remote.limits import Allowance
from sr_poll.remote.pins import file_stamps
from sr_poll.remote.request import Request
from sr_poll.system import places

log = logging.getLogger(__name__)

PROOF_LASTS = 10.0  # seconds after a login in which others may be tried side by side
LONGEST_RETRY_AFTER = 3600.0
IDLE = 240.0  # before a connection is closed: under the five minutes that many servers allow
FORGOTTEN = 20.0  # idle for this long, a connection may have been dropped in silence by a firewall
TURN = 2.0  # seconds that a connection keeps its place while another account has none
FEWER_FOR = 60.0  # before trying again for more connections than the server allowed
SHORT_WAIT = 10.0  # a longer Retry-After fails the waiting requests rather than holding them
MOST_WAITS = 2
MOST_FAILURES = 8  # failures in a row, with no success between, that put the whole server in doubt
MOST_STUCK = 16
CLOSED = "the program is stopping"
Failures = list[tuple[Request, BaseException]]


class Secrets(Protocol):
    def endpoint(self, url: str) -> Endpoint:
        """The URL completed from credentials.conf as it is now."""


class Account:
    """Its queues and counters are guarded by its host's lock."""

    def __init__(
        self, url: str, settings: Settings, credentials: Secrets, protocol: "type[Connection]", via: str | None = None
    ) -> None:
        self.url = url
        self.via = via  # the other host whose link led here
        self.settings = settings  # of the latest request
        self.credentials = credentials
        self.protocol = protocol
        self.small: deque[Request] = deque()
        self.big: deque[Request] = deque()
        self.learned: dict[str, Any] = {}  # shared by its connections: a server's features, cookies, tokens
        self.login_urls: frozenset[str] = frozenset()  # other hosts whose entries take part in logging in
        self.refused_logins = 0
        self._logged_in_at = -PROOF_LASTS
        self._failures = 0
        self._refusal: tuple[float, Unreachable, object] | None = None

    def endpoint(self) -> Endpoint:
        try:
            endpoint = self.credentials.endpoint(self.url)
            return lent(endpoint, self.via) if self.via else endpoint
        except Error as error:
            raise Unreachable(str(error)) from error

    def enqueue(self, request: Request, *, first: bool = False) -> None:
        queue = self.big if request.big else self.small
        queue.appendleft(request) if first else queue.append(request)

    def drain(self) -> list[Request]:
        requests = [*self.small, *self.big]
        self.small.clear()
        self.big.clear()
        return requests

    @property
    def waiting_since(self) -> float:
        return min(queue[0].made for queue in (self.small, self.big) if queue)

    @property
    def proven(self) -> bool:
        return time.monotonic() - self._logged_in_at < PROOF_LASTS

    def logged_in(self) -> None:
        self._logged_in_at = time.monotonic()
        if self.protocol.logs_in:
            self.refused_logins = 0

    def worked(self) -> None:
        self._failures = 0
        if not self.protocol.logs_in and not self._refusal:
            self.refused_logins = 0

    def back_off(self, error: Unreachable, identity: object) -> None:
        """`identity` is what was in use when the failed attempt began."""
        self._logged_in_at = -PROOF_LASTS
        if error.retry_after is not None:
            delay = min(error.retry_after, LONGEST_RETRY_AFTER)
        elif self.refusal():
            return  # the same failure, seen by another connection
        elif isinstance(error, LoginRefused):
            self.refused_logins += 1
            delay = backoff.LOGIN.delay(self.refused_logins)
        else:
            self._failures += 1
            delay = backoff.RECONNECT.delay(self._failures)
        self._refusal = (time.monotonic() + delay, error, identity)

    def refusal(self) -> Unreachable | None:
        """The error to fail with at once, while backing off. New secrets or pins end that early."""
        if not self._refusal:
            return None
        until, error, identity = self._refusal
        left = until - time.monotonic()
        if left <= 0 or (error.retry_after is None and identity != self.identity()):
            self._refusal = None
            return None
        return copy_of(error, left)

    def identity(self) -> object:
        """Differs once an operator has changed something that could mend a refusal."""
        try:
            own = self.credentials.endpoint(self.url)
            others = [self.credentials.endpoint(url) for url in sorted(self.login_urls)]
        except Error:
            return None
        files = (own.ssh_keyfile, own.client_cert, self.settings.ca_file, "~/.ssh/config", "~/.ssh/known_hosts")
        return own, others, file_stamps(places.pins_dir(), *files)


def copy_of(error: Unreachable, retry_after: float | None) -> Unreachable:
    """Each request gets an error of its own, since one that is raised again and again grows its traceback."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == Unreachable.__module__)
    copy: Unreachable = public(str(error), retry_after)
    return copy


class ConnectionThread(threading.Thread):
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
        if isinstance(error, RequestOnlyError):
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


class Host:
    """Futures are settled outside the lock, because their callbacks may submit more."""

    def __init__(self) -> None:
        self.allowance = Allowance()
        self.closing = threading.Event()
        self.accounts: WeakValueDictionary[Hashable, Account] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._waiting: set[Account] = set()
        self._workers: list[ConnectionThread] = []
        self._stuck: list[ConnectionThread] = []
        self._failures_in_a_row = 0
        self._has_answered = False
        self._told_to_wait: tuple[float, Unreachable] | None = None

    def submit(self, account: Account, request: Request) -> None:
        with self._lock:
            refusal = self._refusal(account, request.made)
            if not refusal:
                account.settings = request.settings
                self.allowance.note(request.settings, request.made)
                self._enqueue(account, request)
                self._assign()
                return
        request.fail(refusal)

    def take(self, worker: ConnectionThread) -> Request | None:
        """The worker's next request. With None it will be woken when there is one."""
        with self._lock:
            allowed = self.allowance.connections
            if len(self._workers) > allowed and len(self._in_service()) > allowed:
                worker.retiring = True
            request = None if worker.retiring else self._next(worker)
            worker.listening = not request and not worker.retiring
            worker.coming = bool(request) and worker.pipelined
            if self._waiting and (request or len(self._waiting) > 1 or worker.account not in self._waiting):
                self._assign()
            return request

    def is_full(self, worker: ConnectionThread) -> None:
        if worker.coming or worker.listening:
            with self._lock:
                worker.coming = worker.listening = False
                self._assign()

    def admits_big(self, request: Request, size: int) -> bool:
        """A download under way has turned out to be big. Whether it may keep its connection."""
        with self._lock:
            admitted = self._big_places() > 0
            request.size_hint = size
            return admitted

    def opened(self, worker: ConnectionThread) -> None:
        with self._lock:
            worker.connected = True
            worker.account.logged_in()
            self._assign()

    def release(self, worker: ConnectionThread, request: Request, *, again: bool = False) -> None:
        """The server has answered this request, for better or worse."""
        with self._lock:
            if request not in worker.held:
                return
            del worker.held[request]
            worker.coming = worker.coming or not worker.pipelined
            self._failures_in_a_row, self._has_answered = 0, True
            worker.account.worked()
            if again:
                self._enqueue(worker.account, request, first=True)

    def ended(self, worker: ConnectionThread, error: RemoteError | None, *, stuck: bool = False) -> None:
        """The worker's connection is gone. The error is held against its culprit; its other requests start over."""
        with self._lock:
            if worker not in self._workers:
                return
            self._workers.remove(worker)
            if stuck:
                self._stuck.append(worker)
            held, worker.held = worker.held, {}
            culprit = worker.culprit if worker.culprit in held else next(iter(held), None)
            for request in reversed(held):
                self._enqueue(worker.account, request, first=True)
            failures = self._classify_failure(worker, culprit, error) if error else []
            if worker.account in self._waiting and (refusal := self._refusal(worker.account, time.monotonic())):
                failures += self._fail_waiting(worker.account, refusal)
            self._assign()
        for request, failure in failures:
            request.fail(failure)

    def close(self) -> list[ConnectionThread]:
        """Fail what waits and interrupt the rest. Returns the workers, which are now ending."""
        with self._lock:
            self.closing.set()
            waiting = [request for account in self._waiting for request in account.drain()]
            self._waiting.clear()
            workers = list(self._workers)
            for worker in workers:
                worker.retire()
                if worker.held or not worker.connected:
                    worker.deadline.expire()
        for request in waiting:
            request.fail(Unreachable(CLOSED))
        return workers

    def _refusal(self, account: Account, now: float) -> Unreachable | None:
        if self.closing.is_set():
            return Unreachable(CLOSED)
        if self._told_to_wait and now < self._told_to_wait[0]:
            return copy_of(self._told_to_wait[1], self._told_to_wait[0] - now)
        if self._stuck:
            self._stuck = [worker for worker in self._stuck if worker.is_alive()]
            if len(self._stuck) >= MOST_STUCK:
                return Unreachable(f"{len(self._stuck)} earlier requests still hang in the operating system")
        return account.refusal()

    def _enqueue(self, account: Account, request: Request, *, first: bool = False) -> None:
        account.enqueue(request, first=first)
        self._waiting.add(account)

    def _next(self, worker: ConnectionThread) -> Request | None:
        account = worker.account
        while account in self._waiting and not self.allowance.requests.delay():
            # With a connection to spare, big ones go first: a stream of small ones would starve them.
            big = account.big and self._big_places() > 0 and (self.allowance.connections > 1 or not account.small)
            queue = account.big if big else account.small
            if not queue:
                break
            request = queue.popleft()
            if not account.small and not account.big:
                self._waiting.discard(account)
            if request.start():
                worker.held[request] = None
                if self.allowance.interval:
                    self.allowance.requests.book(self.allowance.interval)
                return request
        return None

    def _big_places(self) -> int:
        taken = sum(request.big for worker in self._workers for request in worker.held)
        return max(1, self.allowance.connections - 1) - taken

    def _assign(self) -> None:
        """Wake, start or make room for as many workers as the waiting requests can use."""
        accounts = list(self._waiting)
        if len(accounts) > 1:
            accounts.sort(key=lambda account: (len(self._workers_of(account)), account.waiting_since))
        for account in accounts:
            wanted = len(account.small) + (min(len(account.big), self._big_places()) if account.big else 0)
            if account.protocol.pipelined or self.allowance.interval:
                wanted = min(wanted, 1)
            own = self._workers_of(account)
            wanted -= sum(worker.coming for worker in own)
            for worker in own:
                if wanted > 0 and worker.listening:
                    worker.call()
                    wanted -= 1
            if wanted > 0:
                self._open_connections(account, own, wanted)

    def _in_service(self) -> list[ConnectionThread]:
        return [worker for worker in self._workers if worker.connected and not worker.retiring]

    def _workers_of(self, account: Account) -> list[ConnectionThread]:
        return [worker for worker in self._workers if worker.account is account and not worker.retiring]

    def _open_connections(self, account: Account, own: list[ConnectionThread], wanted: int) -> None:
        if account.protocol.logs_in and not account.proven:
            wanted = 1 if all(worker.connected for worker in own) else 0
        room = self.allowance.connections - len(self._workers)
        for _ in range(min(wanted, room)):
            worker = ConnectionThread(self, account)
            worker.start()
            self._workers.append(worker)
        if wanted and room <= 0 and not any(worker.retiring for worker in self._workers):
            self._make_room(account, len(own))

    def _make_room(self, account: Account, has: int) -> None:
        others = [worker for worker in self._workers if worker.account is not account and worker.connected]
        for worker in sorted(others, key=lambda worker: len(worker.held)):
            idle = not worker.held and worker.account not in self._waiting
            unfair = not has or len(self._workers_of(worker.account)) > has + 1
            had_its_turn = time.monotonic() - worker.born > TURN and not any(request.big for request in worker.held)
            if idle or (unfair and had_its_turn):
                worker.retire()
                return

    def _classify_failure(self, worker: ConnectionThread, culprit: Request | None, error: RemoteError) -> Failures:
        """Decide what a failure means. The culprit is back in the queue, and stays there unless it is returned."""
        if self.closing.is_set():
            return []
        if isinstance(error, Unreachable):
            return self._classify_refusal(worker, culprit, error)
        if culprit and worker.was_stale(culprit) and not culprit.retried:
            culprit.retried = True
            for other in self._workers:
                if other.listening and not other.held:
                    other.retire()  # kept as long, so as likely to be stale
            return []
        return self._count_failure(worker, culprit, error)

    def _classify_refusal(self, worker: ConnectionThread, culprit: Request | None, error: Unreachable) -> Failures:
        account = worker.account
        others = self._in_service()
        if isinstance(error, LoginRefused):
            if worker.identity != account.identity():  # it had the secrets of before
                return []
            # Some FTP servers refuse a user's extra connection as they would a wrong password.
            if not worker.connected and any(other.account is account for other in others):
                account.refused_logins += 1
                self.allowance.lower(len(others), backoff.LOGIN.delay(account.refused_logins + 2))
                return []
        elif error.retry_after is None and not isinstance(error, Untrusted) and self._crowded(worker, others, error):
            self.allowance.lower(len(others), FEWER_FOR)
            return []
        if isinstance(error, Busy):
            return self._classify_busy(worker, culprit, error)
        return self._back_off(worker, error)

    @staticmethod
    def _crowded(worker: ConnectionThread, others: list[ConnectionThread], error: Unreachable) -> bool:
        """Whether our other connections explain the refusal. Another account's may only show that ours is broken."""
        return any(isinstance(error, Busy) or other.account is worker.account for other in others)

    def _classify_busy(self, worker: ConnectionThread, culprit: Request | None, error: Busy) -> Failures:
        waits = culprit.waits if culprit else self._failures_in_a_row
        wait = backoff.RECONNECT.delay(1) if error.retry_after is None else error.retry_after
        patience = 1 if error.retry_after is None else MOST_WAITS
        if waits < patience and wait <= min(SHORT_WAIT, worker.account.settings.timeout):
            if culprit:
                culprit.waits += 1
            self._failures_in_a_row += 1
            self.allowance.requests.hold(wait)
            return []
        if error.retry_after is None:
            self.allowance.restore()
            return self._count_failure(worker, culprit, error) if culprit else self._back_off(worker, error)
        failures = self._back_off(worker, error)
        if refusal := worker.account.refusal():
            self._told_to_wait = (time.monotonic() + (refusal.retry_after or 0), error)
        return failures + [failure for other in list(self._waiting) for failure in self._fail_waiting(other, error)]

    def _count_failure(self, worker: ConnectionThread, culprit: Request | None, error: RemoteError) -> Failures:
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MOST_FAILURES:
            return self._back_off(worker, error if isinstance(error, Unreachable) else Unreachable(str(error)))
        if not culprit:
            return []
        account = worker.account
        (account.big if culprit.big else account.small).remove(culprit)
        if not account.small and not account.big:
            self._waiting.discard(account)
        # One hang may be the file's doing. Losses in a row, or a server that has only ever hung up, are an outage.
        is_outage = self._failures_in_a_row > 1 or not (self._has_answered or worker.deadline.expired)
        return [(culprit, Unavailable(str(error)) if is_outage or isinstance(error, Busy) else error)]

    def _back_off(self, worker: ConnectionThread, error: Unreachable) -> Failures:
        self.allowance.restore()
        worker.account.back_off(error, worker.identity)
        return self._fail_waiting(worker.account, error)

    def _fail_waiting(self, account: Account, error: Unreachable) -> Failures:
        self._waiting.discard(account)
        return [(request, copy_of(error, error.retry_after)) for request in account.drain()]


class Connection(ABC):
    pipelined: ClassVar[bool] = False  # carries many requests at once
    logs_in: ClassVar[bool] = True  # `open` is an attempt to log in
    broken: ClassVar[tuple[type[Exception], ...]] = (Lost, OSError, EOFError)  # how a lost connection shows

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        self.endpoint = endpoint
        self.account = account
        self.deadline = deadline

    @staticmethod
    @abstractmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        """The server that the limits hold for."""

    @abstractmethod
    def open(self) -> None:
        """Connect and log in."""

    @abstractmethod
    def identify(self) -> str:
        """In place of `open`: check the server's key or certificate, and return its fingerprint. May be Unpinned."""

    @abstractmethod
    def serve(self, worker: ConnectionThread) -> None:
        """Answer the worker's requests until it has no more. What is raised ends the connection."""

    @abstractmethod
    def close(self) -> None:
        """Never waits for the server, and never raises."""


class OneAtATime(Connection):
    """Has a method for each action, which takes the request and returns its result."""

    worker: ConnectionThread
    in_step = True  # false while a reply is still owed

    def serve(self, worker: ConnectionThread) -> None:
        self.worker = worker
        while self.in_step and (request := worker.next()):
            try:
                result = getattr(self, request.action)(request)
            except Exception as error:
                if stops_everything(error) or isinstance(error, self.broken):
                    raise
                self.deadline.check()
                self.deadline.stop()
                worker.fail(request, error)
            else:
                self.deadline.stop()
                worker.succeed(request, result)
                del result  # a listing may be large, and the wait for the next request long
            del request
