import gzip

import pytest

from sr_poll.errors import NotAListing, PluginError, RemoteError, Unreachable
from sr_poll.model import Entry, Listing
from tests.rig.faulty_sources import Scripted, Web, index
from tests.rig.processes import free_port
from tests.rig.sites import DAY_AGO, Memory, fetched, names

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


def test_a_bad_redirect_fails_alone(connect):
    table = {"/dead": f"http://127.0.0.1:{free_port()}/", "/file": "file:///tmp/a", "/odd": "http://[/"}
    with redirecting(table) as server:
        site = connect(server)
        assert [type(site.fetch(path, Memory()).exception()) for path in table] == [
            Unreachable,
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
