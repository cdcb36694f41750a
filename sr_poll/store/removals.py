"""Files that have left the source: from the first listing that lacks one to its removal in the outbox.

A removal waits for a second listing, and many at once wait for an operator too.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import groupby
from operator import itemgetter

from sr_poll.model import Operation, to_bytes, to_text
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import WRITTEN_OFF, Absence, Known, Record

MOST_UNASKED, LARGEST_SHARE = 20, 0.1  # more than both wait for an operator
DISMISSED = "its deletion was dismissed by an operator"

Place = tuple[str, str]  # a directory and a name


class Removals:
    def __init__(self, database: Database) -> None:
        self._database, self._record = database, Record(database)

    def set_announced(self, are_announced: bool) -> None:
        """Switching it off drops those that are not in the outbox yet."""
        if Facts(self._database).get(Fact.ANNOUNCES_DELETIONS, False) != are_announced:
            with self._database.transaction():
                Facts(self._database).set(Fact.ANNOUNCES_DELETIONS, are_announced)
                self._database.execute("UPDATE files SET absence = 0 WHERE absence")

    def unlisted(self, directory: str, is_gone: bool = False) -> dict[str, Absence]:
        """Its files that are marked gone, or all if it `is_gone` itself, and that have no removal yet."""
        rows = self._database.query(
            """SELECT name, absence FROM directories CROSS JOIN files ON directory = id
               WHERE path = ? AND (files.gone_at IS NOT NULL OR ?) AND removal IS NULL AND NOT overtaken""",
            to_bytes(directory),
            is_gone,
        )
        return {to_text(name): Absence(absence) for name, absence in rows}

    def review(
        self,
        lacking: Mapping[str, Collection[str]],
        started: float,
        now: float,
        has_lapsed: Callable[[str], bool] = lambda _directory: False,
        is_suspect: bool = False,
    ) -> dict[str, list[str]]:
        """Takes in one round of good listings, and returns the names whose removal it has queued.

        `lacking` has all that each of its directories lacks. Any other stays as it was, unless it `has_lapsed`.
        Where the source `is_suspect`, even a few are held.
        """
        with self._database.transaction():
            before = self._absent()
            lacked = {(directory, name) for directory, names in lacking.items() for name in names}
            ruled_on = {each for each in {directory for directory, _ in before} if each in lacking or has_lapsed(each)}
            lapsed = {place for place in before.keys() - lacked if place[0] in ruled_on}
            self._set(lapsed, Absence.NONE)
            self._set(lacked - before.keys(), Absence.SEEN_ONCE, gone_at=started)
            due = {place for place in lacked & before.keys() if before[place] is not Absence.HELD}
            if is_suspect or self._are_too_many():
                self._set({place for place in due if before[place] is Absence.SEEN_ONCE}, Absence.HELD)
                due = {place for place in due if before[place] is Absence.CONFIRMED}
            else:
                due = lacked & before.keys()
            for directory, names in (queued := _by_directory(due)).items():
                self.queue(directory, names, now)
        return queued

    def queue(self, directory: str, names: Collection[str], now: float, operation: Operation = "remove") -> None:
        """With no guard. Each goes where its file went, and takes the place of a version that still waits."""
        with self._database.transaction():
            removals = self._removals(directory, names, now, operation)
            if operation == "remove":
                self._record.queue(directory, removals, now)
            else:  # a directory goes after all that was in it
                self._record.append(directory, removals, now, in_order=True)

    def write_off(self, directory: str, names: Collection[str], note: str, now: float) -> None:
        """Nothing is announced, and each is a new file if it comes back."""
        with self._database.transaction():
            if removals := self._removals(directory, names, now, WRITTEN_OFF):
                self._record.take_as_done([(directory, removals)], note, now, listed=False)

    def count_held(self) -> int:
        return int(
            self._database.recall(f"SELECT count(*) FROM files WHERE absence AND absence = {Absence.HELD}")[0][0]
        )

    def held(self, most: int = -1) -> list[Place]:
        rows = self._database.query(
            f"""SELECT path, name FROM files CROSS JOIN directories ON directory = id
                WHERE absence AND absence = {Absence.HELD} LIMIT ?""",
            most,
        )
        return sorted((to_text(path), to_text(name)) for path, name in rows)

    def confirm(self) -> int:
        """Those that are held now, and no later ones, go when one more listing lacks them."""
        return self._database.execute(
            f"UPDATE files SET absence = {Absence.CONFIRMED} WHERE absence AND absence = {Absence.HELD}"
        )

    def dismiss(self, now: float) -> int:
        with self._database.transaction():
            for directory, names in _by_directory(held := self.held()).items():
                self.write_off(directory, names, DISMISSED, now)
            Facts(self._database).set(Fact.SHARED_AT, 0)  # standby nodes need it too
        return len(held)

    def _removals(self, directory: str, names: Collection[str], now: float, kind: str) -> list[Known]:
        known = self._record.look_up(directory, list(names))
        self._record.retire(directory, known.keys(), now)
        blank = Known("", None, True, None, 0, None, now, changed=True, removal=kind)
        return [
            blank._replace(name=name, rename=old.rename, details=old.details, priority=old.priority)
            for name in names
            for old in [known.get(name, blank)]
        ]

    def _absent(self) -> dict[Place, Absence]:
        sql = "SELECT path, name, absence FROM files CROSS JOIN directories ON directory = id WHERE absence"
        return {(to_text(path), to_text(name)): Absence(state) for path, name, state in self._database.query(sql)}

    def _set(self, places: Iterable[Place], absence: Absence, gone_at: float | None = None) -> None:
        self._database.execute_rows(
            """UPDATE files SET absence = ?1, gone_at = coalesce(?2, files.gone_at)
               FROM (VALUES {rows}) JOIN directories ON path = column1
               WHERE directory = id AND name = column2 AND NOT overtaken AND removal IS NULL""",
            [(to_bytes(directory), to_bytes(name)) for directory, name in places],
            int(absence),
            gone_at,
        )

    def _are_too_many(self) -> bool:
        """Those seen once count too, as a source may go in the middle of a pass.

        Files that have come since do not count, or the wrong disk in its place would let them go.
        """
        ((absent, since),) = self._database.query(
            f"SELECT count(*), min(gone_at) FROM files WHERE absence AND absence != {Absence.CONFIRMED}"
        )
        if absent <= MOST_UNASKED:
            return False
        ((others,),) = self._database.query(
            """SELECT count(*) FROM (SELECT 1 FROM directories CROSS JOIN files ON directory = id
               WHERE coalesce(directories.gone_at, files.gone_at) IS NULL AND (changed OR arrived_at < ?) LIMIT ?)""",
            since,
            int(absent / LARGEST_SHARE),
        )
        return bool(absent > LARGEST_SHARE * (absent + others))


def _by_directory(places: Iterable[Place]) -> dict[str, list[str]]:
    return {directory: [name for _, name in group] for directory, group in groupby(sorted(places), itemgetter(0))}
