"""What fresh files cost where the listing shows minutes, and back ends that date one file differently."""

import os
import random
import time

import pytest

from sr_poll.model import DAY, HOUR, MINUTE, SECOND
from tests.poll.test_histories import STARTS, Server
from tests.rig.commands import Program, poller, put
from tests.rig.passes import Passes

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
START = time.time() // 60 * 60 - HOUR
LIMIT = "max_requests_per_minute 60000"


def write(source, name, second, size=4):
    os.utime(put(source.root, name, bytes(size)), (START + second,) * 2)


def questions(feed):
    return feed.lister._scan.reader.questions


@only("ftp", "http", "apache")
@pytest.mark.parametrize("seconds_apart", [0, 1])
@pytest.mark.parametrize("clock_error", [0, 100])
@pytest.mark.parametrize("lines", [[LIMIT], []])
def test_a_batch_costs_a_sample_a_question_each_and_a_check(source, passes, seconds_apart, clock_error, lines):
    for number in range(41):
        write(source, f"f{number:02}", number * seconds_apart, 5000)
    feed = passes(*lines, now=START + 45 + clock_error)
    files = feed.announcements()
    assert len(files) == 41 and questions(feed) <= 41 + 10
    for file in files:
        own = os.stat(source.root / file.path.rpartition("/")[2]).st_mtime
        assert file.listed.zone_known and file.listed.mtime <= own < file.listed.mtime + file.listed.precision
    write(source, "f03", 50, 5000)
    feed.restart()
    found = []
    for _ in range(40):
        feed.wait(3)
        found += feed.new()
    assert found == ["f03"]
    assert questions(feed) <= 41 + 4


@only("apache")
def test_a_batch_that_grows_behind_rounded_sizes_waits(source, passes):
    def grow():
        for extra in [extras.pop(0)] if extras else []:
            for number in range(20):
                write(source, f"f{number:02}", extra, 500_000 + extra)

    feed, extras = passes(now=START + 5), [1, 2, 3, 4]
    grow()
    feed.while_settling = grow
    assert [file.size for file in feed.announcements()] == [500_004] * 20


@only("ftp")
def test_checks_wait_behind_new_files_and_plan_makes_them_too(source, passes):
    for number in range(41):
        write(source, f"a/f{number:02}", 0)
    feed = passes(now=START + 5)
    feed.steady = time.monotonic() - 75  # `plan` goes by the machine's
    feed.new()
    write(source, "z/new", 70)
    feed.wait(70)
    before = questions(feed)
    feed.lister.make_pass(lambda: False)
    assert questions(feed) - before == 1
    write(source, "a/f03", 30)
    planned = poller(source, None).json("plan")[0]["announce"]
    assert sorted(each["path"].rpartition("/")[2] for each in planned) == ["f03", "new"]


@only("ftp")
@pytest.mark.parametrize("marked_after", [1, MINUTE])
def test_a_batch_with_markers_costs_as_little(source, passes, marked_after):
    for number in range(41):
        write(source, f"f{number:02}", 0)
        write(source, f"f{number:02}.done", marked_after)
    feed = passes("done_file ${name}.done", LIMIT, now=START + marked_after + 5)
    started = feed.steady
    assert len(feed.new()) == 41 and questions(feed) <= 41 + 10
    assert feed.steady - started == (0 if marked_after == MINUTE else 2)
    feed.wait(HOUR)
    assert feed.new() == []


@only("ftp", "apache")
@pytest.mark.parametrize("marked_after", [None, 30, MINUTE])
@pytest.mark.parametrize("lines", [[LIMIT], []])
def test_a_rewrite_that_keeps_an_earlier_time_is_caught_in_every_file_of_a_batch(source, passes, marked_after, lines):
    names = [f"f{number:02}" for number in range(20)]
    for number, name in enumerate(names):
        write(source, name, 5 + number, 5000)
        if marked_after:
            write(source, f"{name}.done", marked_after)
    feed = passes(*lines, *["done_file ${name}.done", "settle_max 60"] * bool(marked_after), now=START + 65)
    assert sorted(feed.new()) == names
    for number, name in enumerate(names):
        write(source, name, 4 + number, 5000)  # as by a mirror that keeps its originals' times
    found = []
    for _ in range(4):
        feed.wait(70)
        found += feed.new()
    assert sorted(found) == names


@only("ftp", "apache")
@pytest.mark.parametrize(("files", "lines"), [(5, []), (20, []), (20, [LIMIT])])
def test_one_file_of_a_batch_that_is_written_in_place_waits(source, passes, files, lines):
    def go_on_writing():
        for second in [seconds.pop(0)] if seconds else []:
            write(source, "f01", second, 5000)

    for number in range(files):
        write(source, f"f{number:02}", 5, 5000)
    feed, seconds = passes(*lines, now=START + 5), [7, 9, 11]
    feed.while_settling = go_on_writing
    times = [file.listed.mtime - START for file in feed.announcements()]
    assert times == [5] * (files - 1) + [11]


def model(style="ls", clock_error=0, zone=0, *lines):
    server = Server(style, clock_error, zone)
    program = Program("poll", "model", "outlet url", "destination ftp://partner.example/", "directory /", *lines)
    feed = server.passes = Passes(program, server, STARTS[2])
    server.start = feed.now - feed.steady
    feed.make_pass()
    return server, feed


def test_under_a_limit_a_large_batch_goes_out_in_parts():
    server, feed = model("ls", 0, 0, "max_requests_per_minute 120")
    for number in range(70):
        server.write(f"/a/f{number:02}", 10)
    parts = []
    feed.while_settling = lambda: parts.append(len(feed.take_outbox()))
    parts.append(len(feed.announcements()))
    assert sum(parts) == 70 and max(parts) <= 20 + 10 and questions(feed) <= 70 + 10


@pytest.mark.parametrize("lines", [[LIMIT], []])
def test_a_file_of_a_batch_that_cannot_be_asked_about_goes_all_the_same(lines):
    server, feed = model("ls", 0, 0, *lines)
    reader, looks = feed.lister._scan.reader, iter(range(5))
    ask = reader.ask_about
    reader.ask_about = lambda path, entry: None if entry.name == "f01" else ask(path, entry)  # as for another server's
    feed.while_settling = lambda: next(looks)
    for number in range(20):
        server.write(f"/a/f{number:02}", 10)
    assert len(feed.names()) == 20


@pytest.mark.parametrize("seed", range(40))
def test_no_rewrite_in_a_batch_is_missed_whatever_the_servers_clock(seed):
    dice = random.Random(seed)
    error, zone = dice.choice([0, 0, 7, -7, 25, -400, 3 * HOUR]), dice.choice([0, 9 * HOUR])
    server, feed = model("ls", error, zone, f"settle {dice.choice([0, 1, 2, 2, 5])}", *[LIMIT] * (seed % 2))
    announced, repeats, names = {}, 0, [f"/a/f{number:03}" for number in range(dice.choice([8, 40, 150]))]
    for step in range(12):
        batch = names if step % 6 == 0 else dice.sample(names, dice.choice([0, 1, len(names) // 2]))
        spread = dice.choice([0, 5, 50])
        feed.wait(SECOND)
        for name in dice.choice([sorted(batch), dice.sample(batch, len(batch))]):
            feed.wait(spread / len(batch))
            server.write(name, 10)
        feed.wait(dice.choice([0, 0, 20]))
        dice.choice([feed.restart, lambda: None])()
        for file in feed.announcements():
            repeats += announced.get(file.path) == server.files[file.path][2]
            announced[file.path] = server.files[file.path][2]
    for _ in range(2):
        feed.wait(2 * MINUTE)
        for file in feed.announcements():
            repeats += announced[file.path] == server.files[file.path][2]
            announced[file.path] = server.files[file.path][2]
    assert announced == {path: facts[2] for path, facts in server.files.items()}
    assert repeats <= len(names) // 8


@pytest.mark.parametrize("style", ["exact", "ls", "names"])
@pytest.mark.parametrize("apart", [3, 2 * MINUTE, 15 * MINUTE])
@pytest.mark.parametrize("age", [0, DAY])
def test_two_back_ends_cause_one_repeat_at_most(style, apart, age):
    server, feed = model(style)
    dice, times = random.Random(1), {f"/a/f{number}": int(server.now() - age) for number in range(20)}

    def change_back_end():
        lag = dice.choice([0, apart])
        server.files = {path: (10, mtime - lag, 0) for path, mtime in times.items()}

    def announced(passes):
        found = []
        for _ in range(passes):
            change_back_end()
            found += feed.names()
            feed.wait(20)
            feed.restart()
        return found

    feed.while_settling = change_back_end
    found = announced(30)
    assert len(set(found)) == 20 and max(map(found.count, found)) <= 2
    times["/a/f1"] = int(server.now()) + apart
    assert announced(30) in (["a/f1"], ["a/f1"] * 2)


def test_a_new_file_settles_between_back_ends_that_take_turns():
    server, feed = model("exact")
    times, started = [server.now() - 5, server.now()], feed.steady

    def take_turn():
        times.reverse()
        server.files["/a/f"] = (10, times[0], 0)

    take_turn()
    feed.while_settling = take_turn
    assert [file.listed.rewritten for file in feed.announcements()] == [False]
    assert feed.steady - started == 4


@only("file")
@pytest.mark.parametrize(("between", "again"), [((30, 4), []), ((30, 5), ["f"]), ((DAY, 4), ["f"])])
def test_a_file_that_is_restored_is_announced_unless_back_ends_explain_it(source, passes, between, again):
    feed = passes()
    for version, expected in (((0, 4), ["f"]), (between, ["f"]), ((0, 4), again)):
        write(source, "f", *version)
        assert feed.new() == expected


def test_a_minute_that_comes_again_as_the_clocks_go_back_is_no_other_back_end():
    server, feed = model("ls", 0, HOUR)
    for wait, zone in ((0, HOUR), (10 * MINUTE, HOUR), (50 * MINUTE, 0)):
        feed.wait(wait - feed.steady % 10)
        server.zone = zone
        server.write("/a/f", 10)
        assert feed.names() == ["a/f"]
