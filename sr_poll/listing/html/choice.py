"""Which links of a web page are entries, which of those are directories, and which only look like entries."""

import re
from collections import Counter
from collections.abc import Callable

from sr_poll.listing.html.links import Leads, Link, Resolver, has_data_extension
from sr_poll.listing.html.rows import RowScanner
from sr_poll.model import Kind

_BLOCK = 512  # a symbolic link is smaller, and most file systems give a directory a multiple of it
_MOST_ASKED = 100  # at each pass, where the doubt is slight
_FURNITURE = re.compile(r"/(?:nav|header|footer|aside|address|h1)\b")
_ROW_TAGS = ("/li", "/tr", "/pre")


def kind_finder(links: list[Link], marks_directories: bool, own_size: int | None) -> Callable[[Link], Kind]:
    """`own_size` is the size that the page shows for `.` or `..`."""
    has_slashes = any(link.is_directory and not link.url for link in links)
    shows_sizes = any(link.facts.size is not None for link in links)

    def is_marked(link: Link) -> bool:
        facts = link.facts
        # Where no link ends in a slash, a dash for a size is all that marks a directory.
        dashed = not has_slashes and facts.has_dash and (shows_sizes or not has_data_extension(link.name))
        return link.is_directory or facts.is_directory or (dashed and bool(facts.when))

    def has_odd_size(link: Link) -> bool:
        size = link.facts.size or 0
        return size < _BLOCK or size % _BLOCK == 0

    # A page that marks no directory, and gives its own a size, prints what `lstat` says of each name.
    is_unmarked = not any(map(is_marked, links))
    is_raw = is_unmarked and own_size is not None and not marks_directories
    are_few = is_raw and sum(map(has_odd_size, links)) <= _MOST_ASKED
    are_few_unsized = sum(link.facts.size is None for link in links) <= _MOST_ASKED
    # With no times shown, the poller asks about each new name anyway; it need not do so at every pass.
    unsized = sum(link.facts.size is None and not has_data_extension(link.name) for link in links)
    asks_all = unsized <= _MOST_ASKED or (not marks_directories and any(link.facts.when for link in links))

    def is_in_doubt(link: Link) -> bool:
        size = link.facts.size
        if is_raw:
            if not has_data_extension(link.name):
                return has_odd_size(link) or bool((own_size or 0) % _BLOCK)
            return has_odd_size(link) and (are_few or size == own_size or not any(map(str.isdecimal, link.name)))
        if size is None and shows_sizes and link.facts.when and are_few_unsized:
            return True
        if has_data_extension(link.name) or link.name.endswith((".html", ".htm")):
            return False
        if size is None:
            return asks_all and (is_unmarked or shows_sizes)
        return is_unmarked and not marks_directories and size in (0, 4096)

    def kind_of(link: Link) -> Kind:
        if link.is_symlink or (link.facts.is_symlink and not link.is_directory):
            return "link"
        if link.is_either and not (link.shows_slash or link.facts.is_directory):
            return "dir" if link.facts.size in (None, 0, 4096) else "file"
        if is_marked(link):
            return "dir"
        return "link" if link.url is None and is_in_doubt(link) else "file"

    return kind_of


def with_facts(rows: list[Link]) -> list[Link]:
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


def without_facts(rows: list[Link], is_titled: bool) -> list[Link]:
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


def elsewhere(page: RowScanner, entries: list[Link], is_titled: bool, resolver: Resolver) -> list[Link]:
    """More entries: links that lead out of the directory, but stand as its rows do."""
    rest = [row for row in _left_out(page, entries) if row.url and not row.is_local and not row.is_nameless]
    if not rest:
        return []
    shapes = {row.shape for row in entries}
    has_dates = any(row.facts.when and not row.is_directory for row in entries)

    def is_file(row: Link) -> bool:
        if row.facts.when and row.shape in shapes and _is_in_list(row):
            return row.is_named or row.looks_like_data
        if row.facts.when and row.facts.size is not None and row.looks_like_data and not row.is_in_sentence:
            return row.is_named or _is_in_list(row)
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
        url = row.url or ""
        is_at_home = resolver.is_in_base(url) or (_home(row) in homes and row.shape in shapes)
        if is_at_home and not resolver.is_in_folder_above(url):
            return True
        is_row = bool(row.facts.when) and _is_in_list(row) and (row.shape in shapes or is_titled)
        return is_row and row.is_directory and resolver.is_on_server(url)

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
    return row.is_in_sentence or (row.looks_like_document and not row.is_named) or not _is_like_a_product(row)


def not_understood(page: RowScanner, entries: list[Link]) -> list[str]:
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
    return lost + [shown(row) for row in rest if row.name not in names]


def _may_be_entry(row: Link) -> bool:
    if row.looks_like_data and not row.is_nameless:
        return not (row.is_in_sentence and row.looks_like_document)
    is_listed = _is_in_list(row) and (row.is_named or bool(row.facts.when))
    return is_listed or row.shows_slash or (row.is_nameless and row.leads == Leads.DOWNLOAD)


def shown(link: Link) -> str:
    return f"{link.label or link.name} {link.url or ''}".strip()[:300]


def one_for_each_name(links: list[Link]) -> tuple[list[Link], list[str]]:
    """The best link of each name, and those others that may be another file."""
    if not any(link.url for link in links):
        return links, []
    best: dict[str, Link] = {}
    for link in links:
        if link.preference[:3] > best.setdefault(link.name, link).preference[:3]:
            link.facts = link.facts if link.facts.when else best[link.name].facts
            best[link.name] = link
    others = [link for link in links if link.url and link.url != best[link.name].url and not link.is_local]
    return list(best.values()), [shown(link) for link in others if link.is_named and not link.is_directory]


def shows_files(page: RowScanner) -> bool:
    """Anywhere, menus and banners included."""
    named = (row for row in page.rows if row.is_named and row.looks_like_data)
    return page.shows_unlinked_name or any(
        row.is_local or not (row.looks_like_document or _is_note(row, page)) for row in named
    )
