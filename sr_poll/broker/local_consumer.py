"""Consuming one queue of the embedded broker."""

import json
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sr_poll.broker.base import Delivery
from sr_poll.broker.doorbell import Doorbell, ring
from sr_poll.broker.network import CLOSING
from sr_poll.broker.promises import Promises
from sr_poll.errors import BrokerError, StateError
from sr_poll.model import Message, to_bytes, to_text
from sr_poll.store.local_queues import LocalQueues

log = logging.getLogger(__name__)

LOOK_AROUND = 1  # seconds between looks for dead consumers


def pack(message: Message) -> str:
    fields = message.exchange, message.topic, to_text(message.body), dict(message.headers), message.content_type
    return json.dumps(fields)


def _unpack(exchange: str, topic: str, body: str, headers: dict[str, object], content_type: str) -> Message:
    return Message(exchange, topic, to_bytes(body), headers, content_type)


def call_on(consumers: Iterable[str], queues: LocalQueues, folder: Path, sound: bytes = b"!") -> None:
    """Wake these consumers, and put back in the queue what the dead among them held."""
    for consumer in consumers:
        if not ring(folder / consumer, sound):
            queues.remove_consumer(consumer, time.time())
            (folder / consumer).unlink(missing_ok=True)


class Consumer:
    def __init__(
        self,
        path: Path,
        folder: Path,
        queue: str,
        prefetch: int,
        on_delivery: Callable[[Delivery], None],
        promises: Promises,
    ) -> None:
        self._folder, self._queue, self._on_delivery, self._promises = folder, queue, on_delivery, promises
        self._prefetch = prefetch or 2**31
        self._name = uuid.uuid4().hex
        self._held: set[int] = set()
        self._acks: deque[int] = deque()
        self._handing_over = threading.Lock()
        self._closing = False
        # A claim or an ack that a power cut undoes only repeats a message.
        self._queues = LocalQueues(path, synced=False)
        self._bell = Doorbell(folder / self._name)
        self._queues.add_consumer(self._name, queue)
        self._thread = threading.Thread(target=self._run, name="local-broker", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def ack(self, tags: Sequence[int]) -> None:
        self._acks.extend(tags)
        ring(self._folder / self._name)

    def drained(self) -> bool:
        with self._handing_over:
            self._look_around()
            return not self._queues.has_waiting(self._queue)

    def close(self) -> None:
        self._closing = True
        with suppress(OSError):
            ring(self._folder / self._name)
        self._thread.join(CLOSING)

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            log.debug("the consumer's thread failed", exc_info=True)
            self._promises.fail(str(error))
        with self._handing_over, suppress(StateError, OSError):
            self._bell.close()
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
            self._bell.wait(LOOK_AROUND)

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
