"""FTP lines beyond the samples."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.errors import NotAListing
from sr_poll.listing import parse_line, parse_list, parse_mlsd, render_line
from sr_poll.model import DAY, MINUTE, SECOND, Entry, Listing, to_bytes
from tests.rig.listings import instant

NOW = instant("2026-03-10T14:30")
GOOD = "-rw-r--r--   1 ftp      ftp            12 Mar  9 22:15 good"


def reply(*lines):
    return to_bytes("".join(line + "\r\n" for line in lines))


def read(*lines, now=NOW, **options):
    return parse_list(reply(*lines), now, **options)


def only(line, **options):
    listing = read(line, **options)
    assert not listing.unreadable
    (entry,) = listing.entries
    return entry


@pytest.mark.parametrize(
    ("head", "when", "precision"),
    [
        ("-rw-r--r-- 1 ftp ftp 1234 Mar 9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 09 Mar 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 Mar  9  2:15", "2026-03-09T02:15", MINUTE),
        ("-rw-r--r-- 1 1234 MAR  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- ftp ftp 1234 mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r--123 ftp ftp 1234 Mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp longgroup1234 Mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 may 10 1234 Mar 9  2020", "2020-03-09", DAY),
        ("-rw-r--r-- 1 0 0 1234 Mar 9 2020 ", "2020-03-09", DAY),
        ("-rw-r--r-- 1 DOM\\a b users 1,234 Mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r--\t1\tftp\tftp\t1234\tMar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("  5678 4 -rw-r--r-- 1 ftp ftp 1234 Mar  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 Mar  9 22:15:07 2019", "2019-03-09T22:15:07", SECOND),
        ("-rw-r--r-- 1 ftp ftp 1234 2026-03-09 22:15:07", "2026-03-09T22:15:07", SECOND),
        ("-rw-r--r-- 1 ftp ftp 1234 2026-03-09 22:15:07.123456789 +0100", "2026-03-09T21:15:07", SECOND),
        ("-rw-r--r-- 1 ftp ftp 1234 2026-03-09T22:15:07Z", "2026-03-09T22:15:07", SECOND),
        ("-rw-r--r-- 1 ftp ftp 1234 03-09 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 2019-03-09 ", "2019-03-09", DAY),
        ("-rw-r--r-- 1 ftp ftp 1234 09.03.2026 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 09-Mar-2026 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234  9. Mär 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 ene  9 22:15", "2026-01-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 out  9  2024", "2024-10-09", DAY),
        ("-rw-r--r-- 1 ftp ftp 1234 mrt  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 paź  9 22:15", "2025-10-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 Ağu  9  2024", "2024-08-09", DAY),
        ("-rw-r--r-- 1 ftp ftp 1234 09 ноя 22:15", "2025-11-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234  3月  9 22:15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 12月  9日  2024", "2024-12-09", DAY),
        ("-rw-r--r-- 1 ftp ftp 1234 M\udce4r  9 22:15", None, 0),
        ("03-09-26  10:15 PM              1,234", "2026-03-09T22:15", MINUTE),
        ("03/09/2026  10:15:07pm           1234", "2026-03-09T22:15:07", SECOND),
        ("2026-03-09  22:15                1234", "2026-03-09T22:15", MINUTE),
        ("09.03.2026  22:15               1.234", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 maalis  9 22.15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 9 mars 22h15", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234 Mar  9 10:15PM", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234  3月  9 22時15分", "2026-03-09T22:15", MINUTE),
        ("-rw-r--r-- 1 ftp ftp 1234  3月  9 下午10:15", "2026-03-09T22:15", MINUTE),
        ("09.03.2026  22.15               1234", "2026-03-09T22:15", MINUTE),
        ("03-09-26  10:15 p. m.           1234", "2026-03-09T22:15", MINUTE),
        ("03-09-26  12:15a.m.             1234", "2026-03-09T00:15", MINUTE),
        ("03-09-26  10:15下午              1234", "2026-03-09T22:15", MINUTE),
        ("2026/03/09  下午 10:15           1234", "2026-03-09T22:15", MINUTE),
        ("2026-03-09  오후 10:15           1234", "2026-03-09T22:15", MINUTE),
        ("2026. 03. 09.  du. 10:15        1234", "2026-03-09T22:15", MINUTE),
        ("03-09-26  10:15 μμ              1234", "2026-03-09T22:15", MINUTE),
        ("03-09-26  10:15\udccf\udcc2     1234", None, 0),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", " two  blanks ", "2025 x", "12:30", "5 Jan 01 00:00 y", "a -> b", "\udcff"])
def test_layouts(head, when, precision, name):
    if name == "2025 x" and head.endswith("22:15:07"):
        name = "2025"
    assert only(f"{head} {name}")[:6] == (name, "file", 1234, True, instant(when), precision)


@pytest.mark.parametrize(
    ("now", "shown", "meant"),
    [
        ("2026-01-01T00:01", "Dec 31 23:59", "2025-12-31T23:59"),
        ("2025-12-31T23:00", "Jan 01 03:00", "2026-01-01T03:00"),
        ("2026-03-10T00:00", "Apr 20 03:00", "2026-04-20T03:00"),  # the server's clock is weeks ahead
        ("2026-12-20T00:00", "Jan 10 03:00", "2026-01-10T03:00"),  # no year is shown for all of this year
        ("2029-01-10T00:00", "Feb 29 03:00", "2028-02-29T03:00"),
    ],
)
def test_the_missing_year(now, shown, meant):
    assert only(f"-rw-r--r-- 1 a b 1 {shown} f", now=instant(now)).mtime == instant(meant)


def test_times_on_the_day_that_the_clocks_change():
    lines = ["-rw-r--r-- 1 a b 1 Mar 08 01:30 before", "-rw-r--r-- 1 a b 1 Mar 08 03:30 after"]
    times = [entry.mtime for entry in read(*lines, timezone="America/Toronto").entries]
    assert times == [instant("2026-03-08T06:30"), instant("2026-03-08T07:30")]


@pytest.mark.parametrize(
    ("other", "meant"), [("01-13-26", "2026-02-03"), ("13-01-26", "2026-03-02"), ("09-01-26", "2026-03-02")]
)
def test_day_and_month_order_is_decided_for_the_whole_listing(other, meant):
    listing = read("02-03-26  00:00  1 unclear", f"{other}  00:00  1 other")
    assert listing.entries[0].mtime == instant(meant)


@pytest.mark.parametrize(
    ("size", "text", "name", "target"), [(1, "a -> b -> c", "a -> b", "c"), (6, "a -> b -> c", "a", "b -> c")]
)
def test_a_links_size_tells_its_arrow_from_one_in_a_name(size, text, name, target):
    entry = only(f"lrwxrwxrwx 1 a b {size} Mar  9 22:15 {text}")
    assert (entry.name, entry.kind, entry.size, entry.target) == (name, "link", None, target)


@pytest.mark.parametrize(
    ("head", "size", "when"),
    [
        ("-rw-r--r-- 1 a b 7 Feb 30  2024", 7, None),
        ("-rw-r--r-- 1 a b 7 Foo 10 25:61", 7, None),
        ("-rw-r--r-- 1 a b 7 Jan  0  1900", 7, None),
        ("-rw-r--r-- 1 a b 7 Jan  1  1601", 7, None),
        ("-rw-r--r-- 1 a 7 Dec 31 30828", 7, None),
        ("-rw-r--r-- 1 a b 7 ??? ?? ?????", 7, None),
        ("-rw-r--r-- 1 a b 7 0000-00-00 00:00", 7, None),
        ("-rw-r--r-- 1 a b -1294967296 Mar  9 22:15", None, "2026-03-09T22:15"),
        ("-rw-r--r-- 1 a b ? Mar  9  2020", None, "2020-03-09"),
        ("-rwxrwxrwa 1 a b 7 Mar  9 22:15", 7, "2026-03-09T22:15"),
        ("-????????? ? ?    ?       ?            ?", None, None),
        ("00-00-00  12:00AM   7", 7, None),
        ("03-09-26  10:15PM   -1294967296", None, "2026-03-09T22:15"),
    ],
)
def test_an_odd_column_costs_its_fact_and_not_the_file(head, size, when):
    entry = only(f"{head} a name")
    assert (entry.name, entry.kind, entry.size, entry.mtime) == ("a name", "file", size, instant(when))


@pytest.mark.parametrize("head", ["-rw-r--r-- 1 a b 1 Mar  9 22:15 ", "type=file;size=1; "])
@pytest.mark.parametrize(
    ("prefix", "is_here"),
    [
        *((prefix, True) for prefix in ("/pub/in/", "pub/in/", "in/", "./", "/pub/in//", "/srv/ftp/pub/in/")),
        *((prefix, False) for prefix in ("/pub/", "../", "/pub/in/sub/", "/pub/../pub/in/", "n/")),
    ],
)
def test_whole_paths(head, prefix, is_here):
    listing = read(f"{head}{prefix}a", f"{head}{prefix}b", directory="/pub/in", keep_lines=True)
    assert [(entry.name, entry.line) for entry in listing.entries] == [("a", f"{head}a"), ("b", f"{head}b")] * is_here
    assert len(listing.unreadable) == 2 * (not is_here)


def test_special_permission_bits_and_rounded_sizes():
    entry = only("-rwSr-sr-T 1 a b 1.5K Mar  9 22:15 f")
    assert (entry.mode, entry.size, entry.size_exact) == (0o7654, 1536, False)


def test_devices_dots_and_repeats_are_not_entries():
    listing = read(
        "crw-rw-rw- 1 root root 1,   3 Mar  9 22:15 null",
        "prw-rw-rw- 1 root root 0 Mar  9 22:15 pipe",
        "drwxr-xr-x 1 root root 0 Mar  9 22:15 .",
        "drwxr-xr-x 1 root root 0 Mar  9 22:15 ../",
        GOOD,
        GOOD,
    )
    assert ([entry.name for entry in listing.entries], listing.unreadable) == (["good"], [])


@pytest.mark.parametrize(
    "line",
    [
        "?????????? ? ? ? ? ? of no kind",
        "-rw-r--r-- 1 a b 1 where does the name start",
        "-rw-r--r-- 1 a b 1 Mar  9 22:15 ../../etc/passwd",
        "-rw-r--r-- 1 a b 1 Mar  9 22:15 a\0b",
        "ftpd: .: Permission denied",
        "error 550",
        "<html>",
    ],
)
def test_an_unreadable_line_is_reported_and_alone_is_no_listing(line):
    listing = read(GOOD, line)
    assert ([entry.name for entry in listing.entries], len(listing.unreadable)) == (["good"], 1)
    with pytest.raises(NotAListing, match="no line"):
        read(line)
    assert read(line, keep_lines=True) == Listing([], listing.unreadable)


@pytest.mark.parametrize(
    "lines",
    [
        ["total 0"],
        ["insgesamt 0"],
        ["total 8", "drwxr-xr-x 2 a b 4096 Mar  9 22:15 .", "drwxr-xr-x 2 a b 4096 Mar  9 22:15 .."],
        ["", "Total of 0 blocks in 0 files in 0 directories."],
        ["DISK:[IN]", "%DIRECT-W-NOFILES, no files found"],
    ],
)
def test_empty_directories(lines):
    assert read(*lines) == Listing([], [])


@pytest.mark.parametrize("parse", [lambda data: parse_list(data, NOW), parse_mlsd])
def test_a_reply_that_ends_within_a_line_was_cut_short(parse):
    with pytest.raises(NotAListing, match="cut short"):
        parse(reply("type=file;size=1; whole", "type=file;size=1; half_a_name")[:-7])


def test_a_line_feed_in_a_name_forges_no_entry():
    assert [entry.name for entry in read("total 1", f"{GOOD}\n{GOOD}2").entries] == [f"good\n{GOOD}2"]


def test_lines_may_end_in_line_feeds():
    assert [entry.name for entry in parse_list(f"total 1\n{GOOD}\r\n{GOOD}2\n".encode(), NOW).entries] == [
        "good",
        "good2",
    ]


def test_a_server_that_pads_every_name():
    listing = read(*(f"-rw-r--r-- 1 a b 1 Mar 09 22:15  {name}" for name in ("a", "b", " c")))
    assert [entry.name for entry in listing.entries] == ["a", "b", " c"]


def test_vms_versions_are_one_file():
    listing = read("A.DAT;3  1/4  9-MAR-2026 10:00:00.12", "A.DAT;2  9/9  8-MAR-2026 10:00", "B.DAT;1  no privilege")
    assert listing == Listing(
        [Entry("A.DAT", "file", 512, False, instant("2026-03-09T10:00"), SECOND)],
        ["B.DAT;1  no privilege"],
    )


def test_dos_directories_and_links():
    listing = read("03-09-26  10:15PM       <DIR>           led", "03-09-26  10:15PM    <JUNCTION>     now [C:\\d]")
    assert [(e.name, e.kind, e.target) for e in listing.entries] == [(" led", "dir", None), ("now", "link", "C:\\d")]


def test_the_name_column_agrees_with_a_known_dialect_and_opens_up_an_unknown_one():
    assert only(f"{GOOD} one", name_column=8).name == "good one"
    assert only("-rw-r--r-- 1 a b 5 Mar 9 22:15 EST f g", name_column=9)[:3] == ("f g", "file", 5)
    entry = only("QSYS 77824 02/23/26 15:09:55 *STMF a b", name_column=5)
    assert entry[:5] == ("a b", "file", 77824, True, instant("2026-02-23T15:09:55"))


def test_lines_are_kept_on_request_only():
    assert (only(GOOD).line, only(GOOD, keep_lines=True).line) == (None, GOOD)


def test_mlsd():
    listing = parse_mlsd(
        reply(
            "Type=cdir;Modify=20260309221507; /pub",
            "Type=File;Size=5;Modify=20260309221507.250;UNIX.mode=0o640;UNIX.group=domain users;  a; b=c ",
            "type=OS.unix=slink:/To/x;size=5; link",
            "type=OS.unix=chr-1/3; null",
            "size=7;type=file no last semicolon",
            "nonsense",
        )
    )
    assert listing.entries == [
        Entry(" a; b=c ", "file", 5, True, instant("2026-03-09T22:15:07"), SECOND, 0o640),
        Entry("link", "link", target="/To/x"),
        Entry("no last semicolon", "file", 7, True),
    ]
    assert listing.unreadable == ["nonsense"]


def test_a_listing_larger_than_one_chunk():
    listing = read(*(f"{GOOD}é{number}" for number in range(20_000)))
    assert [entry.name for entry in listing.entries] == [f"goodé{number}" for number in range(20_000)]


names = st.text(st.characters(exclude_characters="/\0\r\n", exclude_categories=["Cs"]), min_size=1).filter(
    lambda name: name not in (".", "..") and name[0] != " "
)


@settings(derandomize=True, deadline=None, database=None)
@given(names, st.integers(0, 2**62), st.integers(0, 0o7777), st.integers(0, 260_000))
def test_a_rendered_line_reads_back(name, size, mode, minutes_old):
    entry = Entry(name, "file", size, True, NOW - minutes_old * MINUTE, MINUTE, mode)
    line = render_line(entry, NOW)
    assert (line.split(" ", 8)[4], line.split(" ", 8)[8]) == (str(size), name)
    assert parse_line(line, NOW) == entry == only(line)
