"""The one thread on which all HTTP of a process runs, and the threads that do for it whatever may block."""

import asyncio
import logging
import os
import selectors
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from sr_poll.errors import Unreachable
from sr_poll.remote.failures import timed_out

log = logging.getLogger(__name__)

PATIENCE = 0.02  # for each thread that there is, before calls that wait behind slow ones get another
LONG_QUEUE = 10  # times that, for calls that wait behind many quick ones
GATHER = 0.003  # between wakes for calls that nobody awaits, since a wake costs more than most calls
LINGER = 5.0

T = TypeVar("T")


class _Outcome(asyncio.Future[T]):
    def cancel(self, msg: object = None) -> bool:
        """A task that awaits it is cancelled only afterwards, so no write to a sink outlives its download."""
        return False


class _Workers:
    """One thread while calls are quick, and more only when some are slow: each costs the others time on the GIL."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[float, _Outcome[Any] | None, Callable[..., object], tuple[object, ...]]] = deque()
        self._outcomes: deque[tuple[_Outcome[Any], object, BaseException | None]] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._threads = 0
        self._one_is_idle = self._will_check = self._will_deliver = False
        self._waking: asyncio.Handle | None = None
        self._is_urgent = False
        self._woken_at = self._call_began_at = 0.0

    def add(self, outcome: _Outcome[Any] | None, call: Callable[..., object], args: tuple[object, ...]) -> None:
        now = time.monotonic()
        self._calls.append((now, outcome, call, args))
        if self._waking and (outcome is None or self._is_urgent):
            return
        if self._waking:
            self._waking.cancel()
        self._is_urgent = outcome is not None or now - self._woken_at >= GATHER
        self._waking = (
            self._loop.call_soon(self._wake) if self._is_urgent else self._loop.call_later(GATHER, self._wake)
        )

    def _wake(self) -> None:
        self._waking, self._woken_at = None, time.monotonic()
        with self._changed:
            self._changed.notify()
            if not self._threads:
                self._start_thread()
        if not self._will_check:
            self._will_check = True
            self._loop.call_later(PATIENCE, self._check)

    def _check(self) -> None:
        now = time.monotonic()
        with self._changed:
            try:
                waited = now - self._calls[0][0]
            except IndexError:
                self._will_check = False
                return
            patience = PATIENCE * self._threads
            self._loop.call_later(PATIENCE, self._check)
            if not self._one_is_idle and max(min(waited, now - self._call_began_at), waited / LONG_QUEUE) >= patience:
                self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._work, name="http worker", daemon=True).start()
        self._threads += 1
        self._call_began_at = time.monotonic()

    def _work(self) -> None:
        while True:
            try:
                self._run(*self._calls.popleft()[1:])
            except IndexError:
                if not self._await_calls():
                    return

    def _await_calls(self) -> bool:
        with self._changed:
            if not self._calls and not self._one_is_idle:
                self._one_is_idle = True
                woken = self._changed.wait(LINGER)
                self._one_is_idle = False
                if woken:
                    return True
            if self._calls:
                return True
            self._threads -= 1
            return False

    def _run(self, outcome: _Outcome[Any] | None, call: Callable[..., object], args: tuple[object, ...]) -> None:
        result, failure, self._call_began_at = None, None, time.monotonic()
        try:
            result = call(*args)
        except BaseException as error:
            failure = error if isinstance(error, Exception) else RuntimeError(repr(error))  # which would end the loop
        if outcome is not None:
            self._outcomes.append((outcome, result, failure))
            if not self._will_deliver:
                self._will_deliver = True
                self._loop.call_soon_threadsafe(self._deliver)
        elif failure:
            log.error("a callback failed", exc_info=failure)

    def _deliver(self) -> None:
        self._will_deliver = False
        while self._outcomes:
            outcome, result, failure = self._outcomes.popleft()
            outcome.set_exception(failure) if failure else outcome.set_result(result)


_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since no thread survives a fork
_workers: _Workers


def the_loop() -> asyncio.AbstractEventLoop:
    global _workers
    with _lock:
        if os.getpid() not in _loops:
            # On HTTP/1 a socket is watched anew for each request, which with epoll would be two system calls.
            loop = asyncio.SelectorEventLoop(selectors.PollSelector())
            _workers = _Workers(loop)
            threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
            _loops[os.getpid()] = loop
        return _loops[os.getpid()]


def aside(call: Callable[..., T], *args: object) -> "asyncio.Future[T]":
    """From the loop: have another thread make this call."""
    outcome: _Outcome[T] = _Outcome()
    _workers.add(outcome, call, args)
    return outcome


def hand_off(call: Callable[..., object], *args: object) -> None:
    """As `aside`, for a call that nobody waits for."""
    _workers.add(None, call, args)


async def within(seconds: float, outcome: "asyncio.Future[T]", what: str) -> T:
    """Gives up on a call that nothing can interrupt, such as one held by a dead mount. Many may wait for one."""
    if not outcome.done():
        await asyncio.wait([outcome], timeout=seconds)
    if not outcome.done():
        outcome.add_done_callback(asyncio.Future.exception)  # or it would be logged as never looked at
        raise Unreachable(f"{what}: {timed_out(seconds)}")
    return outcome.result()
