"""The `ls -l` line, read and written."""

import re
import stat
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import make_entry
from sr_poll.listing.months import ENGLISH
from sr_poll.listing.sizes import read_size
from sr_poll.model import DAY, Entry, Kind, to_bytes

NO_ENTRY = Entry("")  # a line that was understood and names nothing to fetch

_KINDS: dict[str, Kind] = {"-": "file", "f": "file", "d": "dir", "l": "link"}
_TYPE_BITS = {"file": stat.S_IFREG, "dir": stat.S_IFDIR, "link": stat.S_IFLNK}
_ARROW = " -> "
_LONGEST_HEAD = 400  # of what stands before the name
_HALF_YEAR = 182 * DAY

# The layout that nearly every server uses for a plain file.
COMMON = re.compile(
    r"-([-rwx]{9}) ++\d++ ++[^ ]++ ++[^ ]++ ++(\d{1,18}+) "
    r"(?:([A-Z][a-z][a-z] [ \d]\d) (\d\d:\d\d)|([A-Z][a-z][a-z] [ \d]\d  \d{4})) (.+)",
    re.ASCII | re.DOTALL,
)
_START = re.compile(
    r"(?:\ {0,9}\d{1,20}\ ){0,2}"  # inode and blocks
    r"(?P<type>[-fdlbcpsD])(?:(?P<mode>[-rwxsStTlL]{9})[+.@*]?|\ ?\[[-A-Z]{8}\])\s*+\S++"
)
_WORD = r"(?:[^\s\d]{2,12}+|\d\d?[月월])"
_SIZE_AND_DATE = re.compile(
    rf"""(?<!\d)(?P<size>\d[\d,.]{{0,24}}+[BkKMGT]?)\s++
    (?: (?P<day>{_WORD}\ ++\d\d?[日일.,]? | \d\d?\.?\ ++{_WORD}) (?P<gap>\ ++)
        (?: (?P<time>\d\d?:\d\d(?P<seconds>:\d\d)?) (?(seconds)(?:\ (?P<late_year>(?:19|20)\d\d)(?=\s.))?)
          | (?P<year>(?:19|2[01])\d\d)[年년]? )
      | (?P<numeric>\d{{4}}[-/]\d\d[-/]\d\d | \d\d[-./](?:\d\d|[A-Za-z]{{3}})[-./]\d{{4}} | \d\d-\d\d(?=\ \d))
        (?: [\ T](?P<clock>\d\d:\d\d(?P<fine>:\d\d(?:\.\d{{1,9}})?)?)
            (?(fine)(?:\ ?(?P<zone>[+-]\d\d:?\d\d|Z))?)
          | \ ? )
    )[\ \t]""",
    re.VERBOSE,
)


def read_unix(line: str, calendar: Calendar) -> Entry | None:
    """Any column layout, NetWare's included: the name is what follows the first size and date."""
    start = _START.match(line)
    if not start:
        return None
    position = start.end() + 1
    while match := _SIZE_AND_DATE.search(line, position, _LONGEST_HEAD):
        day, year = match["day"] or match["numeric"], match["year"] or match["late_year"]
        if year:
            day = f"{year} {day}" if "月" in day or "월" in day else f"{day} {year}"
        when = calendar.at(day, match["time"] or match["clock"], match["zone"])
        # A month in an unknown language or encoding costs the date, not the file.
        if when or (not day.isascii() and match["size"].isdecimal()):
            name = line[match.end() :]
            if match["year"] and match["gap"] == " ":
                name = name.removeprefix(" ")  # this server pads the year on the right
            if start["type"] not in _KINDS:
                return NO_ENTRY
            size, exact = read_size(match["size"]) or (None, False)
            mode = mode_bits(start["mode"]) if start["mode"] else None
            return with_name(make_entry("", _KINDS[start["type"]], size, exact, when, mode), name, size)
        position = match.end("size")
    return None


def with_name(entry: Entry, text: str, own_size: int | None = None) -> Entry:
    """Only a link has a target. Its own size is the target's length, which tells which arrow is the real one."""
    if entry.kind == "dir":
        return entry._replace(name=text.removesuffix("/"))
    if entry.kind != "link" or _ARROW not in text:
        return entry._replace(name=text)
    name, _, target = text.partition(_ARROW)
    if own_size and _ARROW in target:
        head, tail = to_bytes(text)[:-own_size], to_bytes(text)[-own_size:]
        if head.endswith(_ARROW.encode()):
            name, target = (part.decode("utf-8", "surrogateescape") for part in (head[: -len(_ARROW)], tail))
    return entry._replace(name=name, target=target)


@lru_cache(maxsize=1024)
def mode_bits(letters: str) -> int:
    bits = sum(0o400 >> place for place, letter in enumerate(letters) if letter in "rwxst")
    return bits + sum(0o4000 >> place for place, letter in enumerate(letters[2::3]) if letter in "sStTlL")


def render_line(entry: Entry, now: float, *, timezone: str = "UTC") -> str:
    """An `ls -l` line with single blanks: the mode at word 0, the size at word 4, the name from word 8."""
    mode = stat.filemode(_TYPE_BITS[entry.kind] | (0o755 if entry.mode is None else entry.mode & 0o7777))
    mtime = entry.mtime or 0
    local = datetime.fromtimestamp(mtime, UTC if timezone == "UTC" else ZoneInfo(timezone))
    is_recent = entry.precision != DAY and -DAY < now - mtime < _HALF_YEAR
    last = f"{local.hour:02}:{local.minute:02}" if is_recent else local.year
    target = _ARROW + entry.target if entry.target else ""
    return f"{mode} 1 0 0 {entry.size or 0} {ENGLISH[local.month - 1][:3]} {local.day:02} {last} {entry.name}{target}"
