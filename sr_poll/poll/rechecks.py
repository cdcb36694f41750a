"""Which files may still be written to, given that the server's clock and time zone may both be off."""

from bisect import bisect_right
from collections.abc import Collection, Sequence
from itertools import islice

from sr_poll.model import MINUTE, SECOND, WIDEST_ZONE, Entry
from sr_poll.poll import change
from sr_poll.poll.reader import DirectoryView

# How many of a directory's newest files are asked about although our clock calls them old.
WATCHED_RECENT, WATCHED_OLD, BACKLOG_RECENT = 200, 8, 3
BACKLOG_PER_PASS = 9
TIMEZONE_SAMPLES = 3


class DueChecks:
    """Announced files that are to be asked about, once nothing is more useful. The record has them as due till then."""

    def __init__(self) -> None:
        self._directories: dict[str, tuple[DirectoryView, list[str]]] = {}

    def __bool__(self) -> bool:
        return bool(self._directories)

    def put(self, view: DirectoryView, names: Sequence[str], with_neighbours: bool) -> None:
        """In place of those of an earlier look."""
        if not names:
            self._directories.pop(view.visit.path, None)
        else:
            files = view.files if with_neighbours else {name: view.files[name] for name in names}
            self._directories[view.visit.path] = view._replace(files=files, vetoed={}, failed={}), list(names)

    def take(self, most: int) -> tuple[DirectoryView, list[str]]:
        view, names = next(iter(self._directories.values()))
        taken = names[-most:]
        del names[-most:]
        if not names:
            del self._directories[view.visit.path]
        return view, taken


class RecheckPolicy:
    def __init__(self, watching: bool, shift: int | None) -> None:
        self.watching = watching  # an earlier pass was made, so whatever is new has only just come
        self.seen_shift = shift  # how far listed times were ahead of UTC when we last could tell
        self._backlog_allowance = BACKLOG_PER_PASS
        self._sample_allowance = TIMEZONE_SAMPLES
        self._rotated_to: dict[str, str] = {}

    @property
    def shift(self) -> int:
        return self.seen_shift or 0

    def timezone_sample(self, entries: Sequence[Entry], resolved: Collection[str]) -> set[str]:
        """A file whose answer will show the time zone, until one has. A few tries, as the server may never tell."""
        if self.seen_shift is not None or not self._sample_allowance:
            return set()
        timed = (entry.name for entry in entries if entry.precision in (SECOND, MINUTE) and entry.name not in resolved)
        names = set(islice(timed, 1))
        self._sample_allowance -= len(names)
        return names

    def learn(self, entry: Entry, answer: Entry) -> None:
        if (shift := change.zone_shift(entry, answer)) is not None:
            self.seen_shift = shift

    def looks_live(self, entry: Entry, now: float) -> bool:
        return change.looks_live(entry, now + self.shift)

    def is_fresh(self, entry: Entry, answer: Entry | None, now: float) -> bool:
        """Whether it must be seen to hold still before it is announced."""
        if self.watching:
            return True
        return change.looks_live(answer, now) if answer and answer.mtime else self.looks_live(entry, now)

    def newest(self, entries: Sequence[Entry], now: float) -> set[str]:
        """Whatever the server's clock says, only the newest stamp can be its present one."""
        stamped = [(entry.mtime, entry.name) for entry in entries if entry.mtime and change.is_imprecise(entry)]
        if not stamped:
            return set()
        # A file dated far ahead must not hide the others.
        plausible = [mtime for mtime, _ in stamped if mtime <= now + WIDEST_ZONE]
        stamps = {max(stamped)[0], max(plausible, default=None)}
        recent = bool(plausible) and max(plausible) >= now - WIDEST_ZONE
        if self.watching:
            most = WATCHED_RECENT if recent else WATCHED_OLD
        else:
            first = self._backlog_allowance == BACKLOG_PER_PASS
            most = min(self._backlog_allowance, BACKLOG_RECENT if recent else int(first))
        names = [name for mtime, name in stamped if mtime in stamps][-most:] if most else []
        self._backlog_allowance = max(0, self._backlog_allowance - len(names))
        return set(names)

    def rotate(self, directory: str, names: Sequence[str], most: int) -> Sequence[str]:
        """The next few of the sorted names, going on from where the last pass left off."""
        if len(names) <= most:
            self._rotated_to.pop(directory, None)
            return names
        start = bisect_right(names, self._rotated_to.get(directory, ""))
        chosen = [names[(start + step) % len(names)] for step in range(most)]
        self._rotated_to[directory] = chosen[-1]
        return chosen
