"""What an operator tells a feed. It is stored first, so it holds whether or not the poller is running."""

import re
import signal
import time

from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.outbox import Outbox
from sr_poll.store.record import FileHistory, Record
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

FOR_EVER = 253_402_214_400.0  # the last day of the year 9999


def poll_now(name: str, feed: str) -> None:
    with Database(places.state_file("poll", name, feed)) as database:
        Facts(database).add("now", 1)
    _wake(name)


def pause(name: str, feed: str, seconds: float | None) -> float:
    """Returns until when. 0 seconds ends a pause."""
    until = FOR_EVER if seconds is None else min(FOR_EVER, time.time() + seconds) if seconds else 0
    with Database(places.state_file("poll", name, feed)) as database:
        Facts(database).set("paused_until", until)
    _wake(name)
    return until


def replay(name: str, feed: str, origin: str, since: float, until: float, pattern: re.Pattern[str] | None) -> int:
    """Queue again the files that were announced, or passed over by `baseline`, in that time and are still listed."""

    def is_wanted(story: FileHistory) -> bool:
        when = story.known.arrived_at if story.note else story.left_at
        gone = story.gone_at is not None and not story.known.details
        if story.waiting or gone or when is None or not since <= when <= until:
            return False
        url = f"{origin * story.directory.startswith('/')}{story.directory}/{story.known.name}"
        return not pattern or bool(pattern.match(url) or pattern.match(story.known.name))

    count = 0
    with Database(places.state_file("poll", name, feed)) as database:
        for page in Record(database).pages(5000):
            if files := [(story.directory, story.known.name) for story in page if is_wanted(story)]:
                Outbox(database).replay(files)
                count += len(files)
    _wake(name)
    return count


def _wake(name: str) -> None:
    Pidfile(places.state_dir("poll", name)).signal(signal.SIGUSR1)
