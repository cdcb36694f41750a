"""Looking at a feed's server as a pass would, without being the poller: for `plan`, `baseline` and `why`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, RemoteError, stops_everything
from sr_poll.hooks import Hooks
from sr_poll.poll import change
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.ages import zone_stands
from sr_poll.poll.clock import Clock
from sr_poll.poll.detect import CHUNK, Findings, Observer, Verdict
from sr_poll.poll.posts import Posts
from sr_poll.poll.reader import DirectoryView, Reader, Visit
from sr_poll.poll.result import PassResult, cut_short, from_a_cache
from sr_poll.poll.scan import Scan
from sr_poll.poll.whole_listing import WholeListing
from sr_poll.remote.pool import Pool
from sr_poll.runtime.contents import Contents
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import Known, Record
from sr_poll.store.sightings import Sightings
from sr_poll.system.files import is_inside

BASELINE = "recorded by `baseline`, and not announced"


class Inspection:
    def __init__(self, config: Config, database: Database, pool: Pool, credentials: Credentials, hooks: Hooks) -> None:
        self._config, self._database, self._hooks = config, database, hooks
        self.address = FeedAddress(config.settings, credentials)
        self.origin = self.address.origin
        self._scan, self._listing = None, WholeListing(config, database, pool, credentials, hooks)
        if not hooks.polls(self.address.scheme):
            site = pool.site(config.settings.destination, config.settings)
            self._scan = Scan(config, database, site, credentials, hooks, Clock())

    def look(self, observer: Observer | None, take: Callable[[Findings], None] = lambda _: None) -> PassResult:
        """One pass that writes nothing and does not wait for files to settle."""
        if self._scan is None:

            def posted(directory: str, files: list[Known]) -> None:
                take(Findings(directory, files))
                if observer:
                    for file in files:
                        observer(f"{directory}/{file.name}", Verdict.NEW, "do_poll")

            posts = Posts(self._config, self._database, self._hooks, Clock(), posted, self._listing)
            return posts.make_pass(lambda: False, dry=True)
        self._scan.detector.observer = observer
        result, failures = PassResult(), dict[str, RemoteError]()
        for event in self._scan.findings(self._scan.walk(everything=True), result):
            if isinstance(event, Findings):
                take(event)
        while self._scan.detector.due_checks:
            for findings in self._scan.check(failures):
                take(findings)
        result.note_failures(self.address.origin, failures)
        return result

    def look_at(self, path: str, observer: Observer) -> str | None:
        """At one file's directory. Returns why there is nothing to tell the observer, if that is known."""
        if self._scan is None:
            return "this feed's files are found by a do_poll plugin"
        directory, _, name = path.rpartition("/")
        reach, reader = self._scan.walk(everything=True).find_reach(), self._scan.reader
        if not reach.visit_to(directory).scopes:
            starts = ["/".join([root, *each.rest]) for root in reach.roots for each in reach.starts[root]]
            listed = ", ".join(f"{start}/" for start in list(dict.fromkeys(starts))[:10])
            return f"{directory}/ is not listed: a pass starts at {listed}, and obeys prune, recursive and max_depth"
        visit = reach.visit_to(max((root for root in reach.roots if is_inside(directory, root)), key=len))
        must_be_there = not all(each.target.dated for each in reach.starts[visit.path])
        try:
            for below in directory[len(visit.path) :].split("/")[1:]:
                view, entered = _view_on_the_way(reader, visit), None
                if view:
                    entered = next((each for found, each, _ in reach.subdirectories(view) if found == below), None)
                    if not entered and (reason := _why_not_entered(view, below)):
                        return reason
                visit, must_be_there = entered or reach.below(visit, below), entered is not None
            view = reader.read(visit, time.monotonic(), reader.ask(visit).result())
        except Missing:
            if must_be_there:  # a pass fails too
                raise
            return None
        if not any(name in names for names in (view.files, view.vetoed, view.failed)):
            if view.cut_short:
                return cut_short(directory, view.cut_short)
            if view.cached_at:
                return from_a_cache(directory, view.cached_at)
        self._scan.detector.observer = observer
        for _ in self._scan.detector.examine(view, [name]):
            pass
        return None

    def baseline(self, before: float | None) -> PassResult:
        """A file that may be from `before` or later is left for the poller: a repeat is better than a gap."""
        record, recorded, saved = Record(self._database), 0, 0
        unsaved: list[tuple[str, list[Known]]] = []

        def is_old(directory: str, file: Known) -> bool:
            if before is None or file.mtime is None:
                return before is None
            if file.other_mtime is None:
                shift = min(file.shift, 0) if zone_stands(self._config, self.address) else file.shift
                return file.mtime - shift + file.precision <= before
            old = [mtime - file.shift + file.precision <= before for mtime in change.readings(file)]
            return all(old) or (any(old) and self._answered_time(directory, file) < before)

        def save() -> None:
            """Many small directories share one sync."""
            nonlocal saved
            record.take_as_done(unsaved, BASELINE, time.time(), listed=self._scan is not None)
            unsaved.clear()
            saved = recorded

        def take(findings: Findings) -> None:
            nonlocal recorded
            if strays := {name: each for name, each in findings.sightings.items() if each and each.stray}:
                Sightings(self._database).save(findings.directory, strays)
            if old := [*findings.passed_over, *(file for file in findings.news if is_old(findings.directory, file))]:
                unsaved.append((findings.directory, old))
                recorded += len(old)
                if recorded - saved >= CHUNK:
                    save()

        self.address.note_in(self._database)
        facts = Facts(self._database)
        if before is not None:  # dated directories since then are caught up, as after any stop
            facts.set(Fact.COVERED, min(before, facts.get(Fact.COVERED, before)))
        result = self.look(None, take)
        save()
        result.new = recorded
        facts.set(Fact.SHARED_AT, 0)  # standby nodes need it too
        return result

    def _answered_time(self, directory: str, file: Known) -> float:
        """Infinity if the server does not tell."""
        if file.post_mtime is None and self._scan and not file.details:
            with suppress(RemoteError):
                return self._scan.reader.site.stat(f"{directory}/{file.name}").result().mtime or math.inf
        return file.post_mtime or math.inf


def _view_on_the_way(reader: Reader, visit: Visit) -> DirectoryView | None:
    """None if a pass would go on without it."""
    if not visit.must_be_listed:
        return None
    try:
        return reader.read(visit, time.monotonic(), reader.ask(visit).result())
    except RemoteError as error:
        if visit.scopes or stops_everything(error) or any("*" in each.rest[0] for each in visit.branches):
            raise
        return None


def _why_not_entered(view: DirectoryView, name: str) -> str | None:
    path = f"{view.visit.path}/{name}"
    if name in view.vetoed:
        return f"the directory {path} is refused by the plugin {view.vetoed[name]}"
    if name in view.linked_directories:
        return f"{path} is a link, and follow_symlinks is off"
    if name in view.elsewhere:
        return f"{path}/ leads to another server, or back up"
    if name in view.subdirectories:
        return f"{path}/ is not listed, as a directory beside it is called just what the wildcard says"
    return cut_short(view.visit.path, view.cut_short) if view.cut_short else None


@contextmanager
def inspecting(config: Config, writing: bool = False) -> Iterator[Inspection]:
    if writing:
        config = replace(config, settings=replace(config.settings, settle=0))
    credentials = Credentials()
    with ExitStack() as cleanup:
        database = cleanup.enter_context(Database(config.state_file, read_only=not writing))
        contents = cleanup.enter_context(closing(Contents(config, credentials)))
        hooks = Hooks(config, credentials, fetch=contents.fetch, is_a_trial=True)
        hooks.notify("on_start")
        cleanup.callback(hooks.notify, "on_stop")
        yield Inspection(config, database, cleanup.enter_context(Pool(credentials)), credentials, hooks)
