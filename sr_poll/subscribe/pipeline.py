"""The subscriber's loop. A message is acknowledged only when its file is on disk, or a durable retry exists.

One thread decides and calls the plugins. The pool's threads fetch, and the committer's thread syncs.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue

from sr_poll.broker.base import Broker, Delivery
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, Postponed, StateError, Vetoed
from sr_poll.hooks import Hooks
from sr_poll.model import MINUTE
from sr_poll.remote.pool import Pool
from sr_poll.runtime.announcer import LOGGED_BY_NAME, Announcer
from sr_poll.runtime.control import Control
from sr_poll.runtime.health import Health
from sr_poll.runtime.relay import as_known, directory_of
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Arrival
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.store.record import Record
from sr_poll.subscribe.download import file_operations
from sr_poll.subscribe.download.after_download import AfterDownload, Offer
from sr_poll.subscribe.download.commit import Committer
from sr_poll.subscribe.download.delete import Deleter
from sr_poll.subscribe.download.fetch import Fetcher
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.download.verify import WrongContent
from sr_poll.subscribe.housekeeping import Housekeeping
from sr_poll.subscribe.inbox import Inbox
from sr_poll.subscribe.order import PathOrder
from sr_poll.subscribe.reporter import Reporter
from sr_poll.subscribe.retries import Retries, retried
from sr_poll.subscribe.select import Selector
from sr_poll.subscribe.task import DELETE, DOWNLOAD, Task

log = logging.getLogger(__name__)

TICK = 0.2
LONGEST_ROUND = 0.25
RETRIES_AT_ONCE = 100
PARK_AFTER = 10 * MINUTE  # well within RabbitMQ's consumer_timeout
PARK_AFTER_RETURNS = 2
CONNECTION_TRIES = 12  # for `once`; most fail at once, within the link's wait


class Subscriber:
    def __init__(
        self,
        config: Config,
        control: Control,
        database: Database,
        pool: Pool,
        credentials: Credentials,
        offer: Offer | None,
    ) -> None:
        self._config, self._control, self._database, self._pool = config, control, database, pool
        settings = self._settings = config.settings
        self.hooks = Hooks(config, credentials, instance=control.instance, report=self._report_for_plugin)
        self.health = Health(config, database, credentials, lambda alert: self.hooks.notify("on_alert", alert=alert))
        self.announcer = None
        if config.relays and control.instance <= 1:  # the first instance announces for all
            self.announcer = Announcer(config, database, credentials, self.hooks, self.health)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.jobs, self._receipts = Jobs(database), Receipts(database)
        self._retries = Retries(config, self.jobs, self.health)
        self._names = LocalNames(config, database)
        self._selector = Selector(config, self.hooks, self._receipts, self._names)
        self._committer = Committer(
            config, database, self._names, lambda tasks: self._events.put(partial(self._committed, tasks))
        )
        self._fetcher = Fetcher(settings, pool, self.hooks, self._receipts, config.relays, self._committer.take)
        self._deleter = Deleter(
            settings, pool, self.jobs, lambda task: self._events.put(lambda: self._ended.append(task))
        )
        self._after_download = AfterDownload(config, self.hooks, self._receipts, offer)
        self._housekeeping = Housekeeping(config, control, database, self.jobs, self.hooks)
        self.inbox = Inbox(config, credentials, self.health, control.instance, self._deliver)
        self.reporter = Reporter(config, credentials, self.hooks, control.instance)
        self._open: set[Task] = set()
        self._order = PathOrder()
        self._locked_out: list[Task] = []
        self._ended: list[Task] = []
        self._current: Task | None = None
        self._tick_at = 0.0
        self._retries_until = time.time() if control.once else None  # `once` tries each job once
        self.downloaded = self._failures = 0
        control.listen(lambda: self._events.put(lambda: None))

    def run(self) -> bool:
        control = self._control
        if control.once:
            self.jobs.recover(time.time())
            self.jobs.hasten(0)
        while not control.stopping.is_set():
            self._round(taking=True)
            if control.once and self.inbox.failures > CONNECTION_TRIES:
                self._failures += 1
                break
            # In this order: a delivery that comes meanwhile is either still in the queue or among the events.
            if control.once and self._is_idle() and self.inbox.is_drained() and self._events.empty():
                break
        self._finish_what_is_in_flight()
        self._names.close()
        with suppress(StateError):
            self._retries.review()
        return not (control.once and self._failures)

    def _is_idle(self) -> bool:
        due = self.jobs.next_due() if not self._open else 0
        return not self._open and (due is None or due > (self._retries_until or 0))

    def _finish_what_is_in_flight(self) -> None:
        """What has not begun goes back to the broker, or stays a job."""
        self._fetcher.send_requests()
        self._fetcher.cancel_waiting()
        for last_chance, seconds in ((False, self._settings.timeout), (True, 5)):
            if last_chance:
                self._pool.close()
            deadline = time.monotonic() + seconds
            while self._open and time.monotonic() < deadline:
                self._round(taking=False)

    def _round(self, taking: bool) -> None:
        try:
            if time.monotonic() >= self._tick_at:
                self._tick(taking)
            elif taking and self._retries_until and not self._open:
                self._take_retries()
            self._fetcher.send_requests()
            with suppress(Empty):
                self._events.get(timeout=TICK if self._open or not self._control.once else 0.01)()
                deadline = time.monotonic() + LONGEST_ROUND
                while time.monotonic() < deadline:
                    self._events.get_nowait()()
            self._fetcher.send_requests()
            if self._ended:
                self._conclude()
        except StateError as error:
            self.health.failing("state", str(error))
            self._failures += 1
            if self._control.once:
                raise
            self._control.stopping.wait(1)

    def _tick(self, taking: bool) -> None:
        self._tick_at = time.monotonic() + TICK
        locked_out, self._locked_out = self._locked_out, []
        for task in locked_out:
            self._start(task)
        if taking:
            self.inbox.keep_connected()
            self._retries.look_around(time.time(), probe=not self._control.once)
            self._take_retries()
            self._park_long_downloads()
            self._housekeeping.tick(self.health)

    def _take_retries(self) -> None:
        room = RETRIES_AT_ONCE - sum(task.job is not None for task in self._open)
        for job in self._retries.due(self._retries_until or time.time(), room):
            if job.step == DELETE:
                self._open.add(self._deleter.start(job))
            else:
                self._begin(retried(job))

    def _park_long_downloads(self) -> None:
        for task in self._open:
            began = task.partial and task.partial.began
            if began and task.tag is not None and time.monotonic() - began > PARK_AFTER:
                self._retries.park(task, time.time())
                self.inbox.acknowledge([task])

    def _deliver(self, broker: Broker, delivery: Delivery) -> None:
        self._events.put(partial(self._receive, broker, delivery))

    def _receive(self, broker: Broker, delivery: Delivery) -> None:
        if not self._control.stopping.is_set() and (task := self.inbox.receive(broker, delivery)):
            # A quorum queue may have a limit that we cannot see, at which it drops what keeps coming back.
            returns = delivery.redelivered and delivery.message.headers.get("x-delivery-count")
            if isinstance(returns, int) and returns >= PARK_AFTER_RETURNS:
                self._retries.park(task, time.time())
                self.inbox.acknowledge([task])
            self._begin(task)

    def _begin(self, task: Task) -> None:
        self._open.add(task)
        with self._ending_on_error(task):
            if not self._selector.wants(task):
                return self._ended.append(task)
            if self._order.join(task):
                self._start(task)
        return None

    def _start(self, task: Task) -> None:
        with self._ending_on_error(task):
            if self._control.stopping.is_set():
                raise CancelledError
            if reason := self._selector.needless(task, time.time()):
                task.end(304, reason)
            elif self._settings.notify_only:
                log.info("%s: announced: %s", self._config.label, task.announcement.url)
                task.end(304, "not downloaded, because of notify_only")
                task.reposts = [task.announcement._replace(topic=None)] if self._config.relays else []
            elif task.announcement.operation == "file" or not file_operations.perform(
                task, self._names, self._settings.chmod_dir
            ):
                try:
                    return self._fetcher.start(task)
                except BlockingIOError:
                    return self._locked_out.append(task)
            elif task.code == 201:
                self._after_download.finish({task: self._after_download.pass_on(task)})
            self._ended.append(task)
        return None

    def _committed(self, tasks: Sequence[Task]) -> None:
        for_work = {}
        for task in tasks:
            with self._ending_on_error(task):
                if isinstance(task.error, Missing | WrongContent) and self._names.later_version(task):
                    task.error = None
                    task.end(304, "outdated by a later announcement")
                elif isinstance(task.error, Missing) and self._selector.was_fetched(task):
                    task.error = None
                    task.end(201, DOWNLOADED)
                if task.error is None and task.stored:
                    for_work[task] = self._after_download.pass_on(task)
                self._ended.append(task)
        self._after_download.finish(for_work)

    @contextmanager
    def _ending_on_error(self, task: Task) -> Iterator[None]:
        self._current = task
        try:
            yield
        except Vetoed as plugin:
            task.outcome = f"refused by the on_message plugin {plugin}"
            self._ended.append(task)
        except Exception as error:
            task.error = error
            if task.partial:
                self._committer.take(task)  # which gives up the temporary file
            else:
                self._ended.append(task)

    def _conclude(self) -> None:
        """Commit what became of each task, and only then acknowledge. If the commit fails, they wait for the next."""
        stopping, now = self._control.stopping.is_set(), time.time()
        # What a stop cut short is left unacknowledged, and so goes to another worker.
        settled = [task for task in self._ended if not (task.error and stopping)]
        done = [task for task in settled if task.error is None and task.step == DOWNLOAD]
        downloads = [task for task in done if task.is_downloaded]
        with self._database.transaction():
            for task in settled:
                (self._retries.failed if task.error else self._retries.succeeded)(task, now)
            self._retries.supersede(downloads, now)
            for task in downloads:
                self._deleter.add(task, now)
            noted = [task for task in done if task.outcome not in (None, DOWNLOADED)]  # the committer has noted those
            self._receipts.add([task.receipt(now) for task in noted], now + self._settings.history)
            versions = (self._selector.version(task, now) for task in done if task.code == 201 or task.reposts)
            self._receipts.remember_versions(list(filter(None, versions)))
            for directory, reposts in groupby((repost for task in done for repost in task.reposts), directory_of):
                Record(self._database).append(directory, [as_known(repost, now) for repost in reposts], now)
            self.health.arrived([_arrival(task, now) for task in downloads])
        self.inbox.acknowledge(settled)
        ended, self._ended = self._ended, []
        self._tell(settled, downloads)
        for task in ended:
            self._open.remove(task)
            for next_up in self._order.leave(task):
                self._start(next_up)
        if any(task.job is not None for task in ended) and not stopping:
            self._take_retries()

    def _tell(self, settled: Sequence[Task], downloads: Sequence[Task]) -> None:
        label = self._config.label
        self.downloaded += len(downloads)
        self._failures += sum(not isinstance(task.error, Postponed | None) for task in settled)
        if len(downloads) > LOGGED_BY_NAME and not log.isEnabledFor(logging.DEBUG):
            log.info("%s: downloaded %d files, up to %s", label, len(downloads), downloads[-1].stored)
        else:
            for task in downloads:
                log.info("%s: downloaded %s", label, task.stored)
        if self.announcer:
            self.announcer.wake()
        if self._settings.report_back:
            for task in settled:
                if task.step == DOWNLOAD and (task.error or task.code):
                    self.reporter.add(task, 499 if task.error else task.code or 0, str(task.error or task.outcome))
            self.reporter.send()

    def _report_for_plugin(self, code: int, text: str) -> None:
        if self._current:
            self.reporter.add(self._current, code, text)


def _arrival(task: Task, now: float) -> Arrival:
    published = task.announcement.published
    return Arrival(task.stored or "", task.size, now - published if published else None)
