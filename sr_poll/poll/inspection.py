"""Looking at a feed's server as a pass would, without being the poller: for `plan`, `baseline` and `why`."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing
from sr_poll.hooks import Hooks
from sr_poll.poll.address import Address
from sr_poll.poll.clock import Clock
from sr_poll.poll.examiner import Findings, Observer, Verdict
from sr_poll.poll.posts import Posts
from sr_poll.poll.result import PassResult
from sr_poll.poll.survey import Survey
from sr_poll.remote.pool import Pool
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.record import Known, Record

BASELINE = "recorded by `baseline`, and not announced"


class Inspection:
    def __init__(self, config: Config, database: Database, pool: Pool, credentials: Credentials, hooks: Hooks) -> None:
        self._config, self._database, self._hooks = config, database, hooks
        self.address = Address(config.settings, credentials)
        self._survey = None
        if not hooks.polls(self.address.scheme):
            site = pool.site(config.settings.destination, config.settings)
            self._survey = Survey(config, database, site, credentials, hooks, Clock())

    def look(self, observer: Observer | None, take: Callable[[Findings], None] = lambda _: None) -> PassResult:
        """One pass that writes nothing and does not wait for files to settle."""
        if self._survey is None:

            def posted(directory: str, files: list[Known]) -> None:
                take(Findings(directory, files))
                if observer:
                    for file in files:
                        observer(f"{directory}/{file.name}", Verdict.NEW, "do_poll")

            return Posts(self._config, self._database, self._hooks, Clock(), posted).make_pass(lambda: False, dry=True)
        self._survey.examiner.observer = observer
        result = PassResult()
        for findings in filter(None, self._survey.findings(self._survey.walk(), result)):
            take(findings)
        return result

    def look_at(self, path: str, observer: Observer) -> str | None:
        """At one file's directory. Returns why there is nothing to tell the observer, if that is known."""
        if self._survey is None:
            return "this feed's files are found by a do_poll plugin"
        directory, _, name = path.rpartition("/")
        walk, reader = self._survey.walk(), self._survey.reader
        roots = [root.path for root in walk.roots()]
        visit = walk.visit_to(directory)
        if not visit.scopes:
            listed = ", ".join(f"{root}/" for root in roots[:10])
            return f"{directory}/ is not listed: a pass starts at {listed}, and obeys prune, recursive and max_depth"
        parent = directory
        try:
            while parent not in roots:
                parent, _, below = parent.rpartition("/")
                look = reader.read(walk.visit_to(parent), time.monotonic(), reader.ask(parent).result())
                if below in look.vetoed:
                    return f"the directory {parent}/{below} is refused by the plugin {look.vetoed[below]}"
                if below in look.linked_directories and not self._config.settings.follow_symlinks:
                    return f"{parent}/{below} is a link, and follow_symlinks is off"
            look = reader.read(visit, time.monotonic(), reader.ask(directory).result())
        except Missing:
            return None
        self._survey.examiner.observer = observer
        for _ in self._survey.examiner.examine(look, [name]):
            pass
        return None

    def baseline(self, before: float | None) -> PassResult:
        """A file that may be from `before` or later is left for the poller: a repeat is better than a gap."""
        record, recorded = Record(self._database), 0

        def is_old(file: Known) -> bool:
            return before is None or (file.mtime is not None and file.mtime - file.shift + file.precision <= before)

        def take(findings: Findings) -> None:
            nonlocal recorded
            if old := list(filter(is_old, findings.news)):
                record.take_as_done(findings.directory, old, BASELINE, time.time(), listed=self._survey is not None)
                recorded += len(old)

        facts = Facts(self._database)
        if before is not None:  # dated directories since then are caught up, as after any stop
            facts.set("covered", min(before, facts.get("covered", before)))
        result = self.look(None, take)
        result.new = recorded
        facts.set("shared_at", 0)  # standby nodes need it too
        return result


@contextmanager
def inspecting(config: Config, writing: bool = False) -> Iterator[Inspection]:
    if writing:
        config = replace(config, settings=replace(config.settings, settle=0))
    credentials = Credentials()
    with ExitStack() as cleanup:
        database = cleanup.enter_context(Database(config.state_file, read_only=not writing))
        hooks = Hooks(config, credentials)
        hooks.notify("on_start")
        cleanup.callback(hooks.notify, "on_stop")
        yield Inspection(config, database, cleanup.enter_context(Pool(credentials)), credentials, hooks)
