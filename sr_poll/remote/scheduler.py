"""Sharing one server's connections among the requests for it.

A request waits in the queue of its `Account`, which is one login. The `Host` keeps all its accounts within the server's
limits, and decides what a failure means. A `ThreadedHost` starts and wakes `ConnectionThread`s and hands them requests.
Each thread owns one `Connection`, the only part that knows the protocol. HTTP has a host of its own, in `http/host`.

Every request ends: it is in a queue, held by a thread, or answered. Under the host's lock nothing reads a socket, or a
file but the server's `SharedNotes`, and no future is given its result, since its callbacks may submit more.
"""

import contextlib
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol
from weakref import WeakValueDictionary

from sr_poll import backoff
from sr_poll.config.credentials import DEFAULT_PORTS
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import Error, LoginRefused, RemoteError, Unavailable, Unreachable, Unsupported, Untrusted
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Busy, Lost, RequestOnlyError, Requeued, reason, timed_out
from sr_poll.remote.lending import lent
from sr_poll.remote.limits import HostLimits
from sr_poll.remote.pins import file_stamps
from sr_poll.remote.refused_logins import RefusedLogins
from sr_poll.remote.request import Request
from sr_poll.remote.shared import Note, SharedNotes
from sr_poll.system import places

log = logging.getLogger(__name__)

PROOF_LASTS = 10.0  # seconds after a login in which others may be tried side by side
LONGEST_RETRY_AFTER = 3600.0
IDLE = 240.0  # before a connection is closed: under the five minutes that many servers allow
LONG_IDLE = 20.0  # idle for this long, a connection may have been dropped in silence by a firewall
TURN = 2.0  # seconds that a connection keeps its place while another account has none
FEWER_FOR = 60.0  # before trying again for more connections than the server allowed
SHORT_WAIT = 10.0  # a longer Retry-After fails the waiting requests rather than holding them
MOST_WAITS = 2
MOST_FAILURES = 8  # failures in a row, with no success between, that put the whole server in doubt
MOST_STUCK = 16
RETRY_AFTER = "retry after"  # the name of a note
CLOSED = "the program is stopping"
Failures = list[tuple[Request, BaseException]]


class Secrets(Protocol):
    def endpoint(self, url: str) -> Endpoint:
        """The URL completed from credentials.conf as it is now."""


class Access:
    """What every protocol tells of itself."""

    logs_in: ClassVar[bool] = True  # connecting is an attempt to log in
    broken: ClassVar[tuple[type[Exception], ...]] = (Lost, OSError, EOFError)  # how a lost connection shows

    def __init__(self, endpoint: Endpoint, account: "Account", deadline: Deadline) -> None:
        self.endpoint = endpoint
        self.account = account
        self.deadline = deadline

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        """The server that the limits hold for."""
        return endpoint.host, endpoint.port or DEFAULT_PORTS.get(endpoint.scheme, 0)

    @classmethod
    def new_host(cls, shared: SharedNotes) -> "Host":
        return ThreadedHost(HostLimits(shared))

    def identify(self) -> str:
        """Check the server's key or certificate without logging in, and return its fingerprint. May be Unpinned."""
        raise Unsupported(f"{self.endpoint.scheme}: has no key or certificate to pin")

    def close(self) -> None:
        """Never waits for the server, and never raises."""


class Connection(Access, ABC):
    """A protocol whose connection is used by its own thread alone. Most derive from `OneAtATime`."""

    pipelined: ClassVar[bool] = False  # carries many requests at once

    def open(self) -> None:
        """Connect and log in. A socket from `deadline.connect` is shut when the server is late."""

    @abstractmethod
    def serve(self, thread: "ConnectionThread") -> None:
        """Answer the thread's requests until it has no more. What is raised ends the connection."""


class Carrier(Protocol):
    """What a request is with while it is under way."""

    account: "Account"
    deadline: Deadline
    identity: object  # the account's, when its secrets were read

    @property
    def host(self) -> "Host": ...

    def count_bytes(self, count: int, per_second: float) -> None:
        """Keep the host's downloads together down to this rate."""


@dataclass(slots=True)
class _Refusal:
    error: Unreachable
    until: float
    identity: object  # what was in use when the failed attempt began


class Account:
    """One login at a server: its waiting requests and its back-off, which its host's lock guards."""

    def __init__(
        self,
        url: str,
        settings: Settings,
        credentials: Secrets,
        protocol: type[Access],
        via: str | None,
        refused: RefusedLogins,
    ) -> None:
        self._refused = refused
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
        self._refusal: _Refusal | None = None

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
    def login_is_proven(self) -> bool:
        return time.monotonic() - self._logged_in_at < PROOF_LASTS

    def note_login(self) -> None:
        self._logged_in_at = time.monotonic()
        if self.protocol.logs_in:
            self._forget_refusals()

    def note_answer(self) -> None:
        self._failures = 0
        if not self.protocol.logs_in and not self._refusal:
            self._forget_refusals()

    def _forget_refusals(self) -> None:
        self.refused_logins = 0
        self._refused.forget()

    def back_off(self, error: Unreachable, identity: object) -> None:
        self._logged_in_at = -PROOF_LASTS
        if error.retry_after is not None:
            delay = min(error.retry_after, LONGEST_RETRY_AFTER)
        elif self.refusal():
            return  # the same failure, seen by another connection
        elif isinstance(error, LoginRefused):
            self.refused_logins += 1
            delay = backoff.LOGIN.delay(self.refused_logins)
            self._refused.tell(identity, self.refused_logins, delay, str(error), self.login_urls)
        else:
            self._failures += 1
            delay = backoff.RECONNECT.delay(self._failures)
        self._refusal = _Refusal(error, time.monotonic() + delay, identity)

    def refusal(self) -> Unreachable | None:
        """The error to fail with at once, while backing off."""
        if self._refusal and (left := self._refusal.until - time.monotonic()) > 0:
            return _copy_of(self._refusal.error, left)
        self._refusal = None
        return None

    def end_back_off_if_mended(self) -> None:
        """New secrets or pins end it early. This reads files, so it is called without the host's lock."""
        refusal = self._refusal
        if refusal and refusal.error.retry_after is None and refusal.identity != self.identity():
            refusal.until = 0.0

    def heed_other_processes(self, notes: object) -> None:
        """Back off from a login that was refused to them. `notes` is where they say so. Reads files."""
        if self._refusal and self._refusal.until > time.monotonic():
            return
        if refused := self._refused.of_others(self.identity):
            self.refused_logins = max(self.refused_logins, refused.times)
            self.login_urls |= {*refused.login_urls}
            if (left := refused.until - time.time()) > 0:
                text = f"{refused.text} (at an earlier try; to try again before it is due, remove {notes} and restart)"
                self._refusal = _Refusal(LoginRefused(text), time.monotonic() + left, self.identity())

    def identity(self, login_urls: Collection[str] = ()) -> object:
        """Differs once an operator has changed something that could mend a refusal. Reads files."""
        try:
            own = self.credentials.endpoint(self.url)
            others = [self.credentials.endpoint(url) for url in sorted(self.login_urls.union(login_urls))]
        except Error:
            return None
        files = (own.ssh_keyfile, own.client_cert, self.settings.ca_file, "~/.ssh/config", "~/.ssh/known_hosts")
        return own, others, file_stamps(places.pins_dir(), *files)


class ConnectionThread(threading.Thread):
    """Opens one connection, and is its way to the host: for requests, for their results, and for the pace."""

    def __init__(self, host: "ThreadedHost", account: Account) -> None:
        super().__init__(name="remote", daemon=True)
        assert issubclass(account.protocol, Connection)
        self._protocol = account.protocol
        self.host = host
        self.account = account
        self.pipelined = account.protocol.pipelined
        self.deadline = Deadline(account.settings.timeout, self._give_up)
        self.wakeup = threading.Event()
        self.started_at = time.monotonic()
        self.identity: object = None
        self.culprit: Request | None = None  # of a lost connection, when that is not the oldest one held
        # The host's lock guards these.
        self.held: dict[Request, None] = {}
        self.connected = False
        self.will_ask = True  # will ask for a request without being woken
        self.wants_waking = False  # found none, and waits to be woken
        self.retiring = False
        self._origin = ""
        self._served = False
        self._was_long_idle = False

    def wake(self) -> None:
        self.wants_waking, self.will_ask = False, True
        self.wakeup.set()

    def retire(self) -> None:
        self.retiring, self.wants_waking, self.will_ask = True, False, False
        self.wakeup.set()

    def take_request(self) -> Request | None:
        """Without waiting."""
        request = self.host.hand_out(self)
        if request:
            self.deadline.seconds = request.settings.timeout
        return request

    def wait_for_request(self) -> Request | None:
        """Starts its deadline. None when the connection should close."""
        self.deadline.stop()
        since = time.monotonic()
        while not self.deadline.expired:
            if request := self.take_request():
                self._was_long_idle = time.monotonic() - since > LONG_IDLE
                self.deadline.start()
                return request
            left = since + IDLE - time.monotonic()
            if self.retiring or left <= 0:
                break
            self.wait(left)
        return None

    def wait(self, seconds: float) -> None:
        """Until woken, or until the pace of requests allows another."""
        if self.wants_waking and (self.account.small or self.account.big):
            seconds = min(seconds, self.host.limits.requests.delay() or 0.01)
        self.wakeup.wait(seconds)
        self.wakeup.clear()

    def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.deadline.pause()
            self.host.closing.wait(seconds)
            self.deadline.resume()

    def count_request(self) -> None:
        """Wait for the turn of a request beyond the first that one call needs."""
        if interval := self.host.limits.interval:
            self._sleep(self.host.limits.requests.book(interval))

    def count_bytes(self, count: int, per_second: float) -> None:
        seconds = count / per_second
        self._sleep(self.host.limits.bytes.book(seconds) + seconds)

    def succeed(self, request: Request, result: object) -> None:
        self._release(request)
        request.succeed(result)

    def fail(self, request: Request, error: Exception) -> None:
        """Fail this request alone."""
        self._release(request, again=isinstance(error, Requeued))
        if not isinstance(error, Requeued):
            request.fail(for_caller(request, error))

    def was_stale(self, request: Request) -> bool:
        """Whether the loss is likely that of a kept connection, and no fault of this request."""
        return self._served and not request.answered and (self._was_long_idle or not self.deadline.expired)

    def run(self) -> None:
        failure = None
        with self.deadline:
            try:
                self._serve()
            except Exception as error:
                failure = self._as_remote_error(error)
        self.host.remove_thread(self, failure)

    def _serve(self) -> None:
        self._sleep(self.host.limits.requests.delay())
        self.identity = self.account.identity()
        endpoint = self.account.endpoint()
        self._origin = endpoint.origin
        with contextlib.closing(self._protocol(endpoint, self.account, self.deadline)) as connection:
            self.deadline.start()
            connection.open()
            self.deadline.check()
            self.host.mark_connected(self)
            log.debug("connected to %s", self._origin)
            connection.serve(self)

    def _release(self, request: Request, *, again: bool = False) -> None:
        self._served, self._was_long_idle = True, False
        self.host.release(self, request, again=again)

    def _as_remote_error(self, error: Exception) -> RemoteError:
        if isinstance(error, Unreachable) and not self.deadline.expired:
            return error
        culprit = self.culprit or next(iter(self.held), None)
        where = self._origin + (culprit.path if culprit else "")
        if self.deadline.expired or isinstance(error, TimeoutError):
            text = f"{where}: {timed_out(self.deadline.seconds)}"
        elif isinstance(error, (Error, *self.account.protocol.broken)):
            text = f"{where}: {reason(error)}"
        else:
            text = str(_unexpected(where, error))
        return RemoteError(text) if self.connected and not isinstance(error, Unreachable) else Unreachable(text)

    def _give_up(self) -> None:
        """On the watchdog's thread: this one is held by a name lookup or a dead mount, which nothing interrupts."""
        self.retiring = True
        self.host.remove_thread(self, self._as_remote_error(TimeoutError()), stuck=True)


class Host(ABC):
    """One server, by name and port."""

    def __init__(self, limits: HostLimits) -> None:
        self.limits = limits
        self.closing = threading.Event()
        self.accounts: WeakValueDictionary[Hashable, Account] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._waiting: set[Account] = set()
        self._failures_in_a_row = 0
        self._has_answered = False

    def submit(self, account: Account, request: Request) -> None:
        account.end_back_off_if_mended()
        account.heed_other_processes(self.limits.shared.path)
        with self._lock:
            refusal = self._refusal(account)
            if not refusal:
                account.settings = request.settings
                self.limits.note(request.settings, request.made)
                self._enqueue(account, request)
                self._assign()
                return
        request.fail(refusal)

    def admits_big(self, request: Request, size: int) -> bool:
        """A download under way has turned out to be big. Whether it may keep its connection."""
        with self._lock:
            admitted = self._free_big_slots() > 0
            request.size_hint = size
            return admitted

    def close(self) -> None:
        """Fail what waits and interrupt the rest."""
        with self._lock:
            self.closing.set()
            waiting = [request for account in self._waiting for request in account.drain()]
            self._waiting.clear()
            self._interrupt()
        for request in waiting:
            request.fail(Unreachable(CLOSED))

    @abstractmethod
    def join(self, due: float) -> None:
        """After `close`: wait until then for what was interrupted to end, and fail what has not."""

    # The rest is called with the lock.

    @abstractmethod
    def _assign(self) -> None:
        """See to it that the waiting requests are taken up."""

    @abstractmethod
    def _interrupt(self) -> None: ...

    @abstractmethod
    def _free_big_slots(self) -> int: ...

    def _refusal(self, account: Account) -> Unreachable | None:
        if self.closing.is_set():
            return Unreachable(CLOSED)
        if (note := self.limits.shared.read().get(RETRY_AFTER)) and (left := note.until - time.time()) > 0:
            return Unreachable(note.value, left)
        return account.refusal()

    def _enqueue(self, account: Account, request: Request, *, first: bool = False) -> None:
        account.enqueue(request, first=first)
        self._waiting.add(account)

    def _dequeue(self, account: Account) -> Request | None:
        while account in self._waiting and not self.limits.requests.delay():
            # With a connection to spare, big ones go first: a stream of small ones would starve them.
            big = account.big and self._free_big_slots() > 0 and (self.limits.connections > 1 or not account.small)
            queue = account.big if big else account.small
            if not queue or not self._has_room_for(queue[0]):
                break
            interval = 0.0 if queue[0].future.cancelled() else self.limits.interval
            if interval and not self.limits.requests.take_turn(interval):
                break
            request = queue.popleft()
            if not account.small and not account.big:
                self._waiting.discard(account)
            if request.start():
                return request
        return None

    def _has_room_for(self, request: Request) -> bool:
        return True

    def _note_answer(self, account: Account) -> None:
        self._failures_in_a_row, self._has_answered = 0, True
        account.note_answer()

    def _fail_if_refused(self, account: Account) -> Failures:
        refusal = self._refusal(account) if account in self._waiting else None
        return self._fail_waiting(account, refusal) if refusal else []

    def _classify_busy(self, carrier: Carrier, culprit: Request | None, error: Busy) -> Failures:
        waits = culprit.waits if culprit else self._failures_in_a_row
        wait = backoff.RECONNECT.delay(1) if error.retry_after is None else error.retry_after
        patience = 1 if error.retry_after is None else MOST_WAITS
        if waits < patience and wait <= min(SHORT_WAIT, carrier.account.settings.timeout):
            if culprit:
                culprit.waits += 1
            self._failures_in_a_row += 1
            self.limits.requests.hold(wait)
            return []
        if error.retry_after is None:
            self.limits.restore()
            return self._count_failure(carrier, culprit, error) if culprit else self._back_off(carrier, error)
        failures = self._back_off(carrier, error)
        if refusal := carrier.account.refusal():
            with self.limits.shared.changing() as notes:
                notes[RETRY_AFTER] = Note(time.time() + (refusal.retry_after or 0), str(error))
        return failures + [failure for other in list(self._waiting) for failure in self._fail_waiting(other, error)]

    def _count_failure(self, carrier: Carrier, culprit: Request | None, error: RemoteError) -> Failures:
        self._failures_in_a_row += 1
        if self._failures_in_a_row >= MOST_FAILURES:
            return self._back_off(carrier, error if isinstance(error, Unreachable) else Unreachable(str(error)))
        if not culprit:
            return []
        account = carrier.account
        (account.big if culprit.big else account.small).remove(culprit)
        if not account.small and not account.big:
            self._waiting.discard(account)
        # One hang may be the file's doing. Losses in a row, or a server that has only ever hung up, are an outage.
        is_outage = self._failures_in_a_row > 1 or not (self._has_answered or carrier.deadline.expired)
        return [(culprit, Unavailable(str(error)) if is_outage or isinstance(error, Busy) else error)]

    def _back_off(self, carrier: Carrier, error: Unreachable) -> Failures:
        self.limits.restore()
        carrier.account.back_off(error, carrier.identity)
        return self._fail_waiting(carrier.account, error)

    def _fail_waiting(self, account: Account, error: Unreachable) -> Failures:
        self._waiting.discard(account)
        return [(request, _copy_of(error, error.retry_after)) for request in account.drain()]


class ThreadedHost(Host):
    def __init__(self, limits: HostLimits) -> None:
        super().__init__(limits)
        self._threads: list[ConnectionThread] = []
        self._stuck: list[ConnectionThread] = []

    def hand_out(self, thread: ConnectionThread) -> Request | None:
        """The thread's next request. With None it will be woken when there is one."""
        with self._lock:
            allowed = self.limits.connections
            if len(self._threads) > allowed and len(self._connected_threads()) > allowed:
                thread.retiring = True
            request = None if thread.retiring else self._dequeue(thread.account)
            if request:
                thread.held[request] = None
            thread.wants_waking = not request and not thread.retiring
            thread.will_ask = bool(request) and thread.pipelined
            if self._waiting and (request or len(self._waiting) > 1 or thread.account not in self._waiting):
                self._assign()
            return request

    def mark_full(self, thread: ConnectionThread) -> None:
        """A pipelined connection has no room for more, so others must take them."""
        if thread.will_ask or thread.wants_waking:
            with self._lock:
                thread.will_ask = thread.wants_waking = False
                self._assign()

    def mark_connected(self, thread: ConnectionThread) -> None:
        with self._lock:
            thread.connected = True
            thread.account.note_login()
            self._assign()

    def release(self, thread: ConnectionThread, request: Request, *, again: bool = False) -> None:
        """The server has answered this request, for better or worse."""
        with self._lock:
            if request not in thread.held:
                return
            del thread.held[request]
            thread.will_ask = thread.will_ask or not thread.pipelined
            self._note_answer(thread.account)
            if again:
                self._enqueue(thread.account, request, first=True)

    def remove_thread(self, thread: ConnectionThread, error: RemoteError | None, *, stuck: bool = False) -> None:
        """The thread's connection is gone. The error is held against its culprit; its other requests start over."""
        if isinstance(error, LoginRefused) and thread.identity != thread.account.identity():
            error = None  # it had the secrets of before
        if not stuck and not self.closing.is_set():  # neither the watchdog nor a stop may wait for a file
            thread.account.end_back_off_if_mended()
        with self._lock:
            if thread not in self._threads:
                return
            self._threads.remove(thread)
            if stuck:
                self._stuck.append(thread)
            held, thread.held = thread.held, {}
            culprit = thread.culprit if thread.culprit in held else next(iter(held), None)
            for request in reversed(held):
                self._enqueue(thread.account, request, first=True)
            failures = self._classify_failure(thread, culprit, error) if error else []
            failures += self._fail_if_refused(thread.account)
            self._assign()
        for request, failure in failures:
            request.fail(failure)

    def join(self, due: float) -> None:
        for thread in list(self._threads):
            if thread is not threading.current_thread():
                thread.join(max(0.0, due - time.monotonic()))
            self.remove_thread(thread, None)

    def _interrupt(self) -> None:
        for thread in self._threads:
            thread.retire()
            if thread.held or not thread.connected:
                thread.deadline.expire()

    def _refusal(self, account: Account) -> Unreachable | None:
        if self._stuck and not self.closing.is_set():
            self._stuck = [thread for thread in self._stuck if thread.is_alive()]
            if len(self._stuck) >= MOST_STUCK:
                return Unreachable(f"{len(self._stuck)} earlier requests still hang in the operating system")
        return super()._refusal(account)

    def _free_big_slots(self) -> int:
        taken = sum(request.big for thread in self._threads for request in thread.held)
        return max(1, self.limits.connections - 1) - taken

    def _assign(self) -> None:
        """Wake, start or make room for as many threads as the waiting requests can use."""
        accounts = list(self._waiting)
        if len(accounts) > 1:
            accounts.sort(key=lambda account: (len(self._threads_of(account)), account.waiting_since))
        for account in accounts:
            wanted = len(account.small) + (min(len(account.big), self._free_big_slots()) if account.big else 0)
            if self.limits.interval or (issubclass(account.protocol, Connection) and account.protocol.pipelined):
                wanted = min(wanted, 1)
            own = self._threads_of(account)
            wanted -= sum(thread.will_ask for thread in own)
            for thread in own:
                if wanted > 0 and thread.wants_waking:
                    thread.wake()
                    wanted -= 1
            if wanted > 0:
                self._open_connections(account, own, wanted)

    def _connected_threads(self) -> list[ConnectionThread]:
        return [thread for thread in self._threads if thread.connected and not thread.retiring]

    def _threads_of(self, account: Account) -> list[ConnectionThread]:
        return [thread for thread in self._threads if thread.account is account and not thread.retiring]

    def _open_connections(self, account: Account, own: list[ConnectionThread], wanted: int) -> None:
        if account.protocol.logs_in and not account.login_is_proven:
            wanted = 1 if all(thread.connected for thread in own) else 0
        room = self.limits.connections - len(self._threads)
        for _ in range(min(wanted, room)):
            thread = ConnectionThread(self, account)
            thread.start()
            self._threads.append(thread)
        if wanted and room <= 0 and not any(thread.retiring for thread in self._threads):
            self._make_room(account, len(own))

    def _make_room(self, account: Account, has: int) -> None:
        others = [thread for thread in self._threads if thread.account is not account and thread.connected]
        for thread in sorted(others, key=lambda thread: len(thread.held)):
            idle = not thread.held and thread.account not in self._waiting
            unfair = not has or len(self._threads_of(thread.account)) > has + 1
            had_its_turn = time.monotonic() - thread.started_at > TURN and not any(
                request.big for request in thread.held
            )
            if idle or (unfair and had_its_turn):
                thread.retire()
                return

    def _classify_failure(self, thread: ConnectionThread, culprit: Request | None, error: RemoteError) -> Failures:
        """Decide what a failure means. The culprit is back in the queue, and stays there unless it is returned."""
        if self.closing.is_set():
            return []
        if isinstance(error, Unreachable):
            return self._classify_refusal(thread, culprit, error)
        if culprit and thread.was_stale(culprit) and not culprit.retried:
            culprit.retried = True
            for other in self._threads:
                if other.wants_waking and not other.held:
                    other.retire()  # kept as long, so as likely to be stale
            return []
        return self._count_failure(thread, culprit, error)

    def _classify_refusal(self, thread: ConnectionThread, culprit: Request | None, error: Unreachable) -> Failures:
        account = thread.account
        others = self._connected_threads()
        if isinstance(error, LoginRefused):
            # Some FTP servers refuse a user's extra connection as they would a wrong password.
            if not thread.connected and any(other.account is account for other in others):
                account.refused_logins += 1
                self.limits.lower(len(others), backoff.LOGIN.delay(account.refused_logins + 2))
                return []
        elif (
            error.retry_after is None and not isinstance(error, Untrusted) and self._has_too_many(thread, others, error)
        ):
            self.limits.lower(len(others), FEWER_FOR)
            return []
        if isinstance(error, Busy):
            return self._classify_busy(thread, culprit, error)
        return self._back_off(thread, error)

    @staticmethod
    def _has_too_many(thread: ConnectionThread, others: list[ConnectionThread], error: Unreachable) -> bool:
        """Whether our other connections explain the refusal. Another account's may only show that ours is broken."""
        return any(isinstance(error, Busy) or other.account is thread.account for other in others)


def for_caller(request: Request, error: Exception) -> Exception:
    """What a request that fails alone is failed with."""
    if isinstance(error, RequestOnlyError):
        return error.error
    return error if isinstance(error, Error) else _unexpected(request.path, error)


def _copy_of(error: Unreachable, retry_after: float | None) -> Unreachable:
    """Each request gets an error of its own, since one that is raised again and again grows its traceback."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == Unreachable.__module__)
    copy: Unreachable = public(str(error), retry_after)
    return copy


def _unexpected(where: str, error: Exception) -> RemoteError:
    log.debug("unexpected failure at %s", where, exc_info=error)
    return RemoteError(f"{where}: unexpected {type(error).__name__}: {error}")
