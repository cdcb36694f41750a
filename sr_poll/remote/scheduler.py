"""Sharing one server's connections among the requests for it.

A request waits in the queue of its `Account`, which is one login. The `Host` keeps all its accounts within the server's
limits, and decides what a failure means. There are two kinds of host: that of `threaded`, and that of `http/host`.

Every request ends: it is in a queue, held by a thread, or answered. Under the host's lock nothing reads a socket, or a
file but the server's `SharedNotes`, and no future is given its result, since its callbacks may submit more.
"""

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
from sr_poll.errors import Error, LoginRefused, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Busy, Lost, RequestOnlyError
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
FEWER_FOR = 60.0  # before trying again for more connections than the server allowed
SHORT_WAIT = 10.0  # a longer Retry-After fails the waiting requests rather than holding them
MOST_WAITS = 2
MOST_FAILURES = 8  # failures in a row, with no success between, that put the whole server in doubt
RETRY_AFTER = "retry after"  # the name of a note
CLOSED = "the program is stopping"
Failures = list[tuple[Request, BaseException]]


class Secrets(Protocol):
    def endpoint(self, url: str) -> Endpoint:
        """The URL completed from credentials.conf as it is now."""


class Access(ABC):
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
    @abstractmethod
    def new_host(cls, shared: SharedNotes) -> "Host": ...

    def identify(self) -> str:
        """Check the server's key or certificate without logging in, and return its fingerprint. May be Unpinned."""
        raise Unsupported(f"{self.endpoint.scheme}: has no key or certificate to pin")

    def close(self) -> None:  # noqa: B027
        """Never waits for the server, and never raises."""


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
    def has_follower(self) -> bool:
        """Whether its next request must not wait."""
        try:
            return self.small[0].follows
        except IndexError:  # which spares a caller the lock
            return False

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
                self._enqueue(account, request, first=request.follows)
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

    @abstractmethod
    def _large_under_way(self) -> int: ...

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
            big = big and not account.has_follower
            queue = account.big if big else account.small
            if not queue or not self._has_room_for(request := queue[0] if big else self._next_of(queue)):
                break
            interval = 0.0 if request.future.cancelled() else self.limits.interval
            if interval and not self.limits.requests.take_turn(interval):
                break
            queue.remove(request)
            if not account.small and not account.big:
                self._waiting.discard(account)
            if request.start():
                return request
        return None

    def _next_of(self, queue: deque[Request]) -> Request:
        """A large file gets the last connection only if nothing smaller waits for it."""
        if queue[0].large and self._large_under_way() >= max(1, self.limits.connections - 1):
            return next((request for request in queue if not request.large), queue[0])
        return queue[0]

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
        if wait > SHORT_WAIT:  # every request fails with these words until then, whichever file it is for
            until = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() + min(wait, LONGEST_RETRY_AFTER)))
            error.args = (f"{error}; by its Retry-After, the server is asked nothing until {until} UTC",)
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


def for_caller(request: Request, error: Exception) -> Exception:
    """What a request that fails alone is failed with."""
    if isinstance(error, RequestOnlyError):
        return error.error
    return error if isinstance(error, Error) else unexpected(request.path, error)


def _copy_of(error: Unreachable, retry_after: float | None) -> Unreachable:
    """Each request gets an error of its own, since one that is raised again and again grows its traceback."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == Unreachable.__module__)
    copy: Unreachable = public(str(error), retry_after)
    return copy


def unexpected(where: str, error: Exception) -> RemoteError:
    log.debug("unexpected failure at %s", where, exc_info=error)
    return RemoteError(f"{where}: unexpected {type(error).__name__}: {error}")
