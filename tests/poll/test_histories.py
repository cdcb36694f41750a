"""Random histories: each file's final state is announced, and nothing unchanged is repeated.

The server is a model, as no real one lets a test move its clock. Its listings are real text, read by the real parser.
"""

import random
import time
from concurrent.futures import Future

import pytest

from sr_poll.errors import Missing, NotAListing, Unreachable
from sr_poll.listing import parse_list
from sr_poll.model import DAY, HOUR, SECOND, Entry, Listing
from tests.rig.commands import Program
from tests.rig.passes import Passes

STARTS = (1798761000, 1835481000, 1806700000)  # just before a New Year, just before 1 March 2028, and in April


def answer(function):
    def call(*args, **options):
        future = Future()
        try:
            future.set_result(function(*args, **options))
        except (Missing, NotAListing, Unreachable) as error:
            future.set_exception(error)
        return future

    return call


class Server:
    def __init__(self, style, clock_error, zone):
        self.style, self.clock_error, self.zone = style, clock_error, zone
        self.files = {}  # path: size, mtime, version
        self.failure = None
        self.versions = 0

    def now(self):
        return self.start + self.passes.steady + self.clock_error

    def write(self, path, size, age=0):
        self.versions += 1
        self.files[path] = (size, int(self.now() - age), self.versions)

    @answer
    def list(self, path, query=None, **_):
        if self.failure in ("down", "cut"):
            raise (Unreachable if self.failure == "down" else NotAListing)(self.failure)
        if path == "/":
            return Listing([Entry(name, "dir") for name in "ab"])
        here = {name[3:]: facts for name, facts in self.files.items() if name[:2] == path and self.failure != "empty"}
        if self.style == "exact":
            return Listing([Entry(name, "file", size, True, mtime, SECOND) for name, (size, mtime, _) in here.items()])
        if self.style == "names":
            return Listing([Entry(name) for name in here])
        return parse_list(
            "".join(self._line(name, *facts[:2]) for name, facts in here.items()).encode(), self.passes.now
        )

    @answer
    def stat(self, path):
        if path not in self.files:
            raise Missing(path)
        return Entry(path, "file", self.files[path][0], True, self.files[path][1], SECOND)

    mtime = stat

    def _line(self, name, size, mtime):
        layout = "%b %d %H:%M" if self.now() - mtime < 182 * DAY else "%b %d  %Y"
        return f"-rw-r--r-- 1 ftp ftp {size} {time.strftime(layout, time.gmtime(mtime + self.zone))} {name}\r\n"


@pytest.mark.parametrize("style", ["exact", "ls", "names"])
@pytest.mark.parametrize("seed", range(40))
def test_history(style, seed):
    dice = random.Random(seed)
    server = Server(style, dice.choice([0, 0, 25, -400, 3 * HOUR, -5 * HOUR]), dice.choice([0, 0, 9 * HOUR, -5 * HOUR]))
    program = Program(
        "poll", "model", "outlet url", "destination ftp://partner.example/", "history 3000d", "directory /"
    )
    passes = server.passes = Passes(program, server, dice.choice(STARTS))
    server.start = passes.now - passes.steady
    announced = {}

    def write(age=0):
        path = f"/{dice.choice('ab')}/f{dice.randrange(4)}"
        passes.wait(1)  # no server can show two writes within one second
        server.write(path, dice.choice([10, 10, 10, dice.randrange(99)]), age)

    def grow():
        if server.files and dice.random() < 0.3:
            path = dice.choice(sorted(server.files))
            passes.wait(1)
            server.write(path, server.files[path][0] + 100)

    def make_pass():
        passes.make_pass()
        take_announcements()

    def take_announcements():
        for file in passes.take_outbox():
            version = server.files[file.path][2]
            assert announced.get(file.path) != version, f"{file.path} was repeated"
            announced[file.path] = version

    def half_a_year():
        """After which a listing shows only the day, so a rewrite that no pass has seen by then cannot show."""
        if server.failure is None:
            make_pass()
            passes.wait(200 * DAY)

    def jump():
        passes.now += dice.choice([-HOUR, 90, HOUR, DAY])

    def clock_change():
        server.zone += HOUR if server.zone % (2 * HOUR) == 0 else -HOUR

    for _ in range(dice.randrange(4)):
        write(age=dice.choice([0, HOUR, 181.9 * DAY, 400 * DAY]))
    events = [
        *[write] * 5,
        *[make_pass] * 8,
        lambda: write(age=dice.randrange(2 * DAY, 300 * DAY)),
        lambda: server.files and server.files.pop(dice.choice(sorted(server.files))),
        lambda: passes.wait(dice.choice([1, 5, 20, 70, HOUR - 1, 2 * DAY])),
        half_a_year,
        lambda: setattr(server, "failure", dice.choice(["down", "cut", "empty"])),
        *[lambda: setattr(server, "failure", None)] * 3,
        passes.restart,
        jump,
        grow,
        clock_change,
    ]
    passes.while_settling = lambda: (take_announcements(), grow())
    for _ in range(80):
        dice.choice(events)()
    server.failure, passes.while_settling = None, lambda: None
    for _ in range(2):
        passes.wait(HOUR + 1)
        make_pass()
    assert {path: announced.get(path) for path in server.files} == {
        path: facts[2] for path, facts in server.files.items()
    }
