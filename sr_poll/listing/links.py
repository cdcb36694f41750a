"""What a link on an index page points at."""

import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, unquote, urljoin, urlsplit

from sr_poll.listing.facts import NO_FACTS, Facts

_SIMPLE = re.compile(r"(?:\./)?([^/?#:\s\\]++)(/?)")
_WEB_PAGE = re.compile(r"(?i)\.(?:s?html?|php|aspx?|jsp|cgi)$")
_EXTENSION = re.compile(r"\.\w*[^\W\d]\w*$")
_INDEX_PAGE = re.compile(r"(?i)(?:index|catalog|contents|default)\.\w{3,4}")
_CUT_LABEL = re.compile(r"(?:\.\.>|\.\.\.|\u2026)$")
_LATER_PAGE = re.compile(
    r"(?i)(?:^|[&;])(?:(?:page|pg|page_?n\w{1,5})=(?![01]\b)\d|(?:offset|start|skip)=[1-9]"
    r"|(?:marker|cursor|continuation[-_]?token|page_?token)=[^&;])"
)
_NEXT = re.compile(r"(?i)(?:next|older|suivante?|weiter|siguiente|(?:show|load) more)(?: page| \d+)?\W{0,3}|[>»›]{1,2}")
UPWARDS = re.compile(r"(?i)(?<!\S)\.\.?/?(?!\S)|parent|\bup\b")
_LONGEST = 8000


@dataclass(slots=True)
class Link:
    """A link that may be an entry."""

    name: str
    is_directory: bool
    is_local: bool  # directly in the listed directory
    url: str | None = None
    is_named: bool = False  # its text is its name
    shows_slash: bool = False
    is_symlink: bool = False
    is_about: bool = False  # leads to a page about the file, not to the file
    facts: Facts = NO_FACTS
    shape: str = ""  # the tags from the top of the page down to its row

    @property
    def rank(self) -> int:
        return 2 * self.is_local + self.is_named

    @property
    def looks_like_data(self) -> bool:
        return not self.is_directory and has_data_extension(self.name)


def has_data_extension(name: str) -> bool:
    return bool(_EXTENSION.search(name[-16:])) and not _WEB_PAGE.search(name[-6:])


def is_label_of(label: str, name: str) -> bool:
    """Servers add a mark for the kind, cut long names, and cannot show bytes that are not text."""
    label, name = label.strip(), name.strip()
    if label == name or (label[-1:] in "/@" and label[:-1].strip() == name):
        return True
    if cut := _CUT_LABEL.search(label[-3:]):
        return len(label) > 8 and name.startswith(label[: -len(cut[0]) - 3])
    if name.isascii() and name.isprintable():
        return label.split() == name.split()
    start = re.split(r"[^ -~]", name, maxsplit=1)[0]
    return label.startswith(start) and (not label.isascii() or "%" in label or "?" in label)


class Resolver:
    """Sorts the links of one page, and remembers what the other ones gave away."""

    def __init__(self, page_url: str, encoding: str) -> None:
        self._encoding = encoding
        self._page = urlsplit(page_url)
        self._base = page_url
        self._folder = self._segments(self._page)[:-1]
        self._base_is_folder = True
        self._folder_url = urljoin(page_url, ".")
        self._folder_path = urlsplit(self._folder_url).path
        self.saw_parent = False
        self.next_page: str | None = None

    @property
    def folder(self) -> str:
        return "/".join(self._folder)

    def set_base(self, href: str) -> None:
        if base := self._join(href):
            self._base = base.geturl()
            self._base_is_folder = self._is_here(base) and self._segments(base)[:-1] == self._folder

    def resolve(self, href: str, labels: list[str], is_next: bool = False) -> Link | None:
        relative = href.removeprefix(self._folder_path if href[:1] == "/" else self._folder_url)
        simple = _SIMPLE.fullmatch(relative) if self._base_is_folder else None
        if simple and simple[1] not in (".", ".."):
            link: Link | None = Link(self._unquote(simple[1]), bool(simple[2]), True)
        else:
            link = self._resolve_fully(href, labels)
        label = link and next((label for label in labels if is_label_of(label, link.name)), None)
        if link and label:
            link.is_named, link.shows_slash = True, label.endswith("/")
            link.is_directory |= link.shows_slash
            link.is_symlink = label == link.name.strip() + "@"
        elif is_next or (labels and _NEXT.fullmatch(labels[0])):
            self._note_next(href)
        if link and not link.rank and not link.looks_like_data:
            return None
        return link

    def _note_next(self, href: str) -> None:
        target = self._join(href)
        if target and not href.startswith("#") and self._is_here(target):
            segments = self._segments(target)
            is_below = segments[: len(self._folder)] == self._folder
            if is_below and (target.query or segments != self._segments(self._page)):
                self.next_page = href

    def _resolve_fully(self, href: str, labels: list[str]) -> Link | None:
        target = self._join(href)
        if not target or target.scheme not in ("http", "https") or not href.strip():
            return None
        if link := self._unescaped(href, labels):
            return link
        segments = self._segments(target)
        is_directory = segments[-1] == ""
        path = segments[:-1] if is_directory else segments
        url = target._replace(fragment="").geturl()
        if name := self._name_in_query(target, labels):
            return Link(name, False, False, url, is_about=target.path.endswith((".html", ".htm")))
        if self._is_here(target):
            if path == self._folder or segments == self._segments(self._page):
                if _LATER_PAGE.search(target.query) and target.query != self._page.query:
                    self.next_page = href
                return None
            if path == self._folder[: len(path)]:
                self.saw_parent |= any(map(UPWARDS.search, labels))
                return None
            if path[:-1] == self._folder:
                return Link(path[-1], is_directory, True, url if target.query and not is_directory else None)
            if path[:-2] == self._folder and _INDEX_PAGE.fullmatch(path[-1]):
                return Link(path[-2], True, True, url)
        return Link(path[-1], is_directory, False, url) if path and path[-1] else None

    def _unescaped(self, href: str, labels: list[str]) -> Link | None:
        """A careless server writes the name as it is, so `#`, `?` and `:` are part of it."""
        name = href.removeprefix("./").removesuffix("/")
        is_label = any(label.removesuffix("/") == name.strip() for label in labels)
        if is_label and self._base_is_folder and "/" not in name and name.strip(".") and name[0] not in "?#":
            return Link(name, href.endswith("/"), True)
        return None

    def _name_in_query(self, target: SplitResult, labels: list[str]) -> str | None:
        """As in `get.php?file=obs/a.nc`."""
        if not target.query or has_data_extension(target.path):
            return None
        for key, value in parse_qsl(target.query, encoding=self._encoding, errors="surrogateescape"):
            name = value.rstrip("/").rpartition("/")[2]
            is_file = has_data_extension(name) or key.lower() in ("file", "filename", "path", "dir", "dataset")
            if is_file and any(is_label_of(label, name) for label in labels):
                return name
        return None

    def _join(self, href: str) -> SplitResult | None:
        href = href.strip()
        if re.match(r"[^/:?#]*+:(?!//)", href) and not re.match(r"(?i)(?:mailto|javascript|tel|data|about|sms):", href):
            href = "./" + href  # a name with a colon, not a scheme
        try:
            return urlsplit(urljoin(self._base, href)) if len(href) < _LONGEST else None
        except ValueError:
            return None

    def _is_here(self, target: SplitResult) -> bool:
        """A server behind a proxy often gets its own scheme and port wrong, so only the host counts."""
        return target.hostname == self._page.hostname

    def _segments(self, url: SplitResult) -> list[str]:
        *folders, last = url.path.split("/")
        return [self._unquote(segment) for segment in (*filter(None, folders), last)]

    def _unquote(self, text: str) -> str:
        return unquote(text, self._encoding, "surrogateescape")
