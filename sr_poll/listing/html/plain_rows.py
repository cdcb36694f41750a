"""A short cut through the rows of stock nginx and Apache indexes, which can run to millions.

It only ever gives what the general reader would, and leaves every other line of the page to it.
"""

import functools
import re
from urllib.parse import unquote, urlsplit

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import chunks
from sr_poll.listing.sizes import read_size
from sr_poll.model import Entry

_NAME = r"([\w%.+~,=@()!$*;\'-]++)"
_DATE = r"(\d\d-[A-Z][a-z][a-z]-20\d\d|20\d\d-\d\d-\d\d) (\d\d:\d\d)"
_KINDS = {  # the target of the link, the icon's label and the size
    "file": (_NAME, "(?!DIR)[A-Z ]{3}", r"(\d{1,18}+|\d{1,4}+(?:\.\d)?[KMGT])"),
    "dir": (rf"(?!(?:\.|%2[eE])++/){_NAME}/", "DIR", "(-)"),
}
_HEAD = 1 << 20  # where the first row is looked for
_CHANGES_MEANING = re.compile(rb"<(?:!--|script|style|template|textarea|svg|select|base)", re.IGNORECASE)
_LONGEST_FRAME = 4096
_ANY_TARGET = re.compile(rb"""(?i)href\s*+=\s*+("[^"]*+"|.)""")


def frame_of(rest: bytes, rows: int, url: str) -> bytes | None:
    """What `lift_rows` has left, less its `rows` and the directory's path, so that a server's pages have it in common.

    None unless it would mean the same in any directory: its links may only sort the page or lead to its parent.
    """
    parts = urlsplit(url)
    path = parts.path.removesuffix("/").encode(errors="replace")
    if len(rest) > _LONGEST_FRAME or parts.query or not path or not parts.path.endswith("/"):
        return None
    any_row = "|".join(_row(kind, closing) for kind in _KINDS for closing in _closings(rest))
    frame, found = re.subn(any_row.encode(), b"", rest)
    frame = frame.replace(b'"%s/"' % path.rpartition(b"/")[0], b'"../"')
    if found != rows or any(target != b'"../"' and target[:4] != b'"?C=' for target in _ANY_TARGET.findall(frame)):
        return None
    return frame.replace(b"Index of " + path, b"Index of /\0")


def lift_rows(body: bytes, calendar: Calendar, encoding: str) -> tuple[list[Entry], list[Entry], bytes]:
    """The plain rows, the first of each kind, and the page without the others. Those that stay vouch for all."""
    entries, firsts = list[Entry](), list[Entry]()
    for kind in _KINDS:
        more, body = _lift(kind, body, calendar, encoding)
        entries += more
        firsts += more[:1]
    return entries, firsts, body


@functools.cache
def _row(kind: str, closing: bytes) -> str:
    target, label, size = _KINDS[kind]
    link, icon = rf'<a href="{target}">[^<\n]*+</a>', rf'<img src="[\w/.]++" alt="\[{label}\]">'
    if closing == b"</pre>":
        return rf"\n(?:{icon} )?{link} ++{_DATE}  ++{size} *+\r?(?=\n)"
    return (
        rf'\n<tr><td valign="top">{icon}</td><td>{link}</td><td align="right">{_DATE} *+</td>'
        rf'<td align="right"> *+{size} *+</td><td>&nbsp;</td></tr>\r?(?=\n)'
    )


def _closings(body: bytes) -> list[bytes]:
    return [closing for closing in (b"</pre>", b"</table>") if closing in body]


def _lift(kind: str, body: bytes, calendar: Calendar, encoding: str) -> tuple[list[Entry], bytes]:
    for closing in _closings(body):
        first = re.compile(_row(kind, closing).encode()).search(body, 0, _HEAD)
        stop = body.find(closing, first.end()) if first else -1
        if first and stop > 0 and b"<base" not in body[: first.start()].lower():
            pattern = re.compile(_row(kind, closing), re.ASCII)
            entries, _ = _read(kind, pattern, first[0] + b"\n", calendar, encoding)
            rest = [body[: first.end()]]
            for chunk in chunks(body, b"\n", first.end(), stop):
                more, others = _read(kind, pattern, b"\n" + chunk, calendar, encoding)
                entries += more
                rest.append(others)
            if not any(map(_CHANGES_MEANING.search, rest[1:])):
                return entries, b"".join([*rest, body[stop:]])
    return [], body


def _read(
    kind: str, pattern: re.Pattern[str], lines: bytes, calendar: Calendar, encoding: str
) -> tuple[list[Entry], bytes]:
    pieces = pattern.split(lines.decode("latin-1"))
    entries = []
    at, new = calendar.at, tuple.__new__
    for name, day, time, shown in zip(pieces[1::5], pieces[2::5], pieces[3::5], pieces[4::5], strict=True):
        when = at(day, time)
        size = (int(shown), True) if shown.isdecimal() else (None, False) if shown == "-" else read_size(shown)
        if not when or not size or (size[0] or 0) >= 1 << 63:
            return [], lines
        if "%" in name:
            name = unquote(name, encoding, "surrogateescape")
        facts = (name, kind, size[0], size[1], when[0], when[1], None, None, None, None, None, when[2], None, None)
        entries.append(new(Entry, facts))
    return entries, "".join(pieces[::5]).encode("latin-1")
