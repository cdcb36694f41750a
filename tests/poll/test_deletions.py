"""`announce_deletions`: what is a deletion, what is not, and the guard against many at once."""

import shutil
from datetime import UTC, datetime

import pytest

from sr_poll.config.load import load
from sr_poll.model import DAY, HOUR
from sr_poll.store import expected
from sr_poll.store.outbox import AFTER_ERROR, Outbox
from sr_poll.store.removals import Removals
from sr_poll.wire import decode
from tests.rig.commands import Program, poller, put

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
EVENING = datetime(2026, 12, 31, 23, 50, tzinfo=UTC).timestamp()


@pytest.fixture
def mirror(source, passes):
    """`news()` makes a pass a minute later. A removal shows as `-name`, and a directory's as `-name/`."""

    def make(*lines, now=None):
        feed = passes("announce_deletions on", *lines, now=now)

        def news():
            feed.wait(60)
            forms = {None: "{}", "remove": "-{}", "remove_directory": "-{}/"}
            return [forms[each.removal].format(each.path[len(source.path) + 1 :]) for each in feed.announcements()]

        def reconfigure(*lines):
            feed.config = load("poll", poller(source, None, "announce_deletions on", *lines).name)
            feed.restart()

        feed.news, feed.reconfigure, feed.removals = news, reconfigure, Removals(feed.database)
        feed.news()
        return feed

    return make


def fill(source, count, prefix="f"):
    return [put(source.root, f"{prefix}{number:03}") for number in range(count)]


def unlink(paths):
    for path in paths:
        path.unlink()


@only("file", "sftp", "ftp", "http")
def test_a_removal_takes_two_listings_and_a_file_that_comes_back_is_new(source, mirror):
    for name in ("stays", "goes", "blinks", "sub/deep/a", "sub/b"):
        put(source.root, name)
    feed, aside = mirror(), source.root.with_suffix(".aside")
    (source.root / "blinks").rename(aside)
    assert feed.news() == []
    aside.rename(source.root / "blinks")
    (source.root / "goes").rename(aside)
    shutil.rmtree(source.root / "sub")
    assert feed.news() == []
    feed.restart()
    assert feed.news() == ["-goes", "-sub/b", "-sub/deep/a", "-sub/deep/", "-sub/"]
    assert feed.news() == []
    aside.rename(source.root / "goes")
    assert feed.news() == ["goes"]


@only("file")
@pytest.mark.parametrize("line", ["reject .*", "prune sub", "recursive off", "max_depth 0", "directory PATH/other"])
@pytest.mark.parametrize("is_deleted_too", [False, True])
def test_what_a_changed_config_leaves_out_is_no_deletion(source, mirror, line, is_deleted_too):
    put(source.root, "sub/f")
    put(source.root, "other/g")
    feed = mirror()
    feed.reconfigure(line.replace("PATH", source.path))
    if is_deleted_too:
        shutil.rmtree(source.root / "sub")
    assert [feed.news() for _ in range(3)] == [[]] * 3


@only("file")
def test_what_is_out_of_sight_is_no_deletion(source, mirror, tmp_path):
    for name in ("closed", "moved/f"):
        put(source.root, name)
    feed = mirror("chmod 004")
    (source.root / "closed").chmod(0o600)
    shutil.move(source.root / "moved", tmp_path / "another disk")
    (source.root / "moved").symlink_to(tmp_path / "another disk")
    feed.reconfigure("chmod 004", "accept f")
    assert [feed.news() for _ in range(3)] == [[]] * 3
    shutil.rmtree(source.root)
    assert [feed.news() for _ in range(3)] == [[]] * 3
    assert feed.result.problems


@only("file")
@pytest.mark.parametrize("pattern", ["${YYYYMMDD}", "*${YYYYMMDD}"])
def test_a_dated_directory_that_ages_out_is_no_deletion(source, mirror, pattern):
    for name in ("withdrawn", "purged", "sub/purged too", "left"):
        put(source.root, f"20261231/{name}")
    feed = mirror(f"directory {source.path}/{pattern}", now=EVENING)
    (source.root / "20261231/withdrawn").unlink()
    assert feed.news() == []
    feed.wait(HOUR / 2)
    (source.root / "20261231/purged").unlink()
    shutil.rmtree(source.root / "20261231/sub")
    assert [feed.news() for _ in range(3)] == [["-20261231/withdrawn"], [], []]
    shutil.rmtree(source.root / "20261231")
    for _ in range(6):
        assert feed.news() == []
        feed.wait(DAY / 2)


@only("file")
@pytest.mark.parametrize(("files", "gone", "is_held"), [(20, 20, False), (210, 21, False), (209, 21, True)])
def test_the_guard_takes_both_of_its_limits(source, mirror, files, gone, is_held):
    paths = fill(source, files)
    feed = mirror()
    unlink(paths[:gone])
    assert [len(feed.news()) for _ in range(3)] == [0, 0 if is_held else gone, 0]
    assert feed.removals.count_held() == (gone if is_held else 0)


@only("file")
def test_a_hold_outlasts_history_and_the_wrong_disk_and_ends_when_the_files_are_back(source, mirror):
    fill(source, 30, "sub/f")
    feed, unmounted = mirror("history 1d"), source.root.with_suffix(".unmounted")
    source.root.rename(unmounted)
    fill(source, 400, "wrong")
    assert len(feed.news()) == 400
    for _ in range(3):
        feed.wait(DAY)
        feed.restart()
        assert (feed.news(), feed.removals.count_held()) == ([], 30)
    (unmounted / "sub/f000").unlink()
    (unmounted / "sub").rename(source.root / "sub")
    assert (feed.news(), feed.removals.count_held()) == (["-sub/f000"], 0)


@only("file")
def test_a_source_that_goes_in_the_middle_of_a_pass_loses_not_even_its_last_few(source, mirror):
    paths = fill(source, 40)
    feed = mirror()
    unlink(paths[35:])
    feed.news()
    unlink(paths[:35])
    assert [feed.news(), feed.news(), feed.removals.count_held()] == [[], [], 40]


@only("file")
def test_a_confirmation_is_for_those_that_were_held_and_are_still_gone(source, mirror):
    paths = fill(source, 60)
    feed, aside = mirror(), source.root.with_suffix(".aside")
    paths[0].rename(aside)
    unlink(paths[1:25])
    assert [feed.news(), feed.news(), feed.removals.confirm()] == [[], [], 25]
    aside.rename(paths[0])
    unlink(paths[25:])
    assert feed.news() == [f"-{path.name}" for path in paths[1:25]]
    assert [feed.news(), feed.removals.dismiss(feed.now), feed.news(), feed.news()] == [[], 35, [], []]


@only("file")
def test_a_removal_is_owed_though_the_last_version_never_left_and_outlasts_a_refusal(source, mirror):
    path = put(source.root, "f")
    feed = mirror("accept f rename=/as/")
    outbox = Outbox(feed.database)
    put(source.root, "f", b"the second version")
    feed.make_pass()
    outbox.hold(outbox.ready(0, 1)[0].turn, AFTER_ERROR)
    path.unlink()
    feed.make_pass()
    feed.make_pass()
    outbox.hold(outbox.ready(0, 1)[0].turn, AFTER_ERROR)
    outbox.release_all()
    assert [(each.removal, each.rename) for each in feed.take_outbox()] == [("remove", "/as/f")]


@only("file")
def test_expect_counts_a_removed_file_as_of_when_it_came(source, mirror):
    feed = mirror()
    path = put(source.root, "f")
    feed.news()
    came = feed.now
    path.unlink()
    assert [feed.news(), feed.news()] == [[], ["-f"]]
    assert [match.arrived_at for match in expected.matches(feed.database, expected.LISTED, ["f"], 0)] == [came]


@only("file")
def test_an_operator_sees_the_hold_and_confirms_it(source, local):
    paths, tap = fill(source, 30), local.tap()
    poll = poller(source, local, "announce_deletions on", "sleep 0.1")
    poll.run("once")
    unlink(paths[5:])
    poll.run("once")
    assert "its deletion is announced if the next listing lacks it too" in poll.run("why", "f007").stdout
    assert "`sr_poll deletions feed` lists them" in poll.run("once", expect=1).stderr
    assert "its deletion is held" in poll.run("why", "f007").stdout
    assert poll.json("deletions")[0]["held"] == [f"{source.path}/{path.name}" for path in paths[5:]]
    poll.run("start")
    assert (poll.status()["health"], poll.status()["held_deletions"]) == ("failing", 25)
    poll.run("deletions", "--confirm", "--dismiss", expect=2)
    assert "25 deletions confirmed" in poll.run("deletions", "--confirm").stdout
    poll.wait(lambda: (poll.status()["health"], poll.status()["backlog"]) == ("ok", 0))
    poll.run("stop")
    assert ", as deleted" in poll.run("why", "f007").stdout
    assert poll.status()["files_total"] == 30
    assert "30 files queued" in poll.run("replay", "--missing").stdout
    poll.run("once")
    operations = [decode(message).operation for message in tap.drain()]
    assert (operations.count("file"), operations.count("remove")) == (35, 50)


@only("file")
def test_a_word_is_for_one_feed(source):
    paths = fill(source, 25)
    feeds = [f"  - {{name: {name}, directory: {source.path}}}" for name in ("north", "south")]
    lines = "outlet: url", f"destination: '{source.url}'", "announce_deletions: on", "feeds:", *feeds
    poll = Program("poll", "both", *lines, suffix=".yaml")
    poll.run("once")
    unlink(paths)
    poll.run("once")
    assert "sr_poll deletions both --feed south" in poll.run("once", expect=1).stderr
    assert "north, south" in poll.run("deletions", "--confirm", expect=2).stderr
    poll.run("deletions", "--confirm", "--feed", "north")
    poll.run("deletions", "--dismiss")
    assert len(poll.run("once").stdout.splitlines()) == 25
