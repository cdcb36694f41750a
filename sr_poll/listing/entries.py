"""What every reader shares: which names may be entries, and when a reply is no listing."""

from collections.abc import Iterable, Iterator, Sequence

from sr_poll.errors import NotAListing
from sr_poll.model import Entry, Kind, Listing, printable

_CHUNK = 1 << 18


class UnknownPage(NotAListing):
    """Nothing is wrong with the page, but we cannot read it. A plugin may."""


def is_plain_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def make_entry(
    name: str,
    kind: Kind,
    size: int | None = None,
    exact: bool = True,
    when: tuple[float, int] | None = None,
    mode: int | None = None,
    url: str | None = None,
) -> Entry:
    """Only a file has a size: the one shown for a directory or a link is not that of any content."""
    if kind != "file" or size is None or not 0 <= size < 1 << 63:
        size, exact = None, False
    mtime, precision = when or (None, 0)
    return Entry(name, kind, size, exact, mtime, precision, mode, None, None, url)


def collect(entries: Iterable[Entry], unreadable: Sequence[str] = ()) -> Listing:
    """Keep the first of each name. A name that could lead out of the directory counts as unreadable."""
    by_name: dict[str, Entry] = {}
    refused = []
    for entry in entries:
        name = entry[0]
        if "/" in name or "\0" in name:
            refused.append(name)
        elif name not in by_name:
            by_name[name] = entry
    for name in ("", ".", ".."):
        by_name.pop(name, None)
    return Listing(list(by_name.values()), [*unreadable, *refused])


def understood(listing: Listing) -> Listing:
    """A reply with nothing but unreadable lines must not pass for an empty directory."""
    if listing.unreadable and not listing.entries:
        raise NotAListing(f"no line of the reply could be read; the first is: {printable(listing.unreadable[0][:200])}")
    return listing


def chunks(data: bytes, ending: bytes, start: int, stop: int) -> Iterator[bytes]:
    """Runs of whole lines, so that a huge listing is never held twice."""
    while start < stop:
        found = data.find(ending, start + _CHUNK, stop)
        end = stop if found < 0 else found + len(ending)
        yield data[start:end]
        start = end
