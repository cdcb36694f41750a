"""Fresh files that we are waiting to see hold still."""

from typing import NamedTuple

from sr_poll.model import Entry
from sr_poll.poll.reader import DirectoryView, Visit
from sr_poll.poll.targets import Choice

# How many times `settle` a file must hold still, by how often it has been seen to grow: a writer may pause.
PATIENCE = (1, 5, 10, 20, 30)


class Still(NamedTuple):
    facts: object
    stamp: str | None  # the server's answer about it, if it was asked
    since: float  # when it was first seen with these facts
    first_seen: float
    changes: int  # how often it was seen to change
    choice: Choice
    size: int | None
    growths: int = 0


class Settling:
    """In memory only: a file that was settling at a stop is not on record, so the next pass finds it again."""

    def __init__(self, settle: float, settle_max: float) -> None:
        self._settle, self._settle_max = settle, settle_max
        self._directories: dict[str, tuple[Visit, dict[str, Still]]] = {}
        self._due: dict[str, float] = {}

    def names(self, path: str) -> set[str]:
        return set(self._directories[path][1]) if path in self._directories else set()

    def take(self, path: str) -> dict[str, Still]:
        """Forget a directory's files. Those that `see` finds restless come back."""
        self._due.pop(path, None)
        return self._directories.pop(path)[1] if path in self._directories else {}

    def see(
        self, view: DirectoryView, entry: Entry, choice: Choice, answer: Entry | None, before: Still | None, seen: float
    ) -> Still | None:
        """How the file has been, if it may be announced. The facts date from `view.asked` to `seen`."""
        facts, stamp = (entry.size, entry.mtime, entry.tag), answer.stamp if answer else None
        size = answer.size if answer and not entry.size_exact else entry.size
        if before is None:
            still = Still(facts, stamp, seen, seen, 0, choice, size)
        elif (before.facts, before.stamp) == (facts, stamp):
            still = before
        else:
            growths = before.growths + ((size or 0) > (before.size or 0) and before.size is not None)
            changed = before.facts != facts or None not in (before.stamp, stamp)
            still = Still(facts, stamp, seen, before.first_seen, before.changes + changed, choice, size, growths)
        wait = self._settle * PATIENCE[min(still.growths, len(PATIENCE) - 1)]
        ready_at = min(still.since + wait, still.first_seen + self._settle_max)
        if view.asked >= ready_at:
            return still
        path = view.visit.path
        self._directories.setdefault(path, (view.visit, {}))[1][entry.name] = still
        # A big directory's files are seen over a while; they are looked at again together, not chunk by chunk.
        due = self._due.get(path, ready_at)
        self._due[path] = max(due, ready_at) if abs(due - ready_at) < self._settle / 4 else min(due, ready_at)
        return None

    def next_due(self) -> float | None:
        return min(self._due.values(), default=None)

    def due(self, clock: float) -> list[Visit]:
        return [self._directories[path][0] for path, due in self._due.items() if due <= clock]
