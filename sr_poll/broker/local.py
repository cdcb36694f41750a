"""The embedded broker: durable queues in an SQLite file, shared by the processes of one machine."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from sr_poll.broker.base import Delivery, Outcome, Queue, Retention, Usage
from sr_poll.broker.confirms import Batch
from sr_poll.broker.local_consumer import Consumer, call_on, pack
from sr_poll.broker.locks import FileLocks, file_name
from sr_poll.broker.promises import Promises
from sr_poll.broker.topics import matches
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.model import Binding
from sr_poll.config.places import make_private_dir, state_root
from sr_poll.errors import BrokerError, StateError
from sr_poll.model import Message
from sr_poll.store.local_queues import LocalQueues


class LocalBroker:
    blocked = None
    retention = Retention()

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        named = endpoint.path.strip("/")
        self._path = Path(endpoint.path).resolve() if named else state_root().resolve() / "local-broker.db"
        self._folder = self._path.with_name(f"{self._path.name}-live")  # doorbells and locks
        self._promises = Promises(f"local:{self._path}", timeout)
        self._consumer: Consumer | None = None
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
            return Usage(self._queues.has_waiting(queue), bool(self._queues.consumers([queue])))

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

    def publish(self, messages: Sequence[Message]) -> Future[list[Outcome]]:
        future = self._promises.new()
        with suppress(BrokerError):  # the future has it
            self._store(messages, Batch(len(messages), future))
        return future

    def consume(self, queue: Queue, prefetch: int, on_delivery: Callable[[Delivery], None]) -> None:
        with self._translated():
            self._need_queue(queue.name)
            self._consumer = Consumer(self._path, self._folder, queue.name, prefetch, on_delivery, self._promises)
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

    def take_lock(self, name: str) -> bool:
        with self._translated():
            return self._locks.take(self._folder / f"{file_name(name)}.lock")

    def check(self) -> None:
        with self._translated():
            # SQLite would go on writing to a deleted file, where nobody will ever look.
            if not os.path.samestat(self._identity, self._path.stat()):
                raise BrokerError("the file was replaced")

    def close(self) -> None:
        self._promises.fail("the connection was closed")
        if self._consumer:
            self._consumer.close()
        self._locks.close()
        self._queues.close()

    def _store(self, messages: Sequence[Message], batch: Batch) -> None:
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
                    ttl = min(filter(None, (queue_ttl, message.ttl)), default=None)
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
        self._promises.check()
        try:
            yield
        except (BrokerError, StateError, OSError) as error:
            self._promises.fail(str(error))
            raise BrokerError(self._promises.failure) from error
