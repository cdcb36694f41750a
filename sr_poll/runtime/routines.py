"""Loops that need no thread while they wait, so that thousands can share a few."""

import heapq
import itertools
import logging
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Generator, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

log = logging.getLogger(__name__)

WIDTH = 16  # steps at a time, besides those that are held up
PER_SERVER = 8
TICK = 0.2
HELD_UP_AFTER = 2.0
THREAD_IDLE = 10.0

Result = TypeVar("Result")
Steps = Generator[float, None, Result]  # yields the seconds to wait, unless it is woken. It holds no lock meanwhile


def run_here(steps: Steps[Result], woken: threading.Event) -> Result:
    while True:
        try:
            seconds = next(steps)
        except StopIteration as end:
            result: Result = end.value
            return result
        if seconds > 0:
            woken.wait(seconds)
        woken.clear()


class Routine:
    """Runs `Steps` on those threads, or else on one of its own."""

    def __init__(self, name: str, threads: "SharedThreads | None" = None) -> None:
        self.name, self._threads = name, threads
        self.server: Hashable = None  # that a step may have to wait for
        self.is_in_plugin: Callable[[], bool] = lambda: False  # and so is not waiting for that server
        self.thread: threading.Thread | None = None  # while it has one
        self.woken, self.is_alive = threading.Event(), False
        self.on_end: Callable[[], None] = lambda: None
        self._ended = threading.Event()

    def start(self, steps: Steps[object]) -> None:
        self.steps, self.is_alive = self._to_its_end(steps), True
        if self._threads:
            self._threads.add(self)
        else:
            self.thread = threading.Thread(target=run_here, args=(self.steps, self.woken), name=self.name, daemon=True)
            self.thread.start()

    def wake(self) -> None:
        if not self.woken.is_set():
            self.woken.set()
            if self._threads:
                self._threads.wake(self)

    def join(self, patience: float | None = None) -> None:
        if self.is_alive:
            self._ended.wait(patience)

    def _to_its_end(self, steps: Steps[object]) -> Steps[None]:
        try:
            yield from steps
        except GeneratorExit:
            raise
        except BaseException:
            log.exception("%s has ended", self.name)
        self.is_alive = False
        self._ended.set()
        self.on_end()


class SharedThreads:
    """Servers take turns, and none gets all the threads. Steps that are held up are made up for with more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timers: list[tuple[float, int, Routine]] = []
        self._numbers = itertools.count()
        self._waiting: dict[Routine, int] = {}  # with the number of its timer
        # Those that were woken have queues of their own, so that a command does not wait behind all that is due.
        self._ready: OrderedDict[tuple[Hashable, bool], deque[Routine]] = OrderedDict()
        self._moving: dict[Routine, float] = {}  # since when
        self._held_up: set[Routine] = set()
        self._at_server: dict[Routine, Hashable] = {}
        self._load: Counter[Hashable] = Counter()
        self._handed_out: SimpleQueue[Routine] = SimpleQueue()
        self._idle, self._has_moved = 0, True
        self._sooner = threading.Event()
        self._clock: threading.Thread | None = None

    def add(self, routine: Routine) -> None:
        with self._lock:
            if not self._clock:
                self._clock = threading.Thread(target=self._keep_time, name="timers", daemon=True)
                self._clock.start()
            self._enqueue(routine, woken=False)
            self._hand_out()

    def wake(self, routine: Routine) -> None:
        with self._lock:
            if self._waiting.pop(routine, None) is not None:
                self._enqueue(routine, woken=True)
                self._hand_out()

    def _work(self) -> None:
        while True:
            try:
                routine = self._handed_out.get(timeout=THREAD_IDLE)
            except Empty:
                with self._lock:
                    if self._idle > 0:
                        self._idle -= 1
                        return
            else:
                routine.woken.clear()
                routine.thread = threading.current_thread()
                seconds = next(routine.steps, None)
                routine.thread = None
                with self._lock:
                    self._take_back(routine, seconds)

    def _keep_time(self) -> None:
        tick_at = 0.0
        while True:
            with self._lock:
                now, width = time.monotonic(), WIDTH
                while self._timers and self._timers[0][0] <= now:
                    _, number, routine = heapq.heappop(self._timers)
                    if self._waiting.get(routine) == number:
                        del self._waiting[routine]
                        self._enqueue(routine, woken=False)
                if now >= tick_at:
                    tick_at, width = now + TICK, self._note_held_up(now)
                self._hand_out(width)
                if not (self._waiting or self._ready or self._moving or self._held_up):
                    self._clock = None
                    return
                until = min(tick_at, self._timers[0][0]) if self._timers else tick_at
                self._sooner.clear()
            self._sooner.wait(max(until - now, 0.01))  # so that timers go off in bunches

    # The rest is called with the lock.

    def _enqueue(self, routine: Routine, woken: bool) -> None:
        self._ready.setdefault((routine.server, woken), deque()).append(routine)

    def _hand_out(self, width: int = WIDTH) -> None:
        while len(self._moving) < width:
            if not (key := next((key for key in self._ready if self._load[key[0]] < PER_SERVER), None)):
                return
            routine = self._ready[key].popleft()
            self._ready.move_to_end(key) if self._ready[key] else self._ready.pop(key)
            self._moving[routine] = time.monotonic()
            if key[0] is not None:
                self._at_server[routine] = key[0]
                self._load[key[0]] += 1
            self._handed_out.put(routine)
            self._idle -= 1
            if self._idle < 0:
                with suppress(RuntimeError):  # the system has no more, so it waits for one of ours
                    threading.Thread(target=self._work, name="shared", daemon=True).start()
                    self._idle += 1

    def _take_back(self, routine: Routine, seconds: float | None) -> None:
        self._idle, self._has_moved = self._idle + 1, True
        self._moving.pop(routine, None)
        self._held_up.discard(routine)
        self._leave_server(routine)
        if seconds is None:
            pass
        elif seconds <= 0 or routine.woken.is_set():
            self._enqueue(routine, woken=True)
        else:
            number = self._waiting[routine] = next(self._numbers)
            heapq.heappush(self._timers, (time.monotonic() + seconds, number, routine))
            if self._timers[0][1] == number:
                self._sooner.set()
        self._hand_out()

    def _leave_server(self, routine: Routine) -> None:
        if routine in self._at_server:
            self._load[self._at_server.pop(routine)] -= 1

    def _note_held_up(self, now: float) -> int:
        """Returns how many steps may be under way. While none ends, that doubles, to get past any number that hang."""
        is_still, self._has_moved = not self._has_moved, False
        for routine, since in list(self._moving.items()):
            if now - since > (TICK if is_still else HELD_UP_AFTER):
                del self._moving[routine]
                self._held_up.add(routine)
        for routine in self._held_up:
            if routine.is_in_plugin():
                self._leave_server(routine)
        return max(WIDTH, len(self._held_up)) if is_still else WIDTH
