"""A web server's reply for a directory. Its form is told from the body, since content types are often wrong."""

from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import collect, understood
from sr_poll.listing.plain_rows import lift_rows
from sr_poll.listing.structured import XML_START, read_json, read_xml
from sr_poll.model import Listing, Page


def parse_page(page: Page, now: float, *, timezone: str = "UTC", encoding: str = "utf-8") -> Listing:
    calendar = Calendar(now, timezone)
    return understood(calendar.in_likelier_order(_read(page, calendar, encoding)))


def _read(page: Page, calendar: Calendar, encoding: str) -> Listing:
    if page.body[:100].lstrip().startswith((b"[", b"{")):
        return read_json(page.body, calendar, encoding)
    if start := XML_START.match(page.body):
        return read_xml(page.body, start, calendar, encoding)
    from sr_poll.listing.index import read_index

    plain, rest = lift_rows(page.body, calendar, encoding)
    listing = read_index(rest, page.url, calendar, encoding)
    if not plain:
        return listing
    if plain[0] not in listing.entries:
        return read_index(page.body, page.url, calendar, encoding)
    plain += listing.entries
    return collect(plain, listing.unreadable)
