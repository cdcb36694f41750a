"""One file's story through every poller, subscriber and worker."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sr_poll.config.places import PROGRAMS
from sr_poll.errors import StateError
from sr_poll.status.board import reading
from sr_poll.status.story import Answer, on_record, path_in
from sr_poll.status.summary import Summary
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts

MOST_NAMES = 10
ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U000[1-9a-f][0-9a-f]{4})")


class Trail(NamedTuple):
    name: str
    stops: list[tuple[Summary, Answer]]  # pollers, then subscribers, then workers

    @property
    def events(self) -> list[tuple[float, Summary, str, str]]:
        """When, where, to which path and what, oldest first."""
        # A subscriber knows the time of the announcement too, which only repeats what its poller says.
        polled_here = any(feed.program == "poll" for feed, _ in self.stops)
        events = [
            (at, feed, answer.file, text)
            for feed, answer in self.stops
            for at, text in answer.events
            if not (polled_here and feed.program == "subscribe" and text == "announced")
        ]
        return sorted(events, key=lambda event: event[0])


class Search:
    def __init__(self, feeds: Iterable[Summary], query: str) -> None:
        """By whole name, path or URL; failing that, by the start of a name."""
        self._feeds = sorted(feeds, key=lambda feed: PROGRAMS.index(feed.program))
        self.problems: set[str] = set()
        spellings = {
            path for path in map(path_in, (query, query.strip(), _unescaped(query))) if posixpath.basename(path)
        }
        self.trails = self._follow(sorted(spellings))
        similar = [] if self.trails else self._names_starting(spellings)
        self.trails += self._follow(similar[:MOST_NAMES])
        self.more = len(similar) > MOST_NAMES

    def _follow(self, paths: Sequence[str]) -> list[Trail]:
        trails = {path: Trail(posixpath.basename(path), []) for path in paths}
        # A worker knows a file by the name that it was stored under, in a directory of its own.
        stored_as = {path: {trail.name} for path, trail in trails.items()}

        def look(feed: Summary, database: Database) -> None:
            for path, trail in trails.items():
                for wanted in sorted(stored_as[path]) if feed.program == "work" else [path]:
                    trail.stops.extend((feed, answer) for answer in on_record(feed.program, database, wanted))
                receipts = Receipts(database).named(trail.name)
                stored_as[path].update(posixpath.basename(receipt.target) for receipt in receipts)

        if paths:
            self._in_each_state(look)
        return [trail for trail in trails.values() if trail.stops]

    def _names_starting(self, starts: set[str]) -> list[str]:
        names: set[str] = set()

        def look(feed: Summary, database: Database) -> None:
            for start in starts:
                answers = on_record(feed.program, database, start, prefix=True)
                names.update(posixpath.basename(answer.file) for answer in answers)

        if starts:
            self._in_each_state(look)
        return sorted(names)

    def _in_each_state(self, look: Callable[[Summary, Database], None]) -> None:
        for feed in self._feeds:
            try:
                with reading(feed) as database:
                    look(feed, database)
            except StateError as error:
                self.problems.add(str(error))


def _unescaped(shown: str) -> str:
    """Undo `printable`, so that a name can be searched for as the page shows it."""

    def character(escape: re.Match[str]) -> str:
        char = escape[0].encode().decode("unicode_escape")
        return chr(0xDC00 + ord(char)) if "\x80" <= char <= "\xff" else char

    return ESCAPE.sub(character, shown)
