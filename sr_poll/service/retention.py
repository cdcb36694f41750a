"""`keep`: removing a subscriber's own files when their time is up. It stands above the programs that may need them."""

import errno
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from sr_poll.config import patterns
from sr_poll.config.model import Config
from sr_poll.errors import Error
from sr_poll.model import MINUTE, SECOND
from sr_poll.post.unannounced import Unannounced
from sr_poll.runtime.control import Control
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal
from sr_poll.store.outbox import Outbox, unannounced_since
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.subscribe.deliver import DOWNLOAD
from sr_poll.subscribe.download import directories
from sr_poll.subscribe.download.local_names import is_untouched
from sr_poll.subscribe.download.partial import open_partial
from sr_poll.subscribe.expect import awaiting_run
from sr_poll.subscribe.run import KEEP
from sr_poll.subscribe.unsent import Unsent
from sr_poll.system import places
from sr_poll.system.files import is_inside
from sr_poll.work.needs import StepNeeds

log = logging.getLogger(__name__)

EXPIRED = "as `keep` was over"
UNHEARD = "not announced, as no queue was bound to it before `keep` was over"
LONGEST_REST = 10 * MINUTE
CHANGED, NEEDED = "changed since they were stored", "are still needed"


class _Needs(NamedTuple):
    steps: StepNeeds
    watches: Unannounced
    consumers: Unsent

    def who(self, receipt: Receipt, before: float) -> str | None:
        """Those who hear of a file late from a watch, on other hosts too, get all of `keep` to come for it."""
        if self.steps.needs(receipt.target, receipt.source):
            return "a step"
        announced_at, watch = self.watches.announced_at(receipt.target)
        return watch if announced_at > before else self.consumers.needs(receipt.target, max(receipt.at, announced_at))


class Retention:
    def __init__(self, config: Config, control: Control) -> None:
        self._config, self._stopping, self._keep = config, control.stopping, config.settings.keep or math.inf
        self._roots = {os.path.normpath(patterns.fixed_part(rule.directory)) for rule in config.rules if rule.accept}
        self._spared: Counter[str] = Counter()

    def run(self) -> None:
        """Until the program stops."""
        while True:
            self.sweep()
            if self._stopping.wait(min(max(self._keep / 10, SECOND), LONGEST_REST)):
                return

    def sweep(self) -> bool:
        """False if something could not be removed, which is then a trouble."""
        label, problems = self._config.label, list[str]()
        try:
            with Database(self._config.state_file) as database:
                try:
                    self._remove_expired(database, problems)
                except (Error, OSError) as error:
                    problems.insert(0, f"`keep` cannot tell which files are still needed, and removes none: {error}")
                if problems:
                    text = problems[0] + f" (and {len(problems) - 1:,} more)" * bool(problems[1:])
                    log.error("%s: %s", label, text)
                    Journal(database).note_trouble(KEEP, "failing", text, time.time())
                elif any(trouble.topic == KEEP for trouble in Journal(database).troubles()):
                    Journal(database).end_trouble(KEEP)
        except Error as error:  # the worker tells of a state that cannot be used
            log.error("%s: %s", label, error)
            return False
        return not problems

    def _remove_expired(self, database: Database, problems: list[str]) -> None:
        receipts, spared, removed = Receipts(database), Counter[str](), list[str | None]()
        needs, before = None, time.time() - self._keep  # most sweeps have nothing to ask about
        with ExitStack() as opened:
            opened.callback(self._withdraw, removed)
            # A relay's followers have not even heard of what was stored since its outbox stuck.
            for page in receipts.stored_before(min(before, unannounced_since(self._config.state_file) - MINUTE)):
                needs = needs or self._needs(database, opened)
                jobs = Jobs(database).unfinished_on({each.version or "" for each in page})
                retried, gone = {job.version for job in jobs if job.step == DOWNLOAD}, []
                for receipt in page:
                    if self._stopping.is_set() or not os.path.lexists(path := receipt.target) or os.path.isdir(path):
                        continue
                    try:
                        if not is_untouched(path, receipt):
                            spared[CHANGED] += 1
                        elif who := "a retry" if receipt.version in retried else needs.who(receipt, before):
                            spared[f"{NEEDED} by {who}"] += 1
                        elif self._remove(receipt, receipts):
                            gone.append(receipt)
                    except OSError as error:
                        if error.errno != errno.ENOENT:
                            problems.append(f"`keep` cannot remove {path}: {error.strerror}")
                for directory in {os.path.dirname(each.target) for each in gone}:
                    self._remove_if_empty(directory, needs.steps.watched)
                _record(database, gone)
                removed += [each.version for each in gone]
        if removed:
            log.info("%s: removed %d files, %s", self._config.label, len(removed), EXPIRED)
        for reason, count in spared.items() - self._spared.items():
            log.warning("%s: %d files outstay `keep`, as they %s", self._config.label, count, reason)
        self._spared = spared

    def _needs(self, database: Database, opened: ExitStack) -> _Needs:
        lines = self._config.expectations if self._config.settings.work else ()
        steps = opened.enter_context(closing(StepNeeds(awaiting_run(database, lines, time.time()))))
        watches = opened.enter_context(closing(Unannounced(self._roots)))
        return _Needs(steps, watches, Unsent([self._config, *watches.configs]))

    def _withdraw(self, removed: Sequence[str | None]) -> None:
        """A route that nobody wants must not fill the disk, nor a queue that is bound later hear of what is gone."""
        if versions := set(filter(None, removed)):
            for path in (self._config.state_file, *places.broker_outboxes(self._config.state_file)):
                with Database(path) as database:
                    Outbox(database).withdraw_held(versions, UNHEARD, time.time())

    def _remove(self, receipt: Receipt, receipts: Receipts) -> bool:
        """Under the lock of a download, which might put a new version there between the look and the removal."""
        path = receipt.target
        with suppress(BlockingIOError):
            lock = open_partial(path, os.path.dirname(path), self._config.settings, receipts)
            try:
                if is_untouched(path, receipt):
                    os.unlink(path)
                    return True
            finally:
                lock.abandon(keep=True)
        return False

    def _remove_if_empty(self, directory: str, watched: set[str]) -> None:
        if root := max((root for root in self._roots - {"/"} if is_inside(directory, root)), key=len, default=None):
            inflight = self._config.settings.inflight
            if directory != root and inflight.endswith("/") and not os.path.isabs(inflight):
                directory = os.path.normpath(f"{directory}/{inflight}")
            directories.remove_empty(directory, root, watched)


def _record(database: Database, gone: Sequence[Receipt]) -> None:
    now = time.time()
    events = [
        Event(now, "removed", each.version, each.whole_url, to=each.target, text=EXPIRED)
        for each in gone
        if each.version
    ]
    if gone:
        with database.transaction():
            Receipts(database).amend(gone, f"removed, {EXPIRED}")
            History(database).add(events)
