"""Web indexes beyond the samples: the same directory in many forms, and pages that are none."""

import html
import json
from urllib.parse import quote

import pytest

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_page
from sr_poll.model import DAY, MINUTE, SECOND, Entry, Listing, Page, to_bytes
from tests.rig.listings import instant

NOW = instant("2026-03-10T14:30")
URL = "https://data.example.org/pub/obs/"
NAMES = [
    "a.grib2",
    " two  blanks ",
    "2025-01-02 03:04",
    "12 KB",
    "R&D #1?+%20:.txt",
    "été 気象",
    "b\udce9d",
    "next",
    "dir",
]
BANNER = """<nav><a href="/">Home</a> <a href="about.html">About</a> <a href="docs/">docs</a></nav>
<div><a href="help/">Help</a> | <a href="https://elsewhere.example/terms.pdf">terms.pdf</a></div>
<p>Maintenance on 12-Mar-2026 14:00, see the <a href="notice.pdf">notice</a>.</p><h1>Index of /pub/obs</h1>"""
FOOTER = '<hr><div>Generated 2026-03-10 14:29:59 in 3 ms. <a href="privacy.html">Privacy</a></div>'


def read(body, url=URL, **options):
    return parse_page(Page(url, "text/html", to_bytes(body)), NOW, **options)


def page(content, title="Files"):
    return f"<html><head><title>{title}</title></head><body>{content}</body></html>"


def names(body, **options):
    return [entry.name for entry in read(body, **options).entries]


def table(*cells, header=""):
    row = "".join(f"<td>{cell}</td>" for cell in cells)
    (entry,) = read(page(f'<table>{header}<tr><td><a href="f.nc">f.nc</a></td>{row}</tr></table>')).entries
    return entry


FORMS = {
    "pre": ("<pre>{}</pre>", "{link}   {date}   {size}\n"),
    "pre, size first": ("<pre>{}</pre>", "{link} {size} {date}\n"),
    "pre, link last": ("<pre>{}</pre>", "{date} {size} {link}<br>"),
    "pre, ls": ("<pre>{}</pre>", "-rw-r--r-- 1 100 200 {size} {date} {link}\n"),
    "pre, described": ("<pre>{}</pre>", "{link}  {date}  {size}  Run 12 of 2020-01-01, 5 MB unpacked\n"),
    "table": ("<table>{}</table>", "<tr><td>{link}</td><td>{size}</td><td>{date}</td></tr>"),
    "table, unclosed cells": ("<TABLE>{}</TABLE>", "<TR><TD>{date}<TD>{link}<TD>{size}\n"),
    "table, numbered": ("<table>{}</table>", "<tr><td>7</td><th>{link}</th><td>{date}</td><td>{size}</td></tr>"),
    "table, by header": (
        "<table><tr><th>Name<th>Created<th>Modified<th>Hits<th>Size</tr>{}</table>",
        "<tr><td>{link}<td>2001-01-01 00:00<td>{date}<td>77<td>{size}</tr>",
    ),
    "table, all cells linked": (
        "<table>{}</table>",
        '<tr><td><a href="{href}"><img src="i.png"></a><td>{link}<td><a href="{href}">{date}</a><td>{size}</tr>',
    ),
    "table, other links": (
        "<table>{}</table>",
        '<tr><td>{link}<td><a href="/u/bob">bob</a><td>{date}<td>{size}<td><a href="{href}?dl=1">Get</a></tr>',
    ),
    "table in a table": (
        "<table><tr><td><table>{}</table></td></tr></table>",
        "<tr><td>{link}<td>{date}<td>{size}</tr>",
    ),
    "lines in a cell": ("<table><tr><td>{}</td></tr></table>", "{link} {date} {size}<br>"),
    "list": ("<ul>{}</ul>", "<li>{link} ({size} bytes, {date})</li>"),
    "list, two lines": ("<ol>{}</ol>", "<li>{link}<br><small>Modified: {date} | Size: {size} B</small></li>"),
    "list, link around all": (
        "<ul>{}</ul>",
        '<li><a href="{href}"><span>{label}</span><span>{size}</span><span>{date}</span></a></li>',
    ),
    "links around all": ("<div>{}</div>", '<a href="{href}"><div>{label}</div><div>{date}</div><div>{size}</div></a>'),
    "divs": ("<div>{}</div>", "<div><div>{link}</div>\n<div>{date}</div>\n<div>{size}</div></div>"),
    "divs, link last": ("<div>{}</div>", "<div><span>{size}</span><span>{date}</span>{link}</div>"),
    "cards": ("<main>{}</main>", "<article><div><h3>{link}</h3><p>{date}</p></div><div>{size}</div></article>"),
    "grid": ("<div>{}</div>", "<div>{link}</div><div>{date}</div><div>{size}</div>"),
    "grid, link last": ("<div>{}</div>", "<div>{date}</div><div>{size}</div><div>{link}</div>"),
    "definitions": ("<dl>{}</dl>", "<dt>{link}</dt><dd>{date}, {size} bytes</dd>"),
    "paragraphs": ("{}", "<p>{link} - {date} - {size} bytes</p>"),
    "bare lines": ("{}", "{link} {date} {size}<br>\n"),
    "facts on the next line": ("<div>{}</div>", "{link}<br>{date} {size}<br>"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 2, len(NAMES)])
@pytest.mark.parametrize("dressed", [False, True])
def test_every_form_gives_the_same_directory(form, count, dressed):
    outer, row = FORMS[form]
    rows, wanted = [], []
    for number, name in enumerate(NAMES[:count]):
        href, label, date = quote(to_bytes(name)), html.escape(name), f"2026-03-0{number + 1} 10:00"
        rows.append(
            row.format(link=f'<a href="{href}">{label}</a>', href=href, label=label, date=date, size=900 + number)
        )
        wanted.append(Entry(name, "file", 900 + number, True, instant(date), MINUTE))
    content = outer.format("".join(rows))
    listing = read(page(BANNER + content + FOOTER if dressed else content))
    assert (sorted(listing.entries), listing.unreadable) == (sorted(wanted), [])


@pytest.mark.parametrize(
    ("shown", "meant", "precision"),
    [
        ("9 March 2026 22:15", "2026-03-09T22:15", MINUTE),
        ("Monday, March 9, 2026 10:15 PM", "2026-03-09T22:15", MINUTE),
        ("March 9th, 2026 at 12:15 a.m.", "2026-03-09T00:15", MINUTE),
        ("Mon Mar  9 22:15:07 2020", "2020-03-09T22:15:07", SECOND),
        ("Mon Mar 9 22:15:07 EST 2020", "2020-03-10T03:15:07", SECOND),
        ("Mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("09-Mar-26 22:15", "2026-03-09T22:15", MINUTE),
        ("2026/03/09 22:15:07", "2026-03-09T22:15:07", SECOND),
        ("2026-03-09T22:15:07.25+05:30", "2026-03-09T16:45:07", SECOND),
        ("2026-03-09 22:15 GMT-3", "2026-03-10T01:15", MINUTE),
        ("2026-03-09 22:15 CET", "2026-03-09T21:15", MINUTE),
        ("2026-03-09</td><td>22:15", "2026-03-09T22:15", MINUTE),
        ("2026-03-09&nbsp;22:15", "2026-03-09T22:15", MINUTE),
        ("9&nbsp;Mar&nbsp;2026", "2026-03-09", DAY),
        ("20260309 22:15", "2026-03-09T22:15", MINUTE),
        ("09.03.2026, 22:15", "2026-03-09T22:15", MINUTE),
        ("25/02/2026 22:15", "2026-02-25T22:15", MINUTE),
        ("9 févr. 2026 à 22h15", "2026-02-09T22:15", MINUTE),
        ("9 de marzo de 2026", "2026-03-09", DAY),
        ("2026年3月9日 22:15", "2026-03-09T22:15", MINUTE),
        ('<time datetime="2026-03-09T22:15:07Z">16 hours ago</time>', "2026-03-09T22:15:07", SECOND),
        ('<span title="2026-03-09 22:15">yesterday</span>', "2026-03-09T22:15", MINUTE),
        ("3 days ago", None, 0),
    ],
)
def test_dates(shown, meant, precision):
    assert table(shown, "1234")[2:6] == (1234, True, instant(meant), precision)


def test_a_zone_in_the_row_beats_the_setting():
    body = page('<pre><a href="a">a</a> 2026-03-09 10:00 UTC 1\n<a href="b">b</a> 2026-03-09 10:00 1\n</pre>')
    times = [entry.mtime for entry in read(body, timezone="Asia/Tokyo").entries]
    assert times == [instant("2026-03-09T10:00"), instant("2026-03-09T01:00")]


def test_one_row_decides_day_and_month_order_for_all():
    body = page('<pre><a href="a">a</a> 02/03/2025 10:00 1\n<a href="b">b</a> 13/03/2025 10:00 1\n</pre>')
    assert read(body).entries[0].mtime == instant("2025-03-02T10:00")


@pytest.mark.parametrize(
    ("shown", "size", "exact"),
    [
        ("0", 0, True),
        ("1,234,567", 1234567, True),
        ("1.234.567 Bytes", 1234567, True),
        ("1 234 567", 1234567, True),
        ("1&nbsp;234 octets", 1234, True),
        ("512.0 bytes", 512, True),
        ("1,5 Mo", 1572864, False),
        ("1.5&nbsp;GiB", 1610612736, False),
        ("1,024 KB", 1048576, False),
        ("1.250 KB", 1280, False),
        ("<b>2</b> <i>MB</i>", 2097152, False),
        ('<span title="1,234,567 bytes">1.2 MB</span>', 1234567, True),
        ('<span data-id="99" data-size="1234567">1.2 MB</span>', 1234567, True),
        ("1.2 MB (1,234,567 bytes)", 1234567, True),
        ("unknown", None, False),
    ],
)
def test_sizes(shown, size, exact):
    assert table("2026-03-09 10:00", shown)[1:4] == ("file", size, exact)


def test_a_unit_in_the_header_makes_sizes_rounded():
    assert table("2026-03-09", "12", header="<tr><th>Name<th>Date<th>Size (KB)</tr>")[2:4] == (12288, False)


@pytest.mark.parametrize("mark", ["-", "&lt;DIR&gt;", "Directory", "[dir]", '<img alt="[DIR]">4096'])
def test_a_directory_whose_link_has_no_slash(mark):
    rows = f'<tr><td><a href="d">d</a><td>2026-03-09<td>{mark}<tr><td><a href="f">f</a><td>2026-03-09<td>5'
    assert [entry[:3] for entry in read(page(f"<table>{rows}</table>")).entries] == [
        ("d", "dir", None),
        ("f", "file", 5),
    ]


def test_directories_with_no_date_beside_files_with_one():
    rows = '<tr><td><a href="2025/">Last year</a><td><td><tr><td><a href="f">f</a><td>2026-03-09<td>5'
    assert sorted(names(page(f'{BANNER}<p><a href="old/">old/</a></p><table>{rows}</table>'))) == ["2025", "f", "old"]


@pytest.mark.parametrize(
    ("href", "label", "name", "url"),
    [
        ("./f.nc", "f.nc", "f.nc", None),
        ("../obs/f.nc#top", "Surface analysis", "f.nc", None),
        ("//data.example.org/pub/obs/f.nc", "f.nc", "f.nc", None),
        ("http://DATA.example.org:8080/pub//%6Fbs/f.nc", "f.nc", "f.nc", None),
        ("a b.nc", "a b.nc", "a b.nc", None),
        (" a.nc", " a.nc", " a.nc", None),
        ("run#1.log", "run#1.log", "run#1.log", None),
        ("what?.txt", "what?.txt", "what?.txt", None),
        ("obs_12:30.bufr", "obs_12:30.bufr", "obs_12:30.bufr", None),
        ("100%_done", "100%_done", "100%_done", None),
        ("a%20b.nc", "a%20b.nc", "a b.nc", None),
        ("é.nc", "é.nc", "é.nc", None),
        ("\udce9.nc", "\udce9.nc", "\udce9.nc", None),
        ("sub/?C=N;O=D", "sub/", "sub", None),
        ("sub/index.html", "sub/", "sub", URL + "sub/index.html"),
        ("f.nc?key=1&amp;b=2", "f.nc", "f.nc", URL + "f.nc?key=1&b=2"),
        ("/get.php?file=obs%2Ff.nc", "f.nc", "f.nc", "https://data.example.org/get.php?file=obs%2Ff.nc"),
        ("https://cdn.example.net/x/f.nc", "Download", "f.nc", "https://cdn.example.net/x/f.nc"),
    ],
)
def test_links(href, label, name, url):
    (entry,) = read(page(f'<pre><a href="{href}">{label}</a> 2026-03-09 10:00 5\n</pre>')).entries
    assert (entry.name, entry.url) == (name, url)


def test_a_base_element_moves_the_links():
    body = '<html><head><base href="/store/"></head><body><pre>\n<a href="f">f</a> 2026-03-09 10:00  5\n</pre></body>'
    assert read(body).entries[0].url == "https://data.example.org/store/f"


def test_parents_sort_links_and_escapes_are_not_entries_even_with_facts():
    hrefs = ["../", "/pub/", "/", ".", "?C=N;O=D", "#top", "mailto:a@b.example", "%2E%2E/", "..%2F..%2Fx", "f"]
    rows = "".join(f'<a href="{href}">{href}</a> 2026-03-09 10:00 5\n' for href in hrefs)
    assert names(page(f"<pre>{rows}</pre>")) == ["f"]


def test_a_row_that_leads_nowhere_is_reported():
    row = '<tr><td><a href="javascript:get()">lost.nc</a><td>2026-03-09 10:00<td>5'
    listing = read(page(f'<table><tr><td><a href="f">f</a><td>2026-03-09 10:00<td>5{row}</table>'))
    assert (len(listing.entries), listing.unreadable) == (1, ["lost.nc 2026-03-09 10:00 5"])
    with pytest.raises(NotAListing):
        read(page(f"<h1>Index of /pub/obs</h1><table>{row}</table>"))


@pytest.mark.parametrize(("target", "more"), [("docs.html", []), ("guide.pdf", ["guide.pdf"])])
def test_a_banner_with_a_date_and_a_size_hides_no_bare_link(target, more):
    banner = f'<p>Updated 2020-01-01, 5 MB. See the <a href="{target}">guide</a></p>'
    body = page(f'{banner}<ul><li><a href="a.nc">a.nc</a><li><a href="b">b</a></ul>{banner}')
    assert sorted(names(body)) == ["a.nc", "b", *more]


def test_a_number_in_a_description_is_no_size():
    assert read(page('<pre><a href="f">f</a>  2026-03-09 10:00  12 fields of 2019\n</pre>')).entries[0].size is None


def test_the_encoding_setting_reads_names():
    assert names(page('<pre><a href="H%F6he">x</a> 2026-03-09 10:00 5\n</pre>'), encoding="latin-1") == ["Höhe"]


@pytest.mark.parametrize(
    "body",
    [
        '<pre>\n<a href="a.nc">a.nc</a>\n<a href="sub/">sub/</a>\n</pre>\n',
        page(f'{BANNER}<ul><li><a href="a.nc">a.nc</a><li><a href="sub/">sub</a></ul>{FOOTER}'),
        page('<h1>Index of /</h1><a href="a.nc">a.nc</a><br><a href="sub/">sub/</a><br>Generated 2026-03-10 14:29'),
        page('<table><tr><td><a href="a.nc">a.nc</a><td><a href="sub/">sub/</a></table>'),
    ],
)
def test_pages_without_dates(body):
    assert read(body).entries == [Entry("a.nc"), Entry("sub", "dir")]


@pytest.mark.parametrize(
    "body",
    [
        page('<h1>Index of /pub/obs</h1><ul><li><a href="/pub/"> Parent Directory</a></li></ul>'),
        page("<h1>Directory listing for /pub/obs/</h1><hr><ul></ul><hr>"),
        page('<H1>data.example.org - /pub/obs/</H1><pre><A HREF="/pub/">[To Parent Directory]</A><br><br></pre>'),
        page('<table><tr><th>Name<th>Size<th>Modified<tr><td><a href="..">Go up</a><td>-<td>-</table>'),
        page('<table><tr><th><a href="?sort=size">Size</a><th><a href="?sort=time">Modified</a></table>'),
        '<p>Welcome</p><pre><a href="/pub/">Parent Directory</a>  -\n</pre><a href="/help">Help</a>',
        page("<p>This folder is empty.</p>"),
        page(f"{BANNER}<pre></pre>{FOOTER}"),
        page("<h1>Index of /pub/errors/404</h1><pre></pre>"),
        "<pre>\n</pre>\n",
        "[\n\n]",
        '<?xml version="1.0"?>\n<list>\n</list>\n',
    ],
)
def test_empty_directories(body):
    assert read(body) == Listing([], [])


ROW = '<table><tr><td><a href="f.nc">f.nc</a><td>2026-03-09 10:00<td>5</table>'


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("", "not a directory index"),
        ("Service unavailable\n", "not a directory index"),
        (page('<h1>Welcome</h1><a href="about.html">About</a> <a href="news">news</a>'), "not a directory index"),
        (page('<ul><li>2026-03-01 <a href="new-site.html">Our new site</a></ul>'), "not a directory index"),
        (page("<h1>Index of /pub/obs</h1><p>Loading...</p><script>list()</script>"), "not a directory index"),
        (page("<h1>Index of /pub/obs</h1><p>Error: the disk could not be read.</p>"), "not a directory index"),
        (page('<p>Back on 2026-03-11 10:00. <a href="status.txt">status.txt</a></p>', "Maintenance"), "error"),
        (page('<a href="../">../</a>', "404 Not Found: /pub/obs/"), "error"),
        (page('<h1>Index of /pub/obs</h1><form><input type="PASSWORD"></form>'), "login"),
        ('<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>', "not a directory index"),
        ('{"error": "no such key"}', "not a list"),
        ('[{"error": "no such key"}]', "no line"),
        ("[" * 100_000, "damaged"),
        (page(ROW + '<a rel="next" href="older/">Next</a>'), "goes on at"),
    ],
    ids=lambda value: value[:40],
)
def test_pages_that_are_no_listing(body, cause):
    with pytest.raises(NotAListing, match=cause):
        read(body)


def test_a_login_box_or_a_sort_link_beside_an_index_does_no_harm():
    assert names(page(f'<form><input type="password"></form><a href="?sort=name&page=1">Name</a>{ROW}')) == ["f.nc"]


def test_links_in_scripts_and_comments_are_not_entries():
    assert names(page(f"{ROW}<!-- {ROW.replace('f.nc', 'g')} --><script>'{ROW.replace('f.nc', 'h')}'</script>")) == [
        "f.nc"
    ]


def test_caddy_json():
    common = {"size": 5, "mod_time": "2026-03-09T22:15:07.123456789-05:00", "is_dir": False, "is_symlink": False}
    items = [
        common | {"name": "f", "url": "./f", "mode": 0o640},
        common | {"name": "d/", "is_dir": True, "mode": 2147484141},
        common | {"name": "l", "is_symlink": True},
        common | {"name": "\ud800"},
    ]
    when = instant("2026-03-10T03:15:07")
    listing = read(json.dumps(items))
    assert listing.entries == [
        Entry("f", "file", 5, True, when, SECOND, 0o640),
        Entry("d", "dir", None, False, when, SECOND, 0o755),
        Entry("l", "link", None, False, when, SECOND),
    ]
    assert len(listing.unreadable) == 1


@pytest.mark.parametrize(
    "body",
    [
        '[{"name":"\udce9\x01", "type":"file", "size":1}]',
        '<list><file size="1">\udce9\x01</file><other>p</other></list>',
    ],
)
def test_raw_bytes_in_nginx_json_and_xml(body):
    assert read(body) == Listing([Entry("\udce9\x01", "file", 1, True)], [])
