"""The deliverer that uploads. While its customer is away or paused it is closed, and messages keep their places."""

import time
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError

from sr_poll.backoff import Backoff
from sr_poll.errors import InUse, Postponed, Unavailable, Unreachable
from sr_poll.hooks import HookFile
from sr_poll.model import Announcement
from sr_poll.remote.request import LARGE
from sr_poll.runtime.context import Context
from sr_poll.send.destination import Destination
from sr_poll.send.links import Links
from sr_poll.send.sending import Sending
from sr_poll.store.fact_names import AWAY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import MISSING_AT, Jobs
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.store.waiting import Waiting
from sr_poll.subscribe.deliver import Deliverer, Done
from sr_poll.subscribe.retries import PROBE_EVERY, Retries
from sr_poll.subscribe.task import Outage, State, Task

LOOK_EVERY = 0.2
IN_USE_FOR = 0.5
TRIES_AT_THE_HEAD = 3  # after which a file that the server keeps hanging up on lets the others by
NO_ROOM = Backoff(2 * PROBE_EVERY, 120)  # each try of a large file costs bandwidth, and fills what is left of the disk


class Sender(Deliverer):
    step, event = "upload", "sent"

    def __init__(self, context: Context, done: Done) -> None:
        self._context, self._done, self._health = context, done, context.health
        self._destination, self._facts = Destination(context), Facts(context.database)
        self._sendings: dict[Task, Sending] = {}
        self._receipts: list[Receipt] = []  # for the next commit
        self._copies: list[Sending] = []  # likewise, those that stand for links
        self._links = Links(context.config.settings, context.database)
        self._retries = Retries(context.config, Jobs(context.database), context.health, self.step, self.line_of)
        self._hung_up_on = Counter[str]()  # by target
        self._is_in_trouble = AWAY in self._health.topics()
        self._look_at = self._away_until = 0.0
        self._no_room, self._no_room_until, self._no_room_text = 0, 0.0, ""  # failures in a row, of large jobs
        self._asked = self._facts.get(Fact.PASSES_ASKED, 0)
        self._facts.set(Fact.BASE_DIR, context.config.settings.base_dir)
        self._look_around()

    def start(self, task: Task) -> None:
        if self.is_closed and not task.job:
            raise CancelledError
        needs_room = task.job and _is_large(task.announcement) and not task.line.startswith(MISSING_AT)
        if needs_room and time.monotonic() < self._no_room_until:
            raise Unavailable(self._no_room_text)
        sending = self._sendings[task] = Sending(task, self._context.config, self._destination, self._context.hooks)
        sending.start(lambda: self._done([task]))

    def screen(self, task: Task) -> HookFile | None:
        hooks, relays = self._context.hooks, self._context.config.relays
        is_there = task.state in (State.DELIVERED, State.APPLIED) or (task.is_a_repeat and not task.error)
        if is_there and (relays or hooks.has("after_work")):
            return HookFile(self._sendings[task].repost(), task.placement.target)
        return None

    def after_work(self, task: Task, file: HookFile) -> None:
        if self._context.config.relays and not file.refusal:
            task.reposts = [*task.reposts, *self._sendings[task].other_reposts()]

    def finish(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if sending := self._sendings.pop(task, None):
                self._receipts += sending.receipts
                self._copies += [sending] * (sending.is_a_copy and not task.error)
                if sending.bytes_sent >= LARGE:
                    self._note_room(task)
            if task.error:
                self._classify_failure(task, task.error)
        if self._is_in_trouble and any(task.result.working for task in tasks) and not self.is_closed:
            self._end_trouble()

    def commit(self, tasks: Sequence[Task], now: float) -> None:
        receipts = Receipts(self._context.database)
        latest = [_with_latest_news(each, receipts.at(each.target)) for each in self._receipts]
        receipts.add(latest, now + self._context.config.settings.history)
        for sending in self._copies:
            self._links.note_copy(sending.task, sending.local_facts)
        for renewal in self._links.renewals(tasks, now):
            self._retries.add(renewal, now)
        self._receipts, self._copies = [], []

    def tick(self, stopping: bool) -> None:
        if time.monotonic() >= self._look_at:
            self._look_around()
        if stopping or self.is_closed:
            self.recall([task for task in self.not_begun() if stopping or not task.job])

    def line_of(self, file: Announcement) -> str:
        return self._destination.origin + " (large files)" * _is_large(file)

    def not_begun(self) -> Collection[Task]:
        return {task for task, sending in self._sendings.items() if not sending.has_begun}

    def recall(self, tasks: Sequence[Task]) -> None:
        for sending in filter(None, map(self._sendings.get, tasks)):
            sending.cancel()

    def progress(self, tasks: Sequence[Task]) -> object:
        return sum(sending.bytes_sent for sending in filter(None, map(self._sendings.get, tasks)))

    def close(self) -> None:
        self._context.hooks.transfers.close()
        self._destination.close()

    def _look_around(self) -> None:
        now = time.monotonic()
        self._look_at = now + LOOK_EVERY
        for task, sending in self._sendings.items():
            task.began = task.began or (now if sending.has_begun else None)
        if not self._sendings and (asked := self._facts.get(Fact.PASSES_ASKED, 0)) != self._asked:
            self._asked, self._away_until, self._no_room_until = asked, 0.0, 0.0
            self._destination.start_afresh()
        self.is_closed = now < self._away_until or self._facts.get(Fact.PAUSED_UNTIL, 0) > time.time()
        is_idle = not (self.is_closed or self._sendings)
        if self._is_in_trouble and is_idle and Waiting(self._context.database).since() is None:
            self._end_trouble()  # what waited has been dropped or handed back

    def _note_room(self, task: Task) -> None:
        """Once much of a file has gone. Jobs that wait for a server are otherwise tried every few seconds."""
        if not task.error:
            self._no_room, self._no_room_until = 0, 0.0
        elif task.job and isinstance(task.error, Unavailable) and not self._context.control.once:
            if time.monotonic() >= self._no_room_until:
                self._no_room += 1
                self._no_room_until = time.monotonic() + NO_ROOM.delay(self._no_room)
            self._no_room_text = f"{task.error}; large files are tried less and less often, or at once by `retry`"
            task.fail(Unavailable(self._no_room_text))

    def _classify_failure(self, task: Task, error: Exception) -> None:
        control, target = self._context.control, task.placement.target
        if isinstance(error, InUse):
            return task.fail(Postponed("another upload of that name", IN_USE_FOR))
        if not isinstance(error, Unreachable) or control.stopping.is_set():
            return None
        outage = Outage(self._destination.origin, str(error))
        self._hung_up_on.update([target] if isinstance(error, Unavailable) else [])
        if task.job or self._hung_up_on[target] >= TRIES_AT_THE_HEAD:
            del self._hung_up_on[target]
            return task.fail(error, outage)
        self._away_until = float("inf") if control.once else time.monotonic() + PROBE_EVERY
        if not self.is_closed:
            self._health.failing(AWAY, f"{error}; its files wait in line")
        self.is_closed = self._is_in_trouble = True
        return task.fail(CancelledError(), outage)

    def _end_trouble(self) -> None:
        self._is_in_trouble = False
        self._hung_up_on.clear()
        self._health.fine(AWAY)


def _is_large(file: Announcement) -> bool:
    return (file.size or 0) >= LARGE


def _with_latest_news(receipt: Receipt, before: Receipt | None) -> Receipt:
    """A retry may come after a later announcement, which other retries must still be seen to be outdated by."""
    if before and before.source == receipt.source and (before.published or 0) > (receipt.published or 0):
        return receipt._replace(published=before.published)
    return receipt
