"""An index in several pages: which are still to be read, and the one listing that they make."""

import re
from urllib.parse import unquote, urljoin, urlsplit

from sr_poll.errors import NotAListing
from sr_poll.model import Entry, Listing, Page, printable

MOST_PAGES = 10_000
FIRST_PAGE = re.compile(r"(?:offset|start|skip)=0|(?:page|pg|page_?n\w+)=[01]", re.I)
_PLACE = re.compile(
    r"(?i)(?:^|[&;])((?:page|pg|page_?n\w{1,5}|offset|start|skip)=\d+"
    r"|(?:marker|cursor|continuation[-_]?token|page_?token)=[^&;]+)"
)
_PLACE_IN_PATH = re.compile(
    r"(?i)/(?:page|pg|pagina|seite|index)[-_/]?\d{1,6}(?:/|(?:/index)?\.(?:s?html?|php|aspx?|jsp))?$"
)
_TOTAL = re.compile(r" of (\d[\d,]*)")
_LINK = re.compile(r"<([^<>]*+)>([^<]*+)")
_RELATIONS = re.compile(r"""(?i);\s*+rel\s*+=\s*+(?:"([^"]*+)|([^\s;,]*+))""")


def place_in(query: str) -> str | None:
    """The part that says which page is meant, as in `page=2`."""
    found = _PLACE.search(query)
    return found[1] if found else None


def is_numbered_page(path: str, first_path: str) -> bool:
    """Of the index whose first page is at `first_path`, as `/obs/page/2/` and `/obs/page2.html` are of `/obs/`."""
    found = _PLACE_IN_PATH.search(path)
    return bool(found and unquote(path[: found.start()]) in map(unquote, (first_path, first_path.rpartition("/")[0])))


def with_link_header(listing: Listing, page: Page, header: str) -> Listing:
    """The page may name the next in its reply's `Link`, and nowhere else."""
    for target, parameters in _LINK.findall(header):
        relations = _RELATIONS.search(parameters)
        if not relations or "next" not in (relations[1] or relations[2] or "").lower().split():
            continue
        try:
            here, later = urlsplit(page.first_url or page.url), urlsplit(urljoin(page.url, target.strip()))
        except ValueError:
            return listing._replace(cut_short="its `Link` header names a next page that is no address")
        folder, path = unquote(here.path).rpartition("/")[0], unquote(later.path)
        if folder in (path, path.rpartition("/")[0]) or is_numbered_page(later.path, here.path):
            return listing._replace(other_pages=[later.geturl(), *listing.other_pages])
        if place_in(later.query) or path.startswith(folder + "/"):  # else it is the next folder, and no more of this
            return listing._replace(cut_short=f"it goes on at {printable(later.path[:200])}, in another folder")
    return listing


class Pages:
    def __init__(self, first: Page) -> None:
        self._first_url, self._folder = first.url, first.folder
        self._seen = {_key(first.url): first.url}
        self._unread: list[str] = []
        self._entries: dict[str, Entry] = {}
        self._unreadable: dict[str, None] = {}
        self._cuts: list[str] = []
        self._first_count: int | None = None
        self._was_repeated = False

    @property
    def next_url(self) -> str | None:
        return self._unread[0] if self._unread else None

    def as_later(self, page: Page) -> Page:
        """Wherever it lies, it shows the directory of the first."""
        return page._replace(folder=self._folder or page.folder, first_url=self._first_url)

    def add(self, page: Listing) -> None:
        """The first, and then that of `next_url`. A page with nothing new leads no further, so that a loop ends."""
        del self._unread[:1]
        before, is_first = len(self._entries), self._first_count is None
        for entry in page.entries:
            self._entries.setdefault(entry.name, entry)
        self._unreadable |= dict.fromkeys(page.unreadable)
        if is_first:
            self._first_count = len(self._entries)
        elif len(self._entries) == before:
            self._was_repeated |= bool(page.entries)
            return
        later = [url for url in page.other_pages if self._is_new(url)]
        self._unread += later
        if page.cut_short and (_TOTAL.search(page.cut_short) or not page.other_pages):
            self._cuts.append(page.cut_short)
        if len(self._seen) > MOST_PAGES:
            raise NotAListing(f"the index has more than the limit of {MOST_PAGES:,} pages")

    def joined(self) -> Listing:
        urls = set(self._seen.values())
        folder = urlsplit(self._first_url).path.rpartition("/")[0] + "/"
        names = {
            unquote(path.removeprefix(folder).rstrip("/")) for _, _, path, query, _ in map(urlsplit, urls) if not query
        }
        entries = [entry for entry in self._entries.values() if entry.url not in urls and entry.name not in names]
        cuts = [words for words in self._cuts if _total_in(words) > len(entries)]
        if self._was_repeated and len(self._entries) == self._first_count:
            cuts.append("it links to more pages, but they show the first again")
        return Listing(entries, list(self._unreadable), cuts[0] if cuts else None)

    def _is_new(self, url: str) -> bool:
        is_new = _key(url) not in self._seen
        self._seen.setdefault(_key(url), url)
        return is_new


def _key(url: str) -> tuple[str, str]:
    """The same for one page in each order that it can be sorted in."""
    parts = urlsplit(url)
    return parts.path, place_in(parts.query) or parts.query


def _total_in(words: str) -> float:
    found = _TOTAL.search(words)
    return int(found[1].replace(",", "")) if found else float("inf")
