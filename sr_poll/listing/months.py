"""Month names, in English at once and in other languages on demand."""

import re
from functools import cache, lru_cache

ENGLISH = "January February March April May June July August September October November December".split()  # noqa: SIM905

# Where two languages use one word for different months, the earlier wins.
_LANGUAGES = "fr de es pt it nl ru sv da nb fi pl cs tr uk hu ro el ca sk bg hr sl sr et lv lt is id ga eu gl af he ar"


def month_number(word: str) -> int | None:
    return _month_number(word.rstrip(".").casefold())


@lru_cache(maxsize=1024)
def _month_number(word: str) -> int | None:
    if numbered := re.fullmatch(r"(\d\d?)[月월]?", word):
        return int(numbered[1])
    tables = (_names(language) for language in ("en", *_LANGUAGES.split()))
    return next((table[word] for table in tables if word in table), None)


@cache
def _names(language: str) -> dict[str, int]:
    """Each name, and each way of cutting it short that fits one month only."""
    names = {name.casefold(): number for number, name in enumerate(ENGLISH, 1)} if language == "en" else _load(language)
    months_of: dict[str, set[int]] = {}
    for name, number in names.items():
        for length in range(3, len(name)):
            months_of.setdefault(name[:length], set()).add(number)
    return {start: min(months) for start, months in months_of.items() if len(months) == 1} | names


def _load(language: str) -> dict[str, int]:
    from babel import Locale

    months = Locale(language).months
    return {
        name.split()[-1].rstrip(".").casefold(): number
        for context in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, name in months[context][width].items()
    }
