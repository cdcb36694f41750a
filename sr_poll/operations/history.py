"""Finding files by name, and joining what each program knows of each of their versions."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from sr_poll.errors import Error, StateError
from sr_poll.model import DAY, NOTHING
from sr_poll.operations.answers import Answer, Line, answers
from sr_poll.operations.status import Summary, reading
from sr_poll.operations.words import moment, size
from sr_poll.store.database import Database
from sr_poll.store.evidence import Evidence, EvidenceReader
from sr_poll.store.fact_names import AWAY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import Mention
from sr_poll.store.items import Items, real_path
from sr_poll.store.name_query import NameQuery
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

if TYPE_CHECKING:
    from sr_poll.config.model import Config

T = TypeVar("T")

FILES = 20  # on a page of several
VERSIONS = 50  # on a page of one file
VERSIONS_OF_SEVERAL = 3
NOTED_WITHIN = 2.0  # seconds
COUNTED_WITHIN = 20.0  # seconds after a message came, where the count of a queue is all that dates it
MOST_PAGES = 100_000
UNDER_WAY = ("running", "pending", "queued")
DECLINED = ("rejected", "not downloaded", "skipped")
FOR_A_PASS = ("new", "changed", "too young", "not done", "settling")


class Version(NamedTuple):
    id: str  # empty if it is known only from format 1
    number: int  # among those of its file that are on record, from 1
    size: int | None
    mtime: float | None
    stops: list[tuple[Summary, Answer]]  # in the order of a file's way

    @property
    def state(self) -> str:
        """A failure or work under way anywhere, or else how it stands with the last program that took it."""
        states = [answer.state for _, answer in self.stops]
        # A subscriber's further answers are about deleting it from the server.
        firsts = {(feed.program, feed.label): answer.state for feed, answer in reversed(self.stops)}.values()
        under_way = [state for state in UNDER_WAY if state in firsts]
        furthest = self.stops[-1][0].traits.place_on_the_way
        last = (answer.state for feed, answer in reversed(self.stops) if feed.traits.place_on_the_way == furthest)
        taken = (state for state in last if state not in DECLINED)
        return "failed" if "failed" in states else next(chain(under_way, taken), states[-1])

    @property
    def at(self) -> float | None:
        """Of its last event."""
        return max((line.at for _, answer in self.stops for line in answer.events), default=None)

    @property
    def facts(self) -> str:
        length = "" if self.size is None else f"{self.size:,} bytes" + f" ({size(self.size)})" * (self.size >= 10**6)
        return ", ".join(filter(None, [length, "" if self.mtime is None else f"written {moment(self.mtime)}"]))

    @property
    def lines(self) -> list[tuple[Line, Summary, str]]:
        """What, where and to which file, oldest first."""
        announced_here = any(answer.state == "announced" for _, answer in self.stops)
        lines, handed_at = [], 0.0
        for feed, answer in self.stops:
            # A program notes that it has handed a file on only when the next may have acted already.
            own = [
                line._replace(at=handed_at) if 0 < handed_at - line.at < NOTED_WITHIN else line
                for line in answer.events
                if not (line.hearsay and announced_here)
            ]
            handed_at = next((line.at for line in own if line.hands_on), handed_at)
            lines += [(line, feed, answer.file) for line in own]
        return sorted(lines, key=lambda each: each[0].at)

    def as_json(self) -> dict[str, object]:
        return {"version": self.id or None, "size": self.size, "mtime": moment(self.mtime)}


class Story(NamedTuple):
    url: str  # or the path of a file that began here
    versions: list[Version]  # newest first
    total: int  # with those that are not shown

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.url.rpartition("/")[2],
            "url": self.url,
            "versions_total": self.total,
            "versions": [version.as_json() | {"state": version.state} for version in self.versions],
            "stops": [
                feed.whose | answer.as_json() | {"version": version.id or None}
                for version in self.versions
                for feed, answer in version.stops
            ],
            "events": [
                feed.whose | line.as_json() | {"file": file, "version": version.id or None}
                for version in reversed(self.versions)
                for line, feed, file in version.lines
            ],
        }


@dataclass
class _Wanted:
    """A version that is to be told, while the states are asked about it."""

    url: str
    at: float  # when it was first mentioned
    ids: set[str]  # its own, and the empty one if rows of format 1 are about it
    names: set[str]  # the URLs and local paths that it has had
    stops: list[tuple[Summary, Answer]] = field(default_factory=list)
    facts: list[tuple[int | None, float | None]] = field(default_factory=list)  # sizes and times

    @property
    def id(self) -> str:
        return max(self.ids)

    def as_version(self, number: int) -> Version:
        length = next((length for length, _ in self.facts if length is not None), None)
        mtime = next((mtime for _, mtime in self.facts if mtime is not None), None)
        return Version(self.id, number, length, mtime, self._stops_in_order())

    def _stops_in_order(self) -> list[tuple[Summary, Answer]]:
        """Shovels and winnows may follow one another in any order, which only their times tell."""
        first: dict[int, float] = {}
        for feed, answer in self.stops:
            if feed.traits.passes_on:
                first.setdefault(id(feed), min((line.at for line in answer.events if not line.hearsay), default=0))
        return sorted(self.stops, key=lambda stop: (stop[0].traits.place_on_the_way, first.get(id(stop[0]), 0)))


class Search:
    """By whole name, path or URL; failing that, by a glob or any part. A page is of files, or of one's versions."""

    def __init__(self, feeds: Iterable[Summary], servers: Mapping[str, str] = NOTHING) -> None:
        """`servers` are those of pollers, by label, for a record that does not name its own yet."""
        self._feeds, self._servers = sorted(feeds, key=lambda feed: feed.traits.place_on_the_way), servers
        self._config_of = cache(_config_of)
        self.problems: set[str] = set()
        self.page, self.more = 1, False  # the one that was found, and whether there is another
        self.is_of_several = False

    def find(self, text: str, page: int = 1, whole: bool | None = None) -> list[Story]:
        """`whole` has it try only one of the two ways."""
        self.page = page
        for is_whole in (True, False) if whole is None else (whole,):
            if files := self._files(NameQuery(text, is_whole), FILES * page + 1):
                return self._page(files, page)
        return []

    def overdue(self, text: str) -> list[tuple[Summary, str]]:
        """The names that fit and that `expect` misses, as yesterday's file is no answer about today's."""
        queries = [NameQuery(text, whole) for whole in (True, False)] if text else []
        missing = ((feed, name) for feed in self._feeds for name in feed.missing)
        fitting = (each for each in missing if any(query.fits(f"/{each[1]}") for query in queries))
        return list(islice(fitting, FILES))

    def behind(self, version: Version) -> list[Summary]:
        """The subscribers that may have its announcement still to take. No broker tells what is in a queue."""
        sent = [line.at for _, answer in version.stops if answer.state == "announced" for line in answer.events]
        others = (feed for feed in self._feeds if all(feed is not other for other, _ in version.stops))
        announcers = [feed for feed, answer in version.stops if answer.state == "announced"]
        late = (feed for feed in others if sent and (feed.waiting_since or 0) <= max(sent) + COUNTED_WITHIN)
        return [feed for feed in late if feed.queued and any(_may_hear(feed, each) for each in announcers)]

    def story(self, url: str, page: int = 1, version: str | None = None) -> list[Story]:
        """Of exactly this file. With `version`, the page that has it."""
        paths = self._files(NameQuery(url, whole=True), 1, only=url).get(url, set())
        return self._page({url: paths}, page, version)

    def _page(self, files: dict[str, set[str]], page: int, version: str | None = None) -> list[Story]:
        self.is_of_several = len(files) > 1
        if self.is_of_several:
            self.more = len(files) > FILES * page
            files = dict(islice(files.items(), FILES * (page - 1), FILES * page))
        versions, shown = self._versions(files), slice(VERSIONS_OF_SEVERAL)
        if not self.is_of_several:
            (of_it,) = versions.values()
            page = next((place // VERSIONS + 1 for place, each in enumerate(of_it) if version in each.ids), page)
            shown, self.more = slice(VERSIONS * (page - 1), VERSIONS * page), len(of_it) > VERSIONS * page
        self.page = page
        return self._stories(versions, shown)

    def _files(self, query: NameQuery, most: int, only: str | None = None) -> dict[str, set[str]]:
        """URLs, each with local paths that it had. A file is listed once, by the first program that knows it."""
        files: dict[str, set[str]] = {}
        versions: set[str] = set()
        unnamed: set[str] = set()  # the paths of what format 1 has stored

        def look(_feed: Summary, reader: EvidenceReader) -> list[Mention]:
            found: dict[str, Mention] = {}
            for mention in reader.mentions(query):
                is_known = mention.version in earlier if mention.version else mention.url in unnamed
                versions.add(mention.version)
                if not mention.version and mention.to != mention.url:
                    unnamed.add(mention.to)
                if mention.url and only in (None, mention.url) and not is_known:
                    found.setdefault(mention.url, mention)
                    if len(found) >= most:
                        break
            return list(found.values())

        for _, feeds in groupby(self._feeds, lambda feed: feed.traits.place_on_the_way):
            earlier = versions.copy()
            # Each state's own order is kept, so that no file changes its page with the number that are asked for.
            for mention in heapq.merge(*self._ask(feeds, look), key=lambda mention: -mention.at):
                files.setdefault(mention.url, set()).add(mention.to)
            if len(files) >= most:
                break
        return files

    def _versions(self, files: Mapping[str, set[str]]) -> dict[str, list[_Wanted]]:
        """Of each file, newest first."""
        found: dict[str, dict[str, _Wanted]] = {url: {} for url in files}

        def note(url: str, mention: Mention) -> None:
            wanted = found[url].setdefault(mention.version, _Wanted(url, mention.at, {mention.version}, {url}))
            wanted.names.update(filter(None, (mention.to, mention.relayed_as)))
            wanted.at = min(wanted.at, mention.at)

        def look(_feed: Summary, reader: EvidenceReader) -> None:
            for mention in reader.versions(files):
                note(mention.url, mention)
            for url, paths in files.items():
                for mention in reader.items({url, *paths}):
                    if mention.url == url:
                        note(url, mention)

        self._ask(self._feeds, look)
        return {url: _newest_first(versions) for url, versions in found.items()}

    def _stories(self, versions: Mapping[str, list[_Wanted]], shown: slice) -> list[Story]:
        chosen = [wanted for of_one in versions.values() for wanted in of_one[shown]]
        ids = [wanted.id for wanted in chosen if wanted.id]
        since = min((wanted.at for wanted in chosen), default=0) - DAY  # with room for a clock that was set back

        def look(feed: Summary, reader: EvidenceReader) -> None:
            logged, outage = reader.events(ids, since), reader.outage()
            for wanted in chosen:
                evidence = logged[wanted.id] if wanted.id else Evidence()
                wanted.names.update(name for event in evidence.events for name in (event.to, event.relayed_as) if name)
                reader.add_rows(evidence, wanted.ids, wanted.names, wanted.at)
                found = answers(evidence, wanted.url, feed.traits, outage)
                wanted.stops.extend((feed, as_things_stand(feed, each)) for each in found)
                wanted.facts.extend(_facts(evidence))

        self._ask(self._feeds if chosen else (), look)
        stories = []
        for url, of_one in versions.items():
            numbered = list(enumerate(reversed(of_one), 1))[::-1][shown]
            if told := [wanted.as_version(number) for number, wanted in numbered if wanted.stops]:
                if told[0].number == len(of_one):
                    self._add_what_waits(told[0])
                stories.append(Story(url, told, len(of_one)))
        return stories

    def _add_what_waits(self, latest: Version) -> None:
        """A stage has no record of a file that was left for it while it was stopped, or that has yet to settle."""
        paths = {line.to for _, answer in latest.stops for line in answer.events if line.to.startswith("/")}
        for feed in self._feeds if paths else ():
            is_a_stranger = feed.traits.processes and all(feed is not other for other, _ in latest.stops)
            if is_a_stranger and (config := self._config_of(feed.program, feed.name)) and config.settings.watch:
                for path in _awaited(config, paths):
                    answer = Answer(path, "pending", "waits in its watched directory")
                    latest.stops.append((feed, as_things_stand(feed, answer)))

    def _server_of(self, feed: Summary) -> str:
        """For a record of format 1, which does not name it until its poller has run again."""
        if feed.label in self._servers or not feed.traits.polls:
            return self._servers.get(feed.label, "")
        from sr_poll.config.credentials import Credentials  # seldom needed, and `why` should start quickly
        from sr_poll.poll.address import FeedAddress

        config = self._config_of(feed.program, feed.name)
        for member in (each for each in config.members if each.feed == feed.feed) if config else ():
            with suppress(Error):
                return FeedAddress(member.settings, Credentials()).origin
        return ""

    def _ask(self, feeds: Iterable[Summary], question: Callable[[Summary, EvidenceReader], T]) -> list[T]:
        """A state that cannot be read hides no other."""
        found = []
        for feed in feeds:
            try:
                with reading(feed) as database:
                    found.append(question(feed, EvidenceReader(database, partial(self._server_of, feed))))
            except StateError as error:
                self.problems.add(str(error))
        return found


def as_things_stand(feed: Summary, answer: Answer) -> Answer:
    """What is left to do is not being done by a program that does not run."""
    if answer.state == "waiting" and Pidfile(places.state_dir(feed.program, feed.name)).was_borrowed():
        return answer._replace(text="not `done()` yet; `new_files` yields it unless the rules now reject it")
    if answer.state in (*UNDER_WAY, *FOR_A_PASS) and not feed.pid:
        state = "pending" if answer.state == "running" else answer.state
        return answer._replace(state=state, text=f"{answer.text}; but {feed.program}/{feed.label} is not running")
    if answer.state in (*FOR_A_PASS, "queued", "pending") and feed.paused_until:
        return answer._replace(text=f"{answer.text}; but {feed.program}/{feed.label} is paused")
    if answer.state == "queued" and (away := [trouble.text for trouble in feed.troubles if trouble.topic == AWAY]):
        return answer._replace(text=f"{answer.text}; but {away[0]}")
    return answer


def _config_of(program: str, name: str) -> "Config | None":
    from sr_poll.config.load import as_last_run  # seldom needed, and `why` should start quickly

    with suppress(Error):
        return as_last_run(program, name)
    return None


def _awaited(config: "Config", paths: Iterable[str]) -> list[str]:
    from sr_poll.work.stage import Stage
    from sr_poll.work.unseen import awaits

    with suppress(Error, OSError), Database(config.state_file, read_only=True) as database:
        stage = Stage(config)
        return [path for path in sorted(paths) if awaits(stage, Items(database), real_path(path))]
    return []


def _may_hear(subscriber: Summary, announcer: Summary) -> bool:
    """Unless their exchanges are known to differ. An MQTT topic with a slash has none."""
    from sr_poll.config import queues  # seldom needed, and `status` should start quickly

    try:
        with reading(announcer) as database:
            exchanges = Facts(database).get(Fact.EXCHANGES)
        known = queues.recall(places.state_dir(subscriber.program, subscriber.name)).queues
    except StateError:
        return True
    bindings = [binding for queue in known if queue.feed == subscriber.feed for binding in queue.bindings]
    return not (exchanges and bindings) or any(each.exchange in exchanges or "/" in each.topic for each in bindings)


def _newest_first(versions: dict[str, _Wanted]) -> list[_Wanted]:
    """What format 1 did with a file was about the version that its poller had by then."""
    if unnamed := versions.get(""):
        earlier = [each for id, each in versions.items() if id and each.at <= unnamed.at]
        if earlier:
            latest = max(earlier, key=lambda each: each.at)
            latest.ids.add("")
            latest.names.update(versions.pop("").names)
    return sorted(versions.values(), key=lambda each: -each.at)


def _facts(evidence: Evidence) -> Iterator[tuple[int | None, float | None]]:
    yield from ((event.size, event.mtime) for event in evidence.events)
    if evidence.file:
        known = evidence.file.known
        yield (
            known.post_size,
            known.post_mtime if known.mtime is None or known.other_mtime else known.mtime - known.shift,
        )
    if withheld := evidence.withheld:
        yield withheld.size if withheld.size_exact else None, None
    if evidence.receipt:
        yield evidence.receipt.size, evidence.receipt.mtime
    if evidence.item and not evidence.item.stamp.is_directory:
        yield evidence.item.stamp.size, evidence.item.stamp.mtime / 1e9
