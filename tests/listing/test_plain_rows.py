"""The short cut for stock indexes must give what the general reader gives."""

import html
import re
from unittest.mock import patch
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_page
from sr_poll.listing.dates import Calendar
from sr_poll.listing.html.index import read_index
from sr_poll.listing.html.plain_rows import lift_rows
from sr_poll.model import Page
from tests.rig.listings import Sample, instant

NOW = instant("2026-03-10T14:30")
DAY = Calendar(NOW, "UTC")
URL = "http://data.example.org/obs/"
ICON = '<img src="/icons/unknown.gif" alt="[   ]">'
LAYOUTS = [
    ("pre", '<a href="{href}">{label}</a>   {date}   {size}\r\n'),
    ("pre", ICON + ' <a href="{href}">{label}</a> {date}  {size}  \n'),
    (
        "table",
        f'<tr><td valign="top">{ICON}</td>'
        '<td><a href="{href}">{label}</a></td><td align="right">{date}  </td><td align="right">{size}</td>'
        "<td>&nbsp;</td></tr>\n",
    ),
]
rows = st.tuples(
    st.text("ab.1 %&é+#:'", min_size=1, max_size=30),
    st.sampled_from(["", "", "", "/"]),
    st.sampled_from(["09-Mar-2026 10:00", "2025-11-02 01:30", "2026-03-09 23:59", "31-Feb-2026 10:00"]),
    st.sampled_from(["0", "17", "5492165909", "1.5K", "484M", "-"]),
)


def index(layout, content, wrapper="{}"):
    tag, row = layout
    lines = [
        row.format(
            href=quote(name) + slash, label=html.escape(name[:20] + "..>" if name[23:] else name), date=date, size=size
        ).replace("[   ]", "[DIR]" if slash else "[   ]")
        for name, slash, date, size in content
    ]
    listed = wrapper.format(f"<{tag}>\n{''.join(lines)}</{tag}>")
    return f"<html><body><h1>Index of /obs</h1><a href=../>../</a>{listed}</body></html>".encode()


def outcome(read):
    try:
        return set(read().entries)
    except NotAListing:
        return None


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from(LAYOUTS),
    st.lists(rows, max_size=6, unique_by=lambda row: row[0]),
    st.sampled_from(["{}", "{}", "<!-- {} -->", '<base href="/other/">{}']),
)
def test_short_cut_agrees_with_the_general_reader(layout, content, wrapper):
    body = index(layout, content, wrapper)
    general = outcome(lambda: read_index(Page(URL, "text/html", body), Calendar(NOW, "America/Toronto"), "utf-8"))
    assert outcome(lambda: parse_page(Page(URL, "text/html", body), NOW, timezone="America/Toronto")) == general


@pytest.mark.parametrize("name", ["nginx-html", "apache-fancy", "apache-table"])
def test_the_frame_of_a_servers_pages_is_read_once(name):
    sample = Sample(f"http/{name}")
    row = next(
        line for line in sample.data.splitlines(True) if lift_rows(b"\n" + line + b"</pre></table>", DAY, "utf-8")[0]
    )
    rows = [line for line in sample.data.splitlines(True) if b"href" in line and re.search(rb"\d\d:\d\d", line)]
    lines = [line for line in sample.data.splitlines(True) if line == row or line not in rows]
    path = re.search(rb"Index of (.*?)/?<", sample.data)[1]

    def listed(folder, extra=b""):
        body = b"".join(lines).replace(b"Index of " + path, b"Index of " + path + folder).replace(row, row + extra)
        return parse_page(Page(f"http://host{(path + folder).decode()}/", "text/html", body), NOW)

    first = listed(b"1")
    with patch("sr_poll.listing.html.index.read_index", side_effect=AssertionError):
        assert listed(b"2") == first and len(first.entries) == 1
    assert listed(b"3", b"Listing truncated\n").cut_short


def test_short_cut_takes_the_rows_of_real_servers():
    for name in ("nginx-html", "nginx-html-rounded", "apache-fancy", "apache-table"):
        sample = Sample(f"http/{name}")
        assert len(lift_rows(sample.data, Calendar(sample.now, "UTC"), "utf-8")[0]) >= 17


@pytest.mark.parametrize("layout", LAYOUTS)
def test_short_cut_takes_directories_and_leaves_one_of_each_kind(layout):
    names = [("..", "/"), ("a", "/"), ("b", "/"), ("c", ""), ("d", ""), ("e", "/")]
    body = index(layout, [(name, slash, "09-Mar-2026 10:00", "-" if slash else "1") for name, slash in names])
    entries, firsts, rest = lift_rows(body, DAY, "utf-8")
    assert {entry.name: entry.kind for entry in entries} == {
        "a": "dir",
        "b": "dir",
        "c": "file",
        "d": "file",
        "e": "dir",
    }
    assert [entry.name for entry in firsts] == ["c", "a"]
    assert re.findall(rb'href="(.*?)"', rest) == [b"../", b"a/", b"c"]


def test_an_index_larger_than_one_chunk():
    content = [(f"file{number}" + "&" * (number % 1000 == 0), "", "09-Mar-2026 10:00", "1") for number in range(20_000)]
    for body in (index(LAYOUTS[0], content), index(LAYOUTS[0], content).replace(b"%26", b"&amp;")):
        listing = parse_page(Page(URL, "text/html", body), NOW)
        assert sorted(entry.name for entry in listing.entries) == sorted(row[0] for row in content)
