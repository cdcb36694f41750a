"""Long lists, a page at a time."""

from typing import NamedTuple
from urllib.parse import urlencode

from flask import abort, request


class Paging(NamedTuple):
    number: int  # from 1
    last: int
    first: int  # the slice of the list that is on it
    end: int
    total: int

    def address(self, number: int) -> str:
        return "?" + urlencode(request.args.to_dict() | {"page": number})


def asked_number() -> int:
    text = request.args.get("page", "1")
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text)):
        abort(400, "A page has a number, from 1.")
    return int(text)


def asked_page(total: int, size: int) -> Paging:
    """A page past the end is the last one, since a list may shrink while it is looked at."""
    last = max(1, -(-total // size))
    number = min(asked_number(), last)
    return Paging(number, last, (number - 1) * size, min(number * size, total), total)
