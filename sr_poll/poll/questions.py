"""Asks the server about single files of a listing, and weighs its answers."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from sr_poll.errors import Missing, RemoteError, stops_everything
from sr_poll.model import DAY, Entry
from sr_poll.poll import answers, change
from sr_poll.poll.change import Change
from sr_poll.poll.reader import Look, Reader
from sr_poll.poll.suspects import Suspects
from sr_poll.store.record import Known


class Worth(Enum):
    """Of the server's answer about a file, beside the listing."""

    NOT_ASKED = "not asked"
    REFUSED = "refused"
    AGREES = "agrees"
    AT_ODDS = "at odds"
    STALE = "about the version before"


class Reply(NamedTuple):
    worth: Worth
    answer: Entry | None = None
    trouble: str | None = None  # why there is no answer, unless that is because the file has gone

    @property
    def agreed(self) -> Entry | None:
        return self.answer if self.worth is Worth.AGREES else None

    @property
    def is_doubted(self) -> bool:
        return self.worth in (Worth.AT_ODDS, Worth.STALE)


NOT_ASKED = Reply(Worth.NOT_ASKED)

Subject = tuple[Entry, Known | None]  # a listed file, and its record


class Questions:
    """For one look at one directory, in which no file is asked about twice."""

    def __init__(
        self, reader: Reader, suspects: Suspects, look: Look, now: float, sleep: float, all_moved: bool
    ) -> None:
        """`all_moved`: there are several files, and none is listed as it was."""
        self._reader, self._suspects, self._look = reader, suspects, look
        self._now, self._sleep, self._all_moved = now, sleep, all_moved
        self.replies: dict[str, Reply] = {}

    def reply(self, name: str) -> Reply:
        return self.replies.get(name, NOT_ASKED)

    def ask(self, subjects: Iterable[Subject]) -> None:
        """The listing stands where the server gives no answer."""
        fresh = {entry.name: (entry, known) for entry, known in subjects if entry.name not in self.replies}
        futures = [
            (entry, known, future)
            for entry, known in fresh.values()
            if (future := self._reader.ask_about(self._look.visit.path, entry))
        ]
        try:
            for entry, known, future in futures:
                try:
                    self.replies[entry.name] = self._weigh(entry, known, future.result())
                except RemoteError as error:
                    if stops_everything(error):
                        raise
                    self.replies[entry.name] = Reply(
                        Worth.REFUSED, trouble=None if isinstance(error, Missing) else str(error)
                    )
        finally:
            for *_, future in futures:
                future.cancel()

    def _weigh(self, entry: Entry, known: Known | None, answer: Entry) -> Reply:
        if answer.kind == "dir" or answers.is_a_notice(entry, answer):
            return Reply(Worth.AT_ODDS, trouble=None if answer.kind == "dir" else "a web page came in its place")
        if known and self._reader.address.on_the_web and self._is_stale(entry, known, answer):
            return Reply(Worth.STALE, answer)
        if not answers.agrees(entry, answer):
            return Reply(Worth.AT_ODDS, answer)
        self._suspects.learn(entry, answer)
        return Reply(Worth.AGREES, answer)

    def _is_stale(self, entry: Entry, known: Known, answer: Entry) -> bool:
        """Whether the listing has moved on from the record and the answer has not, as when it comes from a cache."""
        moved = change.compare(known, entry)
        if moved is Change.NONE or not change.only_shown_otherwise(known, answer):
            return False
        if moved is Change.SURE or DAY in (known.precision, entry.precision):
            return moved is Change.SURE or not answers.agrees(entry, answer)
        # A change of time zone looks the same as a cache in front of an hourly product, but it moves every file.
        if known.shift != change.zone_shift(entry, answer) == self._suspects.seen_shift:
            return False
        return not self._all_moved or change.looks_live(entry, self._now + known.shift, self._sleep)
