"""A callback's `gather` in a program that consumes messages: a second source of them, beside the queue."""

import logging
import threading
import time

from sr_poll.errors import Error
from sr_poll.hooks import HookFile
from sr_poll.model import Announcement
from sr_poll.runtime.context import Context
from sr_poll.runtime.schedule import next_on_schedule
from sr_poll.subscribe.additions import Additions, made_task
from sr_poll.subscribe.task import Task
from sr_poll.system.vip import has_address
from sr_poll.wire.checksums import DIGESTS

log = logging.getLogger(__name__)

GATHER = "gather"  # the moment, and the topic of its trouble
SHORTEST_SLEEP = 0.1
AFTER_A_FAILURE = 5.0
LONGEST_WAIT = 5.0  # between looks at the wall clock


class Gatherer:
    def __init__(self, context: Context, additions: Additions) -> None:
        self._context, self._settings, self._additions = context, context.config.settings, additions
        self._stopping = threading.Event()
        self._unsaved: list[Task] = []
        self._thread = threading.Thread(target=self._run, name=GATHER, daemon=True)

    def start(self) -> bool:
        """`once` gathers once, and this says whether that went well."""
        if not self._context.hooks.has(GATHER):
            self._context.health.fine(GATHER)
        elif self._context.control.once:
            return self._gather()
        else:
            self._thread.start()
        return True

    def close(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        due = next_on_schedule(self._settings) or time.time()
        while not self._stopping.wait(min(due - time.time(), LONGEST_WAIT)):
            if time.time() >= due:
                went_well = self._gather()
                due = self._next() if went_well else time.time() + AFTER_A_FAILURE
            else:
                due = min(due, max(self._next(), time.time() + AFTER_A_FAILURE))  # the clock may have been set back

    def _next(self) -> float:
        return next_on_schedule(self._settings) or time.time() + max(self._settings.sleep, SHORTEST_SLEEP)

    def _gather(self) -> bool:
        problem = None
        try:
            try:
                if not self._settings.vip or has_address(self._settings.vip):
                    self._context.hooks.poll(self._take, self._goes_on)
            finally:
                if self._unsaved:
                    self._additions.add(self._unsaved)
                    self._unsaved = []
                    self._context.control.wake()
        except Exception as error:
            if not isinstance(error, Error):
                log.exception("%s: gathering failed", self._context.config.label)
            problem = str(error)
        self._context.health.tell(GATHER, problem)
        return not problem

    def _goes_on(self) -> bool:
        return not (self._stopping.is_set() or self._context.control.stopping.is_set())

    def _take(self, file: Announcement) -> bool:
        if file.mtime and not (file.checksum and file.checksum.method in DIGESTS):
            file = file._replace(duplicate_by={"key": f"{file.mtime} {file.size}"})  # each gather has a time of its own
        self._unsaved.append(made_task(HookFile(file), GATHER))
        return True
