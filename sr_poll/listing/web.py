"""A web server's reply for a directory: JSON, XML or a page. Its form is told from its bytes."""

import html
import json
import re
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import UnknownPage, collect, make_entry, understood
from sr_poll.listing.html.plain_rows import frame_of, lift_rows
from sr_poll.listing.sizes import read_size
from sr_poll.model import Entry, Kind, Listing, Page, printable

XML_START = re.compile(rb"\s*+(?:<\?xml[^>]*+>\s*+)*+<list\s*+(/?)>")
# nginx copies names into its XML byte for byte. One that is not UTF-8 would make an XML parser refuse them all.
_XML_ITEM = re.compile(r"<(file|directory|other)\b([^<>]*+)>([^<]*+)</\1>|(\S[^<]*+)")
_XML_ATTRIBUTE = re.compile(r"""\b(mtime|size)=["']([^"']*+)""")
_NO_BYTES = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_MOST_FRAMES = 256
_empty_frames: set[bytes] = set()  # the general reader found nothing in them, at a cost above that of many rows


def read_json(body: bytes, calendar: Calendar, encoding: str) -> Listing:
    try:
        text = body.decode(encoding, "surrogateescape")
        items = json.loads(text, strict=False, object_hook=lambda item: _entry(item, calendar) or item)
    except (ValueError, RecursionError) as error:
        raise NotAListing(f"the JSON reply is cut short or damaged: {error}") from error
    if not isinstance(items, list):
        raise UnknownPage(f"the JSON reply is not a list of files: {printable(text[:200])}")
    unreadable = [str(item) for item in items if not isinstance(item, Entry)]
    return understood(collect([item for item in items if isinstance(item, Entry)], unreadable))


def _entry(item: dict[str, Any], calendar: Calendar) -> Entry | None:
    name, size, mode = item.get("name"), item.get("size"), item.get("mode")
    stamp = item.get("mtime") or item.get("mod_time")
    if not isinstance(name, str) or _NO_BYTES.search(name) or (stamp is None and size is None):
        return None
    is_directory = item.get("is_dir") or item.get("type") in ("directory", "dir") or name.endswith("/")
    kind: Kind = "link" if item.get("is_symlink") else "dir" if is_directory else "file"
    return make_entry(
        "" if item.get("type") == "other" else name.removesuffix("/"),
        kind,
        size if isinstance(size, int) else None,
        when=calendar.read(stamp) if isinstance(stamp, str) else None,
        mode=mode & 0o777 if isinstance(mode, int) else None,
    )


def read_xml(body: bytes, start: re.Match[bytes], calendar: Calendar, encoding: str) -> Listing:
    if start[1]:
        return Listing([])
    end = body.rfind(b"</list>")
    if end < 0:
        raise NotAListing("the XML reply was cut short")
    entries, unreadable = [], []
    for item in _XML_ITEM.finditer(str(memoryview(body)[start.end() : end], encoding, "surrogateescape")):
        tag, attributes, name, other = item.groups()
        if other:
            unreadable.append(other.strip())
        elif tag != "other":
            facts = dict(_XML_ATTRIBUTE.findall(attributes))
            size, exact = read_size(facts.get("size", "")) or (None, False)
            when = calendar.read(facts.get("mtime", ""))
            entries.append(make_entry(html.unescape(name), "file" if tag == "file" else "dir", size, exact, when))
    return understood(collect(entries, unreadable))


def parse_page(page: Page, now: float, *, timezone: str = "UTC", encoding: str = "utf-8") -> Listing:
    calendar = Calendar(now, timezone)
    listing = understood(calendar.in_likelier_order(_read(page, calendar, encoding)))
    if page.folder is None:
        return listing
    folder = urljoin(page.first_url or page.url, ".")
    if _path(page.folder) == _path(unquote(urlsplit(folder).path, encoding, "surrogateescape")):
        return listing
    return listing._replace(entries=[_with_url(entry, folder, encoding) for entry in listing.entries])


def _path(text: str) -> list[str]:
    return list(filter(None, text.split("/")))


def _with_url(entry: Entry, folder: str, encoding: str) -> Entry:
    """After a redirect, the links of a page start from where it is."""
    name = quote(entry.name, encoding=encoding, errors="surrogateescape")
    return entry._replace(url=entry.url or folder + name + "/" * (entry.kind == "dir"))


def _read(page: Page, calendar: Calendar, encoding: str) -> Listing:
    if page.body[:100].lstrip().startswith((b"[", b"{")):
        return read_json(page.body, calendar, encoding)
    if start := XML_START.match(page.body):
        return read_xml(page.body, start, calendar, encoding)
    from sr_poll.listing.html.index import read_index

    if page.first_url and urljoin(page.first_url, ".") != urljoin(page.url, "."):  # a bare name is not in the directory
        return read_index(page, calendar, encoding)
    plain, firsts, rest = lift_rows(page.body, calendar, encoding)
    frame = frame_of(rest, len(firsts), page.url) if plain else None
    if frame in _empty_frames:
        return collect(plain, [])
    listing = read_index(page._replace(body=rest), calendar, encoding, is_stock=bool(plain))
    if not plain:
        return listing
    if any(first not in listing.entries for first in firsts):
        return read_index(page, calendar, encoding)
    if frame and listing in (Listing(firsts, []), Listing(firsts[::-1], [])):
        if len(_empty_frames) >= _MOST_FRAMES:
            _empty_frames.clear()
        _empty_frames.add(frame)
    plain += listing.entries
    whole = collect(plain, listing.unreadable)
    return listing._replace(entries=whole.entries, unreadable=whole.unreadable)
