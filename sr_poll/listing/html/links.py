"""What a link on an index page points at."""

import re
from dataclasses import dataclass
from enum import IntEnum
from urllib.parse import SplitResult, parse_qsl, unquote, urljoin, urlsplit

from sr_poll.listing.html.facts import NO_FACTS, RowFacts
from sr_poll.listing.pager import NEXT
from sr_poll.listing.pages import FIRST_PAGE, is_numbered_page, place_in

_SIMPLE = re.compile(r"(?:\./)?([^/?#:\s\\]++)(/?)")
_WEB_PAGE = re.compile(r"(?i)\.(?:[sx]?html?|php\d?|as[hp]x?|jsp|cgi|cfm|do)$")
_SCRIPT = re.compile(r"(?i)\.(?:pl|py|exe|dll|action|fcgi)$|/cgi-bin/")
_DOCUMENT = re.compile(r"(?i)\.(?:pdf|txt|md|docx?|rss|atom|css|ico|svg)$")
_FILE_NAME = re.compile(r"(?i)[^/@\\]*[^/@\\\s]\.(?!(?:com|org|net|gov|edu|int)$)\d{0,2}[a-z]\w{0,9}")
_DOWNLOAD = re.compile(
    r"(?i)(?<![a-z])(?:download\w*|dl|get(?:file)?|fetch|raw|save|attachment|fileserver|télécharger|herunterladen)(?![a-z])"
)
_ABOUT = re.compile(
    r"(?i)(?<![a-z])(?:(?:pre)?view(?:er|file)?|details?|(?:file)?info|meta(?:data)?|properties|describe|about|blob"
    r"|history|edit|delete|remove|rename|share)(?![a-z])"
)
_VIEWER = re.compile(r"(?i)view(?:er)?|details?")
_SESSION = re.compile(r"(?i);jsessionid=[^/?#]*+")
_SORT_KEY = re.compile(r"(?i)sort|order")
_FOLDER_KEY = re.compile(r"(?i)\w*(?:dir|directory|folder)|prefix|cd")
_PATH_KEY = re.compile(r"(?i)\w*(?:file|filename|path)|dataset|[dfp]")
_OTHER_SCHEME = re.compile(r"(?i)(?:mailto|javascript|tel|data|about|sms|magnet):")
_BLANKS = "".join(map(chr, range(33)))
_ESCAPED_DOTS = re.compile(r"(?i)(?<![^/])(?:%2e|\.){1,2}(?![^/])")
_EXTENSION = re.compile(r"\.\w*[^\W\d]\w*$")
_INDEX_PAGE = re.compile(r"(?i)(?:index|catalog|contents|default)\.\w{3,4}")
_CUT_LABEL = re.compile(r"(?:\.\.>|\.\.\.|\u2026)$")
_LATER_NUMBER = re.compile(r"(?!1$)[1-9]\d*")
_PAGE_NUMBER = re.compile(r"(?i)\[?(?:page )?([1-9]\d{0,5})\]?")
_ENDS_IN_NUMBER = re.compile(r"(?<!\d)\d{1,6}/?$")
_NEXT = re.compile(r"(?i)(?:next|older|suivante?|weiter|siguiente|(?:show|load) more)(?: page| \d+)?\W{0,3}|[>»›]{1,2}")
UPWARDS = re.compile(r"(?i)(?<!\S)\.\.?/?(?!\S)|parent|\bup\b")
_LONGEST = 8000


class Leads(IntEnum):
    """Where the words of a link say that it leads."""

    ABOUT = -2  # to a page about the file
    PERHAPS_ABOUT = -1  # into a folder such as `metadata`, which may as well hold files
    UNSAID = 0
    DOWNLOAD = 1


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
    leads: Leads = Leads.UNSAID
    is_nameless: bool = False  # `name` is only that of a script, as in `get.php?id=7`
    is_either: bool = False  # `?path=x` serves files as well as directories
    is_in_banner: bool = False  # above the heading of the index
    is_in_sentence: bool = False
    label: str = ""  # of a nameless one
    facts: RowFacts = NO_FACTS
    shape: str = ""  # the tags from the top of the page down to its row
    place: str = ""  # and down to the link itself

    @property
    def rank(self) -> int:
        return 2 * self.is_local + self.is_named

    @property
    def looks_like_data(self) -> bool:
        return not self.is_directory and has_data_extension(self.name)

    @property
    def looks_like_document(self) -> bool:
        """Such as any page may link to."""
        return bool(_DOCUMENT.search(self.name))

    @property
    def preference(self) -> tuple[bool, bool, int, int]:
        """Among links for one file."""
        return self.leads != Leads.ABOUT, self.url is None, self.leads, self.rank


def is_file_name(text: str) -> bool:
    return len(text) < 256 and bool(_FILE_NAME.fullmatch(text)) and has_data_extension(text)


def has_data_extension(name: str) -> bool:
    return bool(_EXTENSION.search(name[-16:])) and not _WEB_PAGE.search(name[-6:])


def is_label_of(label: str, name: str) -> bool:
    """Servers add a mark for the kind, cut long names, and cannot show bytes that are not text."""
    label, name = label.strip(), name.strip()
    if label == name or (label[-1:] in "/@" and label[:-1].strip() == name) or label.endswith("/" + name):
        return True
    if cut := _CUT_LABEL.search(label[-3:]):
        return len(label) > 8 and name.startswith(label[: -len(cut[0]) - 3])
    if name.isascii() and name.isprintable():
        return label.split() == name.split()
    start = re.split(r"[^ -~]", name, maxsplit=1)[0]
    return label.startswith(start) and (not label.isascii() or "%" in label or "?" in label)


class Resolver:
    """Sorts the links of one page, and remembers what the other ones gave away."""

    def __init__(self, page_url: str, encoding: str, first_url: str | None = None) -> None:
        self._encoding = encoding
        self._page = urlsplit(page_url)
        self._base = page_url
        self._has_base = False
        self._own_segments = self._segments(self._page)
        self._first = urlsplit(first_url or page_url)
        self._folder = self._segments(self._first)[:-1]
        self._own_query = dict(self._query(self._page))
        self._base_is_folder = self._own_segments[:-1] == self._folder
        self._folder_url = urljoin(page_url, ".")
        self._folder_path = urlsplit(self._folder_url).path
        self.saw_parent = False
        self.saw_slash = False  # at the end of a link to a directory above
        self.led_up = False  # the last link was to this directory or one above
        self.other_pages: list[str] = []
        self._numbered: list[tuple[int, str, Link | None]] = []

    @property
    def numbered_links(self) -> list[tuple[int, str]]:
        """Those that may be a pager's, once the rows have their facts: one with a date is an entry."""
        return [(number, url) for number, url, link in self._numbered if not (link and link.facts.when)]

    @property
    def folder(self) -> str:
        return "/".join(self._folder)

    def set_base(self, href: str) -> None:
        if not self._has_base and (base := self._join(href)):
            self._base, self._has_base = base.geturl(), True
            self._base_is_folder = self._is_here(base) and self._segments(base)[:-1] == self._folder

    def is_in_base(self, url: str) -> bool:
        return self._has_base and urljoin(url.rstrip("/"), ".") == urljoin(self._base, ".")

    def may_be_page(self, url: str) -> bool:
        target = urlsplit(url)
        segments = self._segments(target)
        return self._folder in (segments, segments[:-1]) or is_numbered_page(target.path, self._first.path)

    def is_in_folder_above(self, url: str) -> bool:
        target = urlsplit(url.rstrip("/"))
        return self._is_here(target) and self._is_above(self._segments(target)[:-1])

    def is_on_server(self, url: str) -> bool:
        return self._is_here(urlsplit(url))

    def resolve(self, href: str, labels: list[str], is_next: bool = False, is_download: bool = False) -> Link | None:
        self.led_up = False
        href = _SESSION.sub("", href) if ";" in href else href
        number = _PAGE_NUMBER.fullmatch(labels[0]) if labels else None
        if number and self._note_numbered(href, int(number[1])):
            return None
        relative = href.removeprefix(self._folder_path if href[:1] == "/" else self._folder_url)
        simple = _SIMPLE.fullmatch(relative) if self._base_is_folder else None
        if simple and (name := self._unquote(simple[1])) not in (".", ".."):
            link: Link | None = Link(name, bool(simple[2]), True)
        else:
            link = self._resolve_fully(href, labels)
        if number and not (link and link.looks_like_data):
            self._note_perhaps_page(href, int(number[1]), link)
        label = link and next((label for label in labels if is_label_of(label, link.name)), None)
        if link and label:
            link.is_named, link.shows_slash, link.is_nameless = True, label.endswith("/"), False
            link.is_directory |= link.shows_slash
            link.is_symlink = label == link.name.strip() + "@"
        elif is_next or (labels and _NEXT.fullmatch(labels[0])):
            self._note_next(href)
        if link and not link.is_directory and (link.url or not label):
            self._read_words(link, href, labels, is_download)
        if link and not (link.rank or link.looks_like_data or link.is_nameless):
            return None
        return link

    def _read_words(self, link: Link, href: str, labels: list[str], is_download: bool) -> None:
        """Find whether a link leads to the file, and which name it shows if its address has none."""
        target = self._join(href)
        if not target:
            return
        shown = next(filter(is_file_name, labels), None) if not link.is_named else None
        if shown and (link.is_nameless or not (link.looks_like_data or link.name.startswith(shown[:-3]))):
            link.name, link.is_named, link.is_nameless, link.url = shown, True, False, target.geturl()
        elif subject := _subject_of_page(link.name, labels):
            link.name, link.is_named, link.url = subject, subject in labels, target.geturl()
        if link.url is None:
            return
        own = {*self._folder, link.name}
        path = [segment for segment in self._segments(target) if segment not in own]
        query = [
            word
            for key, value in self._query(target)
            if self._own_query.get(key) != value and value not in ("0", "false")
            for word in (key, value)
        ]
        said = " ".join(label for label in labels if not is_label_of(label, link.name))
        link.leads = Leads.DOWNLOAD if is_download else _leads(query, path[-3:], said)
        if link.leads < Leads.DOWNLOAD and target.path.endswith((".html", ".htm")) and not _WEB_PAGE.search(link.name):
            link.leads = link.leads if link.is_nameless else Leads.ABOUT
        if not target.query and not link.is_named and not link.looks_like_data and link.leads == Leads.DOWNLOAD:
            link.is_nameless = True  # as in `/files/7/download`
        if link.is_nameless and not (_ABOUT.fullmatch(said) or _DOWNLOAD.fullmatch(said)):
            link.label = said

    def _note_numbered(self, href: str, number: int) -> bool:
        """Whether a link that reads as this number leads to a page of the index."""
        if not (target := self._join(href)) or not self._is_here(target):
            return False
        is_page = is_numbered_page(target.path, self._first.path)
        # Under a key that we do not know, it must count on from this page: `?rows=50` reads as a number too.
        if not is_page and target.path == self._page.path:
            is_page = any(
                (value, self._own_query.get(key, "1")) == (str(number), str(number - 1))
                for key, value in self._query(target)
                if not (_FOLDER_KEY.fullmatch(key) or _PATH_KEY.fullmatch(key))
            )
        self.other_pages += [target.geturl()] * (is_page and number > 1)
        return is_page

    def _note_perhaps_page(self, href: str, number: int, link: Link | None) -> None:
        if target := self._within_folder(href):
            changed = (key for key, value in self._query(target) if self._own_query.get(key) != value)
            if number == 1 or not any(map(_FOLDER_KEY.fullmatch, changed)):
                self._numbered.append((number, target.geturl(), link))

    def _note_next(self, href: str) -> None:
        if target := self._within_folder(href):
            url = target.geturl()
            if not self.may_be_page(url) and _ENDS_IN_NUMBER.search(target.path):
                self._numbered.append((NEXT, url, None))
            else:
                self.other_pages.insert(0, url)

    def _within_folder(self, href: str) -> SplitResult | None:
        """Where a link leads, if that is another page in the listed directory or beneath it."""
        target = self._join(href)
        if not target or href.startswith("#") or not self._is_here(target):
            return None
        segments = self._segments(target)
        is_below = segments[: len(self._folder)] == self._folder
        return target if is_below and (segments != self._own_segments or target.query or self._page.query) else None

    def _resolve_fully(self, href: str, labels: list[str]) -> Link | None:
        target = self._join(href)
        if not target or target.scheme not in ("http", "https") or not href.strip() or href.lstrip()[0] == "#":
            return None
        if link := self._unescaped(href, labels):
            return link
        segments = self._segments(target)
        is_directory = segments[-1] == ""
        path = segments[:-1] if is_directory else segments
        url = target.geturl()
        is_here = self._is_here(target)
        is_this_page = is_here and (path == self._folder or segments == self._own_segments)
        is_script = not has_data_extension(target.path) or bool(_SCRIPT.search(target.path))
        is_child = (
            is_here and path[:-1] == self._folder and any(is_label_of(label, path[-1]) for label in labels if path)
        )
        if target.query and is_script and (is_this_page or not (is_child or (is_directory and path))):
            if (link := self._named_in_query(target, labels, is_this_page)) or self.led_up:
                return link
            if not is_this_page and path and not _INDEX_PAGE.fullmatch(path[-1]):
                return Link(path[-1], False, False, url, is_nameless=True)
        if is_this_page:
            if (place := place_in(target.query)) and target.query != self._page.query:
                counts_from_zero = any(map(_LATER_NUMBER.fullmatch, labels))
                self.other_pages += [url] * (counts_from_zero or not FIRST_PAGE.fullmatch(place))
            self.led_up = not target.query
            return None
        if is_here:
            if path == self._folder[: len(path)] or (_INDEX_PAGE.fullmatch(path[-1]) and self._is_above(path[:-1])):
                self.saw_slash |= href.endswith("/")
                return self._note_up(labels)
            if path == self._own_segments[: len(path)] and any(map(UPWARDS.search, labels)):  # from `page/2/`
                return self._note_up(labels)
            if path[:-1] == self._folder:
                return Link(path[-1], is_directory, True, url if target.query and not is_directory else None)
            if path[:-1] == self._own_segments:  # the page's address lacks its slash
                return Link(path[-1], is_directory, True, url)
            if path[:-2] == self._folder and _INDEX_PAGE.fullmatch(path[-1]):
                return Link(path[-2], True, True, url)
        return Link(path[-1], is_directory, False, url) if path and path[-1] else None

    def _is_above(self, path: list[str]) -> bool:
        return len(path) < len(self._folder) and path == self._folder[: len(path)]

    def _note_up(self, labels: list[str]) -> Link | None:
        self.led_up = True
        self.saw_parent |= any(map(UPWARDS.search, labels))
        return None

    def _unescaped(self, href: str, labels: list[str]) -> Link | None:
        """A careless server writes the name as it is, so `#`, `?` and `:` are part of it."""
        name = href.removeprefix("./").removesuffix("/")
        is_label = any(label.removesuffix("/") == name.strip() for label in labels)
        is_name = "/" not in name and "\\" not in name and self._unquote(name).strip(". ") and name[0] not in "?#"
        return Link(name, href.endswith("/"), True) if is_label and is_name and self._base_is_folder else None

    def _named_in_query(self, target: SplitResult, labels: list[str], is_this_page: bool) -> Link | None:
        """As in `get.php?file=obs/a.nc` and `?dir=obs/radar`."""
        url, pairs = target.geturl(), [(key, value, _parts(value)) for key, value in self._query(target)]
        changed = [(key, value, parts) for key, value, parts in pairs if parts != _parts(self._own_query.get(key, ""))]
        for key, _, parts in changed:
            if parts and not _FOLDER_KEY.fullmatch(key) and has_data_extension(parts[-1]):
                is_label = any(is_label_of(label, parts[-1]) for label in labels)
                is_address = key == "name" or any(words.fullmatch(key) for words in (_PATH_KEY, _DOWNLOAD, _ABOUT))
                if not any(label.endswith("/") for label in labels) and (is_label or is_address):
                    return Link(parts[-1], False, False, url)
        for key, value, parts in changed:
            is_folder_key = bool(_FOLDER_KEY.fullmatch(key))
            is_label = bool(parts) and any(is_label_of(label, parts[-1]) for label in labels)
            if not (is_folder_key or _PATH_KEY.fullmatch(key) or (is_label and "/" in value)):
                continue
            own = _parts(self._own_query[key]) if key in self._own_query else None
            is_browser = is_this_page or is_folder_key or bool(_INDEX_PAGE.search(target.path))
            if is_browser and self._is_up(parts, own, labels):
                return self._note_up(labels)
            is_below = own is not None and parts[:-1] == own
            if not parts or not (is_label or is_folder_key or (is_below and not parts[-1].isdecimal())):
                continue
            is_sort = own is None and any(_SORT_KEY.search(key) for key, _, _ in changed)
            if not is_label and (is_sort or value.lower() in ("asc", "desc")):
                continue  # the direction of a sort
            is_folder = is_folder_key or value.endswith("/")
            is_directory = is_folder or (is_browser and "file" not in key.lower())
            is_local = is_directory and self._is_here(target) and (own is None or is_below)
            return Link(parts[-1], is_directory, is_local, url, is_either=is_directory and not is_folder)
        return None

    def _is_up(self, parts: list[str], own: list[str] | None, labels: list[str]) -> bool:
        if own is not None:
            return parts == own[: len(parts)]
        says_up = any(UPWARDS.search(label) and not (parts and is_label_of(label, parts[-1])) for label in labels)
        return says_up or ".." in parts or parts == self._folder[: len(parts)]

    def _join(self, href: str) -> SplitResult | None:
        """As a browser does it."""
        if len(href) >= _LONGEST:
            return None
        path, mark, query = re.sub(r"[\t\r\n]", "", href.strip(_BLANKS)).partition("#")[0].partition("?")
        path = _ESCAPED_DOTS.sub(lambda dots: unquote(dots[0]), path.replace("\\", "/"))
        if re.match(r"[^/:]*+:(?!/)", path) and not _OTHER_SCHEME.match(path):
            path = "./" + path  # a name with a colon, not a scheme
        try:
            target = urlsplit(urljoin(self._base, path))
            target.port  # noqa: B018 - raises if it is no number
        except ValueError:
            return None
        if target.netloc and "/." in target.path:  # urljoin leaves the dots of a whole address
            target = target._replace(path=urlsplit(urljoin("http://host", "/" + target.path.lstrip("/"))).path)
        return target._replace(query=query, fragment="") if mark or path else target

    def _is_here(self, target: SplitResult) -> bool:
        """A server behind a proxy often gets its own scheme and port wrong, so a port counts only if both name one."""
        page = self._page
        return target.hostname == page.hostname and (not page.port or target.port in (None, page.port))

    def _query(self, url: SplitResult) -> list[tuple[str, str]]:
        query = re.sub(r";(?=\w+=)", "&", url.query)
        return parse_qsl(query, keep_blank_values=True, encoding=self._encoding, errors="surrogateescape")

    def _segments(self, url: SplitResult) -> list[str]:
        *folders, last = url.path.split("/")
        return [self._unquote(segment) for segment in (*filter(None, folders), last)]

    def _unquote(self, text: str) -> str:
        return unquote(text, self._encoding, "surrogateescape")


def _subject_of_page(name: str, labels: list[str]) -> str | None:
    """`a.nc.html` is a page about `a.nc`, if its link reads `a.nc` or `Details`."""
    stem, _, extension = name.rpartition(".")
    if extension not in ("html", "htm") or not is_file_name(stem):
        return None
    shown = (label for label in labels if is_file_name(label) and name.startswith(label + "."))
    return next(shown, stem if any(map(_ABOUT.fullmatch, labels)) else None)


def _parts(path: str) -> list[str]:
    """Of a path that stands in a query."""
    parts: list[str] = []
    for part in path.replace("\\", "/").split("/"):
        if part == ".." and parts and parts[-1] != "..":
            parts.pop()
        elif part not in ("", "."):
            parts.append(part)
    return parts


def _leads(query: list[str], path: list[str], label: str) -> Leads:
    """The query decides before the path, and the path before the label."""
    if any(map(_DOWNLOAD.fullmatch, query)):
        return Leads.DOWNLOAD
    if any(map(_ABOUT.fullmatch, query)):
        return Leads.ABOUT
    scripts = " ".join(filter(_WEB_PAGE.search, path))
    if _DOWNLOAD.search(scripts) or any(map(_DOWNLOAD.fullmatch, path)):
        return Leads.DOWNLOAD
    if _ABOUT.search(scripts) or any(map(_VIEWER.fullmatch, path)):
        return Leads.ABOUT
    if _DOWNLOAD.search(label):
        return Leads.DOWNLOAD
    if _ABOUT.search(label) and len(label.split()) < 3:
        return Leads.ABOUT
    return Leads.PERHAPS_ABOUT if any(map(_ABOUT.fullmatch, path)) else Leads.UNSAID
