"""The frame of every program: its state, plugins and health, from its start to its stop.

with Context(config, control) as context:
    ...  # build the parts, and give those that need closing to `context.resources`
    context.start()
    control.ready()
    while not control.stopping.is_set():
        with context.surviving():
            ...  # one round of work
        context.wait(context.heartbeat())
    return context.finish()
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Self

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import PluginStuck, StateError
from sr_poll.hooks import Hooks
from sr_poll.model import Announcement
from sr_poll.runtime import sr3_retries
from sr_poll.runtime.announcer import Announcer, Gate
from sr_poll.runtime.contents import Contents
from sr_poll.runtime.control import Control
from sr_poll.runtime.health import STATE, Health
from sr_poll.runtime.log_writer import LogWriter
from sr_poll.runtime.notifier import Alert
from sr_poll.runtime.publishers import announcer_for
from sr_poll.runtime.quota import Quota
from sr_poll.runtime.relay import queue_ready_made
from sr_poll.runtime.routines import Steps, run_here
from sr_poll.runtime.shared import Shared
from sr_poll.runtime.watchdog import Watchdog
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import History
from sr_poll.store.outbox import Pending
from sr_poll.system import wakeup

STATE_RETRY = 1.0
STATE_RECOVERED_AFTER = 10.0  # a round that had nothing to write proves nothing
STOP_PATIENCE = 10.0


class Context:
    """One for each state file. It leaves signals, the environment and the collector alone."""

    def __init__(
        self,
        config: Config,
        control: Control,
        credentials: Credentials | None = None,
        *,
        report: Callable[[int, str], object] | None = None,
        statements: int = 128,
        shared: Shared | None = None,
    ) -> None:
        """Loads the plugins and opens the state, or raises. `report` is what a plugin's `msg.report_publish` calls."""
        self.config, self.control, self.credentials = config, control, credentials or Credentials()
        self.shared = shared = shared or Shared()
        contents = Contents(config, self.credentials)
        self.hooks = Hooks(config, self.credentials, instance=control.instance, report=report, fetch=contents.fetch)
        with ExitStack() as opened:
            opened.callback(contents.close)
            self.database = opened.enter_context(
                Database(config.state_file, statements=statements, among=shared.open_files)
            )
            if control.is_first and not config.traits.is_a_command:  # which may be run for every file
                self.database.verify()
            on_alert = self._call_on_alert if self.hooks.has("on_alert") else None
            with suppress(StateError):
                if bool(on_alert) != (facts := Facts(self.database)).get(Fact.HAS_ON_ALERT, False):
                    facts.set(Fact.HAS_ON_ALERT, bool(on_alert))
            self._to_tell_again: dict[str, set[str]] = {}
            self.health = opened.enter_context(
                closing(Health(config, self.database, self.credentials, on_alert, shared))
            )
            if control.is_first:
                self._log_writer = opened.enter_context(closing(LogWriter(self.database, self.health, shared)))
            self.watchdog = opened.enter_context(closing(Watchdog(config, control, self.database, self.health)))
            self.resources = opened.pop_all()  # closed last to first, and before the state
        self.history = History(self.database)
        self._announcer: Announcer | None = None
        self._woken = threading.Event()
        self.on_wake: Callable[[], None] = self._woken.set  # for a program that is a routine, and so does not `wait`
        self._heartbeat_at = time.monotonic() + config.settings.heartbeat
        self._state_fine_at, self._state_failed = 0.0, True  # so that what an earlier run noted is cleared too

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def add_announcer(
        self, describe: Callable[[Pending], Announcement] | None = None, gate: Gate | None = None
    ) -> None:
        """For a program that fills the outbox, before `start`. The first instance announces for all."""
        if self.control.is_first:
            parts = self.config, self.database, self.credentials, self.hooks, self.health, self.shared
            # A relay's quota is on what it takes.
            quota = Quota(self.config.settings) if self.config.traits.finds_files else None
            kind = announcer_for(self.config, self.database, self.health)
            self._announcer = kind(*parts, describe, gate, quota, self._complete)
            if self.shared.open_files:  # or the state would have to be opened again for that
                self._announcer.on_drained = self._log_writer.wake

    def _complete(self) -> None:
        self.control.completed = True
        self.control.stop()

    @property
    def announced(self) -> int:
        return self._announcer.announced if self._announcer else 0

    def start(self) -> None:
        """Call the on_start plugins, which may raise, and begin to announce."""
        starting = self.watchdog.watch("its start")
        self.hooks.notify("on_start")
        self.watchdog.checks.remove(starting)
        self.resources.callback(self.hooks.notify, "on_stop")
        self.control.listen(self._heed_a_command, self.config.feed)
        self.health.notifier.resume()
        if self._announcer:
            sr3_retries.take_over(self.config, self.database, "post", self._announce_for_sr3)
            self._announcer.start()
            self.watchdog.watch_announcer(self._announcer)
            self.resources.callback(self._announcer.close)

    def _announce_for_sr3(self, retries: list[sr3_retries.Retry]) -> None:
        queue_ready_made(self.database, (file for _, file in retries), time.time())

    def finish(self) -> bool:
        """Let the announcer end its work. False if `once` leaves something unsent."""
        return run_here(self.finishing(), self._woken)

    def finishing(self) -> Steps[bool]:
        once, stopping = self.control.once, self.control.stopping
        patience = self.config.settings.timeout if once else STOP_PATIENCE
        if not self._announcer:
            return True
        return (yield from self._announcer.finish(patience, stopping, self.on_wake)) or not once

    def heartbeat(self) -> float:
        """Call the on_heartbeat plugins if it is time to. Returns the seconds until it is next."""
        if time.monotonic() >= self._heartbeat_at:
            self._heartbeat_at = time.monotonic() + self.config.settings.heartbeat
            stuck = [each for each in self.hooks.notify("on_heartbeat").values() if isinstance(each, PluginStuck)]
            self.health.tell("on_heartbeat", "; ".join(map(str, stuck)))
        return self._heartbeat_at - time.monotonic()

    def wait(self, seconds: float) -> None:
        """Or until `wake`. Look for work after this and not before, so that no wake is lost."""
        self._woken.wait(seconds)
        self._woken.clear()

    def wake(self) -> None:
        self.on_wake()
        if self._announcer:
            self._announcer.wake()

    def wake_announcer(self) -> None:
        """Something was committed to the outbox."""
        if self._announcer:
            self._announcer.wake()
        elif not self.control.is_first:
            wakeup.wake(self.config.state_dir, instance=1)

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Around each round of work. If the state cannot be written: say so, wait a little, and go on. `once` raises.

        The caller keeps in memory whatever it has not committed, for its next round.
        """
        try:
            yield
        except StateError as error:
            self.health.failing(STATE, str(error))
            self._state_fine_at, self._state_failed = time.monotonic() + STATE_RECOVERED_AFTER, True
            if self.control.once:
                raise
            self.control.stopping.wait(STATE_RETRY)
        else:
            if (self._state_failed or self.health.is_unwritable) and time.monotonic() >= self._state_fine_at:
                self._state_fine_at, self._state_failed = time.monotonic() + STATE_RECOVERED_AFTER, False
                self.health.fine(STATE)

    def tell_plugins(self, hook: str, **details: object) -> None:
        """Raises if one does. Told the same again, it calls only those that have failed."""
        failures = self.hooks.notify(hook, self._to_tell_again.pop(key := repr(details), None), **details)
        if failures:
            self._to_tell_again[key] = set(failures)
            raise next(iter(failures.values()))

    def _heed_a_command(self) -> None:
        if self.control.stopping.is_set() or not self.database.is_untouched():
            self.watchdog.wake()
            self.wake()

    def _call_on_alert(self, alert: Alert) -> None:
        self.tell_plugins("on_alert", alert=alert)
