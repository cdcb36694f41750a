"""A directory that redirects: to its own new address, as an alias, or only because it is not there."""

import time

import pytest

from sr_poll.model import DAY
from tests.rig.commands import poller, put
from tests.rig.source_servers import Nginx


def day(ago=0):
    """Asked within each test, as a run may cross midnight."""
    return time.strftime("%Y%m%d", time.gmtime(time.time() - ago * DAY))


def names(feed, expect=0):
    return sorted(url.rpartition("/")[2] for url in feed.run("once", expect=expect).stdout.split())


@pytest.mark.parametrize("below", ["", "/atmos"])
@pytest.mark.parametrize("status", [301, 302])
@pytest.mark.parametrize("location", ["/gfs/", r'~ "^/gfs/\d{8}/"'])
def test_yesterday_does_not_stand_in_for_a_day_that_has_not_come(below, status, location):
    with Nginx(
        extra=f"location {location} {{ error_page 404 ={status} $scheme://$http_host/gfs/{day(1)}{below}/; }}"
    ) as server:
        put(server.root, f"gfs/{day(1)}{below}/old")
        feed = poller(server, None, "linger 0", f"directory /gfs/${{YYYYMMDD}}{below}", "accept .*")
        assert names(feed) == []
        put(server.root, f"gfs/{day()}{below}/new")
        assert names(feed) == ["new"]


@pytest.mark.parametrize("form", ["{}{}{}", "{}/{}/{}/atmos", "gfs.{}-{}-{}"])
def test_yesterday_does_not_stand_in_where_only_today_redirects(form):
    today, yesterday = (form.format(each[:4], each[4:6], each[6:]) for each in (day(), day(1)))
    with Nginx(extra=f"location = /{today}/ {{ return 302 /{yesterday}/; }}") as server:
        put(server.root, f"{yesterday}/old")
        directory = form.format("${YYYY}", "${MM}", "${DD}")
        assert names(poller(server, None, "linger 0", f"directory /{directory}", "accept .*")) == []


def test_a_directory_that_gets_the_answer_of_any_missing_one_is_missing():
    with Nginx(extra="location /obs/ { error_page 404 =302 $scheme://$http_host/obs/south/; }") as server:
        put(server.root, "obs/south/latest.csv")
        done = poller(server, None, "directory /obs/north", "accept .*").run("once", expect=1)
    assert not done.stdout and "/obs/south/, as a directory that does not exist does" in done.stderr


def test_the_last_run_does_not_stand_in_for_one_that_has_not_come():
    with Nginx(extra=r'location ~ "^/gfs/\d\d/" { error_page 404 =302 $scheme://$http_host/gfs/06/atmos/; }') as server:
        put(server.root, "gfs/06/atmos/old")
        done = poller(server, None, "directory /gfs/12/atmos", "accept .*").run("once", expect=1)
    assert not done.stdout and "as a directory that does not exist does" in done.stderr


@pytest.mark.parametrize("file", ["a.h5", "site/a.h5"])
@pytest.mark.parametrize("status", [301, 302])
def test_a_directory_that_had_its_own_files_follows_only_a_permanent_move(file, status):
    with Nginx(extra=f"location /radar/ {{ error_page 404 ={status} $scheme://$http_host/other/; }}") as server:
        put(server.root, f"radar/{file}"), put(server.root, "other/notice.txt")
        feed = poller(server, None, "announce_deletions on", "directory /radar", "accept .*")
        assert names(feed) == ["a.h5"]
        (server.root / "radar").rename(server.root / "away")
        if status == 301:
            assert names(feed) == ["notice.txt"]
            return
        for _ in range(3):
            done = feed.run("once", expect=1)
            assert not done.stdout and f"now redirects to {server.url}/other/" in done.stderr
        (server.root / "away").rename(server.root / "radar")
        assert names(feed) == []


@pytest.mark.parametrize(
    "rule",
    [
        "location = /latest/ { return 302 /run7/; }",
        "location /latest { return 302 /run7/; }",
        "location /latest { return 302 /run7/; } location ~ ^/(?!run7|latest) { return 444; }",
        "rewrite ^/latest/(.*) /run7/$1 redirect;",
        "rewrite ^/latest/(.*) /run7/$1 redirect; error_page 404 =302 $scheme://$http_host/;",
    ],
)
def test_an_alias_is_followed_pass_after_pass(rule):
    with Nginx(extra=rule) as server:
        feed = poller(server, None, "directory /latest", "accept .*")
        for name in ("a", "sub/b", "c"):
            put(server.root, f"run7/{name}")
            assert names(feed) == [name[-1]]


def test_a_directory_that_is_written_beneath_an_alias_is_not_the_aliass_own():
    with Nginx(extra="rewrite ^/latest/(.*) /run7/$1 redirect;") as server:
        feed = poller(
            server, None, "recursive off", "directory /latest", "accept .*", "directory /latest/sub", "accept .*"
        )
        for name in ("sub/a", "b"):
            put(server.root, f"run7/{name}")
            assert names(feed) == [name[-1]]


@pytest.mark.parametrize("to", ["/archive/$1/", "/archive/$1/files/"])
def test_a_day_that_is_kept_at_another_address_is_followed(to):
    with Nginx(extra=f"rewrite ^/gfs/([0-9]+)/$ {to} redirect;") as server:
        put(server.root, to[1:].replace("$1", day()) + "a")
        assert names(poller(server, None, "linger 0", "directory /gfs/${YYYYMMDD}", "accept .*")) == ["a"]
