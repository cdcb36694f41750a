"""The last count of a subscriber's queue. It is a file of its own, as any process with a connection may write it."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sr_poll.system.files import write_whole


class Depth(NamedTuple):
    messages: int
    oldest: float | None  # since when one has waited, at the least
    at: float
    lost: str = ""  # the name of a queue that the broker no longer has
    dropped: int | None = None  # by how much it has shrunk while nobody read it. None if somebody may be reading

    def dropped_by(self, messages: int) -> int:
        """Given a later count, with no reader in between."""
        return 0 if self.dropped is None else self.dropped + max(0, self.messages - messages)

    def is_younger_than(self, seconds: float) -> bool:
        return abs(time.time() - self.at) < seconds


def load(state_dir: Path, feed: str = "") -> Depth | None:
    with suppress(OSError, ValueError, TypeError):
        return Depth(*json.loads(_file(state_dir, feed).read_text()))
    return None


def save(state_dir: Path, depth: Depth, feed: str = "") -> None:
    with suppress(OSError):
        write_whole(_file(state_dir, feed), json.dumps(depth).encode(), synced=False)


def forget(state_dir: Path, feed: str = "") -> None:
    with suppress(OSError):
        _file(state_dir, feed).unlink()


def _file(state_dir: Path, feed: str) -> Path:
    return state_dir / (f"queue-depth-{feed}.json" if feed else "queue-depth.json")
