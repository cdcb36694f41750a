"""`expect`: is the feed late, and is a batch complete?"""

import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sr_poll import backoff
from sr_poll.config import patterns
from sr_poll.config.model import Expectation
from sr_poll.errors import Error
from sr_poll.model import DAY, HOUR
from sr_poll.runtime.context import Context
from sr_poll.store.database import Database
from sr_poll.store.expected import LISTED, Files, Match, matches
from sr_poll.store.fact_names import missing_for
from sr_poll.store.facts import Facts
from sr_poll.store.journal import Journal

log = logging.getLogger(__name__)

NAMES_SHOWN = 12
EARLIEST = 6 * HOUR  # a batch that is due soon after midnight may come the evening before
TOPIC = "expect "  # and the rest of its line
SINCE = "expecting_since"  # a fact
ON_BATCH = "on_batch"  # the topic, and the fact with the batches that the plugins are yet to be told of


class Past(NamedTuple):
    """What is remembered of one line's batches."""

    complete: dict[float, float]  # when the last file came, for each recent deadline
    lead: float = 0  # how long before its deadline the last punctual batch began


class Batch(NamedTuple):
    """A name without a date is the same every day, so it counts only if it came between `opens` and `closes`."""

    deadline: float
    opens: float
    closes: float


def batch_due(expectation: Expectation, deadline: float, past: Past, first_day: float) -> Batch:
    """What comes after a missed deadline is that batch's, until it is nearer to the usual time of the next."""

    def earliest(due: float) -> float:
        return due - max(expectation.by, EARLIEST)

    def halfway_to(due: float) -> float:
        return max(earliest(due), due - (DAY + past.lead) / 2)

    before = deadline - DAY
    taken_until = past.complete.get(before, math.inf) if before >= first_day else 0
    opens = max(earliest(deadline), min(math.nextafter(taken_until, math.inf), halfway_to(deadline)))
    return Batch(deadline, opens, halfway_to(deadline + DAY))


def deadlines(expectation: Expectation, now: float, look_back: int) -> list[float]:
    """Of the batches that can still be completed. The last two are the one that has passed and the next."""
    passed = (now - expectation.by) // DAY * DAY + expectation.by
    return [passed + after for after in range(-look_back, 2 * DAY, DAY)]


def past_of(facts: Facts, expectation: Expectation) -> Past:
    if stored := facts.get(f"batches {expectation.text}"):
        return Past(dict(stored[0]), stored[1])
    latest = facts.get(f"complete {expectation.text}")  # all that format 1 has
    return Past({latest - DAY: 0, latest: 0} if latest else {})


def look_for(database: Database, files: Files, expectation: Expectation, batch: Batch) -> tuple[list[str], list[Match]]:
    """The names that are missing, and the files that have come, in the order of the line."""
    names = {patterns.expand(name, batch.deadline): patterns.is_dated(name) for name in expectation.names}
    dated, undated = ([name for name in names if names[name] is kind] for kind in (True, False))
    found = [match for match in matches(database, files, undated, batch.opens) if match.arrived_at < batch.closes]
    found += matches(database, files, dated, -math.inf)
    here, place = {match.wanted for match in found}, {name: index for index, name in enumerate(names)}
    return [name for name in names if name not in here], sorted(found, key=lambda it: (place[it.wanted], it.name))


def awaits_an_earlier_day(facts: Facts, expectation: Expectation, now: float) -> bool:
    """Whether a batch of a day that has ended is yet to be completed: by its next deadline, or after its last."""
    if expectation.every is not None:
        return False
    first_day, complete = facts.get(SINCE, now) // DAY * DAY, past_of(facts, expectation).complete
    offset = min((offset for name in expectation.names for offset in patterns.offsets(name)), default=0)
    awaited = (each for each in deadlines(expectation, now, 0) if each >= first_day and each not in complete)
    return any(deadline + offset < now // DAY * DAY for deadline in awaited)


class Owed:
    """The complete batches that someone is yet to be told of. `topic` names that fact, and the trouble."""

    def __init__(self, context: Context, topic: str, tell: Callable[[dict[str, Any]], None]) -> None:
        self._facts, self._health, self._topic, self._tell = Facts(context.database), context.health, topic, tell
        self._failures, self._tell_at = 0, 0.0

    def add(self, batch: Mapping[str, Any]) -> None:
        self._facts.set(self._topic, [*self._facts.get(self._topic, []), batch])

    def tell(self) -> bool:
        """Whether all are told. One that keeps failing holds up no later batch."""
        if time.monotonic() < self._tell_at:
            return not self._failures
        owed, problem = self._facts.get(self._topic, []), None
        for batch in list(owed):
            try:
                self._tell(batch)
            except Error as error:
                problem = problem or f"{error}; `{batch['expect']}` is kept for another try"
            else:
                owed.remove(batch)
                self._facts.set(self._topic, owed)
        self._failures = self._failures + 1 if problem else 0
        self._tell_at = time.monotonic() + backoff.FILE.delay(self._failures) if problem else 0
        self._health.tell(self._topic, problem)
        return not problem


class Expectations:
    """A poll's, of the files that it has listed."""

    files = LISTED
    look_back = 0  # how long after the next deadline a batch can still be completed

    def __init__(self, context: Context) -> None:
        self._context, self._config, self._health = context, context.config, context.health
        self._database, self._facts = context.database, Facts(context.database)
        self._found: dict[tuple[str, Batch], tuple[list[str], list[Match]]] = {}  # as of the last new file
        self._news = False
        self._plugins = Owed(context, ON_BATCH, lambda batch: context.tell_plugins(ON_BATCH, batch=batch))
        self._end_troubles(but={_topic(expectation) for expectation in self._config.expectations})

    def note_news(self, count: int) -> None:
        if count:
            self._news = True

    def stand_by(self) -> None:
        """Another node watches the source, so lateness is for it to tell, and a quiet time starts anew."""
        self._end_troubles(but=set())
        self._news = True

    def skip(self, seconds: float) -> None:
        """The clock has jumped, or the machine has slept. Nobody was looking, so the source was not quiet that long."""
        if self._config.expectations and (quiet_since := self._quiet_since()):
            self._facts.set("news_at", quiet_since + seconds)

    def check(self, now: float) -> bool:
        """False while an on_batch plugin fails."""
        if self._config.expectations:
            self._facts.set(SINCE, self._facts.get(SINCE) or now)
            if self._news or self._quiet_since() > now:
                self._facts.set("news_at", now)
                self._found, self._news = {}, False
        troubles = {_topic(each): self._lateness(each, now) for each in self._config.expectations}
        # Whatever is wrong is noted before anything ends, or it would seem to have recovered in between.
        for topic, (text, since) in troubles.items():
            if text:
                self._health.late(topic, text, since)
        all_told = self._tell()
        for topic, (text, _) in troubles.items():
            if not text:
                self._health.fine(topic)
        return all_told

    def _owe(self, _expectation: Expectation, batch: dict[str, Any], _found: list[Match]) -> None:
        if self._context.hooks.has(ON_BATCH):
            self._plugins.add(batch)

    def _tell(self) -> bool:
        return self._plugins.tell()

    def _first_day(self, _expectation: Expectation) -> float:
        """Nothing was due before it."""
        return float(self._facts.get(SINCE) // DAY * DAY)

    def _end_troubles(self, but: set[str]) -> None:
        for topic in self._health.topics():
            if topic.startswith(TOPIC) and topic not in but:
                self._health.fine(topic)

    def _quiet_since(self) -> float:
        return float(self._facts.get("news_at") or self._facts.get(SINCE, 0))

    def _lateness(self, expectation: Expectation, now: float) -> tuple[str, float]:
        """In words, if it is late, and since when."""
        topic = _topic(expectation)
        if expectation.every is not None:
            if now <= (deadline := self._quiet_since() + expectation.every):
                return "", 0
            if topic not in self._health.topics():
                self._note_missed(expectation, deadline)
            return f"no new file in time for `{topic}`", deadline
        *_, passed, _ = due = deadlines(expectation, now, self.look_back)
        *_, missing, _ = (self._missing(expectation, deadline, now) for deadline in due)
        is_replaced = passed + DAY in past_of(self._facts, expectation).complete and not _is_dated(expectation)
        if not missing or is_replaced:
            return "", 0
        self._note_missed(expectation, passed)
        self._facts.set(missing_for(topic), missing)
        more = f" and {len(missing) - NAMES_SHOWN} more (see `status --json`)" if missing[NAMES_SHOWN:] else ""
        return f"{len(missing)} missing for `{topic}`: {', '.join(missing[:NAMES_SHOWN])}{more}", passed

    def _missing(self, expectation: Expectation, deadline: float, now: float) -> list[str]:
        """If none is, the batch is completed."""
        past, first_day = past_of(self._facts, expectation), self._first_day(expectation)
        if deadline in past.complete or deadline < first_day:
            return []
        batch = batch_due(expectation, deadline, past, first_day)
        if now < batch.opens and not _is_dated(expectation):
            return []
        if (key := (expectation.text, batch)) not in self._found:
            self._found[key] = look_for(self._database, self.files, expectation, batch)
        missing, found = self._found[key]
        if not missing:
            self._complete(expectation, deadline, past, found)
        return missing

    def _complete(self, expectation: Expectation, deadline: float, past: Past, found: list[Match]) -> None:
        """The plugins' call is owed from the same commit on, so neither a crash nor their failure loses it."""
        log.info("%s: batch complete: %s", self._config.label, expectation.text)
        first, last = min(match.arrived_at for match in found), max(match.arrived_at for match in found)
        names, late = list(dict.fromkeys(match.name for match in found)), max(match.at for match in found) > deadline
        recent = [(due, at) for due, at in past.complete.items() if abs(due - deadline) <= 2 * DAY + self.look_back]
        lead = past.lead if late else min(DAY, deadline - first)
        with self._database.transaction():
            self._facts.set(f"batches {expectation.text}", [[*recent, (deadline, last)], lead])
            if late:
                self._note_missed(expectation, deadline)
            told = {"expect": expectation.text, "names": names, "deadline": deadline, "late": late}
            self._owe(expectation, told, found)

    def _note_missed(self, expectation: Expectation, deadline: float) -> None:
        if self._facts.get(name := f"missed {expectation.text}") != deadline:
            with self._database.transaction():
                self._facts.set(name, deadline)
                Journal(self._database).note_missed(deadline)


def _is_dated(expectation: Expectation) -> bool:
    return all(map(patterns.is_dated, expectation.names))


def _topic(expectation: Expectation) -> str:
    return TOPIC + expectation.text.removeprefix(TOPIC)
