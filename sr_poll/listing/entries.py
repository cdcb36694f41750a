"""What every reader shares: which names may be entries, and when a reply is no listing."""

from collections.abc import Iterator, Sequence
from itertools import islice
from operator import eq
from typing import TYPE_CHECKING

from sr_poll.errors import NotAListing
from sr_poll.model import Entry, Kind, Listing, printable

if TYPE_CHECKING:
    from sr_poll.listing.dates import When

_CHUNK = 1 << 18
_NO_NAMES = frozenset({"", ".", ".."})


class UnknownPage(NotAListing):
    """Nothing is wrong with the page, but we cannot read it. A plugin may."""


class NoLineRead(NotAListing):
    """The reply is whole, and in no form that we know."""


def is_plain_name(name: str) -> bool:
    return name not in _NO_NAMES and "/" not in name and "\0" not in name


def make_entry(
    name: str,
    kind: Kind,
    size: int | None = None,
    exact: bool = True,
    when: "When | None" = None,
    mode: int | None = None,
    url: str | None = None,
) -> Entry:
    """Only a file has a size: the one shown for a directory or a link is not that of any content."""
    if kind != "file" or size is None or not 0 <= size < 1 << 63:
        size, exact = None, False
    mtime, precision, other_mtime = when or (None, 0, None)
    return Entry(name, kind, size, exact, mtime, precision, mode, None, None, url, None, other_mtime)


def collect(entries: list[Entry], unreadable: Sequence[str] = ()) -> Listing:
    """Keep the first of each name. A name that could lead out of the directory counts as unreadable."""
    names = sorted([entry[0] for entry in entries])  # far smaller than a set, and most listings come sorted
    odd = [name for name in names if "/" in name or "\0" in name or name in _NO_NAMES]
    if any(map(eq, names, islice(names, 1, None))):
        first: dict[str, Entry] = {}
        for entry in entries:
            first.setdefault(entry[0], entry)
        entries = list(first.values())
    if odd:
        unwanted = set(odd)
        entries = [entry for entry in entries if entry[0] not in unwanted]
    return Listing(entries, [*unreadable, *(name for name in odd if name not in _NO_NAMES)])


def understood(listing: Listing) -> Listing:
    """A reply with nothing but unreadable lines must not pass for an empty directory."""
    if listing.unreadable and not listing.entries:
        raise NoLineRead(f"no line of the reply could be read; the first is: {printable(listing.unreadable[0][:200])}")
    return listing


def chunks(data: bytes, ending: bytes, start: int, stop: int) -> Iterator[bytes]:
    """Runs of whole lines, so that a huge listing is never held twice."""
    while start < stop:
        found = data.find(ending, start + _CHUNK, stop)
        end = stop if found < 0 else found + len(ending)
        yield data[start:end]
        start = end
