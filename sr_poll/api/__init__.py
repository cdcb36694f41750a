"""For a notebook or a scheduler's task. See docs/api.md.

Keyword arguments are settings, and beat the config as flags do. Everything works from any thread, prints nothing,
and leaves the process's signals, environment, collector and limits alone.
"""

import logging
import os
from collections.abc import Generator, Mapping, Sequence
from datetime import timedelta

from sr_poll.api.file import DiskError, File, local_errors
from sr_poll.api.listed import listed_files
from sr_poll.api.queued import queued_files
from sr_poll.config import values, vocabulary
from sr_poll.errors import (
    BadMessage,
    BrokerError,
    ConfigError,
    Error,
    Missing,
    NotAListing,
    PluginError,
    RemoteError,
    StateError,
)
from sr_poll.model import Entry
from sr_poll.operations.ls import ls as list_directory
from sr_poll.operations.status import Summary, everything

__all__ = [
    "BadMessage",
    "BrokerError",
    "ConfigError",
    "DiskError",
    "Entry",
    "Error",
    "File",
    "Missing",
    "PluginError",
    "RemoteError",
    "StateError",
    "Summary",
    "announcements",
    "ls",
    "new_files",
    "status",
]

Value = str | float | bool | timedelta | os.PathLike[str] | Sequence[str] | None

logging.getLogger("sr_poll").addHandler(logging.NullHandler())  # else Python prints warnings where nothing is set up


def ls(url: str, /, **settings: Value) -> list[Entry]:
    """All of one remote directory, sorted by name, or RemoteError. Never part of it."""
    with local_errors():
        listing = list_directory(url, _flags(settings))
    if listing.cut_short:
        raise NotAListing(f"the server lists only a part of this directory: {listing.cut_short}")
    if listing.unreadable:
        raise NotAListing(f"{len(listing.unreadable)} lines cannot be read, such as {listing.unreadable[0][:200]!r}")
    return listing.entries


def new_files(
    config: str | os.PathLike[str], /, *, feed: str | None = None, **settings: Value
) -> Generator[File, None, None]:
    """One pass of a poll config, given by name or path, with no broker: each file that is new, changed or not done.

    If a part of the pass fails, this yields what the rest found, and then raises.
    """
    with local_errors():
        yield from listed_files(os.fspath(config), _flags(settings), feed)


def announcements(
    config: str | os.PathLike[str], /, *, wait: bool = False, **settings: Value
) -> Generator[File, None, None]:
    """The files that a subscriber's config, given by name or path, accepts from its queue, and those not done before.

    It ends when the queue is empty. With `wait` it never ends, and outlasts a broker that is away.
    """
    with local_errors():
        yield from queued_files(os.fspath(config), _flags(settings), wait)


def status() -> list[Summary]:
    """How each feed and worker of this user is doing."""
    with local_errors():
        return everything()


def _flags(settings: Mapping[str, Value]) -> list[tuple[str, str]]:
    return [
        (name, _text(name, each))
        for name, value in settings.items()
        for each in (value if isinstance(value, list | tuple) else [value])
    ]


def _text(name: str, value: Value) -> str:
    """As a config would write it."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}"
    if value and isinstance(value, int) and (setting := vocabulary.find(name)) and setting.parse is values.mode:
        raise ConfigError(f"{name}: {value} could be octal or decimal; write it as text, as in {name}='644'")
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
