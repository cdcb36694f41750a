"""The parts that look at a feed's server, put together. A pass, `plan`, `baseline` and `why` all start here."""

from collections.abc import Iterator
from contextlib import suppress

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.poll.address import Address
from sr_poll.poll.clock import Clock
from sr_poll.poll.examiner import Examiner, Findings
from sr_poll.poll.reader import Reader
from sr_poll.poll.result import PassResult
from sr_poll.poll.settling import Settling
from sr_poll.poll.suspects import Suspects
from sr_poll.poll.targets import targets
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
        settings = config.settings
        self.reader = Reader(site, Address(settings, credentials), hooks, clock, settings.follow_symlinks)
        self.settling = Settling(settings.settle, settings.settle_max)
        self.suspects = Suspects(self._facts.get("watching", False), self._facts.get("shift"))
        self.examiner = Examiner(self.reader, Record(database), settings, clock, self.suspects, self.settling)

    def walk(self) -> Walk:
        found = targets(self._config, self._clock.now(), self._facts.get("covered"))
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
                    yield from self.examiner.examine(look)
                except RemoteError as error:
                    walk.fail(look.visit.path, error)
                yield Findings(look.visit.path)  # so that the caller can stop between directories
        except RemoteError as error:
            walk.fail("", error)
        result.note_failures(self.reader.address.origin, walk.failures)

    def look_again(self, failures: dict[str, RemoteError]) -> Iterator[Findings]:
        """At the files whose time to settle is up. Anything newer waits for the next pass."""
        asked = self._clock.steady()
        for visit, listing in [(visit, self.reader.ask(visit.path)) for visit in self.settling.due(asked)]:
            try:
                with suppress(Missing):
                    look = self.reader.read(visit, asked, listing.result())
                    yield from self.examiner.examine(look, self.settling.names(visit.path))
                    continue
            except RemoteError as error:
                failures[visit.path] = error
            self.settling.take(visit.path)
