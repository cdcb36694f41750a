"""One instance of any program that consumes messages, and the deliverers of sr_subscribe and sr_sarra."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from queue import SimpleQueue

from sr_poll.config.model import Config
from sr_poll.model import HOUR
from sr_poll.remote.pool import Pool
from sr_poll.runtime import sr3_retries
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.receipts import Receipts
from sr_poll.store.record import Record
from sr_poll.subscribe.deliver import Deliverer, Done, PassOn, current_task
from sr_poll.subscribe.download.delete import Deleter
from sr_poll.subscribe.download.downloader import Downloader
from sr_poll.subscribe.expect import StoredExpectations
from sr_poll.subscribe.gather import Gatherer
from sr_poll.subscribe.pipeline import Event, Pipeline
from sr_poll.subscribe.reporter import Reporter

TIDY_EVERY = 5.0
KEEP = "keep"  # the topic of a trouble with that


def run(config: Config, control: Control, offer: Offer | None = None) -> bool:
    def deliverers(context: Context, done: Done) -> list[Deliverer]:
        pool = Pool(context.credentials)
        passes_on = config.settings.notify_only
        first = PassOn(config, done) if passes_on else Downloader(context, pool, offer, done)
        deleter = Deleter(config.settings, context.database, pool, done)  # for what is owed, whatever is set now
        if not config.settings.keep:
            context.health.fine(KEEP)
        return [first, deleter]

    return consume(config, control, deliverers, offer=offer)


def consume(
    config: Config,
    control: Control,
    make: Callable[[Context, Done], Sequence[Deliverer]],
    on_ready: Callable[[Pipeline], None] | None = None,
    offer: Offer | None = None,
) -> bool:
    """All that a program that consumes messages needs, besides the deliverers that `make` gives it.

    With `on_ready` it is one feed of several, and the caller says when the program has started.
    """

    def report_for_plugin(code: int, text: str) -> None:
        if task := current_task.get():
            reporter.add(task, code, text)

    with Context(config, control, report=report_for_plugin) as context:
        events: SimpleQueue[Event] = SimpleQueue()
        reporter = Reporter(config, context.credentials, context.hooks, control.instance)
        context.resources.enter_context(closing(reporter))
        deliverers = make(context, events.put)
        for deliverer in deliverers:
            context.resources.callback(deliverer.close)
        pipeline = Pipeline(context, events, deliverers, reporter)
        if control.is_first:
            sr3_retries.take_over(config, context.database, "work", pipeline.additions.add_sr3s)
        if config.relays:
            context.add_announcer()
        context.start()
        if not control.once:
            pipeline.connect()
        if on_ready:
            on_ready(pipeline)
        else:
            control.ready(lambda: f"{pipeline.delivered:,} {deliverers[0].step}ed")
        housekeeping = Housekeeping(context, offer)
        with closing(Gatherer(context, pipeline.additions)) as gatherer:
            fine = gatherer.start() & pipeline.run(housekeeping.tick)
        fine = housekeeping.finish() and fine
        return context.finish() and fine


class Housekeeping:
    def __init__(self, context: Context, offer: Offer | None) -> None:
        self._context, self._tidy_at = context, 0.0
        is_its_task = context.control.is_first and context.config.traits.downloads
        self._expectations = StoredExpectations(context, offer) if is_its_task else None

    def finish(self) -> bool:
        """False if `once` leaves a whole run that it could not hand over."""
        return not (self._expectations and self._context.control.once) or self._expectations.check(time.time())

    def tick(self) -> None:
        if self._expectations:
            self._expectations.tick()
        if time.monotonic() < self._tidy_at or not self._context.control.is_first:
            return
        self._tidy_at, now = time.monotonic() + TIDY_EVERY, time.time()
        database, health, history = self._context.database, self._context.health, self._context.config.settings.history
        receipts, facts = Receipts(database), Facts(database)
        receipts.review(now, now + history, os.path.lexists)
        if abs(now - (tidied_at := facts.get("tidied_at", 0))) > min(60 * TIDY_EVERY, history):
            facts.set("tidied_at", now)
            receipts.forget_versions(min(now, tidied_at))  # after a stop, the queue may hold copies from before it
            Jobs(database).forget(now - history)
            if self._context.config.traits.passes_on:
                Record(database).forget_announced(now - HOUR)
            Record(database).forget(now - history)
        if not health.topics():
            health.passed()
