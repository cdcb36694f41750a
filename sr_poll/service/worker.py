"""Runs one instance of a program in this process."""

import json
import logging
import os
import pickle
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pkgutil import resolve_name
from queue import SimpleQueue
from typing import Any, NamedTuple

from sr_poll.config.model import Config
from sr_poll.errors import ConfigError, Error
from sr_poll.runtime.control import Control, Offer
from sr_poll.service import logs
from sr_poll.service.alerter import alert_of_death, alerts
from sr_poll.system import collector, wakeup
from sr_poll.system.ending import leave

OPEN_FILES = 10_240  # the most that macOS allows
RELOAD = signal.SIGUSR2  # stops a worker that is about to be replaced
LOOK_EVERY = 5.0


class Plan(NamedTuple):
    """All that a worker needs, so that a replacement does not depend on files that were edited since."""

    config: Config
    work: Config | None = None  # the one that a subscriber's `work` names

    @property
    def notes(self) -> dict[str, Any]:
        """What `status` must know of the config, which it does not read."""
        config, settings = self.config, self.config.settings
        known = {"feeds": [feed.feed for feed in config.feeds], "config": config.path}
        return known | {"instances": settings.instances, "stall_after": settings.stall_after, "alerts": alerts(config)}

    @contextmanager
    def offering(self) -> Iterator[Offer | None]:
        """The way to hand files to that config."""
        if self.work is None:
            yield None
            return
        from sr_poll.work.intake import Intake

        with closing(Intake(self.work)) as intake:
            yield intake.offer


def prepare_process(config: Config) -> None:
    os.environ.update(config.environment)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def look_every(config: Config) -> float:
    return min(LOOK_EVERY, config.settings.stall_after / 4)


def run(plan: Plan, control: Control, pulse: Callable[[], None] = lambda: None) -> bool:
    from sr_poll.hooks.deadlines import guarding_the_process
    from sr_poll.subscribe.unread_queues import count_all, keep_counting  # a supervisor has no use for brokers

    config = plan.config
    prepare_process(config)
    _obey_signals(control)
    threading.Thread(target=collector.collect_by_the_clock, name="collect", daemon=True).start()
    threading.Thread(target=_watch, args=(config, control, pulse), name="watch", daemon=True).start()
    entry_point = resolve_name(f"sr_poll.{config.traits.entry_point}")
    # Whoever fills the queue of a stopped subscriber can count it, which `status` cannot.
    brokers = {(each.settings.broker, each.settings.post_broker): each.settings for each in config.members}.values()
    if config.traits.uses_a_broker and control.is_first and not control.once:
        counting = (brokers, 3 * look_every(config))
        threading.Thread(target=keep_counting, args=counting, name="count", daemon=True).start()
    listening = wakeup.listening(config.state_dir, control.instance, control.wake)
    with guarding_the_process(config, control.number), listening, plan.offering() as offer:
        went_well = _retaining(config, control, lambda: bool(entry_point(config, control, offer)))
    if control.once and went_well and config.traits.finds_files:
        for settings in brokers:
            count_all(settings)
    return went_well


def _retaining(config: Config, control: Control, work: Callable[[], bool]) -> bool:
    """Obeys `keep` beside the work, or with `once` after it."""
    if not (config.settings.keep and control.is_first):
        return work()
    from sr_poll.service.retention import Retention

    if control.once:
        return work() & Retention(config, control).sweep()
    threading.Thread(target=Retention(config, control).run, name="keep", daemon=True).start()
    return work()


def _watch(config: Config, control: Control, pulse: Callable[[], None]) -> None:
    """If this thread is held up too, the supervisor misses its pulse."""
    while True:
        pulse()
        time.sleep(look_every(config))
        for look in list(control.watched):
            try:
                look()
            except Exception:
                logging.getLogger("sr_poll").exception("%s: cannot look at how it is doing", config.label)


def _obey_signals(control: Control) -> None:
    """Handlers only queue: they may interrupt a thread that holds a lock."""
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, RELOAD):
        signal.signal(number, lambda number, _frame: signals.put(number))

    def obey() -> None:
        while True:
            number = signals.get()
            control.is_reloading |= number == RELOAD
            (control.wake if number == signal.SIGHUP else control.stop)()

    threading.Thread(target=obey, name="signals", daemon=True).start()


def main() -> None:
    """Under a supervisor, which sends the plan on one pipe and hears from us on another."""
    lifeline, answers = open(int(sys.argv[-2]), "rb"), open(int(sys.argv[-1]), "w", buffering=1)  # noqa: SIM115
    plan, instance, inherited = pickle.load(lifeline)
    for descriptor in (lifeline.fileno(), answers.fileno(), inherited):
        os.set_inheritable(descriptor, False)

    telling = threading.Lock()

    def tell(**news: object) -> None:
        with telling, suppress(OSError):
            answers.write(json.dumps(news) + "\n")

    def die_with_the_supervisor() -> None:
        os.read(lifeline.fileno(), 1)
        try:
            if instance == 1:
                alert_of_death(plan.config)
        finally:
            os._exit(1)

    threading.Thread(target=die_with_the_supervisor, name="lifeline", daemon=True).start()
    logs.set_up(plan.config.settings)
    control = Control(
        instance=instance,
        on_ready=lambda: tell(ready=True),
        on_not_started=lambda feed, reason: tell(feed=feed, reason=reason),
    )
    status = 1
    try:
        status = 0 if run(plan, control, lambda: tell(pulse=True)) else 1
        tell(completed=control.completed)
    except Error as error:
        tell(error=str(error), bad_config=isinstance(error, ConfigError))
    except Exception as error:
        logging.getLogger("sr_poll").exception("%s: crashed", plan.config.label)
        tell(error=repr(error))
    leave(status)  # a plugin's threads must not keep us


if __name__ == "__main__":
    from sr_poll.service.worker import main as by_its_own_name  # so that the pickled Plan is this module's

    by_its_own_name()
