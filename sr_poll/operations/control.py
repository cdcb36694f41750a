"""What an operator tells a feed. It is stored first, so it holds whether or not the program is running."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sr_poll.errors import Error
from sr_poll.operations.status import StateOwner
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.outbox import Outbox
from sr_poll.store.record import FileHistory, Record
from sr_poll.system import places
from sr_poll.system.pidfile import AlreadyRunning, Pidfile
from sr_poll.system.wakeup import wake

FOR_EVER = 253_402_214_400.0  # the last day of the year 9999


@contextmanager
def changing(feed: StateOwner) -> Iterator[Database]:
    """Its state. The program, if it runs, looks at it afterwards."""
    with Database(places.state_file(feed.program, feed.name, feed.feed)) as database:
        yield database
    wake(places.state_dir(feed.program, feed.name))


def pidfile(feed: StateOwner) -> Pidfile:
    return Pidfile(places.state_dir(feed.program, feed.name))


@contextmanager
def while_stopped(state_dir: Path) -> Iterator[None]:
    """Keeps the program from starting meanwhile."""
    try:
        lock = Pidfile(state_dir).claim()
    except AlreadyRunning as error:
        raise Error(f"{error}; stop it first") from None
    try:
        yield
    finally:
        os.close(lock)


def ask_to_stop(feed: StateOwner) -> bool:
    """Does not wait. False if it was not running."""
    return pidfile(feed).signal(signal.SIGTERM)


def poll_now(feed: StateOwner) -> None:
    with changing(feed) as database:
        Facts(database).add(Fact.PASSES_ASKED, 1)


def pause(feed: StateOwner, seconds: float | None) -> float:
    """Returns until when. 0 seconds ends a pause."""
    until = FOR_EVER if seconds is None else min(FOR_EVER, time.time() + seconds) if seconds else 0
    with changing(feed) as database:
        Facts(database).set(Fact.PAUSED_UNTIL, until)
    return until


def resume(feed: StateOwner) -> None:
    pause(feed, 0)


def replay(feed: StateOwner, origin: str, since: float, until: float, pattern: re.Pattern[str] | None) -> int:
    """Queue again the files that were announced, or passed over by `baseline`, in that time and are still listed."""

    def is_wanted(file: FileHistory) -> bool:
        when = file.known.arrived_at if file.note else file.left_at
        gone = file.gone_at is not None and not file.known.details
        if file.waiting or gone or when is None or not since <= when <= until:
            return False
        url = f"{origin * file.directory.startswith('/')}{file.directory}/{file.known.name}"
        return not pattern or bool(pattern.match(url) or pattern.match(file.known.name))

    count = 0
    with changing(feed) as database:
        for page in Record(database).pages(5000):
            if files := [(file.directory, file.known.name) for file in page if is_wanted(file)]:
                Outbox(database).replay(files)
                count += len(files)
    return count
