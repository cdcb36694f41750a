"""An announced file's bytes in memory, for a plugin that asks for them."""

import threading
from dataclasses import replace
from typing import TYPE_CHECKING

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.model import Announcement

if TYPE_CHECKING:
    from sr_poll.remote.pool import Pool


class Contents:
    """With connections of its own, since the program's may be waiting for the very plugin that asks."""

    def __init__(self, config: Config, credentials: Credentials) -> None:
        self._settings, self._credentials = config.settings, credentials
        if not config.traits.consumes:  # it has found the files itself
            self._settings = replace(config.settings, base_dir="/")
        self._pool: Pool | None = None
        self._opening = threading.Lock()

    def fetch(self, file: Announcement) -> bytes:
        from sr_poll.remote.pool import Pool
        from sr_poll.runtime.remote_files import remote_file  # which few programs ever need

        with self._opening:
            pool = self._pool = self._pool or Pool(self._credentials)
        remote, memory = remote_file(file, pool, self._settings), _Memory()
        remote.site.fetch(remote.path, memory, file.size, remote.query).result()
        return bytes(memory.data)

    def close(self) -> None:
        if self._pool:
            self._pool.close()


class _Memory:
    """A `Sink`."""

    def __init__(self) -> None:
        self.data, self._length = bytearray(), 0

    def kept(self) -> None:
        return None

    def begin(self, stamp: str | None, offset: int) -> None:
        del self.data[offset:]
        self._length = offset

    def write(self, data: bytes | memoryview) -> None:
        self.write_ahead(self._length, data)
        self._length += len(data)

    def write_ahead(self, offset: int, data: bytes | memoryview) -> None:
        self.data += bytes(max(0, offset - len(self.data)))
        self.data[offset : offset + len(data)] = data

    def catch_up(self, length: int) -> None:
        self._length = length
