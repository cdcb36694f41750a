"""sr_post: announces the paths that it is given, and ends when the broker has them."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from sr_poll.config.model import Config
from sr_poll.model import Announcement
from sr_poll.post.checksums import SMALL, Checksums, Reading
from sr_poll.post.intake import BATCH, Intake, Read, Settled
from sr_poll.post.selection import ORIGIN, Refusal, Selection
from sr_poll.post.versions import DIRECTORY, Version, by_directory, file_tag, file_version, split
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.store.database import Database
from sr_poll.store.outbox import outboxes
from sr_poll.store.record import Record
from sr_poll.watch.fs_events import FsChange, FsEvent
from sr_poll.watch.stamps import look
from sr_poll.watch.watcher import FoundFile, Watcher

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 20


def read_ahead(config: Config) -> list[Reading]:
    """The large files among those named. Runs take turns with the state, and none should wait for another's reading."""
    checksums, readings = Checksums(config.settings, lambda: None), []
    for path in filter(os.path.isfile, config.settings.watch):
        with suppress(OSError):
            if (stamp := look(path)) and stamp.size > SMALL:
                readings.append(checksums.read(path, stamp))
    return readings


def run(config: Config, control: Control, _offer: Offer | None = None, read: Sequence[Reading] = ()) -> bool:
    paths, began = config.settings.watch, time.time()
    directories = set(filter(os.path.isdir, paths))
    with Context(config, control) as context:
        record, selection, woken = Record(context.database), Selection(config, directories), threading.Event()
        record.set_origin(ORIGIN, is_shared=False)
        record.forget(time.time() - config.settings.history)
        posts, problems = _Posts(config, context.database, selection, woken, read), list[str]()
        context.resources.enter_context(closing(posts.checksums))
        context.add_announcer()
        context.start()
        watcher = Watcher(selection, None, posts.settling, problems.append, posts.wants, posts.note_other)
        for path in paths:
            if path in directories:
                if not os.path.islink(path) and path != config.settings.post_base_dir:
                    posts.note_other(FsEvent(FsChange.TOUCHED, path, True))
            elif os.path.isfile(path) or os.path.islink(path):
                posts.note(path)
            else:
                problems.append(f"there is no file or directory {path}")
        watcher.rescan_if_due(time.time())
        while (watcher.scanning or not posts.is_idle) and not control.stopping.is_set():
            watcher.scan_some(BATCH * posts.has_room)
            if posts.take():
                context.wake_announcer()
            if not (watcher.scanning and posts.has_room) and not posts.is_idle:
                woken.wait((posts.settling.next_due() or time.time() + 1) - time.time())
                woken.clear()
        unfinished = [f"{path} is still being written, or has gone" for path in posts.owed - posts.unreadable.keys()]
        problems = [*filter(None, problems), *posts.unreadable.values(), *sorted(unfinished)]
        more = [f"and {len(problems) - PROBLEMS_SHOWN:,} more"] * (len(problems) > PROBLEMS_SHOWN)
        for problem in (*problems[:PROBLEMS_SHOWN], *more):
            log.error("%s: not announced: %s", config.label, problem)
        is_sent = context.finish()
        # No service stays to send them. Those of earlier runs do not count, as nobody need ever want them.
        if held := sum(outbox.held_since(began) for outbox in outboxes(config.state_file)):
            advice = "Run `setup` on their consumer; the next run of sr_post then sends them"
            log.error("%s: not announced: %d that no queue is bound to. %s", config.label, held, advice)
        return is_sent and not (problems or held)


class _Posts(Intake):
    """All is news, unless `suppress_duplicates` remembers it."""

    def __init__(
        self, config: Config, database: Database, selection: Selection, woken: threading.Event, read: Sequence[Reading]
    ) -> None:
        super().__init__(config, database, selection, False, woken.set)
        self._read = {(each.path, each.stamp): each.outcome for each in read}
        self._named = frozenset(config.settings.watch)
        self.owed: set[str] = set()

    def wants(self, found: FoundFile) -> bool:
        if is_wanted := super().wants(found):
            self.owed.add(found.path)
        return is_wanted

    def _is_on_record(self, path: str, tag: str) -> bool:
        return False

    def _refuse(self, path: str, refusal: Refusal, status: os.stat_result) -> None:
        self.owed.discard(path)
        if path in self._named:
            log.warning("%s: not taken: %s: %s", self._config.label, path, refusal)
        else:
            super()._refuse(path, refusal, status)

    def _without_reading(self, files: Sequence[Settled]) -> tuple[int, Sequence[Settled]]:
        repeats = self._repeats({path: file_tag(stamp) for path, stamp, _ in files})
        self.owed -= repeats
        read, unread = [], []
        for file in (file for file in files if file.path not in repeats):
            content = self._read.get((file.path, file.stamp))
            read.append(Read(*file, content)) if isinstance(content, tuple) else unread.append(file)
        return self._save((), read), unread

    def _save(self, others: Sequence[Version], files: Sequence[Read]) -> int:
        now, repeats = time.time(), self._repeats({path: known.tag for path, known in others})
        versions = [
            Version(path, known)
            for path, known in others
            if path not in repeats and self._selection.tells_of("directory" if known.tag == DIRECTORY else "link")
        ]
        if self._selection.tells_of("file"):
            versions += [
                file_version(path, self._as_ordered(address), stamp, content, self._settings, now)
                for path, stamp, address, content in files
            ]
        with self._database.transaction():
            for directory, known in by_directory(versions).items():
                Record(self._database).append(directory, known, now)
        self.owed.difference_update(file.path for file in files)
        return len(versions)

    def _repeats(self, tags: dict[str, str | None]) -> set[str]:
        if not (lifetime := self._settings.suppress_duplicates):
            return set()
        known, since = self._files.look_up(tags), time.time() - lifetime
        same = (path for path, old in known.items() if old.tag == tags[path] and old.arrived_at > since)
        return {path for path in same if not Record(self._database).stories(*split(path))[0].waiting}

    def _as_ordered(self, address: Announcement) -> Announcement:
        """With this run's headers and topic, as it may be left for a later run to send."""
        headers = {name: value for name, value in self._settings.header if value}
        return address._replace(headers=headers, topic=self._settings.post_topic, is_backlog=False)
