"""A short cut through the file rows of stock nginx and Apache indexes, which can run to millions.

It only ever gives what the general reader would, and leaves every other line of the page to it.
"""

import re
from urllib.parse import unquote, urlsplit

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import chunks
from sr_poll.listing.sizes import read_size
from sr_poll.model import Entry

_LINK = r'<a href="([\w%.+~,=@()!$*;\'-]++)">[^<\n]*+</a>'
_DATE = r"(\d\d-[A-Z][a-z][a-z]-20\d\d|20\d\d-\d\d-\d\d) (\d\d:\d\d)"
_SIZE = r"(\d{1,18}+|\d{1,4}+(?:\.\d)?[KMGT])"
_ICON = r'<img src="[\w/.]++" alt="\[(?!DIR)[A-Z ]{3}\]">'
_LAYOUTS = {
    b"</pre>": rf"\n(?:{_ICON} )?{_LINK} ++{_DATE}  ++{_SIZE} *+\r?(?=\n)",
    b"</table>": (
        rf'\n<tr><td valign="top">{_ICON}</td><td>{_LINK}</td><td align="right">{_DATE} *+</td>'
        rf'<td align="right"> *+{_SIZE} *+</td><td>&nbsp;</td></tr>\r?(?=\n)'
    ),
}
_HEAD = 1 << 20  # where the first row is looked for
_CHANGES_MEANING = re.compile(rb"<(?:!--|script|style|template|textarea|svg|select|base)", re.IGNORECASE)
_LONGEST_FRAME = 4096
_ANY_ROW = re.compile("|".join(_LAYOUTS.values()).encode())
_ANY_TARGET = re.compile(rb"""(?i)href\s*+=\s*+("[^"]*+"|.)""")


def frame_of(rest: bytes, url: str) -> bytes | None:
    """What `lift_rows` has left, less its one row and the directory's path, so that a server's pages have it in common.

    None unless it would mean the same in any directory: its links may only sort the page or lead to its parent.
    """
    parts = urlsplit(url)
    path = parts.path.removesuffix("/").encode(errors="replace")
    if len(rest) > _LONGEST_FRAME or parts.query or not path or not parts.path.endswith("/"):
        return None
    frame, rows = _ANY_ROW.subn(b"", rest)
    frame = frame.replace(b'"%s/"' % path.rpartition(b"/")[0], b'"../"')
    if rows != 1 or any(target != b'"../"' and target[:4] != b'"?C=' for target in _ANY_TARGET.findall(frame)):
        return None
    return frame.replace(b"Index of " + path, b"Index of /\0")


def lift_rows(body: bytes, calendar: Calendar, encoding: str) -> tuple[list[Entry], bytes]:
    """The plain rows, and the page without them. The first of them stays in the page as well, to vouch for all."""
    for closing, layout in _LAYOUTS.items():
        first = re.compile(layout.encode()).search(body, 0, _HEAD)
        stop = body.find(closing, first.end()) if first else -1
        if first and stop > 0 and b"<base" not in body[: first.start()].lower():
            pattern = re.compile(layout, re.ASCII)
            entries, _ = _read(pattern, first[0] + b"\n", calendar, encoding)
            rest = [body[: first.end()]]
            for chunk in chunks(body, b"\n", first.end(), stop):
                more, others = _read(pattern, b"\n" + chunk, calendar, encoding)
                entries += more
                rest.append(others)
            if not any(map(_CHANGES_MEANING.search, rest[1:])):
                return entries, b"".join([*rest, body[stop:]])
    return [], body


def _read(pattern: re.Pattern[str], lines: bytes, calendar: Calendar, encoding: str) -> tuple[list[Entry], bytes]:
    pieces = pattern.split(lines.decode("latin-1"))
    entries = []
    at, new = calendar.at, tuple.__new__
    for name, day, time, shown in zip(pieces[1::5], pieces[2::5], pieces[3::5], pieces[4::5], strict=True):
        when = at(day, time)
        size = (int(shown), True) if shown.isdecimal() else read_size(shown)
        if not when or not size or size[0] >= 1 << 63:
            return [], lines
        if "%" in name:
            name = unquote(name, encoding, "surrogateescape")
        facts = (name, "file", size[0], size[1], when[0], when[1], None, None, None, None, None, when[2], None)
        entries.append(new(Entry, facts))
    return entries, "".join(pieces[::5]).encode("latin-1")
