"""The installed poller on real servers whose indexes leave something unsaid."""

import json
import time

import pytest

from tests.rig import faulty_sources
from tests.rig.commands import Program, poller, put
from tests.rig.source_servers import Nginx
from tests.rig.web_servers import Caddy, MiniHttpd


def announced(feed, server):
    return sorted(line.removeprefix(server.url) for line in feed.run("once").stdout.split())


def fetched_from(feed):
    feed.add("outlet json", "post_format v03")
    bodies = [json.loads(line) for line in feed.run("once").stdout.splitlines()]
    return sorted("/" + body.get("retrievePath", body["relPath"]).lstrip("/") for body in bodies)


def test_folders_and_links_behind_mini_httpd():
    with MiniHttpd() as server:
        for name in ("a.nc", "README", "sub/b.nc", "run1.d/c.nc"):
            put(server.root, f"d/{name}")
        (server.root / "d/empty").mkdir()
        (server.root / "d/latest.nc").symlink_to(put(server.root, "store/x.nc"))
        feed = poller(server, None, "recursive on", "directory /d", "accept .*")
        assert announced(feed, server) == ["/d/README", "/d/a.nc", "/d/latest.nc", "/d/run1.d/c.nc", "/d/sub/b.nc"]
        assert announced(feed, server) == []
        put(server.root, "store/x.nc", b"newer", age=3600)
        assert announced(feed, server) == ["/d/latest.nc"]


def test_a_rewrite_of_a_links_target_behind_caddy():
    with Caddy() as server:
        put(server.root, "d/a.nc")
        (server.root / "d/latest.nc").symlink_to(put(server.root, "store/x.nc", b"old"))
        (server.root / "d/more").symlink_to(put(server.root, "other/b.nc").parent)
        feed = poller(server, None, "recursive on", "directory /d", "accept .*")
        assert announced(feed, server) == ["/d/a.nc", "/d/latest.nc", "/d/more/b.nc"]
        assert announced(feed, server) == []
        put(server.root, "store/x.nc", b"new", age=3600)
        assert announced(feed, server) == ["/d/latest.nc"]


def index(*links, facts=""):
    rows = "".join(f'<li><a href="{href}">{label}</a> {facts}</li>' for href, label in links)
    return f"<html><head><title>Directory listing</title></head><body><ul>{rows}</ul></body></html>".encode()


def test_undated_links_into_another_folder_and_a_folder_with_no_slash():
    with Nginx() as server:
        put(server.root, "store/a.nc")
        put(server.root, "d/sub/b.nc")
        put(server.root, "d/index.html", index(("/store/a.nc", "a.nc"), ("sub", "sub")))
        feed = poller(server, None, "recursive on", "directory /d", "accept .*")
        assert fetched_from(feed) == ["/d/sub/b.nc", "/store/a.nc"]


def test_folders_in_a_query():
    with Nginx(extra="location = / { try_files /pages/$arg_dir/index.html =404; }") as server:
        date = time.strftime("%Y-%m-%d %H:%M", time.gmtime(time.time() - 90000))
        for name in ("store/a.nc", "b.nc"):
            put(server.root, name)
        put(server.root, "pages/d/index.html", index(("/store/a.nc", "a.nc"), ("?dir=d/sub", "sub"), facts=date))
        put(server.root, "pages/d/sub/index.html", index(("?dir=d", "Up"), ("b.nc", "b.nc"), facts=date))
        feed = Program("poll", "feed", "outlet url", f"destination {server.url}/?dir=d", "recursive on", "accept .*")
        assert fetched_from(feed) == ["/b.nc", "/store/a.nc"]


def test_a_directory_that_redirects():
    with Nginx(extra="location = /latest/ { return 302 /run7/; }") as server:
        for name in ("a.nc", "sub/b.nc"):
            put(server.root, f"run7/{name}")
        feed = poller(server, None, "recursive on", "directory /latest", "accept .*")
        assert fetched_from(feed) == ["/run7/a.nc", "/run7/sub/b.nc"]


def test_directories_with_a_dot_behind_caddy():
    with Caddy() as server:
        put(server.root, "d/obs.v2/a.nc")
        (server.root / "d/e.zarr").mkdir()
        assert announced(poller(server, None, "directory /d", "accept .*"), server) == ["/d/obs.v2/a.nc"]


@pytest.mark.parametrize(
    ("words", "status"),
    [("Listing truncated", 1), ("Showing 2 of 1,500 files", 1), ("Showing 1 to 2 of 2 entries", 0), ("", 0)],
)
def test_an_index_that_says_it_is_cut_short(words, status):
    page = faulty_sources.index("a.nc", "b.nc").replace(b"</pre>", f"</pre><p>{words}</p>".encode())
    with faulty_sources.Web(lambda ask: ask.reply(body=page if ask.path == "/" else b"12345")) as server:
        done = Program("poll", "feed", "outlet url", f"destination {server.url}/").run("once", expect=status)
    assert len(done.stdout.split()) == 2
