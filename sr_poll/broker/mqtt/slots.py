"""Which of a queue's MQTT sessions a process takes up.

The broker deals a queue's messages among its sessions, whether they are connected or not, so a session that nobody
comes back to swallows its share. Sessions are therefore numbered slots, recorded in the state directory.
"""

import itertools
import json
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sr_poll.broker.locks import FileLocks, file_name
from sr_poll.broker.mqtt.messages import one_level
from sr_poll.errors import BrokerError
from sr_poll.system.places import make_private_dir, state_root


class SessionSlots:
    def __init__(self, queue: str) -> None:
        self._folder = state_root() / "mqtt" / file_name(queue)
        self._locks = FileLocks()
        node = self._folder.with_name("node")
        with self._translated():
            make_private_dir(self._folder)
            # Chosen once, since a container's host name changes. A link is written in one step.
            with suppress(FileExistsError):
                node.symlink_to(f"{socket.gethostname()}-{secrets.token_hex(4)}")
            self._prefix = one_level(f"{queue}.{node.readlink()}")

    def client_id(self, slot: int) -> str:
        return f"{self._prefix}.{slot}"

    def known(self) -> list[int]:
        with self._translated():
            return sorted(int(path.name) for path in self._folder.iterdir() if path.name.isdecimal())

    def take(self, slot: int) -> bool:
        with self._translated():
            return self._locks.take(self._folder / str(slot))

    def take_first_free(self) -> int:
        return next(filter(self.take, itertools.count(1)))

    def subscriptions(self, slot: int) -> list[str] | None:
        """What its session was given, since a broker cannot be asked. None if it is not known to have had one."""
        with self._translated(), suppress(FileNotFoundError, ValueError):
            return list(json.loads((self._folder / str(slot)).read_text()))
        return None

    def note_subscriptions(self, slot: int, filters: list[str]) -> None:
        if filters != self.subscriptions(slot):
            with self._translated():
                (self._folder / str(slot)).write_text(json.dumps(filters))  # in place: the file is the slot's lock

    def remove(self, slot: int) -> None:
        with self._translated():
            (self._folder / str(slot)).unlink(missing_ok=True)

    def close(self) -> None:
        self._locks.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BrokerError(f"cannot record the MQTT sessions in {self._folder}: {error}") from error
