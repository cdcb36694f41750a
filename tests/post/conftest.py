import time
from contextlib import ExitStack

import pytest

from sr_poll.config.load import load
from sr_poll.post import vanishing
from sr_poll.post.watch import Watch
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.runtime.relay import as_removal, ready_made
from sr_poll.store.outbox import Outbox
from tests.rig.commands import Program
from tests.rig.processes import wait_until


class SteppedWatch:
    """A real watch on a real directory. The test turns its loop, and stands in for the announcer."""

    def __init__(self, root, *lines):
        self.root, self._running = root, ExitStack()
        where = f"path {root}", f"post_base_dir {root}", "post_base_url http://host/"
        self.program = Program("watch", "w", "broker local:", "settle 0", *where, *lines)
        self.start()

    def start(self):
        self.context = self._running.enter_context(Context(load("watch", "w", writing=True), Control()))
        self.watch = Watch(self.context)

    def stop(self):
        self._running.close()

    def step(self):
        return self.watch._round(True)

    def rescan(self):
        self.watch._watcher.rescan_soon()

    def catch_up(self):
        def is_done():
            while (wait := self.step()) <= 0:
                pass
            self.watch._tick(time.time())
            return wait and self.watch._is_done() and not self.watch._watcher.scanning

        wait_until(is_done)

    def sent(self):
        """Empties the outbox."""
        outbox = Outbox(self.context.database)
        files = outbox.ready(0, 10**6)
        outbox.confirm(0, 1 << 62, time.time())
        return [as_removal(file, ready_made(file)) if file.removal else ready_made(file) for file in files]

    def news(self):
        """Without the removals that only go before a rename."""
        self.catch_up()
        sent = (each for each in self.sent() if "renamed_to" not in each.headers)
        return [" ".join(filter(None, (each.operation, each.path, each.other_path))) for each in sent]

    def troubles(self):
        return self.context.health.topics()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def watching(root, monkeypatch):
    monkeypatch.setattr(vanishing, "SHORTEST_WAIT", 0)
    with ExitStack() as cleanup:

        def start(*lines):
            cleanup.callback((made := SteppedWatch(root, *lines)).stop)
            return made

        yield start
