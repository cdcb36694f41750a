"""Makes finished downloads last: sync, rename, record, sync the directory. Many files share each wait for the disk."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue

from sr_poll.config.model import Config
from sr_poll.errors import Error
from sr_poll.store.database import Database
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.download.verify import WrongContent
from sr_poll.subscribe.task import Task
from sr_poll.system.files import sync, sync_path

log = logging.getLogger(__name__)


class Committer:
    def __init__(
        self,
        config: Config,
        database: Database,
        names: LocalNames,
        done: Callable[[list[Task]], None],
    ) -> None:
        self._config, self._database, self._names, self._done = config, database, names, done
        self._receipts = Receipts(database)
        self._queue: SimpleQueue[Task] = SimpleQueue()
        self.take = self._queue.put
        threading.Thread(target=self._run, name="commit", daemon=True).start()

    def _run(self) -> None:
        while True:
            tasks = [self._queue.get()]
            while not self._queue.empty():
                tasks.append(self._queue.get())
            try:
                self._commit(tasks)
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

    def _commit(self, tasks: Sequence[Task]) -> None:
        for step in (self._set_attributes, self._sync):
            for task in _sound(tasks):
                with _failing(task):
                    step(task)
        destinations = {}
        for task in _sound(tasks):
            with _failing(task):
                destinations[task] = self._destination(task)
        for task in _sound(tasks):
            with _failing(task):
                self._rename(task, destinations[task])
        for directory in {os.path.dirname(task.stored or "") for task in _sound(tasks)}:
            sync_path(directory)
        now = time.time()
        if landed := list(_sound(tasks)):
            with self._database.transaction():
                self._receipts.add([task.receipt(now) for task in landed], now + self._config.settings.history)
            self._names.drop_earlier_versions(landed)

    def _set_attributes(self, task: Task) -> None:
        settings, announcement, partial = self._config.settings, task.announcement, task.partial
        assert partial
        mode = settings.chmod or (settings.preserve_mode and (announcement.mode or 0) & 0o777)
        if mode:
            os.fchmod(partial.descriptor, mode)
        mtime = task.mtime
        if settings.preserve_time and mtime:
            mtime = announcement.mtime if announcement.mtime and abs(announcement.mtime - mtime) < 1 else mtime
            os.utime(partial.descriptor, (announcement.atime or mtime, mtime))
        partial.start_flush()

    def _sync(self, task: Task) -> None:
        assert task.partial
        sync(task.partial.descriptor)

    def _destination(self, task: Task) -> str:
        # A download gets the latest content, unless a cache answers. Inline content may always have been overtaken.
        if task.again or task.announcement.content is not None:
            later = self._names.later_version(task)
            if later and (task.fetched is None or (task.mtime or 0) < (later.mtime or 0)):
                raise WrongContent("a later version has landed")
        return self._names.make_room(task)

    def _rename(self, task: Task, destination: str) -> None:
        assert task.partial
        os.replace(task.partial.path, destination)
        task.stored = destination
        task.end(201, DOWNLOADED)


def _sound(tasks: Sequence[Task]) -> Iterator[Task]:
    return (task for task in tasks if task.error is None)


@contextmanager
def _failing(task: Task) -> Iterator[None]:
    try:
        yield
    except (OSError, OverflowError, Error) as error:
        task.error = error
