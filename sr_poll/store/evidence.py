"""All that one state shows of a file: its history, and the rows that say how things stand.

Those rows also tell of what has no history: files that wait, are older than the log, or are known from format 1.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from sr_poll.identity import hashed
from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database, Row
from sr_poll.store.history import Event, History, Mention
from sr_poll.store.items import MOVE, Item, Items
from sr_poll.store.jobs import Job, Jobs, LogLine
from sr_poll.store.journal import Journal
from sr_poll.store.name_query import NameQuery, without_mark
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.store.record import WRITTEN_OFF, FileHistory, Record
from sr_poll.store.removals import DISMISSED
from sr_poll.store.sightings import Sighting, Sightings

LIKE = "{0} LIKE ?1 AND (length({0}) < length(CAST({0} AS BLOB)) OR ?2 NOT NULL AND lower({0}) GLOB ?2)"
MOVED_TO = "moved to "  # as format 1 has it
OLD_JOBS = "job INDEXED BY job_without_history WHERE version IS NULL"


@dataclass
class Evidence:
    """About one version."""

    events: list[Event] = field(default_factory=list)
    file: FileHistory | None = None
    withheld: Sighting | None = None
    receipt: Receipt | None = None
    item: Item | None = None
    jobs: list[Job] = field(default_factory=list)  # those that are not done, and all that have no history
    logs: dict[int, list[LogLine]] = field(default_factory=dict)  # of those that have no history
    job_ids: set[int] = field(default_factory=set)  # of all that are still there
    ahead: dict[int, Job] = field(default_factory=dict)  # by the id of a job that waits for its resource


class EvidenceReader:
    """A row of format 1 has no version, and is given the empty one."""

    def __init__(self, database: Database, server: Callable[[], str] = str) -> None:
        """`server` gives the poller's, for a record that does not name it yet."""
        self._history, self._record, self._jobs = History(database), Record(database), Jobs(database)
        self._database, self._receipts, self._items = database, Receipts(database), Items(database)
        self._sightings, origin = Sightings(database), self._record.origin()
        self._origin = origin._replace(server=origin.server or server())
        # Of hundreds of feeds, most have only a record, and need no other question for each file.
        ((self._has_more,),) = database.query(
            "SELECT EXISTS (SELECT 1 FROM receipts) OR EXISTS (SELECT 1 FROM item) OR EXISTS (SELECT 1 FROM job)"
        )

    def mentions(self, query: NameQuery) -> Iterator[Mention]:
        """Those of the history, newest first, and then those of the rows."""
        yield from self._history.mentions(query)
        for mention in self._rows_like(query):
            if query.fits(mention.url, mention.to):
                yield mention

    def versions(self, urls: Collection[str]) -> Iterator[Mention]:
        """Of the files that came to this program by these URLs."""
        yield from self._history.mentions_of(urls)
        for url in urls:
            yield from map(self._mention_of_file, self._files(url))
            yield from (mention for mention, _ in self._withheld(url))
        for url in urls if self._has_more else ():
            yield from map(_mention_of_receipt, self._receipts_of(url))
            yield from (Mention(job.added, "", url) for job in self._jobs_without_history(url))

    def items(self, paths: Collection[str]) -> Iterator[Mention]:
        """Of the files at these local paths."""
        return (_mention_of_item(item) for path in paths if self._has_more and (item := self._items.get(path)))

    def events(self, versions: Collection[str], since: float) -> dict[str, Evidence]:
        found: dict[str, Evidence] = defaultdict(Evidence)
        for event in self._history.events(versions, since):
            found[event.version].events.append(event)
            if event.job and self._jobs.get(event.job):
                found[event.version].job_ids.add(event.job)
        for job in self._jobs.unfinished_on(versions):
            found[job.version or ""].jobs.append(job)
            if job.resource and job.status == "pending" and (other := self._jobs.ahead_of(job)):
                found[job.version or ""].ahead[job.id] = other
        return found

    def outage(self) -> list[str]:
        """What keeps announcements from leaving."""
        return [each.text for each in Journal(self._database).troubles() if each.topic == "post_broker"]

    def add_rows(self, evidence: Evidence, versions: Collection[str], names: Collection[str], since: float) -> None:
        """Those of these versions, among the rows of these URLs and local paths. The versions began `since`."""
        for name in names:
            for file in self._files(name):
                if self._mention_of_file(file).version in versions:
                    evidence.file = file
            for mention, sighting in self._withheld(name):
                if mention.version in versions:
                    evidence.withheld = sighting
        places = list(names) if self._has_more else []
        for name in places:
            for receipt in () if evidence.events else self._receipts_of(name):
                if (receipt.version or "") in versions and not (evidence.receipt and evidence.receipt.at > receipt.at):
                    evidence.receipt = receipt
            if (item := self._items.get(name)) and item.version in versions:
                evidence.item = item
            for job in self._jobs_without_history(name) if "" in versions else ():
                if job.added >= since - 1:
                    evidence.jobs.append(job)
                    evidence.logs[job.id] = log = self._jobs.log(job.id)
                    # A failed step went along to `failed_to`, and only the log of the move says where that is.
                    last = log[-1].text if log and job.step == MOVE else ""
                    if last.startswith(MOVED_TO) and (target := last.removeprefix(MOVED_TO)) not in places:
                        places.append(target)
        evidence.job_ids.update(job.id for job in evidence.jobs)

    def _rows_like(self, query: NameQuery) -> Iterator[Mention]:
        """Of items and receipts, a part or a glob looks only at those of format 1: the history has the others."""
        old = not query.whole
        items = "item INDEXED BY item_without_history WHERE version IS NULL" if old else "item WHERE true"
        for (path,) in self._like(query, items, "base_name", ["path"]):
            yield from self.items([path])
        receipts = (
            "receipts INDEXED BY receipts_without_history WHERE version IS NULL" if old else "receipts WHERE true"
        )
        for target, _ in self._like(query, receipts, "name", ["target", "url"]):
            yield from (_mention_of_receipt(receipt) for receipt in [self._receipts.at(target)] if receipt)
        for (file,) in self._like(query, OLD_JOBS, "name", ["file"]):
            yield Mention(0, "", file)
        files = "directories CROSS JOIN files ON directory = id WHERE true"
        for (path,) in self._like(query, files, "name", ["path || '/' || name"], "ORDER BY id DESC"):
            yield from map(self._mention_of_file, self._stories(*path.rsplit("/", 1)))
        withheld = "sightings WHERE verdict IS NOT NULL"
        for (path,) in self._like(query, withheld, "name", ["directory || '/' || name"]):
            yield from (mention for mention, _ in self._withheld(self._origin.url(path)))

    def _like(
        self, query: NameQuery, rows: str, name: str, paths: Sequence[str], order: str = ""
    ) -> Iterator[list[str]]:
        """The `paths` of the rows that may fit. `name` is the column of base names, and has an index."""
        tests: list[tuple[str, Row]] = [(f"{name} = ?1", (to_bytes(each),)) for each in query.base_names if query.whole]
        for is_a_path, *patterns in () if query.whole else query.likes:
            either = (LIKE.format(f"CAST({column} AS TEXT)") for column in (paths if is_a_path else [name]))
            tests.append((" OR ".join(either), (*patterns,)))
        shown = ", ".join(f"CAST({column} AS BLOB)" for column in paths)
        for test, values in sorted(tests, key=ascii):
            for row in self._database.rows(f"SELECT {shown} FROM {rows} AND ({test}) {order}", *values):
                names = list(map(to_text, row))
                if query.fits(*names, *map(self._origin.url, names)) or query.whole:
                    yield names

    def _files(self, url: str) -> list[FileHistory]:
        return [file for place in self._origin.places(url) for file in self._stories(*place)]

    def _stories(self, directory: str, name: str) -> list[FileHistory]:
        """The row that only marks a file as gone from a drop box is no version of it."""
        found = self._record.stories(directory, name)
        return [file for file in found if file.known.removal != WRITTEN_OFF or file.note == DISMISSED] or found

    def _withheld(self, url: str) -> Iterator[tuple[Mention, Sighting]]:
        """It gets its lasting identity only when it is recorded."""
        for place in self._origin.places(url):
            if sighting := self._sightings.withheld(*place):
                yield Mention(sighting.since, hashed(to_bytes(url)), url), sighting

    def _receipts_of(self, url: str) -> list[Receipt]:
        plain = without_mark(url)
        sql = "SELECT target FROM receipts WHERE name = ? AND url = ?"
        rows = self._database.query(sql, to_bytes(plain.rstrip("/").rpartition("/")[2]), to_bytes(plain))
        receipts = (self._receipts.at(to_text(target)) for (target,) in rows)
        return [receipt for receipt in receipts if receipt and receipt.whole_url == url]

    def _jobs_without_history(self, file: str) -> list[Job]:
        sql = f"SELECT id FROM {OLD_JOBS} AND name = ? AND file = ?"
        rows = self._database.query(sql, to_bytes(file.rpartition("/")[2]), to_bytes(file))
        return [job for (id,) in rows if (job := self._jobs.get(id))]

    def _mention_of_file(self, file: FileHistory) -> Mention:
        known = file.known
        path = f"{file.directory}/{known.name}"
        relayed = known.details and json.loads(known.details).get("version")
        facts = known.arrived_at, known.post_size, known.post_mtime, known.post_tag
        return Mention(
            known.arrived_at, relayed or self._origin.version(to_bytes(path), *facts), self._origin.url(path)
        )


def _mention_of_receipt(receipt: Receipt) -> Mention:
    return Mention(receipt.at, receipt.version or "", receipt.whole_url, receipt.target)


def _mention_of_item(item: Item) -> Mention:
    return Mention((item.arrived or item.stamp.ctime) / 1e9, item.version, item.url or item.path, item.path)
