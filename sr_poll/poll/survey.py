"""The parts that look at a feed's server, put together. A pass, `plan`, `baseline` and `why` all start here."""

from collections.abc import Iterator
from contextlib import suppress

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.poll.address import Address
from sr_poll.poll.ages import Ages
from sr_poll.poll.clock import Clock
from sr_poll.poll.examiner import Examiner, Findings
from sr_poll.poll.lingering import Lingering
from sr_poll.poll.reader import Reader
from sr_poll.poll.result import PassResult
from sr_poll.poll.settling import Settling
from sr_poll.poll.suspects import Suspects
from sr_poll.poll.walk import Walk
from sr_poll.remote.base import Site
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.record import Record


class Survey:
    def __init__(
        self, config: Config, database: Database, site: Site, credentials: Credentials, hooks: Hooks, clock: Clock
    ) -> None:
        self._config, self._facts, self._clock = config, Facts(database), clock
        self._record, settings = Record(database), config.settings
        self.reader = Reader(site, Address(settings, credentials), hooks, clock, settings)
        self.settling = Settling(settings.settle, settings.settle_max)
        self.suspects = Suspects(self._facts.get("watching", False), self._facts.get("shift"))
        self.ages = Ages(config, self.reader, self.suspects, self._facts)
        self.lingering = Lingering(config, self._facts)
        self.examiner = Examiner(self.reader, database, settings, clock, self.suspects, self.settling, self.ages)

    def walk(self, thorough: bool = False, everything: bool = False) -> Walk:
        """Directories that linger are listed when they are due; if `thorough`, the recent ones in any case."""
        found = self.lingering.targets(self._clock.now(), thorough, everything)
        self.examiner.polled_before = self._record.directories() if self.lingering.is_sorting_out else ()
        return Walk(self.reader, self._config.settings, found, self._clock)

    def findings(self, walk: Walk, result: PassResult) -> Iterator[Findings | None]:
        """None while the server is awaited. Counts and problems go to `result`."""
        try:
            for look in walk.looks():
                if look is None:
                    yield None
                    continue
                result.note_look(look)
                try:
                    for findings in self.examiner.examine(look):
                        result.note_unanswered(look.visit.path, findings.unanswered)
                        yield findings
                except RemoteError as error:
                    walk.fail(look.visit.path, error)
                yield Findings(look.visit.path)  # so that the caller can stop between directories
        except RemoteError as error:
            walk.fail("", error)
        self._miss_directories(walk)
        result.note_failures(self.reader.address.origin, walk.failures)
        if self._is_all_hidden(result):
            result.problems.append(
                f"`chmod {self._config.settings.chmod:03o}` hides everything that the server lists; "
                "if the permissions that it shows mean nothing, write `chmod 0`"
            )

    def _miss_directories(self, walk: Walk) -> None:
        """A dated directory may come late and may be purged, but does not go while it is being filled."""
        for path in walk.missing:
            if any(each.is_being_filled for each in walk.targets_at[path]) and self._record.lists_files_under(path):
                walk.fail(path, Missing("it was there with files in it, and is missing now"))

    def _is_all_hidden(self, result: PassResult) -> bool:
        """A written `chmod` is meant to hide files, unless the server has never shown a single permission."""
        if result.files or not result.hidden_modes:
            return False
        return "chmod" not in self._config.origins or (result.hidden_modes == {0} and not self._record.directories())

    def look_again(self, failures: dict[str, RemoteError]) -> Iterator[Findings]:
        """At the files whose time to settle is up. Anything newer waits for the next pass."""
        asked = self._clock.steady()
        for visit, listing in [(visit, self.reader.ask(visit)) for visit in self.settling.due(asked)]:
            try:
                with suppress(Missing):
                    look = self.reader.read(visit, asked, listing.result())
                    yield from self.examiner.examine(look, self.settling.names(visit.path))
                    continue
            except RemoteError as error:
                failures[visit.path] = error
            self.settling.take(visit.path)
