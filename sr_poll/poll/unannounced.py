"""One directory's sightings during one look at it."""

from collections.abc import Container, Iterable, Mapping
from itertools import islice

from sr_poll.model import DAY, Entry
from sr_poll.store.sightings import Sighting

RENEWED_EVERY = DAY
FAILED = "failed"
MOST_FAILURES = 1000


class Unannounced:
    def __init__(self, sightings: dict[str, Sighting], now: float) -> None:
        self.sightings, self._now = sightings, now
        self._changes: dict[str, Sighting | None] = {}

    def of(self, entry: Entry) -> Sighting:
        """A new one, unless the file is listed as it was."""
        old, now = self.sightings.get(entry.name), self._now
        if old is None or (old.size, old.mtime, old.tag) != (entry.size, entry.mtime, entry.tag):
            facts = (entry.size, entry.size_exact, entry.mtime, entry.precision, entry.tag, entry.other_mtime)
            return Sighting(*facts, now, now)
        if not 0 <= now - old.seen_at < RENEWED_EVERY:
            self.note(entry.name, old := old._replace(since=min(old.since, now), seen_at=now))
        return old

    def note(self, name: str, sighting: Sighting) -> None:
        if sighting != self.sightings.get(name):
            self.sightings[name] = self._changes[name] = sighting

    def note_failures(self, reasons: Mapping[str, str]) -> None:
        """These are all that a plugin has failed on. One that fails on everything is told of the first ones only."""
        for name, sighting in self.sightings.items():
            if sighting.verdict == FAILED and name not in reasons:
                self.note(name, sighting._replace(verdict=None))
        unknown = Sighting(None, False, None, 0, None, None, self._now, self._now)
        for name, reason in islice(reasons.items(), MOST_FAILURES):
            self.note(name, self.sightings.get(name, unknown)._replace(verdict=FAILED, reason=reason))

    def release_all_but(self, names: Container[str]) -> None:
        """The others have gone, or are no longer wanted. What was learned of them stays."""
        for name, sighting in self.sightings.items():
            if sighting.verdict and name not in names:
                self.note(name, sighting._replace(verdict=None))

    def forget(self, name: str) -> None:
        if self.sightings.pop(name, None):
            self._changes[name] = None

    def forget_refused(self, names: Iterable[str]) -> None:
        """A marker counts even where the rules refuse it."""
        for name in names:
            if name in self.sightings and not self.sightings[name].stray:
                self.forget(name)

    def take_changes(self) -> dict[str, Sighting | None]:
        changes, self._changes = self._changes, {}
        return changes
