"""Messages that no broker brought, as a callback made them or sr3 left them. Each is a job, so none can be lost."""

import time
from collections.abc import Sequence

from sr_poll.hooks import HookFile
from sr_poll.identity import hashed, key_of, version_of
from sr_poll.model import Message
from sr_poll.runtime.sr3_retries import Retry
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.retries import Retries
from sr_poll.subscribe.task import Made, Task
from sr_poll.wire import v03
from sr_poll.wire.checksums import UNKNOWN_CHECKSUM
from sr_poll.wire.codec import serialized


def made_task(file: HookFile, moment: str) -> Task:
    announcement = file.announcement._replace(published=file.announcement.published or time.time())
    if announcement.operation == "file" and not announcement.checksum:
        # Passed on with our constant sum, each version would be a duplicate to Sarracenia.
        announcement = announcement._replace(checksum=UNKNOWN_CHECKSUM)
    if file.target:  # or a copy for another place would pass for a repeat
        announcement = announcement._replace(version=hashed(ascii((version_of(announcement), file.target)).encode()))
    message = Message("", "", serialized(v03.write(announcement)), content_type=v03.CONTENT_TYPE)
    made = Made(moment, file.target, dict(announcement.duplicate_by))
    return Task(message, time.time(), made=made, announcement=announcement, version=version_of(announcement))


class Additions:
    def __init__(self, database: Database, retries: Retries) -> None:
        self._database, self._retries, self._receipts = database, retries, Receipts(database)

    def add(self, tasks: Sequence[Task]) -> None:
        """From any thread."""
        with self._database.transaction():
            for task in tasks:
                self._retries.add(task, task.received)

    def add_sr3s(self, retries: Sequence[Retry]) -> None:
        now = time.time()
        self.add([Task(message, now, announcement=file, version=version_of(file)) for message, file in retries])

    def add_beside(self, pairs: Sequence[tuple[Task, Task]]) -> None:
        """Each with the task that the callback was called for. What its retries make again is added only once."""
        keys = [key_of("made", first.version, made.announcement.url, made.made) for first, made in pairs]
        with self._database.transaction():
            known = self._receipts.delivered_among(keys)
            self.add([made for (first, made), key in zip(pairs, keys, strict=True) if not (first.job and key in known)])
            self._receipts.remember_delivered(keys, time.time())
