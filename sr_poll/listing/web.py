"""A web server's reply for a directory. Its form is told from the body, since content types are often wrong."""

from urllib.parse import quote, unquote, urljoin, urlsplit

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import collect, understood
from sr_poll.listing.plain_rows import lift_rows
from sr_poll.listing.structured import XML_START, read_json, read_xml
from sr_poll.model import Entry, Listing, Page


def parse_page(page: Page, now: float, *, timezone: str = "UTC", encoding: str = "utf-8") -> Listing:
    calendar = Calendar(now, timezone)
    listing = understood(calendar.in_likelier_order(_read(page, calendar, encoding)))
    folder = urljoin(page.url, ".")
    if page.folder is None or _path(page.folder) == _path(unquote(urlsplit(folder).path, encoding, "surrogateescape")):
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
    from sr_poll.listing.index import read_index

    plain, rest = lift_rows(page.body, calendar, encoding)
    listing = read_index(rest, page.url, calendar, encoding, is_stock=bool(plain))
    if not plain:
        return listing
    if plain[0] not in listing.entries:
        return read_index(page.body, page.url, calendar, encoding)
    plain += listing.entries
    return collect(plain, listing.unreadable)
