"""A pass made by a `do_poll` plugin. What it posts goes through the same record and outbox as a listing."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import groupby
from operator import itemgetter

from sr_poll.config.model import Config
from sr_poll.errors import PluginError
from sr_poll.hooks import Hooks
from sr_poll.model import DAY, Announcement
from sr_poll.poll.clock import Clock
from sr_poll.poll.result import PassResult
from sr_poll.poll.whole_listing import WholeListing
from sr_poll.runtime.relay import as_known, directory_of
from sr_poll.store.database import Database
from sr_poll.store.record import Known, Record
from sr_poll.wire import load_announcement

GROUP = 500


class Posts:
    def __init__(
        self,
        config: Config,
        database: Database,
        hooks: Hooks,
        clock: Clock,
        save: Callable[[str, list[Known]], None],
        listing: WholeListing,
    ) -> None:
        """`save` takes the new versions in one directory."""
        self._config, self._database, self._hooks, self._clock, self._save = config, database, hooks, clock, save
        self._record, self._listing = Record(database), listing

    def make_pass(self, stopping: Callable[[], bool], dry: bool = False) -> PassResult:
        result, now = PassResult(), self._clock.now()
        news: list[tuple[str, Known]] = []  # in the order in which they were posted
        latest: dict[tuple[str, str], Known] = {}
        seen: dict[str, set[str]] = {}

        def post(announcement: Announcement) -> bool:
            posted_at = self._clock.now()  # which tells its version from an earlier one in this pass
            directory, version = directory_of(announcement), as_known(announcement, posted_at)
            name = version.name
            seen.setdefault(directory, set()).add(name)
            result.files += 1
            old = latest.get((directory, name)) or self._record.look_up(directory, [name]).get(name)
            if old and _is_the_same(old, version):
                return False
            latest[directory, name] = as_known(announcement._replace(changed=True), posted_at) if old else version
            news.append((directory, latest[directory, name]))
            result.new += 1
            if result.new % GROUP == 0:
                flush()
            return True

        def flush() -> None:
            if not news:
                return
            with self._database.transaction() if not dry else nullcontext():
                for directory, files in groupby(news, itemgetter(0)):
                    self._save(directory, [file for _, file in files])
            news.clear()
            latest.clear()

        def keep_waiting() -> bool:
            flush()  # what a slow plugin has posted need not wait for the rest
            return not stopping()

        try:
            result.complete = self._hooks.poll(post, keep_waiting, self._listing.for_pass(result))
        except PluginError as error:
            result.problems.append(str(error))
        flush()
        if not dry:
            with self._database.transaction():
                # A plugin need not post everything every time, so its silence proves nothing: posts only expire.
                for directory, names in seen.items():
                    self._record.renew(
                        directory, names, now, unless_since=now - min(DAY, self._config.settings.history / 4)
                    )
                if result.complete and not result.problems:
                    self._record.forget(now - 1.25 * self._config.settings.history)
        return result

    def next_look(self) -> float | None:
        return None

    def look_again(self) -> PassResult:
        return PassResult()


def _is_the_same(old: Known, new: Known) -> bool:
    has_same_facts = (old.size, old.mtime, old.tag) == (new.size, new.mtime, new.tag)
    if old.details == new.details or not (old.details and new.details):
        return has_same_facts
    before, now = load_announcement(old.details), load_announcement(new.details)
    if key := now.duplicate_by.get("key"):  # a callback's own word for the version
        return key == before.duplicate_by.get("key")
    if not has_same_facts:
        return False
    if now.published not in (None, before.published):  # it is given only to what is news each time
        return False
    return (before.operation, before.other_path) == (now.operation, now.other_path)
