"""Handing messages back to the broker: a part while other hosts read the queue, and all of them to retire a host."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import groupby

from sr_poll.broker import connect
from sr_poll.broker.base import Broker, Delivery, Outcome, Queue
from sr_poll.config import queues
from sr_poll.config.model import Binding, Config
from sr_poll.errors import BrokerError, Error, StateError
from sr_poll.model import Message
from sr_poll.runtime.context import Context
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History
from sr_poll.store.jobs import Job, Jobs, Owners
from sr_poll.store.waiting import Kept, Waiting
from sr_poll.subscribe.inbox import way_back
from sr_poll.subscribe.retries import message_of
from sr_poll.subscribe.subscription import queue_of
from sr_poll.wire import load_message

log = logging.getLogger(__name__)

HANDED_BACK = "handed back to the broker, for whichever host reads the queue"
SHARE_EVERY = 5.0
BATCH = 500
MOST_UNSHARED = 20_000  # taken ahead from a shared queue to which none can be handed back


class Sharing:
    """A host that has more in its lines than it will soon get to offers some to the others, at its own pace."""

    def __init__(self, context: Context, owners: Owners) -> None:
        self._context, self._owners, self._waiting = context, owners, Waiting(context.database)
        shared = [each for each in context.config.subscriptions if each.shares_queue]
        self._config = next((each for each in shared if not queues.is_mqtt(each)), None)
        self._is_limited = self._is_always_limited = any(map(queues.is_mqtt, shared))
        self._thread: threading.Thread | None = None
        self._share_at, self._concluded = 0.0, 0

    def has_room(self) -> bool:
        return not self._is_limited or self._waiting.count() < MOST_UNSHARED

    def look_around(self, concluded: int) -> None:
        if not self._config or time.monotonic() < self._share_at or (self._thread and self._thread.is_alive()):
            return
        done, self._concluded, is_first = concluded - self._concluded, concluded, not self._share_at
        self._share_at = time.monotonic() + SHARE_EVERY
        if (
            not is_first
            and (most := min(4 * done, self._waiting.count() - 2 * done - self._config.settings.instances)) > 0
        ):
            self._thread = threading.Thread(target=self._share, args=(self._config, most), name="share", daemon=True)
            self._thread.start()

    def _share(self, config: Config, most: int) -> None:
        """On a connection of its own, as a broker that is short of memory stops those that publish."""
        settings, database = config.settings, self._context.database
        try:
            with closing(
                connect(settings.broker, settings, self._context.credentials, name=f"share.{config.name}")
            ) as broker:
                usage = broker.usage(settings.queue_name)
                if not usage or usage.waiting or usage.read <= settings.instances:
                    return
                while most > 0 and not self._context.control.stopping.is_set():
                    with database.transaction():
                        last = self._waiting.take_last(min(most, BATCH), self._owners.me())
                    try:
                        _return_waiting(config, broker, database, last)
                    except Error:
                        self._release(last)
                        raise
                    most = most - BATCH if last else 0
            self._is_limited = self._is_always_limited
        except Error as error:
            if not self._is_limited:
                log.warning("%s: cannot share what was taken ahead with the other hosts: %s", config.label, error)
            self._is_limited = True

    def _release(self, messages: Mapping[int, Kept]) -> None:
        """Nobody else would, while we live."""
        while not self._context.control.stopping.is_set():
            with suppress(StateError):
                return self._waiting.release(messages)
            time.sleep(SHARE_EVERY)
        return None


def hand_back_all(config: Config, broker: Broker, database: Database) -> Iterator[int]:
    """The retries, lines and share of the queue of a config that is stopped. Yields how many each batch has."""
    jobs, waiting = Jobs(database), Waiting(database)
    ids = sorted(id for status in ("failed", "running", "pending") for _, id in jobs.newest(status, -1))
    has_share = config.shares_queue and broker.leave(queue_of(config), _some_held(jobs, ids, waiting))
    for start in range(0, len(ids), BATCH):
        batch = _with_messages(jobs, ids[start : start + BATCH])
        _publish(config, broker, list(map(message_of, batch)))
        with database.transaction():
            for job in batch:
                jobs.supersede(job.id, time.time(), HANDED_BACK)
        yield len(batch)
    while first := waiting.first(BATCH):
        _return_waiting(config, broker, database, first)
        yield len(first)
    if has_share:
        yield from _return_share(config, broker)


def _some_held(jobs: Jobs, ids: Sequence[int], waiting: Waiting) -> list[Message]:
    retries = [message_of(job) for job in _with_messages(jobs, ids[:BATCH])]
    return retries + [load_message(kept.message) for kept in waiting.first(BATCH).values()]


def _with_messages(jobs: Jobs, ids: Sequence[int]) -> list[Job]:
    return [job for job in map(jobs.get, ids) if job and "message" in job.params]


def _return_share(config: Config, broker: Broker) -> Iterator[int]:
    """What the broker had dealt to this host, and still keeps for it."""
    dealt: deque[Delivery] = deque()
    broker.consume(queue_of(config)._replace(bindings=()), BATCH, dealt.append)
    while not broker.drained():
        batch = [dealt.popleft() for _ in range(len(dealt))]
        _publish(config, broker, [each.message for each in batch])
        broker.ack([each.tag for each in batch])
        yield len(batch)


def _return_waiting(config: Config, broker: Broker, database: Database, messages: Mapping[int, Kept]) -> None:
    """A crash in between repeats them. The other order would lose them."""
    _publish(config, broker, [load_message(kept.message) for kept in messages.values()])
    now = time.time()
    with database.transaction():
        Waiting(database).remove(messages)
        History(database).add(
            [Event(now, "queued", each.version, each.url, text=HANDED_BACK) for each in messages.values()]
        )


def _publish(config: Config, broker: Broker, messages: Sequence[Message]) -> None:
    """To our queue alone, by an exchange that is named after it. MQTT has no such way, so there all hear it again."""
    queue = config.settings.queue_name
    for exchange, run in groupby(messages, lambda message: message.exchange):
        back = exchange if queues.is_mqtt(config) else way_back(queue) + exchange
        if back != exchange:
            broker.declare_exchange(back)
            broker.declare_queue(Queue(queue, (Binding(back, "#"),), declare=False))
        try:
            outcomes = broker.publish([each._replace(exchange=back) for each in run]).result(config.settings.timeout)
        except TimeoutError:
            raise BrokerError("the broker does not confirm what is handed back") from None
        if back != exchange:
            broker.delete_exchange(back, force=True)
        if any(outcome is not Outcome.ROUTED for outcome in outcomes):
            raise BrokerError(f"the broker did not take messages back into {queue}: is it full, or may we not publish?")
