"""Damaged and malicious replies give a listing with safe names, or NotAListing. A blow-up would hit the time limit."""

import random

import pytest

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_list, parse_mlsd, parse_page, render_line
from sr_poll.model import Page, to_bytes
from tests.rig.listings import SAMPLES, instant

NOW = instant("2026-03-10T14:30")
READERS = (
    lambda data: parse_list(data + b"\n", NOW, timezone="Europe/Paris"),
    lambda data: parse_list(data + b"\n", NOW, name_column=3),
    lambda data: parse_mlsd(data + b"\n"),
    lambda data: parse_page(Page("http://data.example.org/obs/", "", data), NOW),
)


def check(data):
    for read in READERS:
        try:
            entries = read(data).entries
        except NotAListing:
            continue
        assert len({entry.name for entry in entries}) == len(entries)
        for entry in entries:
            assert entry.name not in ("", ".", "..")
            assert not set(to_bytes(entry.name)) & set(b"/\0")
            assert entry.size is None or (entry.kind == "file" and 0 <= entry.size < 2**63)
            assert entry.name in render_line(entry, NOW)


def test_damaged_samples():
    chance = random.Random(1)
    samples = [path.read_bytes()[-3000:] for path in sorted(SAMPLES.glob("*/*")) if ".expected" not in path.name]
    for _ in range(600):
        data = bytearray(chance.choice(samples))
        for _ in range(chance.randint(1, 8)):
            at, other = chance.randint(0, len(data)), chance.choice(samples)
            start = chance.randint(0, len(other))
            data[at : at + chance.randint(0, 9)] = chance.choice([other[start : start + 40], chance.randbytes(2), b"/"])
        check(bytes(data))


@pytest.mark.parametrize(
    "start", ["", "-rw-r--r-- 1 ", "<list>", '<body><pre>\n<a href="a">a</a> ', '<table><tr><td><a href="']
)
@pytest.mark.parametrize(
    "repeated",
    [" ", "1", "1 ", "1,", "a", "<", "<div>", "<b>x", "Jan 1 ", " -> ", "1/1/01 ",
     '<div><a href="a">a</a>', '<a href="a"></a>x',
     '<li><a href="a">a</a><a href="b">b</a><ul>', "<file>", '<time datetime="1">', "<h2>x<div>"],
)  # fmt: skip
def test_long_repetitions(start, repeated):
    check((start + repeated * (60_000 // len(repeated)) + '"></list></body></html>').encode())


@pytest.mark.parametrize(
    "data",
    [
        b'<pre><a href="a">a</a><b><div>\n<a href="b">b</a></div><a href="c">c\n<br></a></pre>',
        b"\x01x\x01 b c name",
    ],
)
def test_what_fuzzing_found(data):
    check(data)
