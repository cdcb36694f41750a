"""What callbacks make unasked in a program that consumes messages: by `gather`, or when called with no message."""

import logging
import threading
import time
from contextlib import suppress

from sr_poll.config.schedule import next_on_schedule
from sr_poll.errors import Error, StateError
from sr_poll.hooks import HookFile
from sr_poll.hooks.dialect import IDLE
from sr_poll.model import Announcement
from sr_poll.runtime.context import Context
from sr_poll.runtime.relay import queue_ready_made
from sr_poll.subscribe.additions import Additions, made_task
from sr_poll.subscribe.select import ON_MESSAGE
from sr_poll.subscribe.task import Task
from sr_poll.system.vip import has_address
from sr_poll.wire.checksums import DIGESTS

log = logging.getLogger(__name__)

GATHER = "gather"  # the moment, and the topic of its trouble
SHORTEST_SLEEP = 0.1
AFTER_A_FAILURE = 5.0
IDLE_EVERY = 2.0
LONGEST_WAIT = 5.0  # between looks at the wall clock


class Gatherer:
    def __init__(self, context: Context, additions: Additions) -> None:
        self._context, self._settings, self._additions = context, context.config.settings, additions
        self._stopping = threading.Event()
        self._unsaved: list[Task] = []
        self._in_vain = 0  # gathers since the last that found something
        self._threads: list[threading.Thread] = []

    def start(self) -> bool:
        """`once` gathers once, and this says whether that went well."""
        hooks = self._context.hooks
        if not hooks.has(GATHER):
            self._context.health.fine(GATHER)
        if self._context.control.once:
            return not hooks.has(GATHER) or self._gather()
        for moment, run in ((GATHER, self._run), (IDLE, self._run_idle)):
            if hooks.has(moment):
                self._threads.append(threading.Thread(target=run, name=moment, daemon=True))
                self._threads[-1].start()
        return True

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _run_idle(self) -> None:
        context, to_deliver, to_announce = self._context, list[HookFile](), list[HookFile]()
        while not self._stopping.wait(IDLE_EVERY):
            if self._has_the_vip():
                context.hooks.notify(IDLE, after_accept=to_deliver.extend, after_work=to_announce.extend)
            with suppress(StateError):  # which the pipeline reports. They are saved at the next turn
                if to_deliver:
                    self._additions.add([made_task(file, ON_MESSAGE) for file in to_deliver])
                    to_deliver.clear()
                    context.control.wake()
                if to_announce and context.config.relays:
                    with context.database.transaction():
                        queue_ready_made(context.database, [file.announcement for file in to_announce], time.time())
                    context.wake_announcer()
                to_announce.clear()

    def _has_the_vip(self) -> bool:
        return not self._settings.vip or has_address(self._settings.vip)

    def _run(self) -> None:
        due = next_on_schedule(self._settings) or time.time()
        while not self._stopping.wait(min(due - time.time(), LONGEST_WAIT)):
            if time.time() >= due:
                went_well = self._gather()
                due = self._next() if went_well else time.time() + AFTER_A_FAILURE
            else:
                due = min(due, max(self._next(), time.time() + AFTER_A_FAILURE))  # the clock may have been set back

    def _next(self) -> float:
        """As in sr3, a short `sleep` is doubled each time that nothing is found."""
        pause = max(self._settings.sleep, SHORTEST_SLEEP)
        if "scheduled_interval" not in self._context.config.origins:
            pause = max(pause, min(pause * 2 ** min(self._in_vain, 10), LONGEST_WAIT))
        return next_on_schedule(self._settings) or time.time() + pause

    def _gather(self) -> bool:
        problem, self._in_vain = None, self._in_vain + 1
        try:
            try:
                if self._has_the_vip():
                    self._context.hooks.poll(self._take, self._goes_on)
            finally:
                if self._unsaved:
                    self._additions.add(self._unsaved)
                    self._unsaved, self._in_vain = [], 0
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
        if file.mtime and not file.duplicate_by and not (file.checksum and file.checksum.method in DIGESTS):
            file = file._replace(duplicate_by={"key": f"{file.mtime} {file.size}"})  # each gather has a time of its own
        self._unsaved.append(made_task(HookFile(file), GATHER))
        return True
