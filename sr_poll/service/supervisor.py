"""A dull supervisor: it starts the workers, replaces those that die, reloads and stops."""

import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from sr_poll import backoff
from sr_poll.errors import Error
from sr_poll.service import logs
from sr_poll.service.alerter import Alerter
from sr_poll.service.child import Child
from sr_poll.service.worker import RELOAD, Plan, look_every
from sr_poll.system.marks import Marks
from sr_poll.system.pidfile import Pidfile
from sr_poll.system.plugin_faults import forget_faults

log = logging.getLogger(__name__)

NEWS = 0
STOP_MARGIN = 30  # beyond `timeout`, which a worker may spend on what is in flight
STEADY_AFTER = 30
START_PATIENCE = 60.0
START_OF_A_FEED = 0.1
STARTING_GRACE = 3.0  # at a stop, for a worker that has taken on no work yet
REPLACE = backoff.Backoff(0.1, 30)


class Supervisor:
    def __init__(self, load: Callable[[], Plan], foreground: bool) -> None:
        self._load, self._foreground = load, foreground
        self._plan = load()
        self._pidfile = Pidfile(self._plan.config.state_dir)
        self._lock = self._pidfile.claim()
        self._marks, self._pulse_at = Marks(self._plan.config.state_dir), 0.0
        self._alerter, self._is_refused, self._is_stopping = Alerter(), False, False
        self._events: SimpleQueue[int] = SimpleQueue()
        self._log_file: logs.LogFile | None = None
        self._children: dict[int, Child] = {}
        self._deaths: dict[int, int] = {}
        self._replace_at: dict[int, float] = {}
        self._troubles: dict[int, tuple[str, float]] = {}
        self._notes: dict[str, Any] = {"pid": os.getpid(), "started": time.time(), "reloads": 0}
        self._written: dict[str, Any] = {}

    def run(self, on_up: Callable[[], None] = lambda: None) -> None:
        """Raises if the workers cannot start."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        try:
            has_untold_death = self._marks.has_untold_death()
            self._marks.clear()
            self._boot(self._plan)
            if has_untold_death:
                self._alerter.note_restart(self._plan.config)
            self._look_around()
            on_up()
            while not self._is_stopping:
                event = self._next_event()
                self._is_stopping |= any(child.completed for child in self._children.values())
                if event == signal.SIGHUP and not self._is_stopping:
                    self._reload()
                if not self._is_stopping:
                    self._look_around()
            self._marks.clear()  # first, as a machine that is shutting down may not wait for the rest
            self._stop_all()
            log.info("%s: stopped", self._plan.config.name)
        except Error:
            self._marks.end_pulse()
            raise
        finally:
            self._stop_all()
            self._pidfile.write_notes(self._notes | {"ended": time.time()})
            os.close(self._lock)  # before our starter hears of a failure

    def _on_signal(self, number: int, _frame: object) -> None:
        self._is_stopping |= number != signal.SIGHUP
        self._events.put(number)

    def _look_around(self) -> None:
        self._replace_the_dead()
        self._show_life()
        feeds_failed = any(child.not_started for child in self._children.values())
        self._alerter.note(self._plan.config, bool(self._troubles) or self._is_refused or feeds_failed)

    def _show_life(self) -> None:
        if time.monotonic() >= self._pulse_at:
            self._pulse_at = time.monotonic() + look_every(self._plan.config)
            self._marks.pulse()
        self._write_notes()

    def _next_event(self) -> int:
        with suppress(Empty):
            return self._events.get(timeout=0.1 if self._replace_at else min(1, look_every(self._plan.config)))
        return NEWS

    def _boot(self, plan: Plan) -> None:
        config, settings = plan.config, plan.config.settings
        path = Path(settings.log) if settings.log else self._pidfile.log_file
        self._log_file = None if self._foreground else logs.LogFile(path, settings.logrotate)
        logs.set_up(settings, self._log_file)
        for notice in config.notices:
            log.warning("%s", notice)
        forget_faults(config.state_dir)
        self._plan, self._deaths, self._replace_at, self._troubles = plan, {}, {}, {}
        self._children = {number: self._spawn(number) for number in range(1, settings.instances + 1)}
        self._notes |= plan.notes | {"log": str(path)}
        for child in self._children.values():
            while not (child.ready or self._is_stopping or self._stall_of(child)):
                self._show_life()
                if child.ended.wait(0.01) and not child.ready:
                    log.error("%s: cannot start: %s", config.name, child.why_it_ended())
                    raise child.why_it_ended()
        if all(child.ready for child in self._children.values()):
            log.info("%s: started from %s", config.name, config.path)

    def _stall_of(self, child: Child) -> tuple[str, float] | None:
        """What is wrong with a worker that lives, and since when."""
        patience, now = self._plan.config.settings.stall_after, time.monotonic()
        for_feeds = START_OF_A_FEED * len(self._plan.config.feeds)
        if not child.ready and now - child.started > min(patience, START_PATIENCE) + for_feeds:
            text, since = "has not finished starting: is an `on_start` plugin stuck?", child.started
        elif now - child.heard_at > patience:
            text, since = "does not move: it is suspended, or stuck. `restart` it", child.heard_at
        else:
            return None
        return f"worker {child.instance} {text}", time.time() - (now - since)

    def _spawn(self, instance: int) -> Child:
        relay = self._log_file.relay if self._log_file else None
        return Child(self._plan, instance, self._lock, relay, lambda: self._events.put(NEWS))

    def _reload(self) -> None:
        old, problem = self._plan, None
        try:
            new = self._load()
        except Error as error:
            problem = str(error)
        else:
            log.info("%s: reloading", old.config.name)
            self._stop_all(RELOAD)
            try:
                self._boot(new)
            except Error as error:
                problem = str(error)
                self._stop_all()
                with suppress(Error):  # then they are replaced like any that die
                    self._boot(old)
        if problem:
            log.error("%s: not reloaded, and running on as before: %s", old.config.name, problem)
            self._marks.refuse(f"a reload was refused, so it runs on with its old config: {problem}")
        else:
            self._marks.end_refusal()
        self._is_refused = bool(problem)
        self._notes |= {"reloads": self._notes["reloads"] + 1, "reload_error": problem}

    def _replace_the_dead(self) -> None:
        now = time.monotonic()
        for instance, child in self._children.items():
            if not child.ended.is_set():
                if stall := self._stall_of(child):
                    if self._troubles.get(instance, ("",))[0] != stall[0]:
                        self._troubles[instance] = stall
                        log.error("%s: %s", self._plan.config.name, stall[0])
                elif child.ready and (self._deaths.get(instance, 0) < 3 or now - child.started > STEADY_AFTER):
                    self._troubles.pop(instance, None)
            elif instance not in self._replace_at:
                deaths = 1 if now - child.started > STEADY_AFTER else self._deaths.get(instance, 0) + 1
                self._deaths[instance], self._replace_at[instance] = deaths, now + REPLACE.delay(deaths)
                since = self._troubles.get(instance, ("", time.time()))[1]
                self._troubles[instance] = str(child.why_it_ended()), since
                log.error("%s: %s; replacing it", self._plan.config.name, child.why_it_ended())
            elif now >= self._replace_at[instance]:
                del self._replace_at[instance]
                self._children[instance] = self._spawn(instance)

    def _write_notes(self) -> None:
        children = self._children.values()
        notes = self._notes | {
            "workers": [child.process.pid for child in children],
            "starting": not all(child.ready for child in children),
            "troubles": list(self._troubles.values()),
            "not_started": {feed: reason for child in children for feed, reason in child.not_started.items()},
        }
        if notes != self._written:
            self._pidfile.write_notes(notes)
            self._written = notes

    def _stop_all(self, how: int = signal.SIGTERM) -> None:
        for child in self._children.values():
            child.process.send_signal(how)
            child.process.send_signal(signal.SIGCONT)
        asked = time.monotonic()
        for child in self._children.values():
            deadline = asked + STARTING_GRACE
            if not child.ended.wait(max(0.0, deadline - time.monotonic())) and child.ready:
                deadline = asked + self._plan.config.settings.timeout + STOP_MARGIN
            if not child.ended.wait(max(0.0, deadline - time.monotonic())):
                log.error("%s: worker %d did not stop, so it is killed", self._plan.config.name, child.instance)
                child.process.kill()
                child.ended.wait()
