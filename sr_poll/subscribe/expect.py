"""`expect` in a subscriber: it is late by what it has stored, and hands each whole run to sr_work."""

import logging
import posixpath
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sr_poll.config import patterns
from sr_poll.config.model import Expectation
from sr_poll.identity import hashed
from sr_poll.model import DAY, MINUTE
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Offer, Run
from sr_poll.runtime.expect import Expectations, Owed, batch_due, deadlines, look_for, past_of
from sr_poll.store.database import Database
from sr_poll.store.expected import STORED, Match
from sr_poll.store.fact_names import STANDBY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.receipts import DOWNLOADED, LINKED, MOVED, Receipt, Receipts
from sr_poll.store.stored import Stored
from sr_poll.subscribe.task import State, Task

log = logging.getLogger(__name__)

FIRST_DAYS = "first days"  # a fact: the day on which each line was first read
WORK = "runs for work"  # the topic, and the fact with the runs that sr_work is yet to be given
LOOK_EVERY, TIDY_EVERY = 1.0, 5 * MINUTE
LOOK_BACK = 7 * DAY  # a run that a stop or an outage has held up for so long still gets its job


def note_stored(database: Database, tasks: Sequence[Task], now: float) -> None:
    """In the transaction that commits them."""
    stored, receipts = Stored(database), Receipts(database)
    for task in tasks:
        file = task.announcement
        if file.operation == "remove":
            stored.remove(posixpath.basename(task.remote_path), task.source)
        elif receipt := _receipt(task, receipts, now):
            written = receipt.mtime if file.is_backlog or file.replay else None  # as it is announced long after
            stored.add([(receipt._replace(at=now), min(now, file.published or now, written or now))])


def _receipt(task: Task, receipts: Receipts, now: float) -> Receipt | None:
    """None unless its file is here, and the plugins have let it through."""
    file = task.announcement
    if task.state is State.PASSED_ON and file.operation == "file":  # `notify_only`
        return task.receipt(file.url, task.outcome, now, file.size)
    if task.outcome in (DOWNLOADED, MOVED, LINKED) and task.result.path:
        return receipts.at(task.result.path)
    if task.state is State.SKIPPED and task.has_digest and not task.is_a_repeat:  # today's is the same as the last
        here = receipts.at(task.placement.target)
        if here and (here.source, here.checksum) == (task.source, ",".join(file.checksum or ())):
            return here._replace(mtime=file.mtime, version=task.version) if here.holds_a_file else None
    return None


def awaiting_run(database: Database, expectations: Sequence[Expectation], now: float) -> dict[str, set[str]]:
    """By the text of each line, the sources stored for runs that sr_work has not been given and may yet be."""
    facts, files = Facts(database), defaultdict[str, set[str]](set)
    for line in (each for each in expectations if each.every is None):
        past, first_day = past_of(facts, line), facts.get(FIRST_DAYS, {}).get(line.text, now // DAY * DAY)
        for deadline in deadlines(line, now, LOOK_BACK):
            if deadline >= first_day and deadline not in past.complete:
                _, found = look_for(database, STORED, line, batch_due(line, deadline, past, first_day))
                files[line.text].update(match.source for match in found)
    for owed in facts.get(WORK, []):  # last, as a run moves here when it is whole
        files[owed["expect"]].update(owed["files"])
    return files


class StoredExpectations(Expectations):
    """Only the first instance has one. It sees what all have stored."""

    files, look_back = STORED, LOOK_BACK

    def __init__(self, context: Context, offer: Offer | None) -> None:
        super().__init__(context)
        self._offer = None if context.config.settings.notify_only else offer
        self._work, self._stored = Owed(context, WORK, self._hand_over), Stored(context.database)
        self._look_at = self._tidy_at = 0.0

    def tick(self) -> None:
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_EVERY
            self.check(time.time())

    def check(self, now: float) -> bool:
        if time.monotonic() >= self._tidy_at:
            self._tidy(now)
            self._tidy_at = time.monotonic() + TIDY_EVERY
        if self._config.expectations and (latest := self._stored.latest()) > self._facts.get("last stored", 0):
            self.note_news(1)
            self._facts.set("last stored", latest)
        if self._facts.get(Fact.ROLE) == STANDBY:
            self.stand_by()
            return self._tell()
        return super().check(now)

    def _tidy(self, now: float) -> None:
        """What was stored before a line was written counts too, for the runs from that day on."""
        known = self._facts.get(FIRST_DAYS, {})
        days = {each.text: known.get(each.text, now // DAY * DAY) for each in self._config.expectations}
        with self._database.transaction():
            self._stored.forget(now - LOOK_BACK - 2 * DAY)
            if days and not known:
                self._stored.add_from_receipts(now - 2 * DAY)
            if days != known:
                self._facts.set(FIRST_DAYS, days)

    def _first_day(self, expectation: Expectation) -> float:
        return float(self._facts.get(FIRST_DAYS)[expectation.text])

    def _owe(self, expectation: Expectation, batch: dict[str, Any], found: list[Match]) -> None:
        # Of a file that was stored twice, the later counts.
        targets = {match.source: match.target for match in sorted(found, key=lambda match: match.at)}
        files = {match.source: targets[match.source] for match in found}
        offsets = [offset for name in expectation.names for offset in patterns.offsets(name)]
        date = time.strftime("%Y%m%d", time.gmtime(batch["deadline"] + (offsets[0] if offsets else 0)))
        super()._owe(expectation, batch | {"files": list(dict.fromkeys(files.values())), "date": date}, found)
        if self._offer:
            # Not by the line's text, so that moving its deadline does not run today's again.
            names = sorted(patterns.expand(name, batch["deadline"]) for name in expectation.names)
            key = hashed(ascii((self._config.program, self._config.name, date, names)).encode())
            self._work.add({"expect": expectation.text, "key": key, "date": date, "files": files})

    def _tell(self) -> bool:
        return self._work.tell() & super()._tell()

    def _hand_over(self, owed: dict[str, Any]) -> None:
        if not self._offer:
            return log.warning("%s: the run of %s goes nowhere, as `work` is gone", self._config.label, owed["date"])
        run = Run(owed["key"], owed["expect"], owed["date"], list(owed["files"]))
        return self._offer(list(owed["files"].values()), run)
