"""The log: one line for each event, whatever a remote name holds, and never a password."""

import logging
import os
import sys
import time
from io import TextIOWrapper
from logging.handlers import TimedRotatingFileHandler
from pathlib import Path

from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_passwords
from sr_poll.errors import ConfigError
from sr_poll.model import printable


class Formatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} [{record.levelname}] {record.getMessage()}"]
        if record.exc_info:
            # Indented, so that a name within an error's text cannot pass for a line of ours.
            lines += ["    " + line for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(printable(without_passwords(line) if "@" in line else line) for line in lines)


class _CurrentStderr(logging.Handler):
    """A progress display replaces sys.stderr while it runs."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


class LogFile(TimedRotatingFileHandler):
    """Private, and rotated at midnight. Only the supervisor writes it."""

    def __init__(self, path: Path, kept: int) -> None:
        try:
            super().__init__(path, "midnight", backupCount=max(1, kept), encoding="utf-8", utc=True)
        except OSError as error:
            raise ConfigError(f"cannot write the log {path}: {error.strerror}") from error
        self.setFormatter(Formatter())

    def _open(self) -> TextIOWrapper:
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600))

    def format(self, record: logging.LogRecord) -> str:
        return str(record.msg) if record.name == "relayed" else super().format(record)

    def relay(self, line: str) -> None:
        """A line that a worker wrote."""
        self.handle(logging.makeLogRecord({"name": "relayed", "msg": printable(line)}))


def set_up(settings: Settings, handler: logging.Handler | None = None) -> None:
    """Libraries are heard only when all is lost: their debug lines hold passwords, and we report their errors."""
    handler = handler or _CurrentStderr()
    handler.setFormatter(Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    level = logging.CRITICAL + 1 if settings.loglevel == "none" else settings.loglevel.upper()
    logging.getLogger("sr_poll").setLevel(level)
    for library in ("paramiko", "pika", "urllib3", "botocore"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
