"""Random histories with deletions: a mirror ends as its source, and loses nothing on less than proof.

The server is a model, as no real one cuts a listing short or fails one directory on request.
"""

import random

import pytest

from sr_poll.errors import Missing, NotAListing, Unreachable
from sr_poll.model import DAY, SECOND, Entry, Listing
from sr_poll.store.outbox import AFTER_ERROR, Outbox
from sr_poll.store.removals import Removals
from tests.poll.test_histories import answer
from tests.rig.commands import Program
from tests.rig.passes import Passes

FAILURES = ("down", "refused", "cut short", "unreadable", "unmounted")
BALLAST = {f"/old/{number}": 1 for number in range(30)}  # so that losing all is more than the guard lets by


class Server:
    def __init__(self):
        self.files, self.failure, self.failing = dict(BALLAST), None, ""  # each path has its size

    @answer
    def list(self, path, query=None, **_):
        path = path.rstrip("/")
        failure = self.failure if path == self.failing or self.failure in ("down", "unmounted") else None
        if failure in ("down", "refused"):
            raise (Unreachable if failure == "down" else NotAListing)(failure)
        if failure:
            return Listing([], ["?"] * (failure == "unreadable"), "too many" if failure == "cut short" else None)
        below = {name[len(path) + 1 :]: size for name, size in self.files.items() if name.startswith(f"{path}/")}
        if not below:
            raise Missing(path)
        files = [Entry(name, "file", size, True, 1e9, SECOND) for name, size in below.items() if "/" not in name]
        return Listing([*files, *{Entry(name.partition("/")[0], "dir") for name in below if "/" in name}])

    @answer
    def stat(self, path):
        return Entry(path, "file", self.files[path], True, 1e9, SECOND)

    mtime = stat

    def remove(self, path):
        self.files = {name: size for name, size in self.files.items() if not f"{name}/".startswith(f"{path}/")}


@pytest.mark.parametrize("seed", range(40))
def test_history(seed):
    dice, server = random.Random(seed), Server()
    lines = "outlet url", "destination ftp://partner.example/", "announce_deletions on", "settle 0", "history 2d"
    passes = Passes(Program("poll", "model", *lines, "directory /"), server)
    outbox, mirror, passes_without, proven = Outbox(passes.database), {}, {}, set()

    def any_path():
        return "".join(f"/{dice.choice('ab')}" for _ in range(dice.randint(1, 3)))

    def write():
        """It takes the place of any directory of that name, and of any file above it."""
        server.remove(path := any_path())
        server.files = {name: size for name, size in server.files.items() if not path.startswith(f"{name}/")}
        server.files[path] = dice.randrange(3)

    def make_pass():
        passes.wait(60)
        passes.make_pass()
        for path in passes_without.keys() | server.files.keys():
            is_seen = path in server.files and not server.failure
            is_lacked = path not in server.files and server.failure != "down"
            passes_without[path] = 0 if is_seen else passes_without.get(path, 0) + is_lacked
            if server.failure == "unmounted" and path in server.files:
                passes_without[path] += 1
        for file in outbox.ready(0, 1000):
            if file.removal == "remove" and file.version not in proven:
                assert file.path not in server.files and passes_without[file.path] >= 2, file.path
                proven.add(file.version)

    def deliver():
        outbox.release_all()
        for file in passes.take_outbox():
            if not file.removal:
                mirror[file.path] = file.size
            elif file.removal == "remove":
                mirror.pop(file.path, None)

    def refuse():
        for file in outbox.ready(0, 2):
            outbox.hold(file.turn, AFTER_ERROR)

    def fail():
        server.failure, server.failing = dice.choice(FAILURES), any_path()[:-2]

    def go_on_for_days():
        deliver()
        passes.wait(3 * DAY)

    make_pass()
    events = [
        *[write] * 5,
        *[make_pass] * 8,
        *[lambda: server.remove(any_path())] * 3,
        *[deliver] * 3,
        *[lambda: setattr(server, "failure", None)] * 3,
        *(fail, refuse, go_on_for_days, passes.restart),
    ]
    for _ in range(100):
        dice.choice(events)()
    server.failure = None
    make_pass()
    make_pass()
    deliver()
    assert (mirror, Removals(passes.database).count_held()) == (server.files, 0)
