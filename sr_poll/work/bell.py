"""The named pipe that wakes a worker. It also looks for jobs each second, so a ring that is lost only costs time."""

import os
from contextlib import suppress

from sr_poll.broker.doorbell import ring
from sr_poll.config.model import Config


def open_bell(config: Config) -> int:
    with suppress(FileExistsError):
        os.mkfifo(config.state_dir / "bell", 0o600)
    return os.open(config.state_dir / "bell", os.O_RDWR | os.O_NONBLOCK)


def ring_workers(config: Config) -> None:
    ring(config.state_dir / "bell")
