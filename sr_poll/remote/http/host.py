"""Keeping the requests to one web server within what it will take, and deciding what their failures mean.

Each request under way is a `Job`, which is a task on the loop. Only the queues are touched by other threads.
"""

import asyncio
import contextlib
import functools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, RemoteError, Unreachable, Untrusted, stops_everything
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Busy, Lost, Requeued, Throttled
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.client import NO_SIGNATURE, WebClient
from sr_poll.remote.http.loop import aside, hand_off, the_loop, within
from sr_poll.remote.http.response import MOST_UNREAD, Late, Response, Stale
from sr_poll.remote.http.route import NotConnected, Options
from sr_poll.remote.http.width import Width
from sr_poll.remote.limits import USUAL_CONNECTIONS, HostLimits
from sr_poll.remote.request import LARGE, Request
from sr_poll.remote.scheduler import (
    CLOSED,
    FEWER_FOR,
    IDLE,
    LONG_IDLE,
    SHORT_WAIT,
    Account,
    Failures,
    Host,
    for_caller,
)
from sr_poll.remote.slots import ASK_EVERY

log = logging.getLogger(__name__)

WARN_EVERY = 600.0  # a request that is repeated leaves no other trace, and a server may ban those who keep asking
KEEP_TO_ITS_LIMIT = "To keep within its limit, write or lower `max_requests_per_minute` or `max_connections`"
MOST_STREAMS = 400
MOST_BIG = 32  # downloads and their ranges, where there are more connections than that
FIRST_EXTRA, MOST_RANGES = 8, 20  # connections beyond the usual, for ranges alone; and with the usual
NO_EXTRA_FOR = 3600.0  # after one has failed
MOST_HELD = 64 << 20  # bytes that downloads may be expected to have in memory, if the disk is slow
MOST_FINISHING = 512  # jobs that have their reply, and wait for the disk or the parser
T = TypeVar("T")
Answer = Callable[["Job"], Coroutine[Any, Any, object]]


class Rest(functools.partial[object]):
    """What remains of an answer once the server has done its part. It may block, and fails its request alone."""


class Job:
    """A Carrier. It has one of the host's slots, which is the right to one request in flight."""

    endpoint: Endpoint
    task: "asyncio.Task[None]"
    identity: object = None
    is_large = False

    def __init__(self, host: "WebHost", account: Account, request: Request, halvings: int, beside: int) -> None:
        self.host = host
        self.account = account
        self.request = request
        self.deadline = Deadline(request.settings.timeout)  # never started: it only tells that the job was given up
        self.halvings = halvings  # of the host's width, before it began
        self.beside = beside  # how many were in flight then
        size = request.size_hint or 0
        # An upload is in memory whole, unless it goes in parts, which have a bound of their own.
        self.weight = (0 if request.big else size) if request.upload else min(size, MOST_UNREAD)
        self._responses: list[Response] = []
        self._pause = 0.0

    async def send(
        self,
        method: str,
        address: WebAddress,
        endpoint: Endpoint,
        headers: Mapping[str, str],
        signing: Options = NO_SIGNATURE,
        body: bytes | None = None,
    ) -> Response:
        bulk = self.is_large and method == "GET"
        response = await self.host.client.send(
            method, address, endpoint, self.request.settings, headers, signing=signing, bulk=bulk, body=body
        )
        self._responses = [*(other for other in self._responses if not other.ended), response]
        self.host.note_reply(self, response)
        return response

    async def read_files(self, call: Callable[..., T], *args: object) -> T:
        return await within(self.deadline.seconds, aside(call, *args), "reading credentials.conf")

    async def count_request(self) -> None:
        """Wait for the turn of a request beyond the first that one call needs."""
        limits = self.host.limits
        if wait := limits.requests.book(limits.interval):
            await asyncio.sleep(wait)

    def count_bytes(self, count: int, per_second: float) -> None:
        self._pause = self.host.limits.bytes.book(count / per_second) + count / per_second

    async def keep_pace(self) -> None:
        """After `count_bytes`."""
        if self._pause:
            await asyncio.sleep(self._pause)

    def close_responses(self) -> None:
        while self._responses:
            self._responses.pop().close()


class WebHost(Host):
    def __init__(self, answer: Answer, limits: HostLimits, *, offers_http2: bool) -> None:
        super().__init__(limits)
        self.client = WebClient(limits, offers_http2=offers_http2)
        self.origin: WebOrigin | None = None
        self._answer = answer
        self._loop = the_loop()
        self._width, self._extra_width = Width(), Width(FIRST_EXTRA)
        self._no_extra_until = 0.0
        self._jobs: set[Job] = set()
        self._finishing: set[Job] = set()  # with their `Rest`
        self._slots: Counter[Account] = Counter()
        self._in_flight = self._large = self._weight = 0
        self._will_start = False
        self._pace_timer: asyncio.TimerHandle | None = None
        self._heard_at = self._warn_at = 0.0
        self._closed = threading.Event()

    def join(self, due: float) -> None:
        self._closed.wait(max(0.0, due - time.monotonic()))
        while self._finishing and time.monotonic() < due:
            time.sleep(0.005)
        with self._lock:
            jobs = [*self._jobs, *self._finishing]
        for job in jobs:
            job.request.fail(Unreachable(CLOSED))

    # Jobs call these.

    def note_reply(self, job: Job, response: Response) -> None:
        self._heard_at = response.answered_at
        if response.status == 429 and self._heard_at >= self._warn_at:
            self._warn_at = self._heard_at + WARN_EVERY
            log.warning("%s answers 429 Too Many Requests. %s", job.endpoint.origin, KEEP_TO_ITS_LIMIT)
        if job.halvings != self._width.halvings:
            return
        if response.is_http2 and response.times_sent > 1:  # its stream was refused
            self._width.halve(self._in_flight)
        elif response.status not in (429, 503):
            seconds, waiting = response.answered_at - response.began_at, len(job.account.small)
            self._width.note_reply(seconds, self._in_flight + waiting, self._most_in_flight())
            if response.status == 206:
                self._extra_width.note_reply(seconds, self.client.extra_connections, self.most_extra)

    def note_size(self, job: Job, size: int) -> None:
        if size >= LARGE and not job.is_large:
            job.is_large = True
            self._large += 1

    @property
    def most_large(self) -> int:
        return self.limits.connections if self.limits.is_written else min(self.limits.connections, MOST_BIG)

    def borrow_slot(self) -> bool:
        """For one more range of a download, if nothing else has a use for it."""
        if self._large >= self.most_large or self._in_flight >= self._most_in_flight() or self.wants_slots_back():
            return False
        if not self.limits.slots.reserve(self._in_flight + 1):
            return False
        self._count_borrowed(1)
        return True

    def return_slot(self, error: BaseException | None) -> None:
        """The error is that of its range."""
        if isinstance(error, Busy | NotConnected) and self._in_flight <= self._most_in_flight():
            self._narrow(self._in_flight)
        self._count_borrowed(-1)
        self._start_soon()

    @property
    def most_extra(self) -> int:
        """Many links limit the speed of each connection. None where a user or the server has asked for few."""
        is_refused = time.monotonic() < self._no_extra_until or self.limits.tolerated(MOST_STREAMS) < MOST_STREAMS
        return 0 if self.limits.is_written or is_refused else max(0, MOST_RANGES - self.limits.connections)

    def borrow_extra(self) -> bool:
        """A connection beyond the slots, so that no other request waits for it."""
        may = self.client.extra_connections < min(self._extra_width.allowed, self.most_extra)
        self.client.extra_connections += may
        return may

    def return_extra(self, error: BaseException | None) -> None:
        self.client.extra_connections -= 1
        if isinstance(error, RemoteError):
            self._no_extra_until = time.monotonic() + NO_EXTRA_FOR

    def wants_slots_back(self) -> bool:
        with self._lock:
            return self.limits.slots.is_owed() or (
                any(account.small or self._free_big_slots() > 0 for account in self._waiting)
                and (self._in_flight >= self._allowed_in_flight() or self._large >= self.limits.connections)
            )

    def _count_borrowed(self, change: int) -> None:
        self._in_flight += change
        self._large += change
        self.limits.slots.release_beyond(self._in_flight)

    def _release_slots(self) -> None:
        """To other processes, but for one that a follower is about to take."""
        if self.limits.slots.most:
            self.limits.slots.release_beyond(self._in_flight + any(each.has_follower for each in self._waiting))

    # Starting.

    def _assign(self) -> None:
        if not self._will_start:
            self._will_start = True
            self._loop.call_soon_threadsafe(self._start_jobs)

    def _start_soon(self) -> None:
        if self._waiting and not self._will_start:
            self._will_start = True
            self._loop.call_soon(self._start_jobs)

    def _start_jobs(self) -> None:
        with self._lock:
            self._will_start, now = False, time.monotonic()
            if not self._jobs and now - self._heard_at > LONG_IDLE:
                self._width.start_over()
                self._extra_width.start_over()
            allowed, held = self._allowed_in_flight(), self.limits.requests.delay(now)
            while self._waiting and self._in_flight < allowed and not self._is_full():
                if not self.limits.slots.reserve(self._in_flight + 1):
                    held = max(held, ASK_EVERY)
                    break
                if not self._start_job():
                    break
            self._release_slots()
            if self._waiting and (delay := max(held, self.limits.requests.delay(now))):  # it may have run out meanwhile
                if self._pace_timer:
                    self._pace_timer.cancel()
                self._pace_timer = self._loop.call_at(now + delay, self._start_jobs)

    def _is_full(self) -> bool:
        return len(self._finishing) >= MOST_FINISHING or self._weight >= MOST_HELD

    def _start_job(self) -> bool:
        accounts = list(self._waiting)
        if len(accounts) > 1:
            accounts.sort(key=lambda each: (not each.has_follower, self._slots[each], each.waiting_since))
        for account in accounts:
            if request := self._dequeue(account):
                job = Job(self, account, request, self._width.halvings, self._in_flight)
                self._jobs.add(job)
                self._slots[account] += 1
                self._in_flight += 1
                self._weight += job.weight
                self.note_size(job, request.size_hint or 0)
                job.task = self._loop.create_task(self._run(job))
                return True
        return False

    def _most_in_flight(self) -> int:
        limits = self.limits
        if not limits.is_written and self.origin and self.client.multiplexes.get(self.origin):
            return limits.tolerated(MOST_STREAMS)
        return limits.connections

    def _allowed_in_flight(self) -> int:
        """Big downloads never fill a narrow width, which only replies to others could widen."""
        most = self._most_in_flight()
        return most if self.limits.is_written else min(most, max(self._width.allowed, self._big_jobs() + 1))

    def _has_room_for(self, request: Request) -> bool:
        """Transfers that have a rate to keep to would only wait for each other, while the server waits for them."""
        if (request.sink or request.upload) and request.settings.kbytes_ps and not self.limits.is_written:
            return self._in_flight < USUAL_CONNECTIONS
        return not request.large or self._large < self.limits.connections

    def _large_under_way(self) -> int:
        return self._large

    def _free_big_slots(self) -> int:
        return max(1, self.most_large - 1) - self._big_jobs()

    def _big_jobs(self) -> int:
        return sum(job.request.big for job in self._jobs if job.is_large) if self._large else 0

    # Ending.

    def _interrupt(self) -> None:
        for job in (*self._jobs, *self._finishing):
            job.deadline.expire()
        self._loop.call_soon_threadsafe(self._cancel_jobs)

    def _cancel_jobs(self) -> None:
        tasks = [job.task for job in self._jobs]
        for task in tasks:
            task.cancel()
        ending = asyncio.gather(*tasks, *self.client.close(), return_exceptions=True)
        ending.add_done_callback(lambda _: self.limits.slots.release_beyond(0))
        ending.add_done_callback(lambda _: self._closed.set())

    async def _run(self, job: Job) -> None:
        """If it is cancelled, `join` fails its request."""
        result, error = None, None
        try:
            await self._read_secrets(job)
            job.request.begin(self.limits.interval)
            result = await self._answer(job)
        except Exception as caught:
            error = caught
        finally:
            job.close_responses()
        if error and self.closing.is_set():
            return None
        if error and (isinstance(error, Lost) or stops_everything(error)):
            return await self._end_in_doubt(job, error)
        if job.request.leads and not isinstance(error, Requeued):
            return await self._end_leader(job, result, error)
        with self._lock:
            self._note_answer(job.account)
            if isinstance(error, Requeued):
                self._enqueue(job.account, job.request, first=True)
            elif isinstance(result, Rest):
                self._finishing.add(job)
            failures = self._fail_if_refused(job.account) if error else []
            self._remove(job)
        if isinstance(result, Rest):
            hand_off(self._finish, job, result)
        elif not error:
            hand_off(job.request.succeed, result)
        elif not isinstance(error, Requeued):
            failures.append((job.request, for_caller(job.request, error)))
        return _fail(failures)

    async def _end_leader(self, job: Job, result: object, error: Exception | None) -> None:
        """Its slot is kept until its callbacks have run, or a long download might take it from their request."""
        with self._lock:
            self._note_answer(job.account)
        if error:
            await aside(job.request.fail, for_caller(job.request, error))
        else:
            await aside(self._conclude, job, result if isinstance(result, Rest) else lambda: result)
        with self._lock:
            failures = self._fail_if_refused(job.account) if error else []
            self._remove(job)
        _fail(failures)

    def _conclude(self, job: Job, rest: Callable[[], object]) -> None:
        try:
            job.request.succeed(rest())
        except Requeued:
            self.submit(job.account, job.request)
        except Exception as error:
            job.request.fail(Unreachable(CLOSED) if job.deadline.expired else for_caller(job.request, error))

    def _finish(self, job: Job, rest: Rest) -> None:
        """On a worker's thread."""
        self._conclude(job, rest)
        with self._lock:
            was_full = self._is_full()
            self._finishing.discard(job)
            self._weight -= job.weight
            if was_full:
                self._assign()

    async def _read_secrets(self, job: Job) -> None:
        """Once for many jobs, and again after trouble or a rest."""
        account, now = job.account, time.monotonic()
        used_at, reading = account.learned.get("secrets", (0.0, None))
        if reading is None or now - used_at > IDLE:
            reading = aside(lambda: (account.identity(), account.endpoint()))
        account.learned["secrets"] = now, reading
        job.identity, job.endpoint = await within(job.deadline.seconds, reading, "reading credentials.conf")

    async def _end_in_doubt(self, job: Job, error: Exception) -> None:
        """The failure may say something about the server or the login."""
        account = job.account
        account.learned.pop("secrets", None)
        if isinstance(error, Lost):
            job.deadline.expired = isinstance(error, Late)
        is_mended = False
        if isinstance(error, LoginRefused | Untrusted):
            with contextlib.suppress(Unreachable):
                is_mended = job.identity != await job.read_files(account.identity)  # it had the secrets of before
                await job.read_files(account.end_back_off_if_mended)
        with self._lock:
            self._enqueue(account, job.request, first=True)
            failures = [] if is_mended else self._classify_failure(job, error)
            failures += self._fail_if_refused(account)
            self._remove(job)
        _fail(failures)

    def _remove(self, job: Job) -> None:
        self._jobs.discard(job)
        self._in_flight -= 1
        self._release_slots()
        self._weight -= 0 if job in self._finishing else job.weight
        self._large -= job.is_large
        self._slots[job.account] -= 1
        if not self._slots[job.account]:
            del self._slots[job.account]
        self._start_soon()

    def _classify_failure(self, job: Job, error: Exception) -> Failures:
        """The request is back in the queue, and stays there unless it is returned."""
        request = job.request
        if not isinstance(error, Unreachable):
            if isinstance(error, Stale) and not request.answered and not request.retried:
                request.retried = True
                return []
            return self._count_failure(job, request, RemoteError(f"{job.endpoint.origin}{request.path}: {error}"))
        if isinstance(error, Throttled):
            self.limits.note_throttled(f"{job.endpoint.origin}{request.path}")
        others = max(job.beside, self._in_flight - 1)
        if others and self._may_be_too_many(job, error):
            if job.halvings == self._width.halvings:
                self._narrow(others + 1)
            self.limits.requests.hold(error.retry_after or 0)
            return []
        return self._classify_busy(job, request, error) if isinstance(error, Busy) else self._back_off(job, error)

    def _may_be_too_many(self, job: Job, error: Unreachable) -> bool:
        if isinstance(error, NotConnected):
            return time.monotonic() - self._heard_at < job.deadline.seconds
        return isinstance(error, Busy) and (error.retry_after or 0) <= min(SHORT_WAIT, job.deadline.seconds)

    def _narrow(self, in_flight: int) -> None:
        self.limits.lower(self._width.halve(in_flight), FEWER_FOR)
        self._loop.call_later(FEWER_FOR, self._start_jobs)


def _fail(failures: Failures) -> None:
    for request, error in failures:
        hand_off(request.fail, error)
