"""`*` and `{a,b}` in `directory`."""

import random
import shutil
from datetime import UTC, datetime

import pytest

from sr_poll.config import wildcards
from sr_poll.model import DAY, HOUR, MINUTE
from tests.rig.commands import Program, poller, put

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
EVENING = datetime(2026, 12, 31, 23, 59, tzinfo=UTC).timestamp()


def listed_by(feed, source):
    paths, list_it = [], feed.site.list
    feed.site.list = lambda path, *more, **options: (
        paths.append(path.removeprefix(source.path).lstrip("/")) or list_it(path, *more, **options)
    )
    return paths


def fill(source, *names):
    for name in names:
        put(source.root, name)


def test_unwanted_branches_are_never_listed(source, passes):
    fill(source, "top", "gfs.1/00/atmos/a", "gfs.1/00/wave/b", "gfs.1/03/atmos/c", "gfs.1/06/wave/d", "gfs.1/e")
    fill(source, "gfs.2/06/atmos/deep/f", "gdas.1/00/atmos/g")
    feed = passes(f"directory {source.path}/gfs.*/{{00,06,12}}/atmos")
    listed = listed_by(feed, source)
    assert feed.new() == ["gfs.1/00/atmos/a", "gfs.2/06/atmos/deep/f"]
    assert not feed.result.problems
    below = {"gfs.1/00/atmos", "gfs.1/06/atmos", "gfs.2/06/atmos", "gfs.2/06/atmos/deep"}
    assert set(listed) == {"", "gfs.1", "gfs.2", *below}


@only("file")
@pytest.mark.parametrize(
    ("lines", "found"),
    [
        (["recursive off", "directory @/*"], "a/1 b/4"),
        (["max_depth 1", "directory @/*"], "a/1 a/x/2 b/4 b/x/5"),
        (["prune b", "directory @/*/x"], "a/x/2 a/x/y/3"),
        (["recursive off", "directory @/{a/x/y,b}"], "a/x/y/3 b/4"),
        (["recursive off", "directory @/{a,{b,c}}/*"], "a/x/2 b/x/5"),
        (["directory @/*/x", "accept [23]", "directory @/a", "accept [12]"], "a/1 a/x/2 a/x/y/3"),
        (["recursive off", "directory @/*/x", "directory @/a", "directory @/b/x"], "a/1 a/x/2 b/x/5"),
    ],
)
def test_wildcards_combine_with_the_other_settings(source, passes, lines, found):
    fill(source, "0", "a/1", "a/x/2", "a/x/y/3", "b/4", "b/x/5")
    assert passes(*(line.replace("@", source.path) for line in lines)).new() == found.split()


@only("sftp", "ftp", "http")
@pytest.mark.parametrize("name", ["a*", "{a,ab}", "[a]?"])
@pytest.mark.parametrize("parent_mode", [0o755, 0o311])
def test_a_directory_that_is_called_so_is_the_one_that_is_meant(source, passes, name, parent_mode):
    fill(source, f"in/{name}/f", *(["in/a/g", "in/ab/h"] if parent_mode == 0o755 else []))
    (source.root / "in").chmod(parent_mode)
    feed = passes(f"directory {source.path}/in/{name}")
    assert (feed.new(), feed.result.problems) == ([f"in/{name}/f"], [])
    (source.root / "in").chmod(0o755)


@only("http")
def test_choices_are_found_below_a_page_that_is_no_listing(source, passes):
    fill(source, "in/00/f", "in/03/g")
    put(source.root, "in/index.html", b"<html>Welcome</html>")
    feed = passes(f"directory {source.path}/in/{{00,06}}")
    assert (feed.new(), feed.result.problems) == (["in/00/f"], [])
    feed = passes(f"directory {source.path}/in/*")
    assert not feed.new() and feed.result.problems


@only("file")
def test_the_path_of_the_destination_has_no_wildcards(source):
    fill(source, "a*/x/f", "ab/x/g")
    feed = Program("poll", "feed", "outlet url", f"destination file:{source.path}/a*", "directory *")
    assert [url.rpartition("/")[2] for url in feed.run("once").stdout.split()] == ["f"]


@only("sftp")
def test_a_link_is_entered_if_it_is_named_outright(source, passes):
    fill(source, "real/f")
    (source.root / "latest").symlink_to("real")
    assert passes(f"directory {source.path}/*").new() == ["real/f"]
    assert passes(f"directory {source.path}/{{latest,other}}").new() == ["latest/f"]


@only("file")
def test_matching_nothing_is_an_error_but_an_empty_directory_is_none(source, passes):
    (source.root / "empty").mkdir()
    for pattern, fails in (("empty/*", False), ("*/radar", True), ("emtpy*", True), ("x*/${YYYY}", False)):
        feed = passes(f"directory {source.path}/{pattern}")
        feed.new()
        assert ["no directory matches" in problem for problem in feed.result.problems] == [True] * fails


@only("file")
@pytest.mark.parametrize("layout", ["{day}/{run}", "{run}/{day}"])
def test_dated_directories_linger_and_rest(source, passes, layout):
    old, new = (layout.format(day=day, run="18") for day in ("20261231", "20270101"))
    fill(source, f"{old}/first", layout.format(day="20261231", run="19") + "/unwanted")
    pattern = layout.format(day="${YYYYMMDD}", run="{00,18}")
    feed = passes(f"directory {source.path}/{pattern}", "accept .* rename=/${YYYYMMDD}/", now=EVENING)
    assert feed.new() == [f"{old}/first"]
    feed.wait(5 * HOUR)
    feed.new()
    fill(source, f"{old}/late", f"{new}/next")
    listed, renamed = listed_by(feed, source), []
    for _ in range(20):
        feed.wait(MINUTE)
        renamed += [file.rename for file in feed.announcements()]
        assert not feed.result.problems
        assert not feed.database.query("SELECT path FROM directories WHERE gone_at")
    assert sorted(renamed) == ["/20261231/late", "/20270101/next"]
    assert listed.count(old) <= 5 < 20 <= listed.count(new)


@only("file")
def test_a_dated_match_that_was_missing_has_not_been_covered(source, passes):
    fill(source, "a/20261231/f", "b/20261231/f", "idle/other")
    feed = passes("linger 1h", f"directory {source.path}/*/${{YYYYMMDD}}", now=EVENING - HOUR)
    feed.new()
    fill(source, "a/20261231/g")
    shutil.move(source.root / "a/20261231", source.root / "away")
    assert not feed.new() and "missing now" in feed.result.problems[0]
    for _ in range(4):
        feed.wait(DAY / 2)
        feed.new()
    shutil.move(source.root / "away", source.root / "a/20261231")
    feed.wait(HOUR)
    assert feed.new() == ["a/20261231/g"]
    listed = listed_by(feed, source)
    feed.wait(HOUR)
    feed.new()
    assert "idle/20261231" not in listed


@only("ftp")
def test_the_commands_know_wildcards(source):
    fill(source, "a/00/radar/f", "a/03/radar/g")
    feed = poller(source, None, f"directory {source.path}/*/{{00,06}}/radar")
    assert "*/{00,06}/radar" in feed.run("check").stdout
    assert [each["path"] for each in feed.json("plan")[0]["announce"]] == [f"{source.path}/a/00/radar/f"]
    assert "next pass will announce" in feed.run("why", f"{source.path}/a/00/radar/f", expect=None).stdout
    assert "*/{00,06}/radar/" in feed.run("why", f"{source.path}/a/03/radar/g", expect=None).stdout
    assert "recorded 1 of 1" in feed.run("baseline").stdout
    assert "more than 1,000 names" in poller(source, None, "directory /" + "{0,1}" * 30).run("check", expect=2).stderr


def test_any_name_fits_itself_and_a_star_in_place_of_any_part():
    dice = random.Random(1)
    for _ in range(300):
        name = "".join(dice.choices("ab[]?!^-\\.\n", k=dice.randrange(1, 8)))
        start, end = sorted(dice.choices(range(len(name) + 1), k=2))
        assert wildcards.fits(f"{name[:start]}*{name[end:]}", name)
        assert wildcards.fits(f"{name[:start]}{{x,{name[start:end]}}}{name[end:]}", name)
        assert not wildcards.fits(f"{{x,{name}}}", name.replace(name[0], "c"))
