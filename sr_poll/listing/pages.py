"""An index in several pages: which are still to be read, and the one listing that they make."""

import re
from urllib.parse import unquote, urljoin, urlsplit

from sr_poll.errors import NotAListing
from sr_poll.listing.pager import NEXT, Pager, goes_on_at
from sr_poll.model import Entry, Listing, Page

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
            return listing._replace(cut_short=goes_on_at(later.geturl()))
    return listing


class Pages:
    def __init__(self, first: Page, shown: Listing) -> None:
        self._first_url, self._folder = first.url, first.folder
        self._cached_at, self._diverted_to = first.cached_at, first.diverted_to
        self._seen = {_key(first.url): first.url}
        self._unread: list[str] = []
        self._names: set[str] = set()
        self._entries: dict[tuple[str, str | None], Entry] = {}
        self._unreadable: dict[str, None] = {}
        self._cuts: list[str] = []
        self._nexts: list[str] = []  # in other folders
        self._was_repeated = False
        self._pager = Pager(first.url, shown)
        self._take(shown, first.url)
        self._first_count = len(self._names)

    @property
    def next_url(self) -> str | None:
        return self._unread[0] if self._unread else self._pager.in_doubt

    @property
    def is_in_doubt(self) -> bool:
        """Whether `next_url` may be something else than a page of the index."""
        return self._pager.in_doubt is not None

    def as_later(self, page: Page) -> Page:
        """Wherever it lies, it shows the directory of the first."""
        return page._replace(folder=self._folder or page.folder, first_url=self._first_url)

    def add(self, page: Listing) -> None:
        """That of `next_url`. A page with nothing new leads no further, so that a loop ends."""
        if doubted := self._pager.in_doubt:
            if not self._pager.confirms(page):
                return self.pass_over(page)
            self._pager.in_doubt, self._seen[_key(doubted)] = None, doubted
        url = doubted or self._unread.pop(0)
        if all(entry.name in self._names for entry in page.entries):
            self._was_repeated |= bool(page.entries)
            page = Listing(page.entries, page.unreadable)
        return self._take(page, url)

    def pass_over(self, page: Listing | None) -> None:
        """What was in doubt is no page of the index or, with None, could not be read."""
        self._cuts += filter(None, [self._pager.left_out(page)])
        self._pager.in_doubt = None

    def joined(self) -> Listing:
        urls = {*self._seen.values(), *self._pager.first_again}
        folder = urlsplit(self._first_url).path.rpartition("/")[0] + "/"
        names = {
            unquote(path.removeprefix(folder).rstrip("/")) for _, _, path, query, _ in map(urlsplit, urls) if not query
        }
        entries: dict[str, Entry] = {}
        namesakes = []
        for entry in self._entries.values():
            if entry.url not in urls and entry.name not in names:
                first = entries.setdefault(entry.name, entry)
                if entry.kind == "file" and (first.size, first.mtime) != (entry.size, entry.mtime):
                    namesakes.append(f"{entry.name} {entry.url or ''}".strip()[:300])
        cuts = [words for words in self._cuts if _total_in(words) > len(entries)]
        cuts += [goes_on_at(url) for url in self._nexts if _key(url) not in self._seen]
        if self._was_repeated and len(self._names) == self._first_count:
            cuts.append("it links to more pages, but they show the first again")
        whole = Listing(list(entries.values()), [*self._unreadable, *namesakes], cuts[0] if cuts else None)
        return whole._replace(cached_at=self._cached_at, diverted_to=self._diverted_to)

    def _take(self, page: Listing, url: str) -> None:
        for entry in page.entries:
            self._names.add(entry.name)
            self._entries.setdefault((entry.name, entry.url), entry)
        self._unreadable |= dict.fromkeys(page.unreadable)
        self._nexts += [link for number, link in page.numbered_links if number == NEXT]
        later = [*page.other_pages, *self._pager.after(page, url)]
        self._unread += filter(self._is_new, later)
        if page.cut_short and (_TOTAL.search(page.cut_short) or not later):
            self._cuts.append(page.cut_short)
        if len(self._seen) > MOST_PAGES:
            raise NotAListing(f"the index has more than the limit of {MOST_PAGES:,} pages")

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
