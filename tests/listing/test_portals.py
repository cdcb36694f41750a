"""Pages of portals, file managers and small servers: no row is lost, invented or given the wrong kind."""

import pytest

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_page
from sr_poll.model import Listing, Page
from tests.listing.test_web import BANNER, FOOTER, FORMS, NOW, URL, page, read

SITE = "https://data.example.org"
DATE = "2026-03-09 10:00"


def a(href, label):
    return f'<a href="{href}">{label}</a>'


def table(*rows):
    return "<table>" + "".join("<tr><td>" + "<td>".join(row) + "</tr>" for row in rows) + "</table>"


def found(content, url=URL, title="Directory listing"):
    """Each entry as `kind` or `kind url`."""
    listing = read(page(content, title), url)
    assert not listing.unreadable
    return {e.name: f"{e.kind} {(e.url or '').removeprefix(SITE)}".strip() for e in listing.entries}


BARE = {
    "list": ("<ul>{}</ul>", "<li>{}</li>"),
    "pre": ("<pre>{}</pre>", "{}\n"),
    "lines": ("{}", "{}<br>"),
    "paragraphs": ("{}", "<p>{}</p>"),
    "divs": ("<div>{}</div>", "<div>{}</div>"),
    "table": ("<table>{}</table>", "<tr><td>{}</td></tr>"),
}


@pytest.mark.parametrize("form", BARE)
@pytest.mark.parametrize("folder", ["/store/", "../store/", "files/", "//cdn.example.net/x/"])
@pytest.mark.parametrize("label", ["{}", "Download"])
@pytest.mark.parametrize("wanted", [["a.nc"], ["a.nc", "b.grib2"]])
def test_undated_links_into_another_folder(form, folder, label, wanted):
    outer, row = BARE[form]
    rows = outer.format("".join(row.format(a(folder + name, label.format(name))) for name in wanted))
    where = {"/": "/store/", ".": "/pub/store/", "f": "/pub/obs/files/"}[folder[0]]
    where = f"https:{folder}" if "cdn" in folder else where
    for content in (rows, BANNER + rows + FOOTER):
        assert found(content) == {name: f"file {where}{name}" for name in wanted}


def test_folders_elsewhere_count_only_beside_the_files():
    links = [("/store/a.nc", "a.nc"), ("/store/sub/", "sub/"), ("/store/RAW", "RAW"), ("/news/", "news"), ("b.nc",) * 2]
    assert found("".join(f"<li>{a(*link)}</li>" for link in links).join(["<ul>", "</ul>"])) == {
        "a.nc": "file /store/a.nc",
        "sub": "dir /store/sub/",
        "RAW": "file /store/RAW",
        "b.nc": "file",
    }


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("date", ["2026:03:10 00:21:47", "05Mar2025 18:22", "day 69 of 2026", "2 hours ago"])
@pytest.mark.parametrize("label", ["reports", "reports/"])
def test_a_folder_is_kept_whatever_the_form_of_the_dates(form, date, label):
    outer, row = FORMS[form]
    rows = [("reports/", label, "-"), ("a.nc", "a.nc", 900), ("b.nc", "b.nc", 901)]
    content = "".join(row.format(link=a(h, text), href=h, label=text, date=date, size=size) for h, text, size in rows)
    assert found(outer.format(content), title="Archive") == {"reports": "dir", "a.nc": "file", "b.nc": "file"}


@pytest.mark.parametrize("cells", [(DATE, "-"), (DATE,), (DATE, "4096"), ()])
@pytest.mark.parametrize(
    ("url", "key"),
    [("/?dir=d", "dir"), ("/", "dir"), ("/d/", "dir"), ("/fm.php?p=d", "p"), ("/b?path=%2Fd%2F", "path")],
)
@pytest.mark.parametrize("label", ["sub", "sub/", "[sub]"])
def test_folders_in_a_query(url, key, cells, label):
    script = url.partition("?")[0]
    header = [a(f"?{key}=d&sort=name", "name"), a("?sort=size&dir=desc", "Size"), a(f"?{key}=d&page=1", "1")]
    rows = [header] if "?" in url else []
    rows += [
        (a(f"?{key}=", "Parent"), *cells),
        (a(f"?{key}=d/..", ".."), *cells),
        (a(f"?{key}=d/sub", label), *cells),
        (a("/d/a.nc", "a.nc"), *(cells and (DATE, "5"))),
    ]
    assert found(table(*rows), SITE + url) == {
        "sub": f"dir {script}?{key}=d/sub",
        "a.nc": "file" if url == "/d/" else "file /d/a.nc",
    }


def test_breadcrumbs_and_a_tree_of_other_folders_are_not_entries():
    crumbs = a("?dir=x", "x") + a("?dir=x/d", "d") + f"<ul><li>{a('?dir=y', 'y')}<li>{a('?dir=x/e', 'e')}</ul>"
    rows = table((a("?dir=x/d/v1.b", "v1.b"), DATE, "-"), (a("?dir=x/d&file=a.nc", "a.nc"), DATE, "5"))
    assert found(crumbs + rows, SITE + "/?dir=x/d") == {
        "v1.b": "dir /?dir=x/d/v1.b",
        "a.nc": "file /?dir=x/d&file=a.nc",
    }


def test_one_query_for_files_and_folders():
    rows = table((a("?path=d/sub", "sub"), DATE, ""), (a("?path=d/SACN31", "SACN31"), DATE, "77"))
    assert found(rows, SITE + "/?path=d") == {"sub": "dir /?path=d/sub", "SACN31": "file /?path=d/SACN31"}


def test_a_later_page_of_a_folder_in_a_query():
    listing = read(page(table((a("a.nc", "a.nc"), DATE, "5")) + a("?dir=d&page=2", "2")), SITE + "/?dir=d")
    assert listing.other_pages == [SITE + "/?dir=d&page=2"]


@pytest.mark.parametrize(
    ("about", "download"),
    [
        ("/view/{name}", "/files/{name}"),
        ("/details.php?file={name}", "/download.php?file={name}"),
        ("/item.php?id={id}", "/download.php?id={id}"),
        ("/records/{id}", "/records/{id}/download"),
        ("/record/{name}", "/store/{name}"),
        ("{name}.html", "{name}"),
        ("{name}?preview=1", "{name}?download=1"),
        ("{name}?view", "{name}"),
        ("?view={name}", "?dl={name}"),
        ("/fm?action=view&f={name}", "/fm?action=get&f={name}"),
        ("/r/blob/main/{name}", "/r/raw/main/{name}"),
    ],
)
@pytest.mark.parametrize("cells", [(DATE, "5"), ()])
@pytest.mark.parametrize("labels", [("{name}", "Download"), ("Details", "{name}")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_page_about_a_file_is_not_the_file(about, download, cells, labels, step):
    files = [{"name": "a.nc", "id": 1}, {"name": "b.nc", "id": 2}]
    rows = [[a(about, labels[0]).format(**f), *cells, a(download, labels[1]).format(**f)][::step] for f in files]
    where = "" if download == "{name}" else download if download[0] == "/" else "/pub/obs/" + download
    assert found(table(*rows)) == {f["name"]: f"file {where.format(**f)}".strip() for f in files}


@pytest.mark.parametrize("href", ["/view/a.nc", "a.nc.html", "/details.php?id=1", "/info.html?file=a.nc"])
@pytest.mark.parametrize("cells", [(DATE, "5"), ()])
def test_pages_about_files_alone_need_a_plugin(href, cells):
    with pytest.raises(NotAListing, match="pages about the files"):
        found(table((a(href, "a.nc"), *cells)))


@pytest.mark.parametrize(
    "row",
    [
        (a("/get.php?id={id}", "{name}"), DATE, "5"),
        (a("/get.php?id={id}", "{name}"),),
        ("{name}", DATE, "5", a("/get.php?id={id}", "Download")),
        ("{name}", a("/get.php?id={id}", "<img src=i.png>")),
    ],
)
def test_files_known_by_number(row):
    rows = [[cell.format(name=name, id=number) for cell in row] for number, name in enumerate(["a.nc", "b.nc"])]
    assert found(table(*rows)) == {"a.nc": "file /get.php?id=0", "b.nc": "file /get.php?id=1"}


LOST = [
    (a("javascript:get(1)", "b1.nc"),),
    (a("#", "b.nc"), DATE),
    (a("ftp://ftp.example.org/b.nc", "b.nc"),),
    (a("?id=5", "sub"), DATE, "-"),
    (a("/get.php?id=5", "Surface analysis"), DATE, "5"),
]


@pytest.mark.parametrize("row", LOST)
def test_a_row_that_is_not_understood_is_reported(row):
    listing = read(page(table((a("a.nc", "a.nc"), DATE, "5"), row), "Index of /pub/obs"))
    assert ([entry.name for entry in listing.entries], len(listing.unreadable)) == (["a.nc"], 1)


@pytest.mark.parametrize("row", [*LOST, (a("/store/sub/", "sub/"),), (a("/store/RAW", "RAW"),), ("a.nc", "")])
def test_such_rows_alone_are_no_empty_directory(row):
    with pytest.raises(NotAListing):
        read(page(table((a("../", "Parent"),), row), "Index of /pub/obs"))


def test_a_second_file_of_one_name_is_reported():
    listing = read(page(table(*((a(f"{run}/a.nc", "a.nc"), DATE, "5") for run in ("00", "12")))))
    assert (listing.entries[0].url, listing.unreadable) == (URL + "00/a.nc", [f"a.nc {URL}12/a.nc"])


def test_an_empty_index_may_link_to_documents():
    notes = (
        f"<p>See the {a('/docs/guide.pdf', 'guide')}, {a('/s?q=x', 'search')} or {a('//noaa.gov/a', 'NOAA.gov')}.</p>"
    )
    assert read(page(f"<h1>Index of /pub/obs</h1><pre>{a('../', '../')}\n</pre>{notes}")) == Listing([], [])


@pytest.mark.parametrize(
    ("href", "url"),
    [
        (" f.nc ", ""),
        ("\n  f.nc\n", ""),
        (" f.nc", ""),
        ("f\t.n\nc", ""),
        ("f&#46;nc#x", ""),
        ("x/../f.nc", ""),
        ("x/%2E%2e/f.nc", ""),
        ("..\\obs\\f.nc", ""),
        (SITE + "/pub/x/../obs/./f.nc", ""),
        ("..\\x\\f.nc", "/pub/x/f.nc"),
        ("../../../../f.nc", "/f.nc"),
        ("\\\\cdn.example.net\\f.nc", "https://cdn.example.net/f.nc"),
        ("?file=f.nc&amp;a=b\\c#x", "/pub/obs/?file=f.nc&a=b\\c"),
        ("/cgi-bin/get.pl?file=f.nc", "/cgi-bin/get.pl?file=f.nc"),
    ],
)
@pytest.mark.parametrize("cells", [(DATE, "5"), ()])
def test_links_are_resolved_as_by_a_browser(href, url, cells):
    assert found(table((a(href, "f.nc"), *cells))) == {"f.nc": f"file {url}".strip()}


def test_the_first_base_moves_bare_links():
    rows = table((a("a.nc", "a.nc"),), (a("sub/", "sub/"),), (a("../", "../"),), (a("#top", "top"),))
    assert found(f'<base href="/store/x/"><base href="/no/">{rows}') == {
        "a.nc": "file /store/x/a.nc",
        "sub": "dir /store/x/sub/",
    }


def test_a_page_whose_address_has_no_slash():
    rows = table((a("obs/a.nc", "a.nc"),), (a("obs/sub/", "sub"),))
    assert found(rows, SITE + "/pub/obs") == {"a.nc": "file /pub/obs/a.nc", "sub": "dir /pub/obs/sub/"}


def test_another_port_is_another_server():
    assert found(table((a("http://host:81/d/a.nc", "a.nc"), DATE, "5")), "http://host:82/d/") == {
        "a.nc": "file http://host:81/d/a.nc"
    }


def test_links_start_from_where_a_redirect_led():
    body = page(table((a("a%20b.nc", "a b.nc"), DATE, "5"), (a("sub/", "sub/"), DATE, "-"))).encode()
    for asked, urls in (("/latest/", [URL + "a%20b.nc", URL + "sub/"]), ("/pub/obs", [None, None])):
        assert [entry.url for entry in parse_page(Page(URL, "", body, asked), NOW).entries] == urls


@pytest.mark.parametrize("cells", [(), (DATE,), (DATE, "4096"), (DATE, "0"), (DATE, "4.0K")])
def test_the_server_is_asked_about_what_may_be_a_folder(cells):
    rows = [(a(name, name), *cells) for name in ("20260309", "sub", "a.nc")]
    assert found(table(*rows)) == {"20260309": "link", "sub": "link", "a.nc": "file"}
    assert found(table(*rows, (a("d/", "d/"), *cells)))["sub"] == "file"


def test_few_rows_of_a_large_index_with_unmarked_folders_are_asked_about():
    sizes = {".": 4096, "sub": 4096, "run1.d": 4096, "latest.nc": 7, "SACN31": 900} | {f"{n}.nc": 9 for n in range(500)}
    kinds = found(table(*((a(name, name), DATE, str(size)) for name, size in sizes.items())))
    assert [name for name, kind in kinds.items() if kind != "file"] == ["sub", "run1.d", "latest.nc"]


PARENT = f"<h1>Index of /pub/obs</h1><pre>{a('/pub/', 'Parent Directory')}\n</pre>"
PAGES = {
    "folders in blocks of their own": (
        f"<div><div>{a('reports/', 'reports')}</div><div>{a('2025', '2025')}</div></div>"
        f"<div><p>{a('a.gz', 'a.gz')}<span>2026:03:10 00:21:47    1.2MB</span></p></div>",
        {"reports": "dir", "2025": "link", "a.gz": "file"},
    ),
    "a data server's views": (
        table((a("a.nc.html", "a.nc"), DATE, "5", a("a.nc.dds", "dds") + a("a.nc", "file"))),
        {"a.nc": "file"},
    ),
    "a file manager's buttons": (
        table((a("?view=a.nc", "a.nc"), "5 B", DATE, a("?del=a.nc", "") + a("?copy=a.nc", "") + a("?dl=a.nc", ""))),
        {"a.nc": "file /pub/obs/?dl=a.nc"},
    ),
    "an icon to download": (
        table((a("/record/a.nc", "a.nc"), DATE, "5", a("/store/a.nc", "<img alt=Download>"))),
        {"a.nc": "file /store/a.nc"},
    ),
    "files kept under metadata": (table((a("/metadata/a.nc", "a.nc"), DATE, "5")), {"a.nc": "file /metadata/a.nc"}),
    "a mirror": (table((a("a.nc", "a.nc"), DATE, "5", a("//m.example.net/a.nc", "mirror"))), {"a.nc": "file"}),
    "a sort by dir": (table((a("?sort=date&dir=d", "Date"),), (a("a.nc", "a.nc"), DATE, "5")), {"a.nc": "file"}),
    "a session in each link": (
        table((a("a.nc;jsessionid=A1", "a.nc"), DATE, "5"), (a("sub/;jsessionid=A1", "sub/"), DATE, "-")),
        {"a.nc": "file", "sub": "dir"},
    ),
    "ls -l": (
        f"<pre>lrwxrwxrwx 1 a b 4 {DATE} {a('l.nc', 'l.nc')} -> {a('x/a.nc', 'x/a.nc')}\n</pre>",
        {"l.nc": "link"},
    ),
    "no size for a folder": (
        table((a("v1.x", "v1.x"), DATE, ""), (a("a.nc", "a.nc"), DATE, "5")),
        {"v1.x": "link", "a.nc": "file"},
    ),
    "a base at the top of the site": (
        f'<base href="/"><ul><li>{a("news/", "news")}<li>{a("get.php?file=a.nc", "a.nc")}</ul>',
        {"a.nc": "file /get.php?file=a.nc"},
    ),
    "folders here, and files elsewhere in another list": (
        f"<ul><li>{a('sub/', 'sub/')} {DATE}</ul>" + table((a("/x/a.nc", "Download"), DATE, "5")),
        {"sub": "dir", "a.nc": "file /x/a.nc"},
    ),
    "bulletins apart from the parent": (PARENT + a("/x/r1.txt", "r1.txt"), {"r1.txt": "file /x/r1.txt"}),
    "numbered files": (a("/x/gfs.001", "gfs.001"), {"gfs.001": "file /x/gfs.001"}),
    "described bulletins": (a("r1.txt", "March") + "<br>" + a("r2.txt", "April"), {"r1.txt": "file", "r2.txt": "file"}),
    "paths for labels": (a("/x/a.nc", "/x/a.nc"), {"a.nc": "file /x/a.nc"}),
    "empty, with a README": (
        f"{PARENT}<p>Use {a('/tools/wgrib.tgz', 'wgrib.tgz')}.</p><ul><li>{a('/privacy', 'privacy')}"
        f"<li>{a('/guide.pdf', 'Guide')}</ul><pre>example.nc\n</pre>",
        {},
    ),
}


@pytest.mark.parametrize("name", PAGES)
def test_pages(name):
    content, wanted = PAGES[name]
    assert found(content) == wanted


@pytest.mark.parametrize(
    "content",
    [
        f"<nav>{a('/x/a.nc', 'a.nc')}</nav>",
        "<select><option value='a.nc'>a.nc</option></select>",
        "<pre>a.nc\nb.nc\n</pre>",
        "<table><tr><th>Name<th>Size<th>Modified</tr></table><script>fetch('/api')</script>",
        "<iframe src='list.php'></iframe>",
    ],
)
def test_files_that_are_shown_in_another_way_are_no_empty_directory(content):
    with pytest.raises(NotAListing):
        found(content)
