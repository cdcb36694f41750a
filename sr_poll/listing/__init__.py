"""Reads what servers say about a directory. No network."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sr_poll.listing.ftp import parse_line, parse_list, parse_mlsd, render_line
    from sr_poll.listing.web import parse_page

__all__ = ["parse_line", "parse_list", "parse_mlsd", "parse_page", "render_line"]


def __getattr__(name: str) -> object:
    """A parser is imported at its first use: compiling its patterns slows a program that only downloads."""
    if name not in __all__:
        raise AttributeError(name)
    found = globals()[name] = getattr(import_module(f"{__name__}.{'web' if name == 'parse_page' else 'ftp'}"), name)
    return found
