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


def rows(names, href="{}"):
    """Only the rows are as `index` has them."""
    body = index(*names).decode()
    for name in names:
        body = body.replace(f'href="{name}"', f'href="{href.format(name)}"')
    return body


def site_of(pages):
    def answer(exchange):
        page = pages.get(exchange.path, 404)
        return exchange.reply(page) if isinstance(page, int) else exchange.reply(200, page.encode(), **HTML)

    return Web(answer)


@pytest.mark.parametrize("address", ["/d/{}/", "/d/{}", "/d/?p={}", "/d/p/{}/", "/d/{}.html"])
@pytest.mark.parametrize("frame", ["<div>{}</div>", "<nav>{}</nav>"])
@pytest.mark.parametrize("style", ["numbers", "numbers with a 1 of their own", "numbers and next", "next"])
def test_pages_whose_addresses_could_be_those_of_subdirectories(connect, address, frame, style):
    def link(number, label):
        return f'<a href="{"/d/" if number == 1 and "own" not in style else address.format(number)}">{label}</a> '

    pages = {}
    for number in range(1, 6):
        pager = "".join(link(other, other) for other in range(1, 6) if abs(other - number) < 3 and "numbers" in style)
        pager += link(number + 1, "Next") * ("next" in style and number < 5)
        body = rows(FILES[5 * number - 5 : 5 * number], "/d/{}")
        pages[address.format(number)] = body.replace("</pre>", "</pre>" + frame.format(pager))
    pages["/d/"] = pages[address.format(1)].replace("</pre>", '</pre><p><a href="2027/">2027</a></p>')
    with site_of(pages) as server:
        listing = connect(server).list("/d").result()
    assert sorted((entry.name, entry.url) for entry in listing.entries) == [(name, None) for name in ["2027", *FILES]]
    assert (listing.cut_short, listing.unreadable, len(server.seen)) == (None, [], 5)


def test_pages_whose_files_a_script_serves_are_told_by_their_link_back(connect):
    pager = '</pre><nav><a href="?p=1">1</a> <a href="?p=2">2</a></nav>'
    first, second = (rows([name], "/get.php?file={}").replace("</pre>", pager) for name in ("a.nc", "b.nc"))
    with site_of({"/d/": first, "/d/?p=2": second}) as server:
        assert sorted(names(connect(server), "/d")) == ["a.nc", "b.nc"]


MENU = '<a href="/d/1/">1</a> <a href="/d/2/">2</a>'


@pytest.mark.parametrize(
    "second", [rows(["b.nc"]), rows(["b.nc"]).replace("</pre>", f"</pre>{MENU}"), rows([]), "<p>Hello</p>", 403, 404]
)
def test_a_subdirectory_whose_link_reads_2_stays_one(connect, second):
    with site_of({"/d/": rows(["a.nc"]).replace("</pre>", f"</pre><p>{MENU}</p>"), "/d/2/": second}) as server:
        listing = connect(server).list("/d").result()
    assert sorted(entry[:2] for entry in listing.entries) == [("1", "dir"), ("2", "dir"), ("a.nc", "file")]
    assert not listing.cut_short and not listing.unreadable


@pytest.mark.parametrize("href", ["{}", "/store/{}", "/get.php?file={}"])
@pytest.mark.parametrize(
    "above", ["", '<a href="/d/1/">1</a> / 2', '<nav><a href="../1/">1</a> <a href="../3/">3</a></nav>']
)
@pytest.mark.parametrize("folders", [["1", "2", "3"], ["00", "06", "12"], ["2", "2026", "2027"]])
def test_numbered_subdirectories_stay_so_wherever_their_files_lie_and_link_to(connect, href, above, folders):
    links = "".join(f'<a href="{folder}/">{folder}</a>\n' for folder in folders)
    pages = {"/d/1/": rows(["a.nc"], href).replace("</pre>", f"{links}</pre>")}
    pages |= {f"/d/1/{folder}/": rows([f"{folder}.nc"], href).replace("<pre>", f"{above}<pre>") for folder in folders}
    with site_of(pages) as server:
        listing = connect(server).list("/d/1").result()
    assert sorted(entry[:2] for entry in listing.entries) == [*((name, "dir") for name in folders), ("a.nc", "file")]
    assert not listing.cut_short and not listing.unreadable


@pytest.mark.parametrize(
    ("links", "second", "words"),
    [
        (MENU, 500, "what may be its second page, /d/2/, cannot be read"),
        (MENU, rows(["b.nc"]).replace("</pre>", f"</pre>{MENU}"), "it goes on at /d/2/, in another folder"),
        ('<a href="2/">Next</a>', rows(["b.nc"]), "it goes on at /d/2/, in another folder"),
        ('<a rel="next" href="2027/">Next</a>', 404, "it goes on at /d/2027/, in another folder"),
    ],
)
def test_a_second_page_that_stays_in_doubt_is_not_passed_over_in_silence(connect, links, second, words):
    with site_of({"/d/": rows(["a.nc"]).replace("</pre>", f"</pre><nav>{links}</nav>"), "/d/2/": second}) as server:
        listing = connect(server).list("/d").result()
    assert ([entry.name for entry in listing.entries], listing.cut_short) == (["a.nc"], words)


def test_another_file_of_the_same_name_on_a_later_page_is_reported(connect):
    first = rows(["a.nc"], "/00/{}").replace("</pre>", '</pre><a href="?page=2">Next</a>')
    with site_of({"/d/": first, "/d/?page=2": rows(["a.nc", "b.nc"], "/12/{}").replace("10:00", "22:00")}) as server:
        listing = connect(server).list("/d").result()
    assert (len(listing.entries), listing.unreadable) == (2, [f"a.nc {server.url}/12/a.nc"])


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
