"""Servers that answer, but wrongly or only in part. They are scripted, as a real one will not do it on request."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import parse_qs, urlsplit

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.model import DAY, HOUR, MINUTE
from sr_poll.poll.address import FeedAddress
from sr_poll.remote.pool import Pool
from sr_poll.wire import load_announcement
from tests.rig.commands import Program, run
from tests.rig.faulty_sources import Ftp, Web
from tests.rig.passes import Passes

NOW = datetime(2026, 10, 3, 8, 0, tzinfo=UTC).timestamp()


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def program(url, *lines):
    return Program("poll", "feed", "outlet url", f"destination {url}", *lines)


def passes_of(stack, url, *lines, now=NOW):
    pool = stack.enter_context(Pool(Credentials()))
    return Passes(program(url, *lines), lambda config: pool.site(url, config.settings), now)


def page(*rows):
    """Each row is a link, its text, a date and a size."""
    lines = "".join(f'<a href="{href}">{text}</a>    {date}    {size}\n' for href, text, date, size in rows)
    return f"<html><title>Index of /</title><h1>Index of /</h1><pre>{lines}</pre></html>".encode()


class Site:
    """A directory of files. `heads` has what HEAD tells in place of the truth: other facts, or a page."""

    def __init__(self, stack, layout="%d-%b-%Y %H:%M"):
        self.files, self.heads, self.layout, self.shown = {}, {}, layout, str
        self.age, self.server = 0, stack.enter_context(Web(self.answer))

    def answer(self, exchange):
        if exchange.path == "/":
            rows = [
                (name, name, time.strftime(self.layout, time.gmtime(mtime)), self.shown(size))
                for name, (size, mtime) in self.files.items()
            ]
            return exchange.reply(200, page(*rows), Content_Type="text/html")
        facts = self.heads.get(exchange.path[1:]) or self.files[exchange.path[1:]]
        if facts == "busy":
            return exchange.reply(200, b"<html>too many requests</html>", Content_Type="text/html")
        if facts == "refused":
            return exchange.reply(403)
        return exchange.reply(
            200, Content_Length=facts[0], Last_Modified=formatdate(facts[1], usegmt=True), Age=self.age
        )

    def asked(self):
        return [path for method, path, _ in self.server.seen if method == "HEAD"]


@pytest.mark.parametrize(("size", "shown"), [(50_000, "49K"), (900, "1K")])
def test_a_busy_page_does_not_give_a_file_its_size(stack, size, shown):
    site = Site(stack)
    site.files["a.grib2"], site.heads["a.grib2"], site.shown = (size, NOW), "busy", lambda _: shown
    (file,) = passes_of(stack, site.server.url).announcements()
    assert file.size is None
    assert (file.listed.size, file.listed.size_exact) == (int(shown[:-1]) * 1024, False)


def test_an_answer_fits_a_size_that_is_rounded_to_one_digit(stack):
    site = Site(stack)
    site.files["a"], site.shown = (1_562_000, NOW), lambda _: "1M"
    assert [file.size for file in passes_of(stack, site.server.url).announcements()] == [1_562_000]


@pytest.mark.parametrize("size", [100, 200])
@pytest.mark.parametrize("alone", [True, False])
@pytest.mark.parametrize("layout", ["%d-%b-%Y %H:%M", "%Y-%m-%d %H:%M:%S", "%d-%m-%Y %H:%M", "%m-%d-%Y %H:%M"])
def test_a_caches_old_answer_hides_no_rewrite_and_is_not_announced(stack, size, alone, layout):
    site = Site(stack, layout)
    site.files = {"hourly": (100, NOW - DAY)} | ({} if alone else {"other": (1, NOW - 2 * DAY)})
    feed = passes_of(stack, site.server.url)
    feed.names()
    site.heads["hourly"], site.files["hourly"] = site.files["hourly"], (size, NOW - DAY + HOUR)
    (file,) = feed.announcements()
    assert (file.size, file.listed.mtime, file.listed.rewritten) == (size, NOW - DAY + HOUR, True)
    assert file.listed.zone_known or size == 200


def test_an_hourly_run_that_a_cache_passes_off_as_a_new_zone_is_found_when_that_renews(stack):
    site = Site(stack)
    site.files = dict.fromkeys("ab", (100, NOW - 2 * HOUR))
    feed = passes_of(stack, site.server.url)
    assert feed.names() == ["a", "b"]
    site.heads, site.files = site.files, dict.fromkeys("ab", (100, NOW - HOUR))
    for _ in range(3):
        feed.wait(2 * MINUTE)
        assert feed.names() == []
    site.heads = {}
    feed.wait(HOUR)
    assert feed.names() == ["a", "b"]


def test_an_answer_that_was_cached_within_the_minute_does_not_close_the_question(stack):
    site, now = Site(stack), time.time()
    site.files["a"] = site.heads["a"] = (100, now // MINUTE * MINUTE)
    feed = passes_of(stack, site.server.url, now=now)
    assert feed.names() == ["a"]
    site.files["a"], site.age = (100, now // MINUTE * MINUTE + 9), 1  # the real clock hardly moves
    for _ in range(4):
        feed.wait(HOUR)
        assert feed.names() == []
    site.heads, site.age = {}, 0
    feed.wait(HOUR)
    assert feed.names() == ["a"]


def test_a_busy_page_does_not_close_the_question_of_a_rewrite_within_the_minute(stack):
    site = Site(stack)
    site.files["a"] = (100, NOW + 1)
    feed = passes_of(stack, site.server.url)
    assert feed.names() == ["a"]
    site.files["a"], site.heads["a"] = (100, NOW + 30), "busy"
    for _ in range(3):
        feed.wait(HOUR)
        assert feed.names() == []
    site.heads.clear()
    feed.wait(HOUR)
    assert feed.names() == ["a"]


@pytest.mark.parametrize("layout", ["%d-%m-%Y %H:%M", "%m-%d-%Y %H:%M"])
@pytest.mark.parametrize("answers", [True, False])
def test_a_date_that_can_be_read_two_ways_drops_no_file(stack, layout, answers):
    site = Site(stack, layout)
    site.files = {"today": (1, NOW - 26 * MINUTE), "march": (1, NOW - 207 * DAY)}
    site.heads = {} if answers else dict.fromkeys(site.files, "refused")
    feed = passes_of(stack, site.server.url, "file_age_max 1d")
    found = {file.path: file.listed.mtime for file in feed.announcements()}
    assert found == ({"/today": NOW - 26 * MINUTE} if answers else {"/today": None, "/march": None})
    asked = site.asked()
    feed.restart()
    assert feed.names() == []
    assert site.asked().count("/march") == asked.count("/march")


@pytest.mark.parametrize("layout", ["%d-%m-%Y %H:%M", "%m-%d-%Y %H:%M"])
def test_learning_the_order_of_day_and_month_repeats_nothing(stack, layout):
    site = Site(stack, layout)
    site.files = {f"f{day}": (1, NOW - (day + 58) * DAY) for day in range(3)}
    site.heads = dict.fromkeys([*site.files, "telling"], "refused")
    feed = passes_of(stack, site.server.url)
    assert len(feed.names()) == 3
    site.files["telling"] = (1, NOW - 10 * DAY)
    assert feed.names() == ["telling"]


@pytest.mark.parametrize("layout", ["%d-%m-%Y %H:%M", "%m-%d-%Y %H:%M"])
def test_baseline_asks_about_a_date_that_can_be_read_two_ways(stack, layout):
    site = Site(stack, layout)
    site.files = {
        f"{month}-{day}": (1, datetime(2024, month, day, tzinfo=UTC).timestamp()) for month, day in ((3, 10), (10, 3))
    }
    feed = program(site.server.url, "settle 0")
    feed.run("baseline", "--before", "2024-06-01")
    assert feed.run("once").stdout.split() == [f"{site.server.url}/10-3"]


def ftp_server(stack, directories, endings):
    def enter(session, path):
        session.at = path.rstrip("/")
        session.say("250 ok" if session.at in directories else "550 No such file or directory")

    def show(session, _):
        lines = "".join(f"{line}\r\n" for line in directories[session.at])
        session.send(lines.encode(), closing=endings.get(session.at, "226 done"))

    return stack.enter_context(Ftp(CWD=enter, LIST=show, PWD='257 "/"'))


def line(name, mode="-rw-r--r--"):
    return f"{mode} 1 ftp ftp 5 Jan 02  2020 {name}"


TRUNCATED = "226 Output truncated to 2 matches"


def test_a_listing_that_is_cut_short_is_announced_and_proves_nothing(stack):
    whole = [line("a"), line("y"), line("z", "drwxr-xr-x")]
    directories, endings = {"": whole, "/z": [line("deep")]}, {}
    feed = passes_of(stack, ftp_server(stack, directories, endings).url, "directory /")
    assert feed.names() == ["a", "y", "z/deep"]
    directories[""], endings[""] = [line("a"), line("b")], TRUNCATED
    assert feed.names() == ["b"]
    for _ in range(3):
        feed.wait(5 * DAY)
        assert feed.names() == []
        assert "truncated" in feed.result.problems[0]
    directories[""], endings[""] = whole, "226 done"
    assert feed.names() == []


def test_every_command_tells_of_a_listing_that_is_cut_short(stack):
    url = ftp_server(stack, {"": [line("a"), line("b")]}, {"": TRUNCATED}).url
    feed = program(url, "directory /")
    for done in (
        feed.run("plan", expect=1),
        run("sr_poll", "ls", url, expect=1),
        run("sr_poll", "probe", url, expect=1),
        feed.run("once", expect=1),
        feed.run("baseline", expect=1),
        feed.run("status", expect=None),
        *(feed.run("why", name, expect=None) for name in ("c", "/c", "/sub/c")),
    ):
        assert "lists only a part" in done.stdout + done.stderr


@pytest.mark.parametrize("written", ["", "chmod 040"])
def test_a_server_that_shows_no_permissions_is_not_an_empty_one(stack, written):
    url = ftp_server(stack, {"": [line("a", "----------"), line("b", "----------")]}, {}).url
    feed = program(url, written, "directory /")
    assert "`chmod 0`" in feed.run("once", expect=1).stderr
    feed.run("start")
    feed.wait(lambda: feed.status()["health"] == "failing" and "`chmod 0`" in json.dumps(feed.status()))
    feed.run("stop")
    feed.write(run("sr_poll", "probe", url).stdout)
    assert len(feed.run("once", "-outlet", "url").stdout.split()) == 2


def test_a_written_chmod_may_hide_all_that_there_is(stack):
    url = ftp_server(stack, {"": [line("a", "-rw-------")]}, {}).url
    assert program(url, "chmod 040", "directory /").run("once").stdout == ""


DATE = "02-Jan-2024 10:00"


def browser(exchange):
    """One page that shows the directory named by `dir`, with links that lead down, up, around and back."""
    asked = urlsplit(exchange.path)
    where = parse_qs(asked.query).get("dir", ["top"])[0].rstrip("/")
    if asked.path != "/":
        return exchange.reply(200, bytes(5))
    rows = [(f"/files/{where}/f.nc", "f.nc", DATE, 5)]
    if where == "radar":
        rows += [("?dir=radar/sub", "sub/", DATE, "-"), ("http://elsewhere.invalid/m/", "mirror/", DATE, "-")]
    if where == "radar/sub":
        rows += [("?dir=radar", "back/", DATE, "-"), ("?dir=radar%2Fsub/", "again/", DATE, "-")]
    return exchange.reply(200, page(*rows), Content_Type="text/html")


def test_a_destination_keeps_its_query_and_a_directory_its_link(stack):
    url = stack.enter_context(Web(browser)).url + "/?dir=radar"
    feed = program(url)
    assert "next pass will announce" in feed.json("why", "/sub/f.nc")[0]["text"]
    assert "sub" in run("sr_poll", "ls", url).stdout
    assert f"destination {url}\n" in run("sr_poll", "probe", url).stdout
    found = {file.path: load_announcement(file.details) for file in passes_of(stack, url).announcements()}
    assert {path: each.fetch_path for path, each in found.items()} == {
        "/f.nc": "/files/radar/f.nc",
        "/sub/f.nc": "/files/radar/sub/f.nc",
    }
    assert not any(each.headers for each in found.values())


def test_a_key_reaches_subdirectories_and_nothing_that_is_shown(stack):
    def answer(exchange):
        rows = {"/": [("sub/", "sub/", DATE, "-"), ("shut/", "shut/", DATE, "-")], "/sub/": [("f", "f", DATE, 5)]}
        path, _, query = exchange.path.partition("?")
        if query != "key=SECRET" or path not in rows:
            return exchange.reply(403)
        return exchange.reply(200, page(*rows[path]), Content_Type="text/html")

    server = stack.enter_context(Web(answer))
    feed = program(f"{server.url}/?key=SECRET", "loglevel debug")
    done = [feed.run("once", "-outlet", "json", expect=1)]
    assert "/sub/f" in done[0].stdout and "/shut/" in done[0].stderr
    for words in (["check"], ["check", "--json"], ["status", "--json"], ["plan"], ["why", "x"], ["trust"]):
        done.append(feed.run(*words, expect=None))
    assert not [each.args for each in done if "SECRET" in each.stdout + each.stderr]


def test_a_link_to_another_host_says_where_it_was_found(stack):
    rows = page(("http://elsewhere.invalid/a.nc", "a.nc", DATE, 5), ("b.nc", "b.nc", DATE, 5))
    server = stack.enter_context(Web(lambda exchange: exchange.reply(200, rows, Content_Type="text/html")))
    feed = passes_of(stack, server.url.replace("//", "//me@"))
    linked, plain = feed.announcements()
    assert load_announcement(linked.details).headers == {"linked_from": server.url}
    assert not FeedAddress(feed.config.settings, Credentials()).announcement(plain).headers


def test_a_web_link_is_resolved_and_entered_if_it_is_a_directory(stack):
    facts = {"size": 7}

    def answer(exchange):
        if exchange.path == "/sub":
            return exchange.reply(301, Location="/sub/")
        if not exchange.path.endswith("/"):
            if not facts["size"]:
                return exchange.reply(200, b"<html>busy</html>", Content_Type="text/html")
            return exchange.reply(200, bytes(facts["size"]), Last_Modified=formatdate(NOW - DAY, usegmt=True))
        names = ["sub"] if exchange.path == "/" else ["a.nc"]
        rows = [{"name": name, "size": 3, "url": f"./{name}", "mod_time": "2024-01-02T10:00:00Z"} for name in names]
        body = json.dumps([row | {"is_dir": False, "is_symlink": True} for row in rows])
        return exchange.reply(200, body.encode(), Content_Type="application/json")

    feed = passes_of(stack, stack.enter_context(Web(answer)).url, r"accept .*\.nc")
    for size, expected in ((7, [("/sub/a.nc", 7)]), (0, []), (9, [("/sub/a.nc", 9)])):
        facts["size"] = size
        assert [(file.path, file.size) for file in feed.announcements()] == expected


def test_one_file_that_answers_502_does_not_hold_up_its_neighbours(stack):
    site = Site(stack)
    site.files = {"a": (1, NOW), "b": (1, NOW)}
    site.server.answer = lambda exchange: exchange.reply(502) if exchange.path == "/b" else site.answer(exchange)
    feed = passes_of(stack, site.server.url, "settle 0")
    assert feed.names() == ["a", "b"]
    assert not feed.result.problems
