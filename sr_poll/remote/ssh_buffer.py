"""A channel's incoming data, kept as the packets that it came in."""

import threading
from collections import deque


class Packets:
    """Stands in for paramiko's `in_buffer`, which copies a download twice more, many megabytes at a time.

    The transport's thread feeds it and one other reads it. Reading never waits.
    """

    def __init__(self, arrived: threading.Event) -> None:
        self._packets: deque[bytes] = deque()
        self._arrived = arrived

    def feed(self, data: bytes) -> None:
        self._packets.append(data)
        self._arrived.set()

    def read_ready(self) -> bool:
        return bool(self._packets)

    def read(self, size: int, _timeout: float | None) -> bytes:
        """Whole packets, so it may give a little more than `size`."""
        taken = []
        while self._packets and size > 0:
            taken.append(self._packets.popleft())
            size -= len(taken[-1])
        return b"".join(taken)

    def close(self) -> None:
        self._arrived.set()

    def __len__(self) -> int:
        return len(self._packets)
