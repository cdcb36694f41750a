"""Decides whether an HTML page is a directory index, and which of its links are entries."""

import re
from collections import Counter

from lxml import etree

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import UnknownPage, chunks, collect, make_entry
from sr_poll.listing.kinds import kind_finder
from sr_poll.listing.links import Leads, Link, Resolver
from sr_poll.listing.rows import INDEX_TITLE, RowScanner
from sr_poll.model import Entry, Listing, printable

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


def read_index(body: bytes, url: str, calendar: Calendar, encoding: str, is_stock: bool = False) -> Listing:
    """`is_stock`: the rows are those of nginx or Apache, which mark every directory."""
    resolver = Resolver(url, encoding)
    page = _scan(body, resolver, calendar, encoding)
    title = printable(next(filter(None, page.headings), "untitled")[:100])
    is_titled = any(_is_index_title(heading, resolver.folder) for heading in page.headings)
    rows = [row for row in page.rows if not row.is_nameless]
    links = _with_facts(rows)
    if page.asks_password and not links:
        raise NotAListing(f"the reply is a login page ({title}); check the credentials for this server")
    has_full_rows = any(link.facts.when and link.facts.says_size for link in links)
    links = links or _without_facts(rows, is_titled)
    links += _elsewhere(_left_out(page, links), links, is_titled, resolver)
    if not has_full_rows and not (is_titled and links):
        _refuse_error(page.headings, resolver.folder)
    is_closed = _check_complete(body)
    if resolver.next_page:
        raise NotAListing(
            f"the index goes on at {printable(resolver.next_page[:200])}, and one page is not the whole directory; "
            "use an address that shows everything, or a do_poll plugin"
        )
    about = [link for link in links if link.leads == Leads.ABOUT and (link.is_named or link.facts.when)]
    links = [link for link in links if link.leads != Leads.ABOUT]
    files = {link.name for link in links if not link.is_directory} if about else set()
    if about and not files:
        raise UnknownPage(
            f"the links of the page ({title}) lead to pages about the files; it needs an on_html_page plugin, "
            "such as `on_html_page thredds`"
        )
    unreadable = _not_understood(page, links) + [_shown(link) for link in about if link.name not in files]
    if not links and not (is_closed and not unreadable and _is_empty_index(page, is_titled, resolver.saw_parent)):
        raise UnknownPage(f"the page ({title}) is not a directory index; if it lists files, use an on_html_page plugin")
    page.rows.clear()
    rows.clear()
    links, namesakes = _one_for_each_name(links)
    return collect(_entries(links, is_stock or resolver.saw_slash, page.own_size), unreadable + namesakes)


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
    return bool(INDEX_TITLE.search(heading)) or shows_path or heading.endswith("/")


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
    places = {row.place for row in sure + files}
    return sure + [row for row in bare if _stands_among(row, row.shape in shapes, row.place in places)]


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
        or (row.rank and (row.looks_like_data or (row.is_directory and (row.facts.has_dash or row.url))))
    ]
    likely = [row for row in likely if row.is_local] or likely
    names = Counter(shape for shape, _ in {(row.shape, row.name) for row in likely})
    return [
        row for row in likely if _is_in_list(row) or names[row.shape] > 1 or (row.facts.size and row.looks_like_data)
    ]


def _is_in_list(row: Link) -> bool:
    return row.shape.endswith(_ROW_TAGS)


def _stands_among(row: Link, has_their_shape: bool, has_their_place: bool) -> bool:
    if _FURNITURE.search(row.shape):
        return False
    if has_their_place and row.is_directory and not row.is_in_banner and (_is_in_list(row) or row.facts.says_size):
        return True
    if has_their_shape or has_their_place:
        return row.is_named or (row.shape.endswith("/tr") and (row.is_directory or row.looks_like_data))
    is_plain = row.is_named and not (row.is_in_banner or row.is_in_sentence)
    return row.shows_slash or (is_plain and (row.is_directory or "." not in row.name))


def _without_facts(rows: list[Link], is_titled: bool) -> list[Link]:
    """The entries of a page of bare links."""
    local = [row for row in rows if row.is_local and not _FURNITURE.search(row.shape)]
    named = [row for row in local if row.is_named]
    if not is_titled and not any(row.shows_slash or row.url or _is_like_a_product(row) for row in named):
        return []
    places = {row.place for row in named}
    return named + [row for row in local if not row.is_named and _is_described(row, is_titled, row.place in places)]


def _is_like_a_product(row: Link) -> bool:
    return row.looks_like_data or (not row.name.endswith(".html") and any(map(str.isdecimal, row.name)))


def _is_described(row: Link, is_titled: bool, has_their_place: bool) -> bool:
    """Is a bare link an entry, though its text is not its name?"""
    if row.is_directory:
        return _is_in_list(row) and not row.is_in_banner and (has_their_place or is_titled)
    return row.looks_like_data and (_is_in_list(row) or not (row.is_in_banner or row.is_in_sentence))


def _elsewhere(rows: list[Link], entries: list[Link], is_titled: bool, resolver: Resolver) -> list[Link]:
    """More entries: links that lead out of the directory, but stand as its rows do."""
    rest = [row for row in rows if row.url and not row.is_local and not row.is_nameless]
    if not rest:
        return []
    shapes = {row.shape for row in entries}
    has_dates = any(row.facts.when for row in entries)

    def is_file(row: Link) -> bool:
        if row.facts.when and row.shape in shapes and _is_in_list(row):
            return row.is_named or row.looks_like_data
        if has_dates and not (row.shape in shapes and row.is_named):
            return False
        if not row.looks_like_data:
            is_alike = _is_like_a_product(row) or (row.shape in shapes and "." in row.name)
            return row.is_named and is_alike and resolver.is_on_server(row.url or "")
        if row.looks_like_document:
            return not row.is_in_sentence and (row.is_named or (is_titled and _is_in_list(row)))
        return is_titled or row.is_named or bool(entries)

    files = [row for row in rest if not row.is_directory and is_file(row)]
    # Folders count only beside those files, or as dated rows, lest a menu lead us over the whole site.
    homes = {_home(row) for row in entries + files if row.url}
    shapes |= {row.shape for row in files}

    def is_beside(row: Link) -> bool:
        if resolver.is_in_base(row.url or "") or (_home(row) in homes and row.shape in shapes):
            return True
        is_row = bool(row.facts.when) and _is_in_list(row) and (row.shape in shapes or is_titled)
        return is_row and row.is_directory and resolver.is_on_server(row.url or "")

    return files + [row for row in rest if row.is_named and (row.is_directory or not is_file(row)) and is_beside(row)]


def _home(row: Link) -> str:
    return (row.url or "").partition("?")[0].rstrip("/").rpartition("/")[0]


def _left_out(page: RowScanner, entries: list[Link]) -> list[Link]:
    """The other links in the body of the page."""
    if len(entries) == len(page.rows):
        return []
    taken = set(map(id, entries))
    rest = (row for row in page.rows if id(row) not in taken and not row.is_in_banner)
    return [row for row in rest if not _FURNITURE.search(row.shape) and not _is_note(row, page)]


def _is_note(row: Link, page: RowScanner) -> bool:
    """Does the link belong to a text beside the index, such as Apache's README?"""
    if page.own_shape in (None, row.shape) or row.facts.when:
        return False
    return row.is_in_sentence or row.looks_like_document or not _is_like_a_product(row)


def _not_understood(page: RowScanner, entries: list[Link]) -> list[str]:
    """What looks like an entry, and gave none."""
    shapes = {link.shape for link in entries}
    lost = [text for shape, text in page.rows_without_link if shape in shapes or not entries]
    rest = _left_out(page, entries)
    if not rest and not page.unfollowed_names:
        return lost
    names = {link.name for link in entries}
    lost += [name for name in page.unfollowed_names if name not in names and not any(name in t for t in lost[:100])]
    if entries:
        rest = [row for row in rest if row.shape in shapes and row.facts.when and row.facts.says_size]
    else:
        rest = list(filter(_may_be_entry, rest))
    return lost + [_shown(row) for row in rest if row.name not in names]


def _may_be_entry(row: Link) -> bool:
    if row.looks_like_data and not row.is_nameless:
        return not (row.is_in_sentence and row.looks_like_document)
    is_listed = _is_in_list(row) and (row.is_named or bool(row.facts.when))
    return is_listed or row.shows_slash or (row.is_nameless and row.leads == Leads.DOWNLOAD)


def _shown(link: Link) -> str:
    return f"{link.label or link.name} {link.url or ''}".strip()[:300]


def _one_for_each_name(links: list[Link]) -> tuple[list[Link], list[str]]:
    """The best link of each name, and those others that may be another file."""
    if not any(link.url for link in links):
        return links, []
    best: dict[str, Link] = {}
    for link in links:
        if link.preference[:3] > best.setdefault(link.name, link).preference[:3]:
            link.facts = link.facts if link.facts.when else best[link.name].facts
            best[link.name] = link
    others = [link for link in links if link.url and link.url != best[link.name].url and not link.is_local]
    return list(best.values()), [_shown(link) for link in others if link.is_named and not link.is_directory]


def _is_data_file(row: Link) -> bool:
    return row.is_named and row.looks_like_data and not row.looks_like_document


def _is_empty_index(page: RowScanner, is_titled: bool, saw_parent: bool) -> bool:
    prose = page.prose
    if _NOT_READY.search(prose) or any(row.looks_like_data and row.is_named and row.is_local for row in page.rows):
        return False
    if page.shows_unlinked_name or any(_is_data_file(row) and not _is_note(row, page) for row in page.rows):
        return False
    if page.loads_more and not saw_parent and not _SAYS_EMPTY.search(prose):
        return False
    is_blank_pre = page.has_pre and not prose.strip()
    return is_titled or page.has_column_names or bool(_SAYS_EMPTY.search(prose)) or saw_parent or is_blank_pre


def _entries(links: list[Link], marks_directories: bool, own_size: int | None) -> list[Entry]:
    kind_of = kind_finder(links, marks_directories, own_size)
    entries = []
    links.reverse()
    while links:  # each is let go as its entry is made, to keep the peak of memory down
        link = links.pop()
        facts = link.facts
        entry = make_entry(link.name, kind_of(link), facts.size, facts.exact, facts.when, url=link.url)
        if link.is_symlink and facts.size is not None and facts.size < 1 << 63:  # Caddy shows that of the target
            entry = entry._replace(size=facts.size, size_exact=facts.exact)
        entries.append(entry)
    return entries
