"""Telling a page that asks us to slow down, whatever its status."""

import re

LOOKED_AT = 4096
_WORDS = re.compile(
    rb"(?i)over (?:the )?rate limit|(?:rate|request) limit (?:exceeded|reached)|too many requests|rate[ -]limited"
    rb"|exceeded (?:the |your )?(?:rate|request) limit"
)
_HEADING = re.compile(rb"(?i)<(?:title|h1)\b[^<>]*+>\s*+(?!index of|directory listing)([^<]*+)")


def throttle_words(body: bytes, is_an_error: bool) -> str | None:
    """A page that came as a success may be about anything, so only its heading counts."""
    start = body[:LOOKED_AT]
    found = _WORDS.search(start if is_an_error else b"\n".join(_HEADING.findall(start)))
    return found[0].decode() if found else None
