"""Reads what servers say about a directory. No network."""

from sr_poll.listing.ftp import parse_line, parse_list, parse_mlsd, render_line
from sr_poll.listing.web import parse_page

__all__ = ["parse_line", "parse_list", "parse_mlsd", "parse_page", "render_line"]
