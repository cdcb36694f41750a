"""Fresh files that we are waiting to see hold still."""

from collections.abc import Collection
from typing import NamedTuple

from sr_poll.model import Entry
from sr_poll.poll.back_ends import MOST_TIMES
from sr_poll.poll.questions import NOT_ASKED, WeighedAnswer
from sr_poll.poll.reader import DirectoryView, Visit
from sr_poll.poll.targets import Choice
from sr_poll.poll.witnesses import Voucher

# How many times `settle` a file must hold still, by how often it has been seen to grow: a writer may pause.
PATIENCE = (1, 5, 10, 20, 30)


class Still(NamedTuple):
    entry: Entry
    choice: Choice
    reply: WeighedAnswer
    voucher: Voucher | None
    since: float  # when it was first seen like this
    first_seen: float
    changes: int = 0  # how often it was seen to change
    growths: int = 0
    earlier: tuple["Still", ...] = ()  # how else it has looked at this size, perhaps on another back end

    def is_listed_as(self, entry: Entry) -> bool:
        return (self.entry.size, self.entry.mtime, self.entry.tag) == (entry.size, entry.mtime, entry.tag)

    @property
    def stamp(self) -> str | None:
        return self.reply.stamp

    @property
    def size(self) -> int | None:
        return self.reply.answer.size if self.reply.answer and not self.entry.size_exact else self.entry.size

    def then(self, new: "Still") -> "Still":
        """How it has been, now that it looks like `new`."""
        looks = (self._replace(earlier=()), *self.earlier)
        for look in looks:
            if look.is_listed_as(new.entry) and (look.stamp == new.stamp or new.reply is NOT_ASKED):
                return look._replace(earlier=tuple(each for each in looks if each is not look))
        if self.is_listed_as(new.entry) and self._was_written_by_then(new.reply.agreed):
            return self._replace(reply=new.reply)
        changed = not self.is_listed_as(new.entry) or None not in (self.stamp, new.stamp)
        return new._replace(
            first_seen=self.first_seen,
            changes=self.changes + changed,
            growths=self.growths + (changed and self.size is not None and (new.size or 0) > self.size),
            earlier=looks[:MOST_TIMES] if new.size == self.size and (new.entry.mtime or new.stamp) else (),
        )

    def _was_written_by_then(self, answer: Entry | None) -> bool:
        """Whether a first answer shows no write since the file was first seen like this."""
        if self.stamp or not (self.voucher and answer and answer.mtime):
            return False
        return answer.mtime <= round(self.voucher.lead + self.since)


class Settling:
    """In memory only: a file that was settling at a stop is not on record, so the next pass finds it again."""

    def __init__(self, settle: float, settle_max: float) -> None:
        self._settle, self._settle_max = settle, settle_max
        self._directories: dict[str, tuple[Visit, dict[str, Still]]] = {}
        self._due: dict[str, float] = {}

    def names(self, path: str) -> set[str]:
        return set(self._directories[path][1]) if path in self._directories else set()

    def take(self, path: str, only: Collection[str] | None = None) -> dict[str, Still]:
        """Forget a directory's files. Those that must wait longer come back by `keep`."""
        files = self._directories[path][1] if path in self._directories else {}
        taken = {name: files.pop(name) for name in list(files if only is None else only) if name in files}
        if not files:
            self._directories.pop(path, None)
            self._due.pop(path, None)
        return taken

    def _ready_at(self, still: Still) -> float:
        wait = self._settle * PATIENCE[min(still.growths, len(PATIENCE) - 1)]
        return min(still.since + wait, still.first_seen + self._settle_max)

    def is_ready(self, view: DirectoryView, still: Still) -> bool:
        return view.asked >= self._ready_at(still)

    def keep(self, view: DirectoryView, still: Still) -> None:
        """For another look."""
        path, ready_at = view.visit.path, self._ready_at(still)
        self._directories.setdefault(path, (view.visit, {}))[1][still.entry.name] = still
        # A big directory's files are seen over a while; they are looked at again together, not chunk by chunk.
        due = self._due.get(path, ready_at)
        self._due[path] = max(due, ready_at) if abs(due - ready_at) < self._settle / 4 else min(due, ready_at)

    def next_due(self) -> float | None:
        return min(self._due.values(), default=None)

    def due(self, clock: float) -> list[Visit]:
        return [self._directories[path][0] for path, due in self._due.items() if due <= clock]
