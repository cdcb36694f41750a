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
from sr_poll.service.child import Child
from sr_poll.service.worker import Plan
from sr_poll.system.pidfile import Pidfile

log = logging.getLogger(__name__)

NEWS = 0
STOP_MARGIN = 30  # beyond `timeout`, which a worker may spend on what is in flight
STEADY_AFTER = 30
REPLACE = backoff.Backoff(0.1, 30)


class Supervisor:
    def __init__(self, load: Callable[[], Plan], foreground: bool) -> None:
        self._load, self._foreground = load, foreground
        self._plan = load()
        self._pidfile = Pidfile(self._plan.config.state_dir)
        self._lock = self._pidfile.claim()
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
            signal.signal(number, lambda number, _frame: self._events.put(number))
        try:
            self._boot(self._plan)
            self._write_notes()
            on_up()
            while (event := self._next_event()) not in (signal.SIGTERM, signal.SIGINT):
                if any(child.completed for child in self._children.values()):
                    break
                if event == signal.SIGHUP:
                    self._reload()
                self._replace_the_dead()
                self._write_notes()
        finally:
            self._stop_all()
        log.info("%s: stopped", self._plan.config.name)

    def _next_event(self) -> int:
        with suppress(Empty):
            return self._events.get(timeout=0.1 if self._replace_at else 1)
        return NEWS

    def _boot(self, plan: Plan) -> None:
        config, settings = plan.config, plan.config.settings
        path = Path(settings.log) if settings.log else self._pidfile.log_file
        self._log_file = None if self._foreground else logs.LogFile(path, settings.logrotate)
        logs.set_up(settings, self._log_file)
        for notice in config.notices:
            log.warning("%s", notice)
        self._plan, self._deaths, self._replace_at, self._troubles = plan, {}, {}, {}
        self._children = {number: self._spawn(number) for number in range(1, settings.instances + 1)}
        for child in self._children.values():
            while not child.ready:
                if child.ended.wait(0.01) and not child.ready:
                    log.error("%s: cannot start: %s", config.name, child.why_it_ended())
                    raise child.why_it_ended()
        self._notes |= {"feeds": [feed.feed for feed in config.feeds], "config": config.path, "log": str(path)}
        log.info("%s: started from %s", config.name, config.path)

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
            self._stop_all()
            try:
                self._boot(new)
            except Error as error:
                problem = str(error)
                self._stop_all()
                with suppress(Error):  # then they are replaced like any that die
                    self._boot(old)
        if problem:
            log.error("%s: not reloaded, and running on as before: %s", old.config.name, problem)
        self._notes |= {"reloads": self._notes["reloads"] + 1, "reload_error": problem}

    def _replace_the_dead(self) -> None:
        now = time.monotonic()
        for instance, child in self._children.items():
            if not child.ended.is_set():
                if child.ready and (self._deaths.get(instance, 0) < 3 or now - child.started > STEADY_AFTER):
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
            "troubles": list(self._troubles.values()),
            "not_started": {feed: reason for child in children for feed, reason in child.not_started.items()},
        }
        if notes != self._written:
            self._pidfile.write_notes(notes)
            self._written = notes

    def _stop_all(self) -> None:
        for child in self._children.values():
            child.process.terminate()
        deadline = time.monotonic() + self._plan.config.settings.timeout + STOP_MARGIN
        for child in self._children.values():
            if not child.ended.wait(max(0.0, deadline - time.monotonic())):
                log.error("%s: worker %d did not stop, so it is killed", self._plan.config.name, child.instance)
                child.process.kill()
                child.ended.wait()
