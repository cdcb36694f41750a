"""The embedded broker: durable queues in an SQLite file, shared by the processes of one machine."""

import json
import logging
import os
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path

from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.broker.confirms import PublishedBatch
from sr_poll.broker.locks import FileLocks, file_name
from sr_poll.broker.session import CLOSING, PendingReplies
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError, StateError
from sr_poll.model import Message, to_bytes, to_text
from sr_poll.store.local_queues import LocalQueues
from sr_poll.system.places import make_private_dir, state_root
from sr_poll.system.wakeup import WakeupPipe, wake_reader

log = logging.getLogger(__name__)

LOOK_AROUND = 1  # seconds between looks for dead consumers


def matches(pattern: str, topic: str) -> bool:
    """Words are separated by dots. `*` stands for one word, and `#` for any number, none included."""
    words = topic.split(".") if topic else []
    reached = {0}  # how many words the pattern so far can have used
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            reached = set(range(min(reached), len(words) + 1))
        else:
            reached = {used + 1 for used in reached if used < len(words) and part in ("*", words[used])}
        if not reached:
            return False
    return len(words) in reached


def pack(message: Message) -> str:
    """By hand, as `json.dumps` takes twice as long."""
    exchange, topic, body, headers, content_type, *_ = message
    try:
        table = "{" + ",".join([f"{quoted(name)}:{quoted(value)}" for name, value in headers.items()]) + "}"
    except TypeError:  # not all are texts
        table = json.dumps(dict(headers))
    return f"[{quoted(exchange)},{quoted(topic)},{quoted(to_text(body))},{table},{quoted(content_type)}]"


def _unpack(exchange: str, topic: str, body: str, headers: dict[str, object], content_type: str) -> Message:
    return Message(exchange, topic, to_bytes(body), headers, content_type)


def call_on(consumers: Iterable[str], queues: LocalQueues, folder: Path, sound: bytes = b"!") -> None:
    """Wake these consumers, and put back in the queue what the dead among them held."""
    for consumer in consumers:
        if not wake_reader(folder / consumer, sound):
            queues.remove_consumer(consumer, time.time())
            (folder / consumer).unlink(missing_ok=True)


class LocalConsumer:
    def __init__(
        self,
        path: Path,
        folder: Path,
        queue: str,
        prefetch: int,
        on_delivery: Callable[[Delivery], None],
        replies: PendingReplies,
    ) -> None:
        self._folder, self._queue, self._on_delivery, self._replies = folder, queue, on_delivery, replies
        self._prefetch = prefetch or 2**31
        self._name = uuid.uuid4().hex
        self._held: set[int] = set()
        self._acks: deque[int] = deque()
        self._handing_over = threading.Lock()
        self._closing = False
        # A claim or an ack that a power cut undoes only repeats a message.
        self._queues = LocalQueues(path, synced=False)
        self._wakeup = WakeupPipe(folder / self._name)
        self._queues.add_consumer(self._name, queue)
        self._thread = threading.Thread(target=self._run, name="local-broker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ack(self, tags: Sequence[int]) -> None:
        self._acks.extend(tags)
        wake_reader(self._folder / self._name)

    def drained(self) -> bool:
        with self._handing_over:
            self._look_around()
            return not self._queues.has_waiting(self._queue)

    def close(self) -> None:
        self._closing = True
        with suppress(OSError):
            wake_reader(self._folder / self._name)
        self._thread.join(CLOSING)

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.debug("the consumer's thread failed", exc_info=True)
            self._replies.fail(str(error))
        with self._handing_over, suppress(StateError, OSError):
            self._wakeup.close()
            self._settle()
            self._queues.remove_consumer(self._name, time.time())
            call_on(self._queues.consumers([self._queue]), self._queues, self._folder)
        self._queues.close()

    def _serve(self) -> None:
        next_look = 0.0
        while not self._closing:
            with self._handing_over:
                if time.monotonic() >= next_look:
                    self._look_around()
                    next_look = time.monotonic() + LOOK_AROUND
                self._settle()
                self._deliver()
            self._wakeup.wait(LOOK_AROUND)

    def _look_around(self) -> None:
        consumers = self._queues.consumers([self._queue])
        if self._name not in consumers:
            raise BrokerError(f"the queue {self._queue} was deleted")
        call_on(consumers, self._queues, self._folder, sound=b"")

    def _settle(self) -> None:
        done = self._held.intersection([self._acks.popleft() for _ in range(len(self._acks))])
        if done:
            self._queues.remove_messages(done)
            self._held -= done

    def _deliver(self) -> None:
        room = self._prefetch - len(self._held)
        if room and self._queues.has_waiting(self._queue):
            for tag, redelivered, fields in self._queues.claim(self._queue, self._name, room, time.time()):
                self._held.add(tag)
                self._on_delivery(Delivery(tag, _unpack(*fields), bool(redelivered)))


class LocalBroker:
    blocked = None
    retention = Retention()

    def __init__(self, endpoint: Endpoint, settings: Settings, _name: str) -> None:
        named = endpoint.path.strip("/")
        self._path = Path(endpoint.path).resolve() if named else state_root().resolve() / "local-broker.db"
        self._folder = self._path.with_name(f"{self._path.name}-live")  # wakeup pipes and locks
        self._replies = PendingReplies(f"local:{self._path}", settings.timeout)
        self._consumer: LocalConsumer | None = None
        self._locks = FileLocks()
        with self._translated():
            self._queues = LocalQueues(self._path)
            self._identity = self._path.stat()
            make_private_dir(self._folder)

    def declare_exchange(self, name: str) -> bool:
        with self._transaction():
            return self._queues.add_exchange(name)

    def declare_queue(self, queue: Queue) -> bool:
        with self._transaction():
            if not queue.declare:
                self._need_queue(queue.name)
            created = self._queues.add_queue(queue.name, queue.expire, queue.message_ttl, time.time())
            for exchange, topic in queue.bindings:
                self._need_exchange(exchange)
                self._queues.bind(queue.name, exchange, topic)
            return created

    def unbind(self, queue: str, bindings: Sequence[Binding]) -> None:
        with self._transaction():
            for exchange, topic in bindings:
                self._queues.unbind(queue, exchange, topic)

    def usage(self, queue: str) -> Usage | None:
        with self._transaction():
            self._bury_consumers(queue)
            if not self._queues.has_queue(queue):
                return None
            return Usage(self._queues.has_waiting(queue), len(self._queues.consumers([queue])))

    def delete_exchange(self, name: str, force: bool) -> bool:
        with self._transaction():
            if not force and self._queues.bindings(name):
                return False
            self._queues.remove_exchange(name)
            return True

    def delete_queue(self, name: str, force: bool) -> bool:
        with self._transaction():
            if not force and any(self.usage(name) or ()):
                return False
            self._queues.remove_queue(name)
            return True

    def leave(self, queue: Queue, held: Sequence[Message]) -> bool:
        return False  # only those that consume are dealt any

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._replies.new()
        with suppress(BrokerError):  # the future has it
            self._store(messages, PublishedBatch(len(messages), future))
        return future

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        with self._translated():
            self._need_queue(queue.name)
            self._consumer = LocalConsumer(self._path, self._folder, queue.name, prefetch, on_delivery, self._replies)
            self._consumer.start()

    def ack(self, tags: Sequence[int]) -> None:
        with self._translated():
            if self._consumer:
                self._consumer.ack(tags)

    def drained(self) -> bool:
        with self._translated():
            return self._consumer is None or self._consumer.drained()

    def backlog(self, queue: str) -> int | None:
        with self._transaction():
            self._bury_consumers(queue)
            return self._queues.count_waiting(queue) if self._queues.has_queue(queue) else None

    def first_waiting(self, queue: str) -> Message | None:
        with self._translated():
            fields = self._queues.first_waiting(queue)
            return _unpack(*fields) if fields else None

    def take_lock(self, name: str) -> bool:
        with self._translated():
            return self._locks.take(self._folder / f"{file_name(name)}.lock")

    def check(self) -> None:
        with self._translated():
            # SQLite would go on writing to a deleted file, where nobody will ever look.
            if not os.path.samestat(self._identity, self._path.stat()):
                raise BrokerError("the file was replaced")

    def close(self) -> None:
        self._replies.fail("the connection was closed")
        if self._consumer:
            self._consumer.close()
        self._locks.close()
        self._queues.close()

    def _store(self, messages: Sequence[Message], batch: PublishedBatch) -> None:
        rows, outcomes, now = [], {}, time.time()
        bindings = cache(self._bindings)

        @cache
        def destinations(exchange: str, topic: str) -> dict[str, float | None]:
            return {queue: ttl for pattern, queue, ttl in bindings(exchange) if matches(pattern, topic)}

        with self._transaction():
            for index, message in enumerate(messages):
                queues = destinations(message.exchange, message.topic)
                try:
                    packed = pack(message)
                except (TypeError, ValueError, RecursionError) as error:
                    batch.refuse(index, message, error)
                    continue
                for queue, queue_ttl in queues.items():
                    ttl = min(queue_ttl, message.ttl) if queue_ttl and message.ttl else queue_ttl or message.ttl or None
                    rows.append((queue, ttl and now + ttl, packed))
                outcomes[index] = Outcome.ROUTED if queues else Outcome.RETURNED
            self._queues.add_messages(rows)
        with self._translated():
            call_on(self._queues.consumers({row[0] for row in rows}), self._queues, self._folder)
        for index, outcome in outcomes.items():
            batch.settle(index, outcome)

    def _bindings(self, exchange: str) -> list[tuple[str, str, float | None]]:
        self._need_exchange(exchange)
        return self._queues.bindings(exchange)

    def _bury_consumers(self, queue: str) -> None:
        call_on(self._queues.consumers([queue]), self._queues, self._folder, sound=b"")

    def _need_exchange(self, name: str) -> None:
        if not self._queues.has_exchange(name):
            raise BrokerError(
                f"there is no exchange {name}. Check `exchange`, or run `declare` on the config that posts to it"
            )

    def _need_queue(self, name: str) -> None:
        if not self._queues.has_queue(name):
            raise BrokerError(f"there is no queue {name}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.check()
        with self._translated(), self._queues.transaction():
            self._queues.remove_expired(time.time())
            yield

    @contextmanager
    def _translated(self) -> Iterator[None]:
        self._replies.check()
        try:
            yield
        except (BrokerError, StateError, OSError) as error:
            self._replies.fail(str(error))
            raise BrokerError(self._replies.failure) from error
