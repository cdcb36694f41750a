"""`*` and `{a,b}` in a polled `directory`. No other character is special."""

import fnmatch
import re
from collections.abc import Callable, Container
from functools import lru_cache

MOST_SPELLINGS = 1000

_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")


def is_wild(text: str) -> bool:
    return "*" in text or ("{" in text and bool(_CHOICE.search(text)))


@lru_cache(maxsize=256)
def spellings(text: str) -> tuple[str, ...]:
    """With each choice made in every way."""
    found = [text]
    while any(map(_CHOICE.search, found)):
        found = list(dict.fromkeys(each for spelling in found for each in _with_first_choice_made(spelling)))
        if len(found) > MOST_SPELLINGS:
            raise ValueError(f"its braces stand for more than {MOST_SPELLINGS:,} names; write * for some of them")
    return tuple(found)


def paths(directory: str) -> tuple[str, ...]:
    """One for each choice, if a choice spans several levels. In any other, each level is matched by itself."""
    spelled = spellings(directory)
    spans_levels = any(each.count("{") != each.count("}") for each in directory.split("/"))
    return spelled if spans_levels else (directory,)


def outright_names(pattern: str) -> list[str]:
    """What one level names with no `*`: its own text, as a directory may be called that, and its choices."""
    return list(dict.fromkeys([pattern, *(each for each in spellings(pattern) if each and "*" not in each)]))


def fits(pattern: str, name: str, beside: Container[str] = ()) -> bool:
    """Of one level. Where a directory is called just what the pattern says, that one alone is meant."""
    return name == pattern or (pattern not in beside and bool(_matcher(pattern)(name)))


def _with_first_choice_made(text: str) -> list[str]:
    found = _CHOICE.search(text)
    return [text[: found.start()] + word + text[found.end() :] for word in found[1].split(",")] if found else [text]


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """`fnmatch` makes an expression that no name can keep busy."""
    plain = (re.sub(r"[?[]", r"[\g<0>]", each) for each in spellings(pattern))
    return re.compile("|".join(map(fnmatch.translate, plain))).match
