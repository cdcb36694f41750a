"""Tells the files of a web index from its directories. Where the page does not say, `link` has the server asked."""

from collections.abc import Callable

from sr_poll.listing.links import Link, has_data_extension
from sr_poll.model import Kind

_BLOCK = 512  # a symbolic link is smaller, and most file systems give a directory a multiple of it
_MOST_ASKED = 100  # at each pass, where the doubt is slight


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
