"""One server: which request goes to which connection, and when to open or close one."""

import threading
import time
from collections.abc import Hashable
from weakref import WeakValueDictionary

from sr_poll import backoff
from sr_poll.errors import LoginRefused, RemoteError, Unavailable, Unreachable, Untrusted
from sr_poll.remote.account import Account, copy_of
from sr_poll.remote.pace import Allowance
from sr_poll.remote.request import Request
from sr_poll.remote.signals import Busy
from sr_poll.remote.worker import Worker

TURN = 2.0  # seconds that a connection keeps its place while another account has none
FEWER_FOR = 60.0  # before trying again for more connections than the server allowed
SHORT_WAIT = 10.0  # a longer Retry-After fails the waiting requests rather than holding them
MOST_WAITS = 2
MOST_STRIKES = 8  # failures in a row, with no success between, that put the whole server in doubt
MOST_STUCK = 16
CLOSED = "the program is stopping"

Failures = list[tuple[Request, BaseException]]


class Host:
    """Futures are settled outside the lock, because their callbacks may submit more."""

    def __init__(self) -> None:
        self.allowance = Allowance()
        self.closing = threading.Event()
        self.accounts: WeakValueDictionary[Hashable, Account] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._waiting: set[Account] = set()
        self._workers: list[Worker] = []
        self._stuck: list[Worker] = []
        self._strikes = 0
        self._has_answered = False
        self._told_to_wait: tuple[float, Unreachable] | None = None

    def submit(self, account: Account, request: Request) -> None:
        with self._lock:
            refusal = self._refusal(account, request.made)
            if not refusal:
                account.settings = request.settings
                self.allowance.note(request.settings, request.made)
                self._enqueue(account, request)
                self._staff()
                return
        request.fail(refusal)

    def take(self, worker: Worker) -> Request | None:
        """The worker's next request. With None it will be woken when there is one."""
        with self._lock:
            allowed = self.allowance.connections
            if len(self._workers) > allowed and len(self._in_service()) > allowed:
                worker.retiring = True
            request = None if worker.retiring else self._next(worker)
            worker.listening = not request and not worker.retiring
            worker.coming = bool(request) and worker.pipelined
            if self._waiting and (request or len(self._waiting) > 1 or worker.account not in self._waiting):
                self._staff()
            return request

    def is_full(self, worker: Worker) -> None:
        if worker.coming or worker.listening:
            with self._lock:
                worker.coming = worker.listening = False
                self._staff()

    def admits_big(self, request: Request, size: int) -> bool:
        """A download under way has turned out to be big. Whether it may keep its connection."""
        with self._lock:
            admitted = self._big_places() > 0
            request.size_hint = size
            return admitted

    def opened(self, worker: Worker) -> None:
        with self._lock:
            worker.connected = True
            worker.account.logged_in()
            self._staff()

    def release(self, worker: Worker, request: Request, *, again: bool = False) -> None:
        """The server has answered this request, for better or worse."""
        with self._lock:
            if request not in worker.held:
                return
            del worker.held[request]
            worker.coming = worker.coming or not worker.pipelined
            self._strikes, self._has_answered = 0, True
            worker.account.worked()
            if again:
                self._enqueue(worker.account, request, first=True)

    def ended(self, worker: Worker, error: RemoteError | None, *, stuck: bool = False) -> None:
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
            failures = self._judge(worker, culprit, error) if error else []
            if worker.account in self._waiting and (refusal := self._refusal(worker.account, time.monotonic())):
                failures += self._fail_waiting(worker.account, refusal)
            self._staff()
        for request, failure in failures:
            request.fail(failure)

    def close(self) -> list[Worker]:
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

    def _next(self, worker: Worker) -> Request | None:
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

    def _staff(self) -> None:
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
                self._hire(account, own, wanted)

    def _in_service(self) -> list[Worker]:
        return [worker for worker in self._workers if worker.connected and not worker.retiring]

    def _workers_of(self, account: Account) -> list[Worker]:
        return [worker for worker in self._workers if worker.account is account and not worker.retiring]

    def _hire(self, account: Account, own: list[Worker], wanted: int) -> None:
        if account.protocol.logs_in and not account.proven:
            wanted = 1 if all(worker.connected for worker in own) else 0
        room = self.allowance.connections - len(self._workers)
        for _ in range(min(wanted, room)):
            worker = Worker(self, account)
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

    def _judge(self, worker: Worker, culprit: Request | None, error: RemoteError) -> Failures:
        """Decide what a failure means. The culprit is back in the queue, and stays there unless it is returned."""
        if self.closing.is_set():
            return []
        if isinstance(error, Unreachable):
            return self._judge_refusal(worker, culprit, error)
        if culprit and worker.was_stale(culprit) and not culprit.retried:
            culprit.retried = True
            for other in self._workers:
                if other.listening and not other.held:
                    other.retire()  # kept as long, so as likely to be stale
            return []
        return self._strike(worker, culprit, error)

    def _judge_refusal(self, worker: Worker, culprit: Request | None, error: Unreachable) -> Failures:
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
            return self._judge_busy(worker, culprit, error)
        return self._back_off(worker, error)

    @staticmethod
    def _crowded(worker: Worker, others: list[Worker], error: Unreachable) -> bool:
        """Whether our other connections explain the refusal. Another account's may only show that ours is broken."""
        return any(isinstance(error, Busy) or other.account is worker.account for other in others)

    def _judge_busy(self, worker: Worker, culprit: Request | None, error: Busy) -> Failures:
        waits = culprit.waits if culprit else self._strikes
        wait = backoff.RECONNECT.delay(1) if error.retry_after is None else error.retry_after
        patience = 1 if error.retry_after is None else MOST_WAITS
        if waits < patience and wait <= min(SHORT_WAIT, worker.account.settings.timeout):
            if culprit:
                culprit.waits += 1
            self._strikes += 1
            self.allowance.requests.hold(wait)
            return []
        if error.retry_after is None:
            self.allowance.restore()
            return self._strike(worker, culprit, error) if culprit else self._back_off(worker, error)
        failures = self._back_off(worker, error)
        if refusal := worker.account.refusal():
            self._told_to_wait = (time.monotonic() + (refusal.retry_after or 0), error)
        return failures + [failure for other in list(self._waiting) for failure in self._fail_waiting(other, error)]

    def _strike(self, worker: Worker, culprit: Request | None, error: RemoteError) -> Failures:
        self._strikes += 1
        if self._strikes >= MOST_STRIKES:
            return self._back_off(worker, error if isinstance(error, Unreachable) else Unreachable(str(error)))
        if not culprit:
            return []
        account = worker.account
        (account.big if culprit.big else account.small).remove(culprit)
        if not account.small and not account.big:
            self._waiting.discard(account)
        # One hang may be the file's doing. Losses in a row, or a server that has only ever hung up, are an outage.
        is_outage = self._strikes > 1 or not (self._has_answered or worker.deadline.expired)
        return [(culprit, Unavailable(str(error)) if is_outage or isinstance(error, Busy) else error)]

    def _back_off(self, worker: Worker, error: Unreachable) -> Failures:
        self.allowance.restore()
        worker.account.back_off(error, worker.identity)
        return self._fail_waiting(worker.account, error)

    def _fail_waiting(self, account: Account, error: Unreachable) -> Failures:
        self._waiting.discard(account)
        return [(request, copy_of(error, error.retry_after)) for request in account.drain()]
