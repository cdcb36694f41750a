"""`expect`: is the feed late, and is a batch complete?"""

import logging
from typing import NamedTuple

from sr_poll.config import patterns
from sr_poll.config.model import Config, Expectation
from sr_poll.hooks import Hooks
from sr_poll.model import DAY, HOUR
from sr_poll.runtime.health import Health
from sr_poll.store.database import Database
from sr_poll.store.fact_names import missing_for
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record

log = logging.getLogger(__name__)

NAMES_SHOWN = 12
EARLIEST = 6 * HOUR  # a batch that is due soon after midnight may come the evening before


class Batch(NamedTuple):
    deadline: float
    opens: float  # a file of the same name that came before this belongs to an earlier batch
    names: list[str]


def batches(expectation: Expectation, now: float, watching_since: float) -> list[Batch]:
    """The one whose deadline passed last, unless that was before our first day, and the one that is open."""
    passed = (now - expectation.by) // DAY * DAY + expectation.by
    found = []
    for deadline in (passed, passed + DAY):
        opens = min(deadline - expectation.by, deadline - EARLIEST)
        if opens <= now and deadline >= watching_since // DAY * DAY:
            names = [patterns.expand(name, deadline) for name in expectation.names]
            found.append(Batch(deadline, 0 if names != list(expectation.names) else opens, names))
    return found


class Expectations:
    def __init__(self, config: Config, database: Database, health: Health, hooks: Hooks) -> None:
        self._config, self._health, self._hooks = config, health, hooks
        self._record, self._facts = Record(database), Facts(database)
        self._missing: dict[tuple[str, float], list[str]] = {}  # as of the last new file
        self._news = False
        wanted = {_topic(expectation) for expectation in config.expectations}
        for topic in health.topics():
            if topic.startswith("expect ") and topic not in wanted:
                health.fine(topic)

    def note_news(self, count: int) -> None:
        if count:
            self._news = True

    def check(self, now: float) -> None:
        if not self._config.expectations:
            return
        if self._news:
            self._facts.set("news_at", now)
            self._missing, self._news = {}, False
        since = self._facts.get("expecting_since") or now
        self._facts.set("expecting_since", since)
        for expectation in self._config.expectations:
            if expectation.every is not None:
                late = self._overdue(expectation, now - self._facts.get("news_at", since))
            else:
                late = "; ".join(
                    filter(
                        None, (self._incomplete(expectation, batch, now) for batch in batches(expectation, now, since))
                    )
                )
            if late:
                self._health.late(_topic(expectation), late)
            else:
                self._health.fine(_topic(expectation))

    def _overdue(self, expectation: Expectation, quiet_for: float) -> str:
        return f"no new file in time for `{_topic(expectation)}`" if quiet_for > (expectation.every or 0) else ""

    def _incomplete(self, expectation: Expectation, batch: Batch, now: float) -> str:
        key, done = (expectation.text, batch.deadline), f"complete {expectation.text}"
        if self._facts.get(done, 0) >= batch.deadline:
            return ""
        if key not in self._missing:
            here = self._record.arrived_since(batch.names, batch.opens)
            self._missing[key] = [name for name in batch.names if name not in here]
        missing = self._missing[key]
        if not missing:
            log.info("%s: batch complete: %s", self._config.label, expectation.text)
            told = {
                "expect": expectation.text,
                "names": batch.names,
                "deadline": batch.deadline,
                "late": now > batch.deadline,
            }
            self._hooks.notify("on_batch", batch=told)
            self._facts.set(done, batch.deadline)
        if not missing or now <= batch.deadline:
            return ""
        self._facts.set(missing_for(_topic(expectation)), missing)
        more = f" and {len(missing) - NAMES_SHOWN} more" if len(missing) > NAMES_SHOWN else ""
        return f"{len(missing)} missing for `{_topic(expectation)}`: {', '.join(missing[:NAMES_SHOWN])}{more}"


def _topic(expectation: Expectation) -> str:
    return f"expect {expectation.text.removeprefix('expect ')}"
