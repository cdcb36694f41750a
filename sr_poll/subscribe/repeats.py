"""Knowing an announcement that has been carried out before: after a crash, or from `replay --missing`."""

from collections.abc import Iterable, Sequence

from sr_poll.identity import identity_of, key_of
from sr_poll.model import MISSING
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.task import Task

REPEAT = "skipped, as this version was delivered before"
COLLECTED = "(collected)"  # no word of a replay


class Repeats:
    def __init__(self, database: Database) -> None:
        self._receipts = Receipts(database)

    def among(self, tasks: Iterable[Task]) -> set[Task]:
        """Another's announcement may look like the last and be about new content, unless the broker repeats it."""
        keys = {
            task: _key(task, None if file.replay == MISSING else file.replay)
            for task in tasks
            if (file := task.announcement).version or (task.again and file.published)
        }
        delivered = self._receipts.delivered_among(keys.values())
        return {task for task, key in keys.items() if key in delivered}

    def is_replayed(self, task: Task) -> bool:
        """Whether a `replay` has it carried out once more. Ask before `add`."""
        return bool(task.announcement.replay) and self._receipts.was_delivered(_key(task, None))

    def add(self, tasks: Iterable[Task], now: float) -> None:
        """A plain `replay` is obeyed once."""
        keys = {_key(task, replay) for task in tasks for replay in {None, task.announcement.replay} - {MISSING}}
        self._receipts.remember_delivered(keys, now)

    def note_collected(self, tasks: Sequence[Task], now: float) -> None:
        """They are off their source. One that is announced again may have been sent again just as it was."""
        for task in tasks:
            task.source = identity_of(task.announcement)
        self._receipts.remember_delivered([_key(task, COLLECTED) for task in tasks], now)
        self._receipts.forget_delivery_of([_key(task, None) for task in tasks])

    def was_collected(self, task: Task) -> bool:
        return self._receipts.was_delivered(_key(task, COLLECTED))


def _key(task: Task, replay: str | None) -> int:
    """A plugin or a relay may have made several announcements of one version."""
    file = task.announcement
    digest = file.checksum if task.has_digest else None
    return key_of(task.version, task.source, file.operation, file.rename, file.size, digest, replay)
