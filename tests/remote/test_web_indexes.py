"""Directories that are not one page at the address with a slash."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from sr_poll.errors import Missing, NotAListing
from sr_poll.remote.http import bucket
from tests.rig.faulty_sources import Web, index
from tests.rig.sites import fetched, names

FILES = [f"f{number:02}.nc" for number in range(23)]
HTML = {"Content_Type": "text/html"}


def numbers(first):
    """A window of two pages on each side, with links that sort the present one."""

    def links(page):
        near = [other for other in range(page - 2, page + 3) if 0 <= other < 5]
        sorting = f'<a href="?sort=size&page={page + first}">Size</a>'
        return sorting + "".join(f'<a href="?page={other + first}">{other + 1}</a>' for other in near)

    return links, lambda query, path: int(query.get("page", first)) - first


PAGERS = {
    "numbers": numbers(1),
    "numbers from zero": numbers(0),
    "next": (
        lambda page: f'<a href="?after={page + 1}">Next &raquo;</a>' * (page < 4),
        lambda query, path: int(query.get("after", 0)),
    ),
    "next for ever": (
        lambda page: f'<a href="?offset={page * 5 + 5}">Next</a>',
        lambda query, path: int(query.get("offset", 0)) // 5,
    ),
    "files": (
        lambda page: f'<a rel="next" href="index{page + 1}.html">more</a>' * (page < 4),
        lambda query, path: int(path[-6]) if path.endswith("html") else 0,
    ),
    "a key that we do not know": (
        lambda page: '<a href="?rows=50">50</a>' + "".join(f'<a href="?blatt={n}">{n}</a>' for n in range(1, 6)),
        lambda query, path: int(query.get("blatt", 1)) - 1,
    ),
    "a total": (
        lambda page: "Showing 5 of 23 files" + f' <a href="?cursor={page + 1}">&gt;</a>' * (page < 4),
        lambda query, path: int(query.get("cursor", 0)),
    ),
}


def paged(pager, fault=lambda exchange, page: False):
    links, page_of = PAGERS[pager]

    def answer(exchange):
        address = urlsplit(exchange.path)
        page = page_of({name: values[0] for name, values in parse_qs(address.query).items()}, address.path)
        if not fault(exchange, page):
            body = index(*FILES[5 * page : 5 * page + 5]).replace(b"</pre>", f"</pre><p>{links(page)}</p>".encode())
            exchange.reply(200, body, **HTML)

    return Web(answer)


@pytest.mark.parametrize("pager", PAGERS)
def test_an_index_in_several_pages(connect, pager):
    with paged(pager) as server:
        listing = connect(server).list("/d", "key=K").result()
        assert (sorted(entry.name for entry in listing.entries), listing.cut_short) == (FILES, None)
        assert not listing.unreadable and not any(entry.url for entry in listing.entries)
        assert len(server.seen) <= 6 and all("key=K" in path for _, path, _ in server.seen)


@pytest.mark.parametrize("address", ["/d/page/{}/", "/d/page/{}", "/d/page-{}/", "/d/page{}.html"])
@pytest.mark.parametrize("named_by", ["numbers", "next", "header"])
@pytest.mark.parametrize("asked", ["/d", "/moved"])
def test_an_index_whose_pages_are_numbered_in_the_path(connect, address, named_by, asked):
    pages = {"/d/": 1} | {address.format(number): number for number in range(2, 6)}

    def answer(exchange):
        if exchange.path == "/moved/":
            return exchange.reply(301, Location="/d/")
        number, up = pages[exchange.path], "../" * (exchange.path.count("/") - 2)
        later = address.format(number + 1) if number < 5 else None
        links = {
            "numbers": "".join(f'<a href="{address.format(other)}">{other}</a> ' for other in range(1, 6)),
            "next": f'<a href="{later}">Next</a>' if later else "",
        }
        body = index(*FILES[5 * number - 5 : 5 * number]).decode().replace('href="f', f'href="{up}f')
        header = f"<{later}>; rel=next" if later and named_by == "header" else None
        return exchange.reply(200, body.replace("</pre>", links.get(named_by, "") + "</pre>").encode(), Link=header)

    with Web(answer) as server:
        listing = connect(server).list(asked).result()
    urls = [(name, None if asked == "/d" else f"{server.url}/d/{name}") for name in FILES]
    assert sorted((entry.name, entry.url) for entry in listing.entries) == urls
    assert not listing.cut_short and not listing.unreadable


def test_directories_that_are_named_like_pages_are_directories(connect):
    with Web(lambda exchange: exchange.reply(200, index("2/", "page2/", "page3.html"), **HTML)) as server:
        assert (sorted(names(connect(server), "/d")), len(server.seen)) == (["2", "page2", "page3.html"], 1)


@pytest.mark.parametrize(
    "link",
    [
        '</d/?page={}>; rel="next"',
        "<?after={}>;REL=next",
        '</style.css>; rel=preload, <http://inner.example/d?page={}>; title="a, b"; rel="next last"',
    ],
)
@pytest.mark.parametrize("is_json", [False, True])
def test_an_index_whose_next_page_only_a_header_names(connect, link, is_json):
    def answer(exchange):
        page = int(exchange.path.partition("=")[2] or 1)
        shown = FILES[5 * page - 5 : 5 * page]
        body = json.dumps([{"name": name, "size": 4} for name in shown]).encode() if is_json else index(*shown)
        exchange.reply(200, body, Link=link.format(page + 1) if page < 5 else '</d/>; rel="first"')

    with Web(answer) as server:
        listing = connect(server).list("/d").result()
    assert (sorted(entry.name for entry in listing.entries), listing.cut_short) == (FILES, None)
    assert len(server.seen) == 5


@pytest.mark.parametrize(
    ("target", "is_cut"), [("/api/7?page=2", True), ("2027/", True), ("http://[", True), ("/e/", False)]
)
def test_a_header_that_names_a_next_page_elsewhere_is_not_followed(connect, target, is_cut):
    with Web(lambda exchange: exchange.reply(200, index("a.nc"), Link=f"<{target}>; rel=next", **HTML)) as server:
        listing = connect(server).list("/d").result()
    assert (len(listing.entries), bool(listing.cut_short), len(server.seen)) == (1, is_cut, 1)


def test_a_missing_page_is_no_missing_directory(connect):
    with (
        paged("next", lambda exchange, page: page == 3 and not exchange.reply(404)) as server,
        pytest.raises(NotAListing, match="later page"),
    ):
        names(connect(server), "/d")


def test_pages_that_do_not_add_up_are_cut_short(connect):
    first = index(*FILES[:5]).replace(b"</pre>", b'</pre><a href="?page=2">Next</a>')
    with Web(lambda exchange: exchange.reply(200, first, **HTML)) as server:
        assert "show the first again" in connect(server).list("/d").result().cut_short
    with paged("a total", lambda exchange, page: page == 4 and not exchange.reply(200, index(), **HTML)) as server:
        assert "of 23" in connect(server).list("/d").result().cut_short


def test_a_folder_that_answers_only_without_its_slash(connect):
    def answer(exchange):
        if exchange.path == "/pub/obs":
            return exchange.reply(200, index("a.nc").replace(b'"a.nc"', b'"obs/a.nc"'), **HTML)
        return exchange.reply(200, b"data") if exchange.path == "/pub/file" else exchange.reply(404)

    with Web(answer) as server:
        site = connect(server)
        for _ in range(2):
            (entry,) = site.list("/pub/obs").result().entries
            assert entry.url == f"{server.url}/pub/obs/a.nc"
            for missing in ("/pub/none", "/pub/file"):
                with pytest.raises(Missing):
                    names(site, missing)
        assert [path for _, path, _ in server.seen[6:]] == ["/pub/obs", "/pub/none/", "/pub/file/"]


@pytest.mark.parametrize("status", [400, 403])
def test_a_folder_that_is_refused_with_its_slash(connect, status):
    page = index("a.nc").replace(b'"a.nc"', b'"obs/a.nc"')
    with Web(
        lambda exchange: exchange.reply(200, page, **HTML) if exchange.path == "/obs" else exchange.reply(status)
    ) as server:
        assert names(connect(server), "/obs") == ["a.nc"]
        assert f"/closed/: {status}" in str(connect(server).list("/closed").exception())


def test_a_bucket_at_a_plain_web_address(s3, connect, monkeypatch):
    monkeypatch.setattr(bucket, "PAGE_KEYS", 2)
    for name in ("a b+.nc", "b", "c", "sub/d"):
        s3.put(name, b"data")
    top = f"/{urlsplit(s3.url).hostname}"
    site = connect(s3.server.endpoint)
    entries = site.list(top + s3.path).result().entries
    assert sorted(entry[:2] for entry in entries) == [("a b+.nc", "file"), ("b", "file"), ("c", "file"), ("sub", "dir")]
    assert s3.path.strip("/") in names(site, top) and names(site, f"{top}{s3.path}/sub") == ["d"]
    assert fetched(site, f"{top}{s3.path}/a b+.nc") == b"data"
    with pytest.raises(Missing):
        names(site, f"{top}/none")


def test_a_bucket_that_its_host_names(connect):
    def answer(exchange):
        address = urlsplit(exchange.path)
        if address.path != "/":
            return exchange.reply(404, b"<Error><Code>NoSuchKey</Code></Error>", Content_Type="application/xml")
        (prefix,) = parse_qs(address.query).get("prefix", [""])
        key = f"<Key>{prefix}f</Key><Size>4</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        return exchange.reply(200, f"<ListBucketResult><Contents>{key}</Contents></ListBucketResult>".encode())

    for first in ("/", "/radar/site"):
        with Web(answer) as server:
            assert names(connect(server), first) == names(connect(server), "/other") == ["f"]
            assert len(server.seen) == 3
