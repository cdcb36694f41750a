"""Whole replies to LIST and MLSD."""

import re
from collections.abc import Iterator

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import Calendar
from sr_poll.listing.dialects import VMS_NAME, read_dos, read_eplf, read_mlsd, read_vms
from sr_poll.listing.entries import chunks, collect, is_plain_name, make_entry, understood
from sr_poll.listing.facts import read_facts
from sr_poll.listing.unix import COMMON, NO_ENTRY, mode_bits, read_unix, with_name
from sr_poll.model import Entry, Listing

_TOTAL = re.compile(r"(?i:total) -?\d[\d.,]*+ ?\w{0,6}\s*+|\.:")
_FOREIGN_TOTAL = re.compile(r"[^\s\d]++ (\d[\d.,]*+)[KMGT]?")


def parse_list(
    data: bytes,
    now: float,
    *,
    timezone: str = "UTC",
    encoding: str = "utf-8",
    name_column: int = -1,
    keep_lines: bool = False,
) -> Listing:
    """With `keep_lines`, entries carry their line, and a reply with no readable line is left for a plugin to mend."""
    calendar = Calendar(now, timezone)
    entries, unreadable = _read_lines(_lines(data, encoding), calendar, name_column, keep_lines)
    total = _FOREIGN_TOTAL.fullmatch(unreadable[0]) if unreadable else None
    if total and (entries or total[1] == "0") and next(_lines(data, encoding)) == unreadable[0]:
        del unreadable[0]
    listing = calendar.in_likelier_order(collect(_unpadded(entries), unreadable))
    return listing if keep_lines else understood(listing)


def parse_line(line: str, now: float, *, timezone: str = "UTC", name_column: int = -1) -> Entry | None:
    """None unless the line is understood and names an entry."""
    calendar = Calendar(now, timezone)
    entry = _read_line(line, calendar, name_column)
    return calendar.in_likelier_order(Listing([entry])).entries[0] if entry and is_plain_name(entry.name) else None


def parse_mlsd(data: bytes, *, encoding: str = "utf-8") -> Listing:
    calendar = Calendar(0, "UTC")
    entries, unreadable = [], []
    for line in _lines(data, encoding):
        if entry := read_mlsd(line, calendar):
            entries.append(entry)
        elif line.strip():
            unreadable.append(line)
    return understood(collect(entries, unreadable))


def _lines(data: bytes, encoding: str) -> Iterator[str]:
    if data and not data.endswith(b"\n"):
        raise NotAListing("the listing was cut short: it ends in the middle of a line")
    # Where lines end in CRLF, a lone LF is part of a name.
    is_crlf = data.endswith(b"\r\n") and data.find(b"\r\n") + 1 == data.find(b"\n")
    ending = "\r\n" if is_crlf else "\n"
    for chunk in chunks(data, ending.encode(), 0, len(data)):
        text = chunk.decode(encoding, "surrogateescape")
        yield from (text if is_crlf else text.replace("\r\n", "\n")).split(ending)[:-1]


def _read_lines(
    lines: Iterator[str], calendar: Calendar, name_column: int, keep_lines: bool
) -> tuple[list[Entry], list[str]]:
    entries: list[Entry] = []
    unreadable: list[str] = []
    common, at, new = COMMON.fullmatch, calendar.at, tuple.__new__
    may_hurry = name_column in (-1, 8)
    for line in lines:
        if may_hurry and (match := common(line)):
            mode, size, recent_day, time, old_day, name = match.groups()
            if when := at(recent_day or old_day, time):
                mtime, precision, other = when
                kept, bits = line if keep_lines else None, mode_bits(mode)
                facts = (name, "file", int(size), True, mtime, precision, bits, None, None, None, kept, other, None)
                entries.append(new(Entry, facts))
                continue
        if VMS_NAME.fullmatch(line.rstrip()):  # a long name has a line to itself
            line += next(lines, "")
        entry = _read_line(line, calendar, name_column)
        if entry is None:
            unreadable.append(line)
        elif entry is not NO_ENTRY:
            entries.append(entry._replace(line=line) if keep_lines else entry)
    return entries, unreadable


def _read_line(line: str, calendar: Calendar, name_column: int) -> Entry | None:
    if not line.strip() or _TOTAL.fullmatch(line):
        return NO_ENTRY
    readings = (read(line, calendar) for read in (read_unix, read_dos, read_vms, read_eplf, read_mlsd))
    entry = next(filter(None, readings), None)
    return entry if name_column < 0 or entry is NO_ENTRY else _named_by_column(line, entry, calendar, name_column)


def _named_by_column(line: str, entry: Entry | None, calendar: Calendar, name_column: int) -> Entry | None:
    """The operator says where the name starts, which also makes a line of an unknown dialect readable."""
    *before, name = line.split(None, name_column)
    if len(before) < name_column or (entry and entry.name.lstrip() == name):
        return entry
    if entry is None:
        facts = read_facts(" ".join(before), calendar)
        if not facts.when and facts.size is None:
            return None
        is_directory = facts.is_directory or line.startswith("d")
        entry = make_entry("", "dir" if is_directory else "file", facts.size, facts.exact, facts.when)
    return with_name(entry, name)


def _unpadded(entries: list[Entry]) -> list[Entry]:
    """A few servers put more than one blank before every name."""
    if not entries or not all(entry.name.startswith(" ") for entry in entries):
        return entries
    if len(entries) < 3 and entries[0].name.strip() != ".":
        return entries
    padding = min(len(entry.name) - len(entry.name.lstrip(" ")) for entry in entries)
    return [entry._replace(name=entry.name[padding:]) for entry in entries]
