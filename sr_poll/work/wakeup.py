"""The named pipe that wakes a worker. It also looks for jobs each second, so a ring that is lost only costs time."""

import os
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.system.wakeup import wake_reader


def open_wakeup(config: Config) -> int:
    with suppress(FileExistsError):
        os.mkfifo(config.state_dir / "bell", 0o600)
    return os.open(config.state_dir / "bell", os.O_RDWR | os.O_NONBLOCK)


def wake_workers(config: Config) -> None:
    wake_reader(config.state_dir / "bell")
