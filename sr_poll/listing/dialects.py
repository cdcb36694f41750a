"""FTP lines that are not `ls -l`: DOS, VMS, EPLF and MLSD. Each reader gives None for a line that is not its own."""

import re

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import make_entry
from sr_poll.listing.sizes import read_size
from sr_poll.listing.unix import NO_ENTRY
from sr_poll.model import SECOND, Entry, Kind

_DOS = re.compile(
    r"""\ {0,2}(?P<day>\d{1,4}[-/.]\d\d?[-/.]\d{2,4})\s++(?P<time>\d\d?:\d\d(?::\d\d)?(?:\ ?[AaPp][Mm]|[ap])?)\s++
    (?: <(?P<mark>DIR|JUNCTION|SYMLINKD?)>(?:\ {10}(?=\ {0,2}[^ ])|\s++) | (?P<size>\d[\d,.\xa0]{0,24}+)[\ \t] )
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


def read_dos(line: str, calendar: Calendar) -> Entry | None:
    match = _DOS.match(line)
    when = match and calendar.at(match["day"], match["time"])
    if not match or not when:
        return None
    if match["mark"] == "DIR":
        return make_entry(match["name"], "dir", when=when)
    if match["mark"]:
        name, _, target = match["name"].partition(" [")
        return make_entry(name, "link", when=when)._replace(target=target.removesuffix("]") or None)
    size = read_size(match["size"])
    return size and make_entry(match["name"], "file", *size, when)


def read_vms(line: str, calendar: Calendar) -> Entry | None:
    """The version is left off the name: the server then sends the newest, which is also listed first."""
    if _VMS_REMARK.match(line):
        return NO_ENTRY
    match = _VMS.match(line)
    when = match and calendar.at(match["day"], match["time"])
    if not match or not when:
        return None
    name = match["name"]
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
