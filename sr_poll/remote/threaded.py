"""A host with a thread for each connection.

A `ThreadedHost` starts and wakes `ConnectionThread`s and hands them requests. Each thread owns one `Connection`, the
only part that knows the protocol.
"""

import contextlib
import logging
import math
import threading
import time
from abc import abstractmethod
from typing import ClassVar

from sr_poll import backoff
from sr_poll.errors import Error, LoginRefused, RemoteError, Unreachable, Untrusted
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Busy, Requeued, reason, timed_out
from sr_poll.remote.limits import HostLimits
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import FEWER_FOR, IDLE, LONG_IDLE, Access, Account, Failures, Host, for_caller, unexpected
from sr_poll.remote.shared import SharedNotes
from sr_poll.remote.slots import ASK_EVERY

log = logging.getLogger(__name__)

TURN = 2.0  # seconds that a connection keeps its place while another account has none
MOST_STUCK = 16
LOOK_EVERY = 0.5  # whether another process waits for an idle connection's slot


class Connection(Access):
    """A protocol whose connection is used by its own thread alone. Most derive from `OneAtATime`."""

    pipelined: ClassVar[bool] = False  # carries many requests at once

    @classmethod
    def new_host(cls, shared: SharedNotes) -> Host:
        return ThreadedHost(HostLimits(shared))

    def open(self) -> None:
        """Connect and log in. A socket from `deadline.connect` is shut when the server is late."""

    @abstractmethod
    def serve(self, thread: "ConnectionThread") -> None:
        """Answer the thread's requests until it has no more. What is raised ends the connection."""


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
        self.started_at = self.connected_at = time.monotonic()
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
        while request := self.host.hand_out(self):
            try:
                request.begin(math.inf if self.pipelined else self.host.limits.interval)  # which looks again itself
            except RemoteError as error:
                self.fail(request, error)
            else:
                self.deadline.seconds = request.settings.timeout
                break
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
            if (self.retiring and not self.account.has_follower) or left <= 0:
                break
            self.wait(min(left, LOOK_EVERY) if self.host.limits.slots.most else left)
        return None

    def wait(self, seconds: float) -> None:
        """Until woken, or until the pace of requests allows another."""
        if self.account.has_follower or (self.wants_waking and (self.account.small or self.account.big)):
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
            text = str(unexpected(where, error))
        return RemoteError(text) if self.connected and not isinstance(error, Unreachable) else Unreachable(text)

    def _give_up(self) -> None:
        """On the watchdog's thread: this one is held by a name lookup or a dead mount, which nothing interrupts."""
        self.retiring = True
        self.host.remove_thread(self, self._as_remote_error(TimeoutError()), stuck=True)


class ThreadedHost(Host):
    def __init__(self, limits: HostLimits) -> None:
        super().__init__(limits)
        self._threads: list[ConnectionThread] = []
        self._stuck: list[ConnectionThread] = []
        self._will_ask_for_slot = False

    def hand_out(self, thread: ConnectionThread) -> Request | None:
        """The thread's next request. With None it will be woken when there is one."""
        with self._lock:
            allowed = self.limits.connections
            if len(self._threads) > allowed and len(self._connected_threads()) > allowed:
                thread.retiring = True
            if self.limits.slots.most and self._must_give_up_slot(thread):
                thread.retiring = True
            may_take = not thread.retiring or (thread.account.has_follower and thread in self._threads)
            request = self._dequeue(thread.account) if may_take else None
            if request:
                thread.held[request] = None
            thread.wants_waking = not request and not thread.retiring
            thread.will_ask = bool(request) and thread.pipelined and not thread.retiring
            if self._waiting and (request or len(self._waiting) > 1 or thread.account not in self._waiting):
                self._assign()
            return request

    def hand_out_alike(self, thread: ConnectionThread, first: Request, most: int) -> list[Request]:
        """The next requests for the same action, to be sent with the first. None where requests are paced."""
        with self._lock:
            queue, requests = thread.account.small, list[Request]()
            if first.alone or not queue or self.limits.interval:
                return requests
            while queue and len(requests) < most and queue[0].action == first.action and not queue[0].alone:
                if (request := queue.popleft()).start():
                    thread.held[request] = None
                    requests.append(request)
            if not queue and not thread.account.big:
                self._waiting.discard(thread.account)
            return requests

    def mark_full(self, thread: ConnectionThread) -> None:
        """A pipelined connection has no room for more, so others must take them."""
        if thread.will_ask or thread.wants_waking:
            with self._lock:
                thread.will_ask = thread.wants_waking = False
                self._assign()

    def mark_connected(self, thread: ConnectionThread) -> None:
        with self._lock:
            thread.connected, thread.connected_at = True, time.monotonic()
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
            self.limits.slots.release_beyond(len(self._threads))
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

    def _large_under_way(self) -> int:
        return sum(request.large for thread in self._threads for request in thread.held)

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
            wanted -= sum(thread.will_ask for thread in own if thread.connected)
            for thread in own:
                if wanted > 0 and thread.wants_waking:
                    thread.wake()
                    wanted -= 1
            wanted -= sum(thread.will_ask for thread in own if not thread.connected)  # a login takes long: they go last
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
            if not self.limits.slots.reserve(len(self._threads) + 1):
                self._ask_for_slot_soon()
                room = 0
                break
            thread = ConnectionThread(self, account)
            thread.start()
            self._threads.append(thread)
        if wanted and room <= 0 and not any(thread.retiring for thread in self._threads):
            self._make_room(account, len(own))

    def _ask_for_slot_soon(self) -> None:
        def ask() -> None:
            with self._lock:
                self._will_ask_for_slot = False
                self._assign()

        if not self._will_ask_for_slot:
            self._will_ask_for_slot = True
            timer = threading.Timer(ASK_EVERY, ask)
            timer.daemon = True
            timer.start()

    def _must_give_up_slot(self, thread: ConnectionThread) -> bool:
        """To another process: at once if it is idle, and else after its turn, if ours has more than its share."""
        slots = self.limits.slots
        if not slots.is_wanted() or any(other.retiring for other in self._threads):
            return False
        if not thread.held and thread.account not in self._waiting:
            return True
        return slots.is_owed() and time.monotonic() - thread.connected_at > TURN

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
