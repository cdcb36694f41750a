"""`announcements`: a message is acknowledged only when its file is done, is not wanted, or is kept as a job.

A file that the loop moves on from becomes a job. Left with the broker it would use up the `prefetch`, and on MQTT
hold back the acknowledgements of all that follow it.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from queue import Empty, SimpleQueue

from sr_poll import backoff
from sr_poll.api.file import DONE, Downloads, File, as_ours, borrowed, raise_any, shared_state
from sr_poll.broker.base import Broker, Delivery
from sr_poll.config.load import load
from sr_poll.errors import BrokerError, Error, Postponed, StateError
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.store.history import History
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Arrival, Journal
from sr_poll.store.receipts import Receipts
from sr_poll.store.waiting import Waiting
from sr_poll.subscribe.additions import Additions
from sr_poll.subscribe.deliver import DOWNLOAD
from sr_poll.subscribe.inbox import BROKER
from sr_poll.subscribe.inboxes import Inboxes
from sr_poll.subscribe.pipeline import CONNECTION_TRIES, TICK
from sr_poll.subscribe.repeats import REPEAT, Repeats
from sr_poll.subscribe.retries import Retries
from sr_poll.subscribe.select import Selector
from sr_poll.subscribe.sharing import BATCH
from sr_poll.subscribe.task import State, Task
from sr_poll.wire import load_message

ALL_JOBS = 2**31
TIDY_EVERY = 300.0


def queued_files(name: str, flags: Sequence[tuple[str, str]], wait: bool) -> Iterator[File]:
    config = load("subscribe", name, flags, writing=True)
    with borrowed(config), Context(config, Control(once=not wait)) as context:
        context.start()
        yield from context.resources.enter_context(closing(QueueReader(context))).files(wait)


class QueueReader:
    """One thread loops, and any may call on its files, during the loop or after it."""

    def __init__(self, context: Context) -> None:
        config, self._context = context.config, context
        self._lock = threading.RLock()  # for the inbox, and each task's `tag` and `job`
        self._is_open = True
        self._state, self._downloads = shared_state(config), Downloads(config, context.hooks)
        self._selector, self._receipts = Selector(config, context.hooks), Receipts(context.database)
        self._jobs = Jobs(context.database)
        self._retries = Retries(config, self._jobs, context.health, DOWNLOAD, lambda _: "")
        self._deliveries: SimpleQueue[tuple[Broker, Delivery]] = SimpleQueue()
        self._inbox = Inboxes(config, context.credentials, context.health, 0, lambda *pair: self._deliveries.put(pair))
        self._waiting: deque[Task] = deque()
        self._failed_before: list[Task] = []  # these come last, so that a loop which ends at one gets to the others
        self._running: set[int] = set()  # our jobs
        self._saved: set[Task] = set()  # from jobs that an earlier loop left, until they are looked at
        self._unacked: set[Task] = set()
        self._yielded: set[tuple[str, str]] = set()  # versions that are not done, and so not on record yet
        self._errors: list[Error] = []
        self._tidy_at = 0.0

    def files(self, wait: bool) -> Iterator[File]:
        self._jobs.recover(time.time())
        self._jobs.hasten(0)
        self._adopt_waiting()
        self._take_jobs()
        with self._state.held(), self._downloads.parts.held():
            while task := self._next(wait):
                if self._is_wanted(task, wait):
                    yield File(task.announcement, "", partial(self._download, task), partial(self._done, task))
                    self._park(task)
        if self._inbox.may_have_missed:
            self._errors.insert(0, BrokerError(self._troubles()))
        raise_any(self._errors)

    def close(self) -> None:
        with self._lock, closing(self._jobs), suppress(StateError):  # the next start recovers them too
            self._is_open = False
            self._inbox.close()
            with self._context.database.transaction():
                for job in self._running:
                    self._jobs.requeue(job, time.time(), 0, "not done yet", counts=False)
            self._retries.review()

    def _next(self, wait: bool) -> Task | None:
        while True:
            self._tidy()
            with self._lock:
                self._inbox.keep_connected()
                # In this order: a delivery that comes meanwhile is either still in the queue or among ours.
                is_drained = not self._waiting and self._deliveries.empty() and self._inbox.is_drained()
                while not self._deliveries.empty():
                    self._receive(*self._deliveries.get())
                if self._waiting:
                    return self._waiting.popleft()
                is_away = self._inbox.failures > CONNECTION_TRIES
                if self._failed_before and (is_drained or is_away):
                    return self._failed_before.pop()
                if wait:
                    self._take_jobs()
                elif is_away:
                    raise BrokerError(self._troubles(BROKER))
                elif is_drained:
                    return None
            with suppress(Empty):
                self._receive(*self._deliveries.get(timeout=TICK if wait or self._inbox.failures else TICK / 20))

    def _receive(self, broker: Broker, delivery: Delivery) -> None:
        with self._lock:
            if task := self._inbox.receive(broker, delivery):
                self._waiting.append(task)
                self._unacked.add(task)
                if delivery.keeps_coming_back:
                    self._park(task)

    def _adopt_waiting(self) -> None:
        """What sr_subscribe has taken ahead from this queue becomes jobs."""
        waiting = Waiting(self._context.database)
        while first := waiting.first(BATCH):
            with self._context.database.transaction():
                for kept in first.values():
                    self._retries.add(Task(load_message(kept.message), kept.received), kept.received)
                waiting.remove(first)

    def _take_jobs(self) -> None:
        for task in self._retries.due(time.time(), lambda lines: dict.fromkeys(lines, ALL_JOBS), paced=False):
            assert task.job
            self._running.add(task.job.id)
            if task.job.step == DOWNLOAD:
                self._saved.add(task)
                (self._failed_before if task.job.attempts else self._waiting).append(task)
        self._failed_before.sort(key=lambda task: (-task.job.attempts, -task.job.id) if task.job else ())

    def _is_wanted(self, task: Task, wait: bool) -> bool:
        """If not, it has been dealt with."""
        now, is_saved = time.time(), task in self._saved
        self._saved.discard(task)
        try:
            if added := self._selector.select([task]):
                Additions(self._context.database, self._retries).add_beside(added)
            if task.error:
                raise task.error
            if task.state is not State.WAITING:
                if is_saved:
                    return False  # an earlier loop wanted it, so it stays a job for the next that does
            elif task.announcement.operation in ("file", "rename"):
                version = task.original
                if Repeats(self._context.database).among([task]):
                    task.end(State.SKIPPED, REPEAT)
                elif version and self._is_a_duplicate(task, version[:2], now):
                    task.end(State.SKIPPED, "dropped as a duplicate")
                else:
                    self._yielded.update([version[:2]] if version else ())
                    return True
            else:
                task.end(State.SKIPPED, "skipped, as it is not about a file's content")
        except Exception as error:
            task.fail(error)
            if not (wait or isinstance(error, Postponed)):
                self._errors.append(type(as_ours(error))(f"{error}; `sr_subscribe jobs` shows the message"))
        with self._lock:
            if task.version and not task.error:
                self._context.history.add([task.event("done", now)])
            (self._retries.failed if task.error else self._retries.succeeded)(task, now)
            self._release(task)
        return False

    def _is_a_duplicate(self, task: Task, version: tuple[str, str], now: float) -> bool:
        """A job may be the very one that was yielded, and is being tried again."""
        return (version in self._yielded and not task.job) or self._receipts.is_duplicate(*version, now)

    def _park(self, task: Task) -> None:
        """Unless it is done, or a job already."""
        with self._lock:
            if task in self._unacked and self._is_open:
                self._retries.park(task, time.time())
                assert task.job
                self._release(task)
                self._running.add(task.job.id)

    def _release(self, task: Task) -> None:
        """Acknowledge its message, or let go of its job."""
        if task in self._unacked:
            self._unacked.remove(task)
            self._inbox.keep_connected()  # if the connection has gone meanwhile, the inbox acknowledges it on the next
            self._inbox.acknowledge([task])
        elif task.job:
            self._running.discard(task.job.id)

    def _download(self, task: Task, directory: str | None) -> str:
        try:
            with self._state.held() as database:
                return self._downloads.download(task, directory, History(database))
        except (Error, OSError) as error:
            with self._lock, self._state.held() as database:
                self._park(task)
                if task.job and Jobs(database).get(task.job.id):
                    now = time.time()
                    again_at = now + backoff.FILE.delay(task.job.attempts + 1)
                    Jobs(database).requeue(task.job.id, now, again_at, str(error))
                    self._release(task)
            raise

    def _done(self, task: Task) -> None:
        with self._lock, self._state.held() as database:
            if task in self._unacked and not self._is_open:
                raise BrokerError(f"the loop was left at {task.announcement.url}, so that is back in the queue")
            if task.state is State.DELIVERED:
                return
            now, jobs = time.time(), Jobs(database)
            with database.transaction():
                if task.job:
                    jobs.complete(task.job.id, now, "done")
                if task.original:
                    Receipts(database).remember_versions([task.original.remembered(now)])
                    self._yielded.discard(task.original[:2])
                Repeats(database).add([task], now)
                History(database).add([task.event("done", now)._replace(text=DONE)])
                Journal(database).note_arrivals([Arrival(task.announcement.url, task.announcement.size, None)], now)
            task.end(State.DELIVERED)
            self._release(task)

    def _tidy(self) -> None:
        self._context.heartbeat()
        if time.monotonic() >= self._tidy_at:
            self._tidy_at, now = time.monotonic() + TIDY_EVERY, time.time()
            self._receipts.forget_versions(now)
            self._jobs.forget(now - self._context.config.settings.history)
            self._retries.review()

    def _troubles(self, topic: str | None = None) -> str:
        return "; ".join(
            each.text
            for each in Journal(self._context.database).troubles()
            if topic in (None, each.topic.partition(" ")[0])
        )
