"""Busy directories first, under a limit on requests. Each request moves the test's clock by its share of a minute."""

import os
import time
from collections import deque
from concurrent.futures import Future
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from sr_poll.errors import RemoteError
from sr_poll.model import DAY, HOUR, MINUTE
from tests.rig.commands import put

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
NOON = datetime(2026, 6, 1, 12, tzinfo=UTC).timestamp()
SLEEP, SETTLE = 3, 2


class Waiting(Future):
    def __init__(self, serve):
        super().__init__()
        self._serve = serve

    def result(self, timeout=None):
        while not self.done():
            self._serve()
        return super().result()


class Limited:
    """A feed that runs pass after pass, whose server takes its requests in order and one at a time."""

    def __init__(self, source, passes, *lines, per_minute=600, now=NOON):
        self.feed = passes(f"sleep {SLEEP}", f"max_requests_per_minute {per_minute}", *lines, now=now)
        self.source, self.interval = source, MINUTE / per_minute
        self.queue, self.listed, self.announced, self.events = deque(), [], {}, []
        self._site = passes(*lines).site  # with no limit in real time
        self.failing, self.feed.site = set(), self
        self.feed.restart()

    def list(self, path, *_, action="list", **__):
        self.queue.append((action, path, future := Waiting(self.serve)))
        return future

    def mtime(self, path):
        return self.list(path, action="mtime")

    def serve(self):
        while self.queue:
            action, path, future = self.queue.popleft()
            if future.set_running_or_notify_cancel():
                self.feed.wait(self.interval)
                while self.events and self.events[0][0] <= self.feed.now:
                    self.write(*self.events.pop(0))
                self.listed.append((self.feed.now, path.removeprefix(self.source.path).lstrip("/")))
                answer = getattr(self._site, action)(path)
                error = RemoteError("500") if len(self.listed) in self.failing else answer.exception()
                future.set_exception(error) if error else future.set_result(answer.result())
                return

    def write(self, moment, name):
        path = put(self.source.root, name)
        for each in (path, path.parent):
            os.utime(each, (moment, moment))

    def run(self, seconds=None, files=()):
        """For so long, or for one pass. `files` come at these seconds from now. Returns how long each waited."""
        feed, started = self.feed, self.feed.now
        self.events, self.listed = [(started + second, name) for second, name in files], []

        def stopping():
            for file in feed.take_outbox():
                name = file.path.removeprefix(f"{self.source.path}/")
                assert name not in self.announced
                self.announced[name] = feed.now
            self.serve()
            return seconds is not None and feed.now > started + seconds

        while True:
            self.result = feed.lister.make_pass(stopping)
            assert not self.result.problems
            if stopping() or seconds is None:
                return [self.announced.get(name, DAY + feed.now) - started - second for second, name in files]

    def times(self, path):
        return [moment for moment, each in self.listed if each == path]


def tree(source, count=300, below="{}"):
    """Of directories that are too few to each parent for it to be worth watching."""
    for number in range(count):
        (source.root / below.format(f"{number // 20:02}/{number % 20:02}")).mkdir(parents=True)


def every(seconds, count, directory, name="f"):
    return [(1 + seconds * number, f"{directory}/{name}{number}") for number in range(count)]


@only("file")
@pytest.mark.parametrize("per_minute", [120, 600])
def test_a_busy_directory_is_listed_at_every_sleep(source, passes, per_minute):
    tree(source, per_minute // 2)
    limited = Limited(source, passes, per_minute=per_minute)
    limited.run()
    limited.run(files=[(0, "02/13/first")])
    waits = limited.run(100, every(7.3, 12, "02/13"))
    assert max(waits) <= SLEEP + SETTLE + 2


@only("file")
def test_what_was_learned_outlasts_a_restart(source, passes):
    tree(source)
    limited = Limited(source, passes)
    limited.run()
    limited.run(files=[(0, "14/13/first")])
    limited.feed.restart()
    assert max(limited.run(15, every(4, 2, "14/13"))) <= SLEEP + SETTLE + 2


@only("file")
def test_the_others_keep_half_and_the_busiest_keeps_its_pace(source, passes):
    tree(source, 200)
    limited = Limited(source, passes)
    limited.run()
    limited.run(files=[(0, f"{number // 20:02}/{number % 20:02}/once") for number in range(60)])
    limited.run(files=[(0, "02/09/twice")])
    limited.run()
    assert len({path for _, path in limited.listed}) == limited.result.directories == 211
    assert 211 + 50 < len(limited.listed) <= 2 * 211
    assert max(later - earlier for earlier, later in pairwise(limited.times("02/09"))) <= SLEEP + 1


@only("file")
def test_a_quiet_tree_and_a_short_pass_cost_nothing_more(source, passes):
    tree(source, 100)
    limited = Limited(source, passes)
    for _ in range(2):
        limited.run()
        assert len(limited.listed) == 106
    limited.run(files=[(0, "01/01/f")])
    limited.feed.wait(HOUR)
    limited.run()
    assert len(limited.listed) == 106
    short = Limited(source, passes, "sleep 60", now=limited.feed.now)
    short.run(files=[(0, "01/01/g")])
    short.run()
    assert len(short.listed) == 106


@only("file")
def test_a_parent_shows_which_of_many_has_changed_or_is_new(source, passes):
    for number in range(300):
        (source.root / f"d{number:03}").mkdir()
    limited = Limited(source, passes)
    limited.run()
    waits = limited.run(25, [(5, "d299/f"), (8, "d001/f"), (11, "new/deep/f")])
    assert max(waits) <= SLEEP + SETTLE + 2


@only("file")
@pytest.mark.parametrize("layout", ["%Y%m%d", "gfs.%Y-%m-%d", "%Y/%j"])
def test_news_at_this_time_yesterday_is_expected_in_todays_directory(source, passes, layout):
    today, tomorrow = (datetime.fromtimestamp(NOON + days * DAY, UTC).strftime(layout) for days in (0, 1))
    tree(source, 100)
    for day in (today, tomorrow):
        (source.root / f"{day}/12").mkdir(parents=True)
    limited = Limited(source, passes)
    limited.run()
    limited.run(files=[(0, f"{today}/12/f")])
    for hours, is_expected in ((12, False), (12, True)):
        limited.feed.wait(hours * HOUR)
        limited.feed.restart()
        limited.run()
        assert (len(limited.times(f"{tomorrow}/12")) > 2) == is_expected
        assert len(limited.times(f"{today}/12")) == 1


@only("file")
@pytest.mark.parametrize("in_names", [False, True])
def test_a_new_hour_does_not_wait_for_the_next_pass(source, passes, in_names):
    tree(source, below="big/{}")
    (source.root / "now").mkdir()
    dated = [f"directory {source.path}/now", "accept ${HH}_"] if in_names else [f"directory {source.path}/now/${{HH}}"]
    limited = Limited(source, passes, f"directory {source.path}/big", "accept .*", *dated, now=NOON - 75)
    limited.run()
    limited.run(files=[(0, f"now/11{'/_'[in_names]}f")])
    assert NOON - 15 < limited.feed.now < NOON
    (wait,) = limited.run(25, [(15, f"now/12{'/_'[in_names]}f")])
    assert wait <= SLEEP + SETTLE + 2


@only("file")
def test_a_pass_ends_although_directories_keep_coming(source, passes):
    tree(source, 100)
    limited = Limited(source, passes)
    limited.run()
    limited.run(files=[(0, "00/first/f")])
    limited.run(files=[(number / 20, f"00/new{number}/f") for number in range(3000)])
    assert len(limited.listed) < 300


@only("file")
def test_one_failure_does_not_leave_a_busy_directory_to_the_next_pass(source, passes):
    tree(source)
    limited = Limited(source, passes)
    limited.run()
    limited.run(files=[(0, "07/07/first")])
    limited.run()
    limited.failing = {[number + 1 for number, (_, path) in enumerate(limited.listed) if path == "07/07"][1]}
    assert limited.run(files=[(10, "07/07/f")])[0] <= SLEEP + SETTLE + 2


@only("ftp")
def test_checks_for_rewrites_go_on_in_passes_that_never_rest_and_delay_no_news(source, passes):
    start = time.time() // 60 * 60 - HOUR
    tree(source, 20)
    limited = Limited(source, passes, per_minute=240, now=start)
    limited.run()
    limited.run(20, [(0, f"00/05/f{number:02}") for number in range(41)])
    assert len(limited.announced) == 41
    del limited.announced["00/05/f01"]
    limited.write(limited.feed.now, "00/05/f01")
    limited.feed.wait(MINUTE)
    assert max(limited.run(70, every(9, 5, "00/05", name="g"))) <= SLEEP + SETTLE + 2
    assert "00/05/f01" in limited.announced
