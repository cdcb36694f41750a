"""Decides whether an HTML page is a whole directory index, and makes its listing."""

import re

from lxml import etree

from sr_poll.errors import NotAListing
from sr_poll.listing.dates import Calendar
from sr_poll.listing.entries import UnknownPage, chunks, collect, make_entry
from sr_poll.listing.html import choice
from sr_poll.listing.html.choice import kind_finder
from sr_poll.listing.html.links import Leads, Link, Resolver
from sr_poll.listing.html.rows import INDEX_TITLE, RowScanner
from sr_poll.model import Entry, Listing, Page, printable

_ERROR_TITLE = re.compile(
    r"(?i)\b(?:[45]\d\d|error|erreur|fehler|not found|forbidden|denied|unauthori[sz]ed|unavailable|maintenance|disabled"
    r"|not allowed|log ?[io]n|sign[ -]?[io]n|authenticat\w+|too many|just a moment|redirect\w*)\b"
)
_NOT_READY = re.compile(r"(?i)\bloading\b|(?:enable|requires?) javascript|permission denied|access denied|error[: ]")
_SAYS_EMPTY = re.compile(r"(?i)(?:directory|folder) is empty|empty (?:directory|folder)|\bno files\b|\b0 files\b")
_SAYS_CUT = re.compile(
    r"(?i)\b(?:list(?:ing)?|index|results?|output) (?:is |was |were |has been )?truncated\b"
    r"|\bonly the first \d[\d,]{0,12} (?:files|entries|items|objects|results)\b"
    r"|\b(?:showing|displaying) (?:the first |1 ?(?:-|to) ?)?(?P<shown>\d[\d,]{0,12}) of (?P<all>\d[\d,]{0,12})"
    r" (?:files|entries|items|objects|results)\b"
)
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_END_OF_PAGE = re.compile(rb"(?i)</(?:body|html)\s*>")
_LISTS = (b"pre", b"table", b"ul", b"ol", b"dl")
_TAIL = 1 << 18


def read_index(reply: Page, calendar: Calendar, encoding: str, is_stock: bool = False) -> Listing:
    """`is_stock`: the rows are those of nginx or Apache, which mark every directory."""
    resolver = Resolver(reply.url, encoding, reply.first_url)
    page = _scan(reply.body, resolver, calendar, encoding)
    title = printable(next(filter(None, page.headings), "untitled")[:100])
    is_titled = any(_is_index_title(heading, resolver.folder) for heading in page.headings)
    rows = [row for row in page.rows if not row.is_nameless]
    links = choice.with_facts(rows)
    if page.asks_password and not links:
        raise NotAListing(f"the reply is a login page ({title}); check the credentials for this server")
    has_full_rows = any(link.facts.when and link.facts.says_size for link in links)
    links = links or choice.without_facts(rows, is_titled)
    links += choice.elsewhere(page, links, is_titled, resolver)
    if not has_full_rows and not (is_titled and links):
        _refuse_error(page.headings, resolver.folder)
    is_closed = _check_complete(reply.body)
    if away := [other for other in resolver.other_pages if not resolver.may_be_page(other)]:
        raise NotAListing(
            f"the index goes on at {printable(away[0][:200])}, in another folder, and one page is not the whole "
            "directory; use an address that shows everything, or a do_poll plugin"
        )
    about = [link for link in links if link.leads == Leads.ABOUT and (link.is_named or link.facts.when)]
    links = [link for link in links if link.leads != Leads.ABOUT]
    files = {link.name for link in links if not link.is_directory} if about else set()
    if about and not files:
        raise UnknownPage(
            f"the links of the page ({title}) lead to pages about the files; it needs an on_html_page plugin, "
            "such as `on_html_page thredds`"
        )
    unreadable = choice.not_understood(page, links) + [choice.shown(link) for link in about if link.name not in files]
    if not links and not (is_closed and not unreadable and _is_empty_index(page, is_titled, resolver.saw_parent)):
        raise UnknownPage(f"the page ({title}) is not a directory index; if it lists files, use an on_html_page plugin")
    page.rows.clear()
    rows.clear()
    links, namesakes = choice.one_for_each_name(links)
    listing = collect(_entries(links, is_stock or resolver.saw_slash, page.own_size), unreadable + namesakes)
    return listing._replace(
        cut_short=_words_of_cutting(page.prose),
        other_pages=resolver.other_pages or (),
        numbered_links=resolver.numbered_links or (),
    )


def _words_of_cutting(prose: str) -> str | None:
    for found in _SAYS_CUT.finditer(prose):
        if not found["all"] or int(re.sub(r"\D", "", found["shown"])) < int(re.sub(r"\D", "", found["all"])):
            return printable(found[0])
    return None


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


def _is_empty_index(page: RowScanner, is_titled: bool, saw_parent: bool) -> bool:
    prose = page.prose
    if _NOT_READY.search(prose) or choice.shows_files(page):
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
