"""Counting the queues of this user's subscribers that cannot do it themselves, as they are stopped or stuck."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sr_poll.config import queues
from sr_poll.config.credentials import Credentials
from sr_poll.config.queues import KnownQueue
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import Error
from sr_poll.model import Message
from sr_poll.store import queue_depth
from sr_poll.store.queue_depth import Depth
from sr_poll.subscribe.former_queues import connected
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

PATIENCE = 5.0
NEGLECTED_AFTER = 10.0  # a subscriber that runs counts more often than this


def count(state_dir: Path, settings: Settings, may_ask: Callable[[KnownQueue], bool], feed: str = "") -> Depth | None:
    """None if it cannot be told."""
    is_stopped, before, now = Pidfile(state_dir).pid() is None, queue_depth.load(state_dir, feed), time.time()
    messages, times, lost = 0, [], ""
    with suppress(Error):
        known = [queue for queue in queues.recall(state_dir).queues if queue.seen and queue.feed == feed]
        if not all(may_ask(queue) and _can_be_counted(queue, is_stopped) for queue in known):
            return None
        is_unread = [queue.use for queue in known] == [queues.Use.OWN]
        for queue in known:
            with connected(queue, replace(settings, timeout=min(settings.timeout, PATIENCE)), Credentials()) as broker:
                if (usage := broker.usage(queue.name)) is None:
                    lost = lost if queue.expires else queue.name
                elif is_stopped and usage.read:
                    is_unread = False
                elif usage.waiting:
                    messages += broker.backlog(queue.name) or 0
                    head = broker.first_waiting(queue.name)
                    times.append((head and published_at(head)) or (before and before.oldest) or now)
        if (latest := queue_depth.load(state_dir, feed)) and latest != before:
            return latest  # another program's, from the same moment. It carries what has been dropped so far
        # A consumer removes the last count before it reads, so while that stands, one that runs is only starting.
        was_unread = (before and before.dropped is not None) or (is_stopped and not Pidfile(state_dir).pid())
        is_unread = is_unread and bool(was_unread) and before == latest
        dropped = (before.dropped_by(messages) if before else 0) if is_unread else None
        return Depth(messages, min(times, default=None), now, lost, dropped)
    return None


def _can_be_counted(queue: KnownQueue, is_stopped: bool) -> bool:
    """To RabbitMQ a count is a use, which would keep an unwanted queue from expiring."""
    return queue.scheme == "local" or (queue.scheme == "amqp" and not (is_stopped and queue.expires))


def count_all(settings: Settings, anywhere: bool = False) -> None:
    """Those on the brokers that the settings name, or else `anywhere`. It waits for them."""
    ours = {without_password(url) for url in (*settings.post_broker, *(() if settings.vip else settings.broker))}

    def may_ask(queue: KnownQueue) -> bool:  # `status` itself counts those of the embedded broker
        return queue.scheme != "local" and (anywhere or not ours.isdisjoint(queue.brokers))

    for state_dir in (file.parent for file in places.state_root().glob(f"*/*/{queues.FILE}")):
        with suppress(Error):
            for feed in {queue.feed for queue in queues.recall(state_dir).queues} or {""}:
                last = queue_depth.load(state_dir, feed)
                counts_itself = Pidfile(state_dir).pid() and (not last or last.is_younger_than(NEGLECTED_AFTER))
                if not counts_itself and (depth := count(state_dir, settings, may_ask, feed)):
                    queue_depth.save(state_dir, depth, feed)


def keep_counting(among: Collection[Settings], every: float, anywhere: bool = False) -> None:
    while True:
        time.sleep(every)
        for settings in among:
            count_all(settings, anywhere)


def published_at(message: Message) -> float | None:
    from sr_poll.wire import decode  # `status` seldom needs it

    with suppress(Error):
        if announcement := decode(message):
            return announcement.published
    return None
