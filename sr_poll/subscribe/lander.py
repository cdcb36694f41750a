"""Makes finished downloads last: sync, rename, record, sync the directory. Many files share each wait for the disk."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from sr_poll.config.model import Config
from sr_poll.disk import sync, sync_path
from sr_poll.errors import Error
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe import disk
from sr_poll.subscribe.fetcher import WrongContent
from sr_poll.subscribe.task import Task

log = logging.getLogger(__name__)


class Lander:
    def __init__(
        self,
        config: Config,
        database: Database,
        is_outdated: Callable[[Task], bool],
        done: Callable[[list[Task]], None],
    ) -> None:
        self._config, self._database, self._is_outdated, self._done = config, database, is_outdated, done
        self._receipts = Receipts(database)
        self._queue: SimpleQueue[Task] = SimpleQueue()
        self.take = self._queue.put
        threading.Thread(target=self._run, name="land", daemon=True).start()

    def _run(self) -> None:
        while True:
            tasks = [self._queue.get()]
            while not self._queue.empty():
                tasks.append(self._queue.get())
            try:
                self._land(tasks)
            except Exception as error:
                for task in tasks:
                    task.error = task.error or error
            for task in tasks:
                partial, task.partial = task.partial, None
                if partial and task.stored:
                    partial.close()
                elif partial:
                    partial.abandon(keep=task.fetched is None and not isinstance(task.error, OSError))
            self._done(tasks)

    def _land(self, tasks: Sequence[Task]) -> None:
        for step in (self._dress, self._sync):
            for task in _sound(tasks):
                with _failing(task):
                    step(task)
        if not any(_sound(tasks)):
            return
        # Within the transaction, no other instance can take a name between our look at its owner and our rename.
        with self._database.transaction():
            owners = self._receipts.owners(
                [path for task in _sound(tasks) if task.placement.fallback for path in filter(None, task.placement[1:])]
            )
            for task in _sound(tasks):
                with _failing(task):
                    self._rename(task, owners)
            for directory in {os.path.dirname(task.stored or "") for task in _sound(tasks)}:
                sync_path(directory)
            now = time.time()
            self._receipts.add([task.receipt(now) for task in _sound(tasks)], now + self._config.settings.history)

    def _dress(self, task: Task) -> None:
        settings, announcement, partial = self._config.settings, task.announcement, task.partial
        assert partial
        mode = settings.chmod or (settings.preserve_mode and (announcement.mode or 0) & 0o777)
        if mode:
            os.fchmod(partial.descriptor, mode)
        mtime = (task.fetched and task.fetched.mtime) or announcement.mtime
        if settings.preserve_time and mtime:
            mtime = announcement.mtime if announcement.mtime and abs(announcement.mtime - mtime) < 1 else mtime
            os.utime(partial.descriptor, (announcement.atime or mtime, mtime))
        partial.start_flush()

    def _sync(self, task: Task) -> None:
        assert task.partial
        sync(task.partial.descriptor)

    def _rename(self, task: Task, owners: dict[str, str]) -> None:
        (root, target, fallback), path = task.placement, task.remote_path
        assert task.partial
        # A download gets the latest content. Inline content may have been overtaken before we had the file's lock.
        if task.announcement.content is not None and self._is_outdated(task):
            raise WrongContent("a later version has landed")
        task.replaced = os.path.lexists(target)
        if fallback and owners.get(fallback) == path and os.path.lexists(fallback):
            target, task.replaced = fallback, True
        elif fallback and task.replaced and (owners.get(target, path) != path or os.path.isdir(target)):
            log.warning(
                "%s: %s came from %s, so %s is stored as %s; `mirror False` would overwrite",
                *(self._config.label, target, owners.get(target, "elsewhere"), path, fallback),
            )
            target, task.replaced = fallback, False
        if target is fallback:
            disk.make_parent(target, root, self._config.settings.chmod_dir)
        os.replace(task.partial.path, target)
        owners[target], task.stored = path, target
        task.end(201, "Downloaded")


def _sound(tasks: Sequence[Task]) -> Iterator[Task]:
    return (task for task in tasks if task.error is None)


@contextmanager
def _failing(task: Task) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError, Error) as error:
        task.error = error
