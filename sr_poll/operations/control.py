"""What an operator tells a feed. It is stored first, so it holds whether or not the program is running."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sr_poll.config.regex import Regex
from sr_poll.errors import Error
from sr_poll.model import MISSING
from sr_poll.operations.status import StateOwner, reading
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import KEPT
from sr_poll.store.outbox import Outbox
from sr_poll.store.record import WRITTEN_OFF, FileHistory, Origin, Record
from sr_poll.store.removals import Removals
from sr_poll.system import places
from sr_poll.system.pidfile import AlreadyRunning, Pidfile
from sr_poll.system.wakeup import wake

FOR_EVER = 253_402_214_400.0  # the last day of the year 9999


@contextmanager
def changing(feed: StateOwner) -> Iterator[Database]:
    """Its state. The program, if it runs, looks at it afterwards."""
    with Database(places.state_file(feed.program, feed.name, feed.feed)) as database:
        yield database
    wake(places.state_dir(feed.program, feed.name), feed=feed.feed)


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


def held_deletions(feed: StateOwner) -> list[str]:
    with reading(feed) as database:
        return [f"{directory}/{name}" for directory, name in Removals(database).held()]


def confirm_deletions(feed: StateOwner) -> str:
    with changing(feed) as database, database.transaction():
        facts = Facts(database)
        if not (count := Removals(database).confirm()):
            return "no deletions are held"
        if facts.get(Fact.PAUSED_UNTIL, 0) <= time.time():
            facts.add(Fact.PASSES_ASKED, 1)
    return f"{count:,} deletions confirmed; each is announced if the next pass still lacks its file"


def dismiss_deletions(feed: StateOwner) -> str:
    with changing(feed) as database:
        count = Removals(database).dismiss(time.time())
    return f"{count:,} deletions dismissed; subscribers keep those files" if count else "no deletions are held"


def replay(
    feed: StateOwner, origin: str, since: float | None, until: float, pattern: Regex | None, missing: bool
) -> int:
    """Queue again the files that were announced, or passed over by `baseline`, in that time and are still listed.

    With `missing`, our subscribers skip those that they have delivered. With no `since`, it is all that they
    may still remember, and none that was passed over.
    """
    start = time.time() - KEPT if since is None else since

    def is_wanted(file: FileHistory) -> bool:
        when = file.known.arrived_at if file.note else file.left_at
        gone = file.gone_at is not None and file.is_listed
        if file.known.removal:
            gone = file.known.removal == WRITTEN_OFF or not file.was_announced
        if file.waiting or gone or when is None or not start <= when <= until:
            return False
        if since is None and not file.was_announced:
            return False
        url = Origin(origin).url(f"{file.directory}/{file.known.name}")
        return not pattern or bool(pattern.match(url) or pattern.match(file.known.name))

    count, kind = 0, MISSING if missing else os.urandom(4).hex()
    with changing(feed) as database:
        for page in Record(database).pages(5000):
            if files := [(file.directory, file.known.name) for file in page if is_wanted(file)]:
                Outbox(database).replay(files, kind)
                count += len(files)
    return count
