"""A broker bounds what it sends by count alone. Beyond a number of bytes, the bodies wait on disk for their turn."""

import os
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from sr_poll.broker.base import Delivery
from sr_poll.errors import BrokerError
from sr_poll.wire import without_logins
from sr_poll.wire.fields import LARGEST_MESSAGE

SMALL = 1 << 16  # bytes of a body that is not worth counting
MOST_BYTES = 32 << 20


class Overflow:
    """For one connection. Deliveries are passed on in their order. Safe from any thread."""

    def __init__(self, folder: Path, pass_on: Callable[[Delivery], None]) -> None:
        self._folder, self._pass_on = folder, pass_on
        self._lock = threading.Lock()
        self._sizes: dict[int, int] = {}  # of the large ones that are passed on and not acknowledged, by tag
        self._waiting: deque[tuple[Delivery, IO[bytes] | None]] = deque()

    def __len__(self) -> int:
        with self._lock:
            return len(self._waiting)

    def add(self, delivery: Delivery) -> None:
        if len(delivery.message.body) > LARGEST_MESSAGE:  # it will be refused, and only its start kept
            delivery = delivery._replace(message=without_logins(delivery.message))
        with self._lock:
            if self._waiting or (len(delivery.message.body) > SMALL and self._is_full()):
                self._waiting.append(self._put_away(delivery))
            else:
                self._admit(delivery)

    def acknowledged(self, tags: Iterable[int]) -> None:
        """BrokerError if a body cannot be read back, since the broker must then send it again."""
        with self._lock:
            for tag in tags if self._sizes else ():
                self._sizes.pop(tag, None)
            while self._waiting and not (self._waiting[0][1] and self._is_full()):
                delivery, file = self._waiting.popleft()
                self._admit(_with_body(delivery, _read_back(file)) if file else delivery)

    def close(self) -> None:
        with self._lock:
            for _, file in self._waiting:
                if file:
                    file.close()
            self._waiting.clear()

    def _is_full(self) -> bool:
        return sum(self._sizes.values()) >= MOST_BYTES

    def _admit(self, delivery: Delivery) -> None:
        if (size := len(delivery.message.body)) > SMALL:
            self._sizes[delivery.tag] = size
        self._pass_on(delivery)

    def _put_away(self, delivery: Delivery) -> tuple[Delivery, IO[bytes] | None]:
        """It stays in memory if the disk is full."""
        if len(body := delivery.message.body) > SMALL:
            with suppress(OSError):
                file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
                with suppress(OSError):
                    if os.write(file.fileno(), body) == len(body):
                        return _with_body(delivery, b""), file
                file.close()
        return delivery, None


def _read_back(file: IO[bytes]) -> bytes:
    try:
        with file:
            file.seek(0)
            return file.read()
    except OSError as error:
        raise BrokerError(f"a large message cannot be read back from the disk: {error.strerror}") from error


def _with_body(delivery: Delivery, body: bytes) -> Delivery:
    return delivery._replace(message=delivery.message._replace(body=body))
