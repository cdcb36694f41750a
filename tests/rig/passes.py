"""A poller's passes within the test's own process, on clocks that the test moves."""

import time

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import load
from sr_poll.hooks import Hooks
from sr_poll.poll.clock import Clock
from sr_poll.poll.scan import Lister, Scan
from sr_poll.store.database import Database
from sr_poll.store.outbox import Outbox


class Passes:
    def __init__(self, program, site, now=None):
        self.config = load("poll", program.name)
        self.site = site(self.config) if callable(site) else site
        self.now, self.steady = time.time() if now is None else now, 1000.0
        self.database = Database(self.config.state_file)
        self.database.execute("PRAGMA synchronous = OFF")
        self.while_settling = lambda: None
        self.restart()

    def restart(self):
        clock, credentials = Clock(lambda: self.now, lambda: self.steady), Credentials()
        scan = Scan(self.config, self.database, self.site, credentials, Hooks(self.config, credentials), clock)
        self.lister = Lister(self.config, self.database, scan, clock, lambda: None)

    def wait(self, seconds):
        self.now += seconds
        self.steady += seconds

    def make_pass(self):
        """And lets its files settle."""
        self.result = self.lister.make_pass(lambda: False)
        while (due := self.lister.next_look()) is not None:
            self.wait(max(0, due - self.steady))
            self.while_settling()
            self.result.problems += self.lister.look_again().problems

    def take_outbox(self):
        outbox = Outbox(self.database)
        files = outbox.ready(0, 10**6)
        outbox.confirm(0, 2**62, self.now)
        return files

    def announcements(self):
        self.make_pass()
        return self.take_outbox()

    def names(self, below=""):
        return sorted(file.path.removeprefix(f"{below}/") for file in self.announcements())
