"""Several `post_broker`s. Each has an outbox and an announcer of its own, so one that is away holds up no other.

An announcement leaves the config's outbox only when it is committed to all of theirs.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sr_poll.broker.base import Broker, Outcome
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.hooks import Hooks
from sr_poll.identity import hashed
from sr_poll.model import MINUTE, Announcement
from sr_poll.runtime.announcer import BATCH, Announcer, Sent, all_routed
from sr_poll.runtime.health import Health
from sr_poll.runtime.relay import announced, queue_ready_made, ready_made
from sr_poll.runtime.routines import Steps
from sr_poll.runtime.shared import Shared
from sr_poll.runtime.stalls import Check
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import History
from sr_poll.store.outbox import Outbox, Pending
from sr_poll.store.record import Record
from sr_poll.system import places
from sr_poll.wire.topics import topic_of


def announcer_for(config: Config, database: Database, health: Health) -> type[Announcer]:
    """The kind that the config needs. What waited for a broker that it no longer names goes to the rest."""
    is_several = config.all_publishers and config.settings.outlet == "post"
    own_files = {_outbox_file(each) for each in config.publishers} if is_several else set()
    for path in set(places.broker_outboxes(config.state_file)) - own_files if config.settings.outlet == "post" else ():
        _take_back(path, database)
        for topic in health.topics():
            if topic.endswith(path.stem):
                health.fine(topic)
    return Distributor if is_several else Announcer


class Distributor(Announcer):
    """Calls the on_post plugins once, and publishes to the outboxes."""

    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        hooks: Hooks,
        health: Health,
        shared: Shared,
        *more: Any,
    ) -> None:
        super().__init__(config, database, credentials, hooks, health, shared, *more)
        self._link = None
        if Facts(database).get(Fact.EXCHANGES):  # of the time when it had one broker
            Facts(database).set(Fact.EXCHANGES, None)
        with ExitStack() as opened:
            self._publishers = []
            for each in config.publishers:
                outbox = opened.enter_context(Database(_outbox_file(each), among=shared.open_files))
                self._publishers.append(_Publisher(each, outbox, credentials, hooks, health, shared, History(database)))
            self._opened = opened.pop_all()

    def start(self) -> None:
        super().start()
        for each in self._publishers:
            each.start()

    def checks(self) -> list[Check]:
        return [check for each in self._publishers for check in each.checks()]

    def finish(self, patience: float, stopping: threading.Event, wake: Callable[[], None]) -> Steps[bool]:
        all_sent = yield from super().finish(patience, stopping, wake)
        for each in self._publishers:
            each.begin_to_finish(patience)
        for each in self._publishers:
            all_sent &= yield from each.await_the_end(stopping, wake)
        return all_sent

    def close(self) -> None:
        super().close()
        for each in self._publishers:
            each.close()
        self._opened.close()

    def _publish(self, broker: Broker | None, sent: Sequence[Sent]) -> Future[list[Outcome]]:
        for publisher in self._publishers:
            publisher.take([each.announcement for each in sent], self._settings)
        return all_routed(len(sent))

    def _after_post(self, routed: Sequence[Sent]) -> list[tuple[Pending, Exception]]:
        return []

    def _note_announced(self, routed: Sequence[Sent], now: float) -> None:
        self._count(routed, now)

    def _report(self, answered: Sequence[tuple[Sent, Outcome]], routed: Sequence[Sent]) -> None:
        self._health.fine(self._topic)


class _Publisher(Announcer):
    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        hooks: Hooks,
        health: Health,
        shared: Shared,
        history: History,
    ) -> None:
        super().__init__(config, database, credentials, hooks, health, shared, name=database.path.stem)
        self._route = f"{config.settings.post_exchange} at {without_password(config.settings.post_broker[0])}"
        self._label, self._screens = f"{config.label} to {self._route}", False
        self._history, self._tidy_at = history, 0.0

    def take(self, announcements: Iterable[Announcement], first: Settings) -> None:
        """They were made with the settings of the first broker."""
        with self._database.transaction():
            queue_ready_made(
                self._database, [_adapted(each, first, self._settings) for each in announcements], time.time()
            )
            if time.monotonic() >= self._tidy_at:
                self._tidy_at = time.monotonic() + MINUTE
                Record(self._database).forget(time.time() - self._settings.history)
        self.wake()

    def _note_announced(self, routed: Sequence[Sent], now: float) -> None:
        self._note_exchanges(routed)
        events = (announced(sent.file, sent.announcement, now) for sent in routed)
        self._history.add([event._replace(text=f"on {self._route} {event.text}".strip()) for event in events])


def _adapted(file: Announcement, first: Settings, own: Settings) -> Announcement:
    if file.topic in (first.post_topic, topic_of(first.post_topic_prefix, file.path.rpartition("/")[0])):
        file = file._replace(topic=None)
    if own.post_base_url and own.post_base_url != first.post_base_url:
        file = file._replace(base_url=own.post_base_url, listed=None)
    if own.post_base_dir != first.post_base_dir:
        whole = f"{(first.post_base_dir or '').rstrip('/')}/{file.path.lstrip('/')}"
        file = file._replace(path=whole.removeprefix(f"{(own.post_base_dir or '').rstrip('/')}/"), listed=None)
    return file


def _outbox_file(config: Config) -> Path:
    settings = config.settings
    route = [*map(without_password, settings.post_broker), settings.post_exchange, settings.post_topic_prefix]
    return places.broker_outbox(config.state_file, hashed(ascii([*route, settings.post_format]).encode()))


def _take_back(path: Path, database: Database) -> None:
    with Database(path) as former:
        outbox, turn = Outbox(former), 0
        outbox.release_all()
        while files := outbox.ready(turn, BATCH):
            queue_ready_made(database, list(map(ready_made, files)), time.time())
            turn = files[-1].turn
    for file in sorted(path.parent.glob(f"{path.name}*")):
        file.unlink(missing_ok=True)
