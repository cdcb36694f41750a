"""`expect`, at times of our choosing, over a real record."""

from contextlib import ExitStack

import pytest

from sr_poll.config.load import load
from sr_poll.errors import ConfigError
from sr_poll.model import DAY, HOUR, MINUTE
from sr_poll.operations.status import summaries
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.runtime.expect import Expectations
from sr_poll.store.journal import Journal
from sr_poll.store.record import Known, Record
from tests.rig.commands import Program, put

FIRST_DAY = 20_000 * DAY  # 2024-10-04


def at(day, hour, minute=0):
    return FIRST_DAY + day * DAY + hour * HOUR + minute * MINUTE


class Feed:
    def __init__(self, directory, *lines):
        self._told, self.broken, self._running = directory / "told", directory / "broken", ExitStack()
        (directory / "flaky.py").write_text(
            f"import os\ndef on_batch(parent):\n    assert not os.path.exists('{self.broken}')\n"
        )
        (directory / "tell.py").write_text(
            f"def on_batch(parent):\n    print(parent.batch, file=open('{self._told}', 'a'))\n"
        )
        plugins = (f"plugin {directory}/{name}.py" for name in ("flaky", "tell"))
        Program("poll", "feed", "outlet url", f"destination file:{directory}", *plugins, *lines)
        self.restart()

    def restart(self):
        self.close()
        self.context = self._running.enter_context(Context(load("poll", "feed"), Control()))
        self.expectations = Expectations(self.context)

    def close(self):
        self._running.close()

    def arrive(self, now, *paths):
        for path in paths:
            directory, _, name = path.rpartition("/")
            Record(self.context.database).queue(directory, [Known(name, 1, True, now, 1, None, now)])
        self.expectations.note_news(len(paths))
        return self.check(now)

    def check(self, now):
        """Since when each trouble has been."""
        self.expectations.check(now)
        return [trouble.since for trouble in Journal(self.context.database).troubles()]

    @property
    def told(self):
        return [eval(line) for line in self._told.read_text().splitlines()] if self._told.exists() else []

    @property
    def missing(self):
        return summaries("poll", "feed")[0].missing


@pytest.fixture
def feed(tmp_path):
    made = []
    yield lambda *lines: made.append(Feed(tmp_path, *lines)) or made[0]
    made[0].close()


def test_a_run_that_comes_after_midnight_does_not_stand_for_the_next_one(feed):
    feed = feed("expect a b by 23:30")
    assert feed.check(at(0, 12)) == []
    assert feed.check(at(0, 23, 50)) == [at(0, 23, 30)]
    assert feed.arrive(at(1, 0, 20), "/d/a", "/d/b") == []
    feed.restart()
    assert feed.check(at(1, 23)) == []
    assert feed.check(at(1, 23, 31)) == [at(1, 23, 30)]
    assert feed.arrive(at(1, 23, 40), "/d/a", "/d/b") == []
    assert feed.arrive(at(2, 22), "/d/a", "/d/b") == feed.check(at(2, 23, 31)) == []
    expected = [(at(0, 23, 30), True), (at(1, 23, 30), True), (at(2, 23, 30), False)]
    assert [(batch["deadline"], batch["late"]) for batch in feed.told] == expected


def test_a_part_that_came_late_does_not_count_for_the_next_run(feed):
    feed = feed("expect a b by 23:30")
    feed.check(at(0, 12))
    assert feed.arrive(at(1, 0, 20), "/d/a") == [at(0, 23, 30)]
    feed.arrive(at(1, 22), "/d/b")
    assert feed.check(at(1, 23, 31)) and feed.missing == ("a",) and feed.told == []


@pytest.mark.parametrize("usual_hour", [5, 22])
def test_one_missed_run_does_not_make_every_later_one_late(feed, usual_hour):
    feed = feed("expect a by 23:30")
    feed.arrive(at(0, usual_hour), "/d/a")
    assert feed.check(at(1, 23, 31))
    assert feed.arrive(at(2, usual_hour), "/d/a") == feed.check(at(2, 23, 31)) == []
    assert [batch["deadline"] for batch in feed.told] == [at(0, 23, 30), at(2, 23, 30)]


def test_a_dated_run_is_missed_even_if_the_next_is_complete(feed):
    feed = feed("expect ${YYYYMMDD}/a by 09:00")
    feed.check(at(0, 1))
    assert feed.arrive(at(1, 1), "/d/20241005/a") == [at(0, 9)]
    assert feed.arrive(at(1, 2), "/d/20241004/a") == []
    assert [batch["names"] for batch in feed.told] == [["20241005/a"], ["20241004/a"]]


@pytest.mark.parametrize(
    ("names", "others", "fitting", "told"),
    [
        ("06/f{000..001}", ["/d/00/f000", "/d/106/f001"], ["/d/06/f000", "/d/06/f001"], ["06/f000", "06/f001"]),
        ("f00*", ["/d/f01", "/f00/x"], ["/d/f001", "/d/f002"], ["f001", "f002"]),
        ("*/[0-9]?.gif", ["/d/ab.gif"], ["/d/1b.gif"], ["d/1b.gif"]),
        ("/d/a", ["/e/d/a"], ["/d/a"], ["/d/a"]),
        ("a[1]", ["/d/a2"], ["/d/a[1]"], ["a[1]"]),
        ("*é", ["/d/e"], ["/d/\udcffé"], ["\udcffé"]),
    ],
)
def test_a_name_may_have_directories_and_wildcards(feed, names, others, fitting, told):
    feed = feed(f"expect {names} by 09:00")
    assert feed.arrive(at(0, 10), *others)
    assert feed.arrive(at(0, 11), *fitting) == []
    assert [batch["names"] for batch in feed.told] == [told]


@pytest.mark.parametrize("name", ["06/", "https://example.org/f", "./f", "a//b"])
def test_a_name_that_no_file_can_have_is_refused(name):
    Program("poll", "feed", "outlet url", "destination file:/", f"expect {name} by 09:00")
    with pytest.raises(ConfigError, match=r"feed.conf:3.*no file can"):
        load("poll", "feed")


def test_a_batch_is_kept_for_a_plugin_that_raises_and_told_once_to_the_others(feed, monkeypatch):
    monkeypatch.setattr("sr_poll.backoff.Backoff.delay", lambda *_: 0)
    feed = feed("expect a by 09:00")
    feed.broken.touch()
    assert feed.arrive(at(0, 8), "/d/a") and not feed.expectations.check(at(0, 8))
    assert len(feed.told) == 1
    feed.restart()
    assert feed.check(at(3, 8))
    feed.broken.unlink()
    assert feed.expectations.check(at(3, 8)) and "on_batch" not in feed.context.health.topics()


def test_lines_that_overlap_count_a_name_once(feed):
    feed = feed("expect f{001..300} by 09:00", "expect f{299..301} by 10:00")
    assert feed.check(at(0, 11)) == [at(0, 9), at(0, 10)]
    assert feed.missing == tuple(f"f{number:03}" for number in range(1, 302))


def test_quiet_counts_from_the_last_file_and_only_while_we_watch(feed):
    feed = feed("expect every 1h")
    feed.arrive(at(0, 1), "/d/a")
    feed.expectations.skip(8 * HOUR)
    assert feed.check(at(0, 9, 30)) == []
    assert feed.check(at(0, 12)) == [at(0, 10)]
    feed.expectations.stand_by()
    assert feed.context.health.topics() == feed.check(at(5, 0)) == []
    assert feed.check(at(0, 0)) == []  # the clock was set back while it was stopped
    assert feed.check(at(0, 2)) == [at(0, 1)]


def test_lateness_is_told_and_ended_during_a_long_pass(tmp_path):
    """Each directory takes a while, and there are too many for the pass to end."""
    (tmp_path / "slow.py").write_text(
        "import time\ndef on_line(parent):\n    time.sleep(0.1 * (parent.entry.kind != 'dir'))\n    return True\n"
    )
    for number in range(1000):
        put(tmp_path, f"data/{number}/f")
    lines = [f"on_line {tmp_path}/slow.py", "stall_after 1s", "expect every 0.5s", "accept nothing"]
    service = Program("poll", "feed", "outlet url", f"destination file:{tmp_path}/data", *lines)
    service.run("start", expect=None)
    service.wait(lambda: "expect every 0.5s" in [each.topic for each in summaries("poll", "feed")[0].troubles])
    assert service.status()["good_pass_at"] is None
