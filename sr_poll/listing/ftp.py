"""Replies to LIST and MLSD, in each dialect of line: `ls -l`, DOS, VMS, EPLF and MLSD's own."""

import re
import stat
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import ENGLISH, Calendar
from sr_poll.listing.entries import chunks, collect, is_plain_name, make_entry, understood
from sr_poll.listing.html.facts import read_facts
from sr_poll.listing.sizes import read_size
from sr_poll.model import DAY, SECOND, Entry, Kind, Listing, to_bytes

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
_CLOCK = r"(?:[上下]午|午[前後]|오[전후])?\d\d?(?:[:.h]\d\d(?:[AaPp][Mm])?|[時时시]\d\d[分분])"
_SIZE_AND_DATE = re.compile(
    rf"""(?<!\d)(?<!\ -)(?P<size>\d[\d,.]{{0,24}}+[BkKMGT]?)\s++
    (?: (?P<day>{_WORD}\ ++\d\d?[日일.,]? | \d\d?\.?\ ++{_WORD}) (?P<gap>\ ++)
        (?: (?P<time>{_CLOCK}(?P<seconds>:\d\d)?) (?(seconds)(?:\ (?P<late_year>(?:19|20)\d\d)(?=\s.))?)
          | (?P<year>(?:19|2[01])\d\d)[年년]? )
      | (?P<numeric>\d{{4}}[-/]\d\d[-/]\d\d | \d\d[-./](?:\d\d|[A-Za-z]{{3}})[-./]\d{{4}} | \d\d-\d\d(?=\ \d))
        (?: [\ T](?P<clock>\d\d:\d\d(?P<fine>:\d\d(?:\.\d{{1,9}})?)?)
            (?(fine)(?:\ ?(?P<zone>[+-]\d\d:?\d\d|Z))?)
          | \ ? )
    )[\ \t]""",
    re.VERBOSE,
)
# Where no size and date can be read, the usual number of columns still tells where the name starts.
_ODD_UNIX = re.compile(
    rf"""(?P<type>[-dl]) (?P<mode>[-?A-Za-z]{{9}})\S? (?:\s++\S++){{2,3}} \s++(?P<size>\S++) \s++
    (?: (?P<day>{_WORD}\ ++[\d?]{{1,2}}+\S? | [\d?]{{1,2}}+\.?\ ++{_WORD}) \ ++
        (?: (?P<time>{_CLOCK}) | (?P<year>-?\d{{1,5}}) | [-?:]++ )
      | (?P<numeric>\d{{2,4}}[-/.]\d\d[-/.]\d{{2,4}}) \ ++ (?P<clock>{_CLOCK})
      | \?(?:\ ++\?){{0,2}} )
    \ (?P<name>.+)""",
    re.VERBOSE | re.DOTALL,
)
_HALF = r"[^\s\d<]{1,8}+(?:\ [^\s\d<]{1,3}+)?"  # of the day, in any language: `PM`, `p. m.`, `下午`
_DOS = re.compile(
    rf"""\ {{0,2}}(?P<day>\d{{1,4}}[-/.]\ ?\d\d?[-/.]\ ?\d{{2,4}}\.?)\s++
    (?P<time>(?:{_HALF}\ ?)?\d\d?[:.h]\d\d(?:[:.]\d\d)?(?:\s?{_HALF})?)\s++
    (?: <(?P<mark>DIR|JUNCTION|SYMLINKD?)>(?:\ {{10}}(?=\ {{0,2}}[^ ])|\s++)
      | (?P<size>-?\d[\d,.'\xa0\u202f]{{0,24}}+)[\ \t] )
    (?P<name>.+)""",
    re.VERBOSE | re.DOTALL,
)
VMS_NAME = re.compile(r"(?P<name>[^\s;]++);\d{1,5}")
_VMS = re.compile(
    VMS_NAME.pattern + r"\s++(?:(?P<blocks>\d{1,15})(?:/\d++)?\s++)?"
    r"(?P<day>\d\d?-[A-Za-z]{3}-\d{4})(?:\s++(?P<time>\d\d?:\d\d(?::\d\d)?))?"
)
_VMS_REMARK = re.compile(
    r"(?:Directory )?[\w$.-]++:\[[^\]]*+\]\s*+$|(?:Grand t|T)otal of \d"
    r"|(?:\*\.\*;\S*+\s*+<?)?%(?:RMS-E-FNF|DIRECT-W-NOFILES)"
)
_VMS_BLOCK = 512
_MLSD_KINDS: dict[str, Kind] = {"file": "file", "dir": "dir"}
_TOTAL = re.compile(r"(?i:total) -?\d[\d.,]*+ ?\w{0,6}\s*+|\.:")
_SUBDIRECTORY = re.compile(rb"\n\r?\n([^\r\n]+):\r?\n")  # where a server that always runs `ls -R` goes on
_FOREIGN_TOTAL = re.compile(r"[^\s\d]++ (\d[\d.,]*+)[KMGT]?")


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


def read_odd_unix(line: str, calendar: Calendar) -> Entry | None:
    """An odd mode, size or date costs that fact, not the file."""
    if not (match := _ODD_UNIX.match(line)):
        return None
    day = f"{match['day']} {match['year']}" if match["year"] else match["day"] or match["numeric"]
    time = match["time"] or match["clock"]
    when = calendar.at(day, time) if time or len(match["year"] or "") == 4 else None
    size, exact = read_size(match["size"]) or (None, False)
    mode = None if match["mode"].strip("-rwxsStTlL") else mode_bits(match["mode"])
    return with_name(make_entry("", _KINDS[match["type"]], size, exact, when, mode), match["name"], size)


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


def read_dos(line: str, calendar: Calendar) -> Entry | None:
    if not (match := _DOS.match(line)):
        return None
    when = calendar.at(match["day"], match["time"])
    if match["mark"] == "DIR":
        return make_entry(match["name"], "dir", when=when)
    if match["mark"]:
        name, _, target = match["name"].partition(" [")
        return make_entry(name, "link", when=when)._replace(target=target.removesuffix("]") or None)
    size, exact = read_size(match["size"]) or (None, False)
    return make_entry(match["name"], "file", size, exact, when)


def read_vms(line: str, calendar: Calendar) -> Entry | None:
    """The version is left off the name: the server then sends the newest, which is also listed first."""
    if _VMS_REMARK.match(line):
        return NO_ENTRY
    if not (match := _VMS.match(line)):
        return None
    name, when = match["name"], calendar.at(match["day"], match["time"])
    if name.upper().endswith(".DIR"):
        return make_entry(name[:-4], "dir", when=when)
    return make_entry(name, "file", int(match["blocks"]) * _VMS_BLOCK if match["blocks"] else None, False, when)


def read_eplf(line: str, _calendar: Calendar) -> Entry | None:
    head, tab, name = line.partition("\t")
    if not tab or not head.startswith("+"):
        return None
    facts = {fact[:1]: fact[1:] for fact in head[1:].split(",")}
    mtime = _number(facts.get("m"))
    when = (float(mtime), SECOND, None) if mtime is not None and mtime < 1 << 33 else None
    kind: Kind = "file" if "/" not in facts else "link" if "r" in facts else "dir"
    return make_entry(name, kind, _number(facts.get("s")), True, when, _mode(facts.get("u", "")[1:]))


def read_mlsd(line: str, calendar: Calendar) -> Entry | None:
    head, gap, name = line.partition("; ")  # a fact may hold a space, as in a group's name
    if not gap or " " in head.partition("=")[0]:
        head, gap, name = line.partition(" ")
    facts = {key: value for key, _, value in (fact.partition("=") for fact in head.lower().split(";"))}
    if not name or not ("type" in facts or "size" in facts or "modify" in facts):
        return None
    type_ = facts.get("type", "file")
    kind = _MLSD_KINDS.get(type_) or ("link" if "link" in type_ else None)
    if kind is None:
        return NO_ENTRY if type_ in ("cdir", "pdir") or type_.startswith("os.") else None
    stamp = facts.get("modify", "")
    when = calendar.at(stamp[:8], f"{stamp[8:10]}:{stamp[10:12]}:{stamp[12:14]}") if stamp[:14].isdecimal() else None
    entry = make_entry(name, kind, _number(facts.get("size")), True, when, _mode(facts.get("unix.mode", "")))
    if kind == "link" and (target := re.search(r"link:([^;]+)", head)):
        return entry._replace(target=target[1])
    return entry


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 20 else None


def _mode(text: str) -> int | None:
    try:
        return int(text, 8) & 0o7777
    except ValueError:
        return None


def parse_list(
    data: bytes,
    now: float,
    *,
    timezone: str = "UTC",
    encoding: str = "utf-8",
    name_column: int = -1,
    keep_lines: bool = False,
    directory: str = "",
) -> Listing:
    """With `keep_lines`, entries carry their line, and a reply with no readable line is left for a plugin to mend."""
    calendar = Calendar(now, timezone)
    if heading := _SUBDIRECTORY.search(data):
        own, _ = _read_lines(_lines(data[: heading.start() + 1], encoding), calendar, name_column, False)
        if (heading[1].decode(encoding, "surrogateescape").rpartition("/")[2], "dir") in (entry[:2] for entry in own):
            data = data[: heading.start() + 1]
    entries, unreadable = _read_lines(_lines(data, encoding), calendar, name_column, keep_lines)
    total = _FOREIGN_TOTAL.fullmatch(unreadable[0]) if unreadable else None
    if total and (entries or total[1] == "0") and next(_lines(data, encoding)) == unreadable[0]:
        del unreadable[0]
    listing = calendar.in_likelier_order(collect(_without_path(_unpadded(entries), directory), unreadable))
    return listing if keep_lines else understood(listing)


def parse_line(line: str, now: float, *, timezone: str = "UTC", name_column: int = -1) -> Entry | None:
    """None unless the line is understood and names an entry."""
    calendar = Calendar(now, timezone)
    entry = _read_line(line, calendar, name_column)
    return calendar.in_likelier_order(Listing([entry])).entries[0] if entry and is_plain_name(entry.name) else None


def parse_mlsd(data: bytes, *, encoding: str = "utf-8", directory: str = "") -> Listing:
    calendar = Calendar(0, "UTC")
    entries, unreadable = [], []
    for line in _lines(data, encoding):
        if entry := read_mlsd(line, calendar):
            entries.append(entry)
        elif line.strip():
            unreadable.append(line)
    return understood(collect(_without_path(entries, directory), unreadable))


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
                mtime, unit, other = when
                kept, bits = line if keep_lines else None, mode_bits(mode)
                facts = (name, "file", int(size), True, mtime, unit, bits, None, None, None, kept, other, None, None)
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
    readings = (read(line, calendar) for read in (read_unix, read_odd_unix, read_dos, read_vms, read_eplf, read_mlsd))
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


def _without_path(entries: list[Entry], directory: str) -> list[Entry]:
    """A few servers put the directory before every name, as seen from our root, from theirs, or from within it."""
    if not entries or "/" not in entries[-1].name:
        return entries
    prefix = entries[-1].name.rpartition("/")[0] + "/"
    theirs, ours = (
        "".join(f"/{part}" for part in path.split("/") if part not in ("", ".")) for path in (prefix, directory)
    )
    is_here = ours.endswith(theirs) or (prefix.startswith("/") and theirs.endswith(ours) and "/../" not in prefix)
    if not is_here or not all(entry.name.startswith(prefix) or entry.name in (".", "..") for entry in entries):
        return entries
    return [
        entry._replace(
            name=entry.name.removeprefix(prefix),
            line=entry.line and entry.line.replace(entry.name, entry.name.removeprefix(prefix), 1),
        )
        for entry in entries
    ]
