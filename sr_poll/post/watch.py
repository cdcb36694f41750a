"""sr_watch: one loop that hears of changes, scans for those that it has missed, and records both."""

import time
from contextlib import closing
from itertools import islice

from sr_poll.config.model import Config
from sr_poll.errors import StateError
from sr_poll.post.changes import Changes
from sr_poll.post.inspection import LocalInspection
from sr_poll.post.intake import BATCH
from sr_poll.post.selection import ORIGIN, Selection
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.runtime.deletions import tell_of_held
from sr_poll.runtime.expect import Expectations
from sr_poll.runtime.stalls import Stall, Stillness
from sr_poll.store.fact_names import ACTIVE, STANDBY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record
from sr_poll.system.vip import has_address
from sr_poll.watch.fs_events import FsChange, FsEvent
from sr_poll.watch.waiting import EventWait
from sr_poll.watch.watcher import Watcher

TICK = 1.0
NAMES_SWEPT = 5000  # in one round
PROBLEMS_SHOWN = 3
BEGAN = "began"  # a fact: when it was first started
CLOCK_STEP = 0.02  # by which the time of a file may lag


def run(config: Config, control: Control, _offer: Offer | None = None) -> bool:
    with Context(config, control) as context:
        watch = Watch(context)
        context.start()
        control.ready(lambda: f"{context.announced:,} announced")
        went_well = watch.work()
        return context.finish() and went_well


class Watch:
    def __init__(self, context: Context) -> None:
        config, control, database = context.config, context.control, context.database
        self._context, self._control, self._health, self._settings = context, control, context.health, config.settings
        self._facts, self._record, selection = Facts(database), Record(database), Selection(config)
        self._record.set_origin(ORIGIN, is_shared=False)
        self._facts.set(BEGAN, self._facts.get(BEGAN, time.time() - CLOCK_STEP))
        self._waiting = waiting = EventWait(context.resources)
        control.listen(waiting.wake)
        self._changes = changes = Changes(config, database, selection, not control.once, waiting.wake)
        context.resources.enter_context(closing(changes.checksums))
        self._events = None if control.once else waiting.open_events(removals=True)
        self._watcher = Watcher(selection, self._events, changes.settling, self._scanned, changes.wants, self._other)
        self._expectations = Expectations(context)
        self._removed: list[FsEvent] = []
        self._asked = self._facts.get(Fact.PASSES_ASKED, 0)
        self._tick_at, self._reading = 0.0, Stillness()
        self._is_resting, self._has_begun = False, False
        self._scan_problem: str | None = None  # of a scan that has ended, until its sweep has too
        self._is_up_to_date = False  # a whole scan has ended since the start or a rest
        self._went_well = True
        context.add_announcer()

    def work(self) -> bool:
        self._context.watchdog.watch("the watch")
        self._context.watchdog.checks.append(self._check_reading)
        wait = 0.0
        while not self._control.stopping.is_set():
            is_woken, wait = "wakeup" in self._waiting.wait(wait), 0
            with self._context.surviving():
                try:
                    wait = self._round(is_woken)
                except StateError:
                    self._watcher.rescan_soon()  # for what that round had in hand
                    raise
            if self._control.once and (self._is_resting or self._is_done()):
                self._tick(time.time())
                break
            self._context.heartbeat()
        return self._went_well or not self._control.once

    def _round(self, is_woken: bool) -> float:
        """Returns how long there is nothing to do."""
        changes, vanishing, watcher = self._changes, self._changes.vanishing, self._watcher
        if is_woken or time.monotonic() >= self._tick_at:
            self._heed_orders()
        if self._is_resting:
            if self._events:
                self._events.read()  # the scan at its end finds them
            self._tick_at = time.monotonic() + TICK
            return TICK
        if not self._has_begun:
            self._begin()
        watcher.listen()
        removed, self._removed = self._removed, []
        vanishing.note(event.path for event in removed)
        for event in removed:
            if event.is_directory:
                vanishing.note_directory(event.path)
        if time.monotonic() >= self._tick_at:
            self._tick(time.time())
        # At the start the sweep comes first, so that the scan can tell which files were renamed.
        if changes.has_room and (self._is_up_to_date or not vanishing.is_sweeping):
            watcher.scan_some(BATCH)
        vanishing.sweep_some(NAMES_SWEPT)
        if news := changes.take():
            self._expectations.note_news(news)
            self._context.wake_announcer()
        if self._scan_problem is not None and not vanishing.is_sweeping:
            self._passed(self._scan_problem)
        if vanishing.is_sweeping or (watcher.scanning and changes.has_room):
            return 0
        settles_in = (changes.settling.next_due() or float("inf")) - time.time()
        removals_in = (vanishing.due or float("inf")) - time.monotonic()
        if removals_in <= 0 < settles_in:
            changes.review_removals()
            self._context.wake_announcer()
            self._tick_at = 0
            return 0
        return min(self._tick_at - time.monotonic(), settles_in, removals_in)

    def _begin(self) -> None:
        config, began = self._context.config, self._facts.get(BEGAN)
        self._changes.is_first_scan = not self._facts.get(Fact.WATCHING)
        if self._changes.is_first_scan and not self._settings.post_on_start:
            inspection = LocalInspection(config, self._context.database, self._control.stopping.is_set)
            if inspection.pass_over(lambda status: status.st_ctime < began, "here before its first start").complete:
                self._facts.set(Fact.WATCHING, True)
        self._changes.vanishing.sweep_all()
        self._watcher.rescan_if_due(time.time())
        self._has_begun = True

    def _heed_orders(self) -> None:
        role = self._settings.vip and (ACTIVE if has_address(self._settings.vip) else STANDBY)
        if role != self._facts.get(Fact.ROLE):
            self._facts.set(Fact.ROLE, role)
        asked, was_resting = self._facts.get(Fact.PASSES_ASKED, 0), self._is_resting
        self._is_resting = role == STANDBY or self._facts.get(Fact.PAUSED_UNTIL, 0) > time.time()
        if role == STANDBY:
            self._expectations.stand_by()
        if asked != self._asked or was_resting != self._is_resting:
            self._watcher.rescan_soon()
            self._asked, self._tick_at = asked, 0
        if self._is_resting:
            self._is_up_to_date = self._has_begun = False

    def _tick(self, now: float) -> None:
        self._tick_at = time.monotonic() + TICK
        if self._is_resting:
            return
        if not (self._control.once or self._changes.vanishing.is_sweeping):  # or removals might never get a turn
            self._watcher.rescan_if_due(now)
        unreadable = self._changes.unreadable
        more = [f"{len(unreadable) - PROBLEMS_SHOWN:,} more"] * (len(unreadable) > PROBLEMS_SHOWN)
        if unreadable or self._is_up_to_date:  # an earlier run's trouble lasts until all have been tried
            self._health.tell("reading", "; ".join([*islice(unreadable.values(), PROBLEMS_SHOWN), *more]))
        self._context.hooks.notify("on_watch")
        is_on_time = self._expectations.check(now) if self._is_up_to_date else True
        self._went_well = tell_of_held(self._context) and is_on_time and not (unreadable or self._watcher.troubled)

    def _other(self, event: FsEvent) -> None:
        if event.change is FsChange.REMOVED:
            self._removed.append(event)
        else:
            self._changes.note_other(event)

    def _scanned(self, problem: str) -> None:
        self._scan_problem = problem
        self._changes.end_scan()

    def _passed(self, problem: str) -> None:
        self._scan_problem, self._is_up_to_date = None, True
        self._health.tell("pass", problem)
        if not problem:
            self._health.passed()
            self._facts.set(Fact.WATCHING, True)
            self._changes.vanishing.note_mounts()
            self._record.forget(time.time() - self._settings.history)

    def _is_done(self) -> bool:
        return self._is_up_to_date and self._changes.is_idle and self._changes.vanishing.due is None

    def _check_reading(self) -> Stall | None:
        checksums = self._changes.checksums
        progress = checksums.progress if checksums.in_hand and not self._is_resting else object()
        return self._reading.stall(progress, self._settings.stall_after, "files wait for a checksum, and no read ends")
