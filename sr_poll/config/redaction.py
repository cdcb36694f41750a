"""Keeping secrets off the page and out of the transfers log. They come from steps, plugins and older state."""

import re
from typing import Any

from sr_poll.config.urls import without_passwords

HIDDEN = "***"
_QUERY = re.compile(r"(https?://[^\s?]*\?)([^\s\"'<>]+)", re.IGNORECASE)
_VALUE = re.compile(r"=(?![0-9]{1,9}(?:&|$))[^&]+")  # a small number is no secret, and often tells files apart


def redacted(value: Any) -> Any:
    """A text, or anything that JSON holds, with no password or query value in its URLs."""
    if isinstance(value, str):
        return _QUERY.sub(_without_values, without_passwords(value)) if "://" in value else value
    if isinstance(value, dict):
        return {name: redacted(each) for name, each in value.items()}
    return [redacted(each) for each in value] if isinstance(value, list | tuple) else value


def _without_values(url: re.Match[str]) -> str:
    # A file's name may follow the query of its base URL.
    return url[1] + "".join(_VALUE.sub(f"={HIDDEN}", part) for part in url[2].rpartition("/"))
