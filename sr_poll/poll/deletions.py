"""`announce_deletions`: which files a pass proves to be gone from the source, and not just out of its sight."""

from collections.abc import Callable, Collection, Iterator, Mapping

from sr_poll.config.settings import Settings
from sr_poll.poll.reader import DirectoryView, Visit
from sr_poll.poll.walk import Walk
from sr_poll.store.database import Database
from sr_poll.store.record import Absence, Record
from sr_poll.store.removals import Removals


class Deletions:
    """Of one pass."""

    def __init__(self, settings: Settings, database: Database, origin: str) -> None:
        self._record, self._removals, self._origin = Record(database), Removals(database), origin
        self._removes_directories = settings.post_format != "wis2"
        self._vanished: dict[str, set[str]] = {}
        self._lacking: dict[str, list[str]] = {}
        self._leads_to: dict[str, set[str]] = {}  # the names in each whole listing that may be directories
        self._cached_at: dict[str, float | None] = {}

    def note_vanished(self, directory: str, names: Collection[str]) -> None:
        """The record may not show it yet."""
        self._vanished.setdefault(directory, set()).update(names)

    def note(self, view: DirectoryView) -> None:
        """Where a pass lists a directory again, the last listing counts."""
        path = view.visit.path
        unlisted = dict.fromkeys(self._vanished.pop(path, ()), Absence.NONE) | self._removals.unlisted(path)
        if view.is_whole:
            self._cached_at[path] = view.cached_at
            shown = view.files, view.vetoed, view.failed
            absent = {name: state for name, state in unlisted.items() if not any(name in each for each in shown)}
            self._lacking[path] = self._deleted(view.visit, absent, levels_gone=0)
            links = (name for name, entry in view.files.items() if entry.kind == "link")
            self._leads_to[path] = {*view.subdirectories, *view.linked_directories, *links}

    def finish(self, walk: Walk, is_reached: Callable[[str], bool], started: float, now: float) -> bool:
        """Whether it has queued any."""
        gone = dict(self._gone_directories(is_reached))
        for path, levels in gone.items():
            if unlisted := self._removals.unlisted(path, is_gone=True):
                self._lacking[path] = self._deleted(walk.visit_to(path), unlisted, levels)
        queued = self._removals.review(self._lacking, started, now, lambda path: not is_reached(path))
        if self._removes_directories:
            self._remove_directories({path: gone[path] for path in queued.keys() & gone.keys()}, now)
        return bool(queued)

    def _deleted(self, visit: Visit, absent: Mapping[str, Absence], levels_gone: int) -> list[str]:
        """Those that a pass would take if they were there. What goes with its date, or after it, has only aged out."""
        if not absent:
            return []
        if cached_at := self._cached_at.get(visit.path.rsplit("/", levels_gone)[0]):  # it cannot show what came later
            known = self._record.look_up(visit.path, list(absent))
            absent = {name: absent[name] for name, each in known.items() if each.arrived_at <= cached_at}
        scopes = tuple((target, up) for target, up in visit.scopes if not target.dated or up >= levels_gone)
        current = tuple((target, up) for target, up in scopes if target.is_current)
        noted, fresh, url = (
            visit._replace(scopes=scopes),
            visit._replace(scopes=current),
            f"{self._origin}{visit.path}/",
        )
        return [
            name
            for name, state in absent.items()
            if (choice := (noted if state else fresh).choose(url + name, name)) and choice.rule.accept
        ]

    def _gone_directories(self, is_reached: Callable[[str], bool]) -> Iterator[tuple[str, int]]:
        """Those on record that a listing above them lacks, each with how many of its levels are gone."""
        for path in self._record.directories():
            above, name, levels = path, "", 0
            while above and not is_reached(above):
                above, _, name = above.rpartition("/")
                levels += 1
            if levels and name not in self._leads_to.get(above, [name]):
                yield path, levels

    def _remove_directories(self, emptied: Mapping[str, int], now: float) -> None:
        """The deepest first. A subscriber removes only one that is empty."""
        paths = {path.rsplit("/", up)[0] for path, levels in emptied.items() for up in range(levels)}
        for path in sorted(paths, reverse=True):
            parent, _, name = path.rpartition("/")
            # A file may have its name now, or have had it and still be owed its own removal.
            if all(each.known.removal and not each.waiting for each in self._record.stories(parent, name)[:1]):
                self._removals.queue(parent, [name], now, "remove_directory")
