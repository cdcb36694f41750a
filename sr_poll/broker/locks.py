"""Locks that end with the process that holds them."""

import hashlib
import os
from pathlib import Path

from sr_poll.model import to_bytes
from sr_poll.system.files import try_lock


def file_name(name: str) -> str:
    return hashlib.sha256(to_bytes(name)).hexdigest()


class FileLocks:
    def __init__(self) -> None:
        self._held: dict[Path, int] = {}

    def take(self, path: Path) -> bool:
        """Whether we hold it now."""
        if path not in self._held:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            if try_lock(descriptor):
                self._held[path] = descriptor
            else:
                os.close(descriptor)
        return path in self._held

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
