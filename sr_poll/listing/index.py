"""Decides whether an HTML page is a directory index, and which of its links are entries."""

import re
from collections import Counter

from lxml import etree

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import UnknownPage, chunks, collect, make_entry
from sr_poll.listing.links import Link, Resolver, has_data_extension
from sr_poll.listing.rows import RowScanner
from sr_poll.model import Entry, Kind, Listing, printable

_INDEX_TITLE = re.compile(
    r"(?i)\b(?:index (?:of|de|von)|(?:directory|folder|file) (?:listing|index)|directory:|listing (?:of|for))"
)
_ERROR_TITLE = re.compile(
    r"(?i)\b(?:[45]\d\d|error|erreur|fehler|not found|forbidden|denied|unauthori[sz]ed|unavailable|maintenance|disabled"
    r"|not allowed|log ?[io]n|sign[ -]?[io]n|authenticat\w+|too many|just a moment|redirect\w*)\b"
)
_NOT_READY = re.compile(r"(?i)\bloading\b|(?:enable|requires?) javascript|permission denied|access denied|error[: ]")
_SAYS_EMPTY = re.compile(r"(?i)(?:directory|folder) is empty|empty (?:directory|folder)|\bno files\b|\b0 files\b")
_FURNITURE = re.compile(r"/(?:nav|header|footer|aside|address|h1)\b")
_ROW_TAGS = ("/li", "/tr", "/pre")
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_END_OF_PAGE = re.compile(rb"(?i)</(?:body|html)\s*>")
_LISTS = (b"pre", b"table", b"ul", b"ol", b"dl")
_TAIL = 1 << 18


def read_index(body: bytes, url: str, calendar: Calendar, encoding: str) -> Listing:
    resolver = Resolver(url, encoding)
    page = _scan(body, resolver, calendar, encoding)
    title = printable(next(filter(None, page.headings), "untitled")[:100])
    is_titled = any(_is_index_title(heading, resolver.folder) for heading in page.headings)
    links = _with_facts(page.rows)
    if page.asks_password and not links:
        raise NotAListing(f"the reply is a login page ({title}); check the credentials for this server")
    has_full_rows = any(link.facts.when and link.facts.says_size for link in links)
    links = links or _without_facts(page.rows, is_titled)
    if not has_full_rows and not (is_titled and links):
        _refuse_error(page.headings, resolver.folder)
    is_closed = _check_complete(body)
    if resolver.next_page:
        raise NotAListing(
            f"the index goes on at {printable(resolver.next_page[:200])}, and one page is not the whole directory; "
            "use an address that shows everything, or a do_poll plugin"
        )
    if any(link.is_about and link.facts.when for link in page.rows):
        raise UnknownPage(
            f"the links of the page ({title}) lead to pages about the files; it needs an on_html_page plugin, "
            "such as `on_html_page thredds`"
        )
    shapes = {link.shape for link in links}
    unreadable = [text for shape, text in page.rows_without_link if shape in shapes or not links]
    if not links and not (is_closed and not unreadable and _is_empty_index(page, is_titled, resolver.saw_parent)):
        raise UnknownPage(f"the page ({title}) is not a directory index; if it lists files, use an on_html_page plugin")
    page.rows.clear()
    return collect(_entries(links), unreadable)


def _scan(body: bytes, resolver: Resolver, calendar: Calendar, encoding: str) -> RowScanner:
    scanner = RowScanner(resolver, calendar)
    parser = etree.HTMLParser(target=scanner, encoding="utf-8", huge_tree=True)  # type: ignore[arg-type]
    parser.feed(b"<html>")
    for chunk in chunks(body, b"\n", 0, len(body)):
        # In a link, a byte that is not text means the same when it is escaped.
        text = _RAW_BYTE.sub(lambda raw: f"%{ord(raw[0]) - 0xDC00:02X}", chunk.decode(encoding, "surrogateescape"))
        parser.feed(text.encode("utf-8", "replace"))
    parser.close()
    return scanner


def _is_index_title(heading: str, folder: str) -> bool:
    shows_path = heading.replace(" ", "").rstrip("/").endswith("/" + folder.replace(" ", "")) if folder else False
    return bool(_INDEX_TITLE.search(heading)) or shows_path or heading.endswith("/")


def _refuse_error(headings: list[str], folder: str) -> None:
    names = set(folder.split("/"))
    for heading in headings:
        words = " ".join(word for word in heading.partition("/")[0].split() if word not in names)
        if _ERROR_TITLE.search(words):
            raise NotAListing(f"the reply is an error or login page ({printable(heading[:100])})")


def _check_complete(body: bytes) -> bool:
    """Refuse a page that was cut short. False if it looks whole but nothing marks its end."""
    ends = list(_END_OF_PAGE.finditer(body, max(len(body) - _TAIL, 0)))
    rest = body[ends[-1].end() if ends else 0 :].lower()
    is_cut = rest.rfind(b"<") > rest.rfind(b">") or any(
        rest.count(b"<" + tag) > rest.count(b"</" + tag) for tag in (*_LISTS, b"div")
    )
    # A menu is often a `ul`, so that counts only if no link follows.
    list_end = max(rest.rfind(b"</" + tag) for tag in _LISTS)
    list_is_closed = b"</pre" in rest or b"</table" in rest or list_end > rest.rfind(b"<a ")
    if not ends and not list_is_closed:
        is_cut |= b"<html" in rest or b"<body" in rest or rest.rfind(b"<a ") > rest.rfind(b"</a")
    if is_cut:
        raise NotAListing("the page was cut short")
    return bool(ends) or list_is_closed


def _with_facts(rows: list[Link]) -> list[Link]:
    """The entries of a page that shows dates or sizes; none if it does not.

    Rows that are beyond doubt show what shape a row has on this page, and vouch for others of that shape.
    """
    sure = [row for row in rows if _is_sure(row)]
    doubtful = [row for row in rows if row.facts.when and not _is_sure(row) and not _FURNITURE.search(row.shape)]
    if sure:
        shapes = {row.shape for row in sure}
        sure += [row for row in doubtful if row.shape in shapes and _fits_in(row)]
    else:
        sure = _likely(doubtful)
    bare = [row for row in rows if sure and row.is_local and not row.facts.when and not _is_sure(row)]
    files = [row for row in bare if row.is_named and row.looks_like_data and not _FURNITURE.search(row.shape)]
    shapes = {row.shape for row in sure + files}
    return sure + [row for row in bare if _stands_among(row, row.shape in shapes)]


def _is_sure(row: Link) -> bool:
    facts = row.facts
    if facts.when and (facts.size is not None or facts.is_directory):
        return row.is_local and (row.is_named or row.looks_like_data or _is_in_list(row))
    has_facts = bool(facts.when) or facts.size is not None
    return has_facts and row.is_local and row.is_named and not _FURNITURE.search(row.shape)


def _fits_in(row: Link) -> bool:
    return row.facts.size is not None or (row.is_local and _is_in_list(row))


def _likely(doubtful: list[Link]) -> list[Link]:
    """Of dated links that lead elsewhere, or whose text is not their name, those that stand in rows."""
    likely = [
        row
        for row in doubtful
        if row.facts.size is not None
        or (row.rank and (row.looks_like_data or (row.is_directory and row.facts.has_dash)))
    ]
    likely = [row for row in likely if row.is_local] or likely
    names = Counter(shape for shape, _ in {(row.shape, row.name) for row in likely})
    return [
        row for row in likely if _is_in_list(row) or names[row.shape] > 1 or (row.facts.size and row.looks_like_data)
    ]


def _is_in_list(row: Link) -> bool:
    return row.shape.endswith(_ROW_TAGS)


def _stands_among(row: Link, has_their_shape: bool) -> bool:
    if _FURNITURE.search(row.shape):
        return False
    if has_their_shape:
        return row.is_named or (row.shape.endswith("/tr") and (row.is_directory or row.looks_like_data))
    return row.shows_slash


def _without_facts(rows: list[Link], is_titled: bool) -> list[Link]:
    """The entries of a page of bare links."""
    local = [row for row in rows if row.is_local and not _FURNITURE.search(row.shape)]
    named = [row for row in local if row.is_named]
    if not is_titled and not any(row.looks_like_data or row.shows_slash for row in named):
        return []
    described = [row for row in local if row.looks_like_data and _is_in_list(row)]
    return named + described


def _is_empty_index(page: RowScanner, is_titled: bool, saw_parent: bool) -> bool:
    prose = page.prose
    if _NOT_READY.search(prose) or any(row.looks_like_data and row.is_named and row.is_local for row in page.rows):
        return False
    is_blank_pre = page.has_pre and not prose.strip()
    return is_titled or page.has_column_names or bool(_SAYS_EMPTY.search(prose)) or saw_parent or is_blank_pre


def _entries(links: list[Link]) -> list[Entry]:
    # Where no link ends in a slash, a dash for a size is all that marks a directory.
    dash_is_directory = not any(link.is_directory for link in links)
    shows_sizes = any(link.facts.size is not None for link in links)
    entries = []
    links.reverse()
    while links:  # each is let go as its entry is made, to keep the peak of memory down
        link = links.pop()
        facts = link.facts
        dashed = dash_is_directory and facts.has_dash and (shows_sizes or not has_data_extension(link.name))
        is_directory = link.is_directory or facts.is_directory or (dashed and bool(facts.when))
        kind: Kind = "link" if link.is_symlink else "dir" if is_directory else "file"
        entries.append(make_entry(link.name, kind, facts.size, facts.exact, facts.when, url=link.url))
    return entries
