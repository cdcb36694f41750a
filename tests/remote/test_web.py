import gzip
import logging

import pytest

from sr_poll.errors import NotAListing, PluginError, RemoteError, Unavailable
from sr_poll.model import Entry, Listing
from tests.rig.faulty_sources import Scripted, Web, index
from tests.rig.processes import free_port
from tests.rig.sites import DAY_AGO, Memory, age, fetched, names, write_credentials
from tests.rig.source_servers import Nginx, Squid

PACKED = gzip.compress(index("a", "b"))


def redirecting(table):
    def answer(exchange):
        if exchange.path in table:
            exchange.reply(302, Location=table[exchange.path])
        else:
            exchange.reply(200, index("a"), Content_Type="text/html")

    return Web(answer)


def test_listings_are_unpacked_and_downloads_are_not(connect):
    with Web(lambda exchange: exchange.reply(200, PACKED, Content_Encoding="gzip")) as server:
        assert names(connect(server), "/") == ["a", "b"]
        assert fetched(connect(server), "/a.gz") == PACKED


@pytest.mark.parametrize(
    "reply",
    [
        b"Content-Length: 9999\r\n\r\n" + index("a"),
        b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(index("a")), index("a")),
        b"Content-Encoding: gzip\r\n\r\n" + PACKED[:-4],
    ],
    ids=["length", "chunked", "unframed"],
)
def test_a_cut_body_is_refused(connect, reply):
    with Scripted(lambda sock: (sock.recv(4096), sock.sendall(b"HTTP/1.1 200 OK\r\n" + reply)), "http") as server:
        site = connect(server)
        assert "cut short" in str(site.list("/").exception())
        assert isinstance(site.fetch("/a", Memory(), 9999).exception(), RemoteError)


@pytest.mark.parametrize("target", ["/login", "/account/?next=/data/", "/sso/", "/", "/welcome.html"])
def test_a_redirect_away_is_neither_a_listing_nor_the_file(connect, target):
    with redirecting({"/data/": target, "/data/a.grib": target}) as server:
        site = connect(server)
        assert isinstance(site.list("/data").exception(), NotAListing)
        assert type(site.fetch("/data/a.grib", Memory()).exception()) is RemoteError


@pytest.mark.parametrize("target", ["/login", "/account/?next=/data/", "/"])
def test_a_file_that_redirects_away_is_not_taken_for_a_directory(connect, target):
    with redirecting({"/data/a.grib": target}) as server:
        assert type(connect(server).stat("/data/a.grib").exception()) is RemoteError


def test_a_redirect_to_another_directory_is_followed(connect):
    with redirecting({"/latest/": "/2024/café/".encode().decode("latin-1"), "/loop": "/loop"}) as server:
        site = connect(server)
        assert names(site, "/latest") == ["a"]
        assert site.real_path("/latest").result() == "/2024/café"
        assert "redirects" in str(site.stat("/loop").exception())


def test_a_session_in_a_redirect_is_kept_out_of_the_error(connect):
    def answer(exchange):
        return (
            exchange.reply(302, Location="/x;jsessionid=SECRET/a;1") if exchange.path == "/a" else exchange.reply(404)
        )

    with Web(answer) as server:
        assert str(connect(server).fetch("/a", Memory()).exception()) == f"{server.url}/x/a;1: 404 Not Found"


def test_a_bad_redirect_fails_alone(connect):
    table = {"/dead": f"http://127.0.0.1:{free_port()}/", "/file": "file:///tmp/a", "/odd": "http://[/"}
    with redirecting(table) as server:
        site = connect(server)
        assert [type(site.fetch(path, Memory()).exception()) for path in table] == [
            Unavailable,
            RemoteError,
            RemoteError,
        ]
        assert names(site, "/") == ["a"]


def test_stat_where_head_is_refused(connect):
    def answer(exchange):
        if exchange.command == "HEAD":
            exchange.reply(405)
        else:
            modified = exchange.date_time_string(DAY_AGO)
            exchange.reply(206, b"x", Content_Range="bytes 0-0/1234", ETag='"v1"', Last_Modified=modified)

    with Web(answer) as server:
        for _ in range(2):
            entry = connect(server).stat("/a", "id=1&x=a b").result()
            assert (entry.size, entry.mtime, entry.tag) == (1234, DAY_AGO, "v1")
        assert [seen[:2] for seen in server.seen] == [(verb, "/a?id=1&x=a%20b") for verb in ("HEAD", "GET", "GET")]


@pytest.mark.parametrize("status", [200, 206])
def test_a_server_that_gets_ranges_wrong_is_read_from_the_start(connect, status):
    def answer(exchange):
        modified = exchange.date_time_string(DAY_AGO)
        if "Range" in exchange.headers and status == 206:
            exchange.reply(206, b"ata", Content_Range="bytes 1-3/4", Last_Modified=modified)
        else:
            exchange.reply(200, b"data", Last_Modified=modified)

    sink = Memory()
    sink.stamp, sink.data = Entry("a", size=4, mtime=float(DAY_AGO)).stamp, bytearray(b"da")
    with Web(answer) as server:
        connect(server).fetch("/a", sink).result()
        assert server.seen[0][2]["Range"] == "bytes=2-"
    assert (sink.offsets, sink.data) == ([0], b"data")


def test_a_page_reader_takes_the_parsers_place(connect):
    def fail(page):
        raise PluginError("no")

    with redirecting({"/data/": "/data/catalog.html"}) as server:
        site = connect(server)
        assert names(site, "/data", read_page=lambda page: Listing([Entry(page.url)])) == [
            f"{server.url}/data/catalog.html"
        ]
        assert isinstance(site.list("/data", read_page=fail).exception(), PluginError)


@pytest.mark.parametrize(
    ("path", "targets"),
    [("/", ["/"]), ("/data", ["/data/"]), ("/index.php", ["/index.php"]), ("/browse", ["/browse/", "/browse"])],
)
def test_a_listing_is_asked_for_with_its_query(connect, path, targets):
    with Web(lambda exchange: exchange.reply(404 if "/browse/" in exchange.path else 200)) as server:
        url = names(connect(server), path, query="dir=a b", read_page=lambda page: Listing([Entry(page.url)]))
        assert [seen[1] for seen in server.seen] == [f"{target}?dir=a%20b" for target in targets]
        assert url == [f"{server.url}{targets[-1]}?dir=a%20b"]


@pytest.mark.parametrize(
    ("disposition", "media_type"), [(None, "text/html"), ("inline", "text/html"), ("Attachment; filename=a", None)]
)
def test_the_media_type_is_told(connect, disposition, media_type):
    headers = {"Content_Type": "Text/HTML ; charset=utf-8", "Content_Disposition": disposition}
    with Web(lambda exchange: exchange.reply(200, b"data", **headers)) as server:
        site = connect(server)
        assert site.stat("/a").result().media_type == site.fetch("/a", Memory()).result().media_type == media_type


def test_a_cache_never_answers_with_the_version_before(connect, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Nginx(extra="location ~ /$ { expires 1h; }") as server, Squid(server) as squid:
        write_credentials(f"{server.url} proxy={squid.url}")
        for way, site in (("proxy", connect(server)), ("front", connect(f"http://127.0.0.1:{squid.front_port}"))):
            (folder := server.root / way).mkdir()
            for count, content in enumerate((b"old", b"longer", b"LONGER"), 1):  # all with the same time
                (folder / "a").write_bytes(content)
                (folder / f"{count}").touch()
                age(folder / "a")
                assert site.stat(f"/{way}/a").result().size == len(content)
                assert fetched(site, f"/{way}/a") == content
                assert len(names(site, f"/{way}")) == count + 1


def reply_with(body, status=b"200 OK"):
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def raw(answer):
    """`answer` gives the bytes to send for a method and a path."""
    return Web(lambda exchange: exchange.wfile.write(answer(exchange.command, exchange.path.encode())))


@pytest.mark.parametrize(
    "interim", [b"103 Early Hints\r\nLink: </a.css>", b"102 Processing", b"100 Continue", b"199 X"]
)
def test_interim_replies_are_passed_over(connect, interim):
    with raw(lambda _, path: b"HTTP/1.1 %s\r\n\r\n" % interim * 2 + reply_with(path)) as server:
        site = connect(server, max_connections=1)
        assert [fetched(site, path) for path in ("/a", "/b", "/c")] == [b"/a", b"/b", b"/c"]
        assert server.connections == 1


@pytest.mark.parametrize(
    "reply",
    [
        reply_with(b"half") + b" of it",
        reply_with(b"half", b"206 Partial\r\nContent-Range: bytes 0-3/8"),
        reply_with(b"half", b"200 OK\r\nContent-Range: bytes 0-3/8"),
        reply_with(b"", b"101 Switching Protocols"),
        reply_with(reply_with(b"other"), b"204 No Content"),
        reply_with(reply_with(b"other"), b"304 Not Modified"),
        reply_with(b"1\r\nx\r\n0\r\n\r\n", b"200 OK\r\nTransfer-Encoding: gzip, chunked"),
    ],
    ids=["surplus", "206", "part-as-200", "101", "204", "304", "coding"],
)
def test_a_reply_that_is_not_the_whole_file_fails_alone(connect, reply):
    def answer(exchange):
        exchange.wfile.write(reply if exchange.path == "/odd" else reply_with(exchange.path.encode()))
        exchange.close_connection = exchange.path == "/odd" and b" 101 " in reply  # else it is waited for

    with Web(answer) as server:
        site = connect(server, max_connections=1)
        assert fetched(site, "/a") == b"/a"
        assert isinstance(site.fetch("/odd", Memory()).exception(), RemoteError)
        assert fetched(site, "/b") == b"/b"


@pytest.mark.parametrize("status", [204, 304])
def test_a_forbidden_body_that_comes_late_is_not_the_next_file(connect, status):
    def answer(exchange):
        if exchange.path == "/odd":
            exchange.reply(status, Content_Length=len(reply_with(b"other")))
            exchange.owed = reply_with(b"other")
        else:
            exchange.wfile.write(getattr(exchange, "owed", reply_with(b"data")))

    with Web(answer) as server:
        site = connect(server, max_connections=1)
        assert site.fetch("/odd", Memory()).exception()
        assert fetched(site, "/a") == b"data"


def test_a_body_after_head_and_a_line_end_after_a_body_do_no_harm(connect):
    with raw(lambda _, path: reply_with(path) + b"\r\n") as server:
        site = connect(server, max_connections=1)
        for path in ("/a", "/bb"):
            assert site.stat(path).result().size == len(path) and fetched(site, path) == path.encode()


@pytest.mark.parametrize(
    "unasked", [reply_with(b"other"), b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nother\r\n0\r\n\r\n"]
)
def test_a_reply_that_was_not_asked_for_is_not_the_next_file(connect, unasked):
    def answer(exchange):
        exchange.wfile.write(getattr(exchange, "owed", b"") + reply_with(exchange.path.encode()))
        exchange.owed = unasked

    with Web(answer) as server:
        site = connect(server, max_connections=1)
        assert fetched(site, "/a") == b"/a"
        assert "not asked for" in str(site.fetch("/b", Memory()).exception())
        assert [fetched(site, path) for path in ("/b", "/c", "/d")] == [b"/b", b"/c", b"/d"]


def test_the_farewell_to_an_idle_connection_is_not_a_failure(connect):
    def answer(exchange):
        exchange.reply(getattr(exchange, "next_status", 200), b"data")
        exchange.next_status = 408

    with Web(answer) as server:
        site = connect(server, max_connections=1)
        assert fetched(site, "/a") == fetched(site, "/b") == b"data"


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 403 No %s\r\nContent-Length: 0\r\n\r\n",
        b"GET %s?\r\n",
        b"HTTP/1.1 302 Go\r\nConnection: close\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n",
    ],
    ids=["reason", "echo", "loop"],
)
def test_no_error_shows_a_query(connect, caplog, reply):
    caplog.set_level(logging.DEBUG)
    with raw(lambda _, path: reply % path) as server:
        site, query = connect(server), "key=s3cret"
        futures = (site.list("/", query), site.stat("/a", query), site.fetch("/a", Memory(), query=query))
        errors = [future.exception() for future in futures]
    assert all(errors) and "s3cret" not in f"{errors}{caplog.text}"


def test_no_error_of_a_page_reader_shows_a_query(connect):
    def refuse(page):
        raise NotAListing(f"{page.url} is no listing")

    with redirecting({}) as server:
        assert (
            str(connect(server).list("/", "key=s3cret", read_page=refuse).exception()) == f"{server.url}/ is no listing"
        )


def test_a_folded_header_is_read_whole(connect):
    with raw(lambda *_: b'HTTP/1.1 200 OK\r\nETag:\r\n "tag"\r\nContent-Length: 1\r\n\r\nx') as server:
        site = connect(server)
        assert [site.fetch("/a", Memory()).result().tag for _ in range(2)] == ["tag", "tag"]
