"""Links such as `2/` and `?p=2`, which may lead to a page of the index or to a subdirectory. The second page tells."""

import re
from urllib.parse import unquote, urljoin, urlsplit

from sr_poll.model import Entry, Listing, printable

NEXT = 0  # in place of the number of a link that reads "Next"
_ENDS_IN_2 = re.compile(r"(?<!\d)2/?(?:\?|$)")


def goes_on_at(url: str) -> str:
    return f"it goes on at {printable(urlsplit(url).path[:200])}, in another folder"


class Pager:
    def __init__(self, first_url: str, first: Listing) -> None:
        self._first_url, self._first = first_url, first
        self._folder = urljoin(first_url, ".")
        self._number = 1  # of the page that was read last
        self._shapes: set[str] = set()  # of the addresses of later pages
        self._ones: set[str] = set()  # where the links that read 1 lead
        self.in_doubt: str | None = None  # what may be the second page, until it has been read
        links = [(number, url) for number, url in first.numbered_links if number != NEXT or _ENDS_IN_2.search(url)]
        # Where there is nothing but numbers, they are the entries.
        if not first.other_pages and self._rows(first):
            self.in_doubt = next((url for wanted in (NEXT, 2) for number, url in links if number == wanted), None)

    def confirms(self, second: Listing) -> bool:
        """Whether the page at `in_doubt` is more of the first."""
        first_rows = self._rows(self._first)
        known = {row.name for row in first_rows}
        homes = {self._home(row) for row in self._rows(second) if row.name not in known}
        if homes == {_place(self._folder)[0]}:
            return True
        # A subdirectory can show the signs below too: a path that reads "1 / 2", a menu, a store that holds all files.
        if not homes or self._is_an_entry():
            return False
        if None not in homes:
            return homes <= set(map(self._home, first_rows))
        return _place(self.in_doubt or "")[0] == _place(self._first_url)[0] and self._counts_back(second)

    def left_out(self, second: Listing | None) -> str | None:
        """Why the first page is not all, though `in_doubt` is not confirmed. With no `second`, it could not be read."""
        url = self.in_doubt or ""
        if self._is_an_entry():
            return None  # it is listed in its turn
        if second is None:
            return f"what may be its second page, {printable(urlsplit(url).path[:200])}, cannot be read"
        return goes_on_at(url) if self._counts_back(second) and self._rows(second) else None

    def after(self, page: Listing, url: str) -> list[str]:
        """The page that follows the one at `url`. Only counting on tells `3/` from `2027/`."""
        links = page.numbered_links
        self._ones |= {link for number, link in links if number == 1}
        if url == self._first_url:
            return []
        self._number += 1
        self._shapes.add(_shape(url))
        return [link for number, link in links if number in (NEXT, self._number + 1) and _shape(link) in self._shapes]

    @property
    def first_again(self) -> set[str]:
        """Further addresses of the first page, such as `1/`."""
        return {url for url in self._ones if _shape(url) in self._shapes}

    def _counts_back(self, second: Listing) -> bool:
        ones = [url for number, url in second.numbered_links if number == 1]
        return any(_place(url) == _place(self._first_url) or _shape(url) == _shape(self.in_doubt or "") for url in ones)

    def _is_an_entry(self) -> bool:
        return _place(self.in_doubt or "") in map(self._address, self._first.entries)

    def _rows(self, page: Listing) -> list[Entry]:
        numbered = {_place(url) for _, url in page.numbered_links}
        return [entry for entry in page.entries if self._address(entry) not in numbered]

    def _address(self, entry: Entry) -> tuple[str, str]:
        return _place(entry.url) if entry.url else (f"{_place(self._folder)[0]}/{entry.name}", "")

    def _home(self, entry: Entry) -> str | None:
        """None if a script serves it, as that may serve every directory."""
        path, query = self._address(entry)
        return None if query else path.rpartition("/")[0]


def _place(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return unquote(parts.path).rstrip("/"), parts.query


def _shape(url: str) -> str:
    return re.sub(r"\d+", "0", "?".join(_place(url)))
