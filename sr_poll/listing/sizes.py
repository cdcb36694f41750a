"""Sizes as listings print them."""

import re

_GROUPED = r"\d{1,3}(?:[,.'\xa0\u202f]\d{3}){1,6}(?:[.,]\d\d?)?"
_SPACED = r"\d{1,3}(?:\ \d{3}){1,6}"
_PLAIN = r"\d{1,19}(?:[.,]\d{1,9})?"
_UNIT = r"(?i:(?P<scale>[KMGTPКМГТ])(?:i?[BoБ]|i|bytes?)?|bytes?|octets?|[BoБ]|байт)"
_POWERS = {"K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "К": 1, "М": 2, "Г": 3, "Т": 4}

# Plain spaces group digits only in a number that has a cell to itself: elsewhere they part one number from the next.
SIZE = re.compile(
    rf"""(?<![\w.,:/+-])
    (?P<number> (?<=[\t\x1f]){_SPACED}(?=[\t\x1f]|\ [^\W\d]) | {_GROUPED} | {_PLAIN} )
    (?: [\ \t\xa0\u202f]{{0,3}} (?P<unit>{_UNIT}) )?
    (?![\w:/%-]|[.,]\d)""",
    re.VERBOSE,
)


def size_of(match: re.Match[str], default_scale: str | None = None) -> tuple[int, bool]:
    """The bytes that a match of SIZE stands for, and whether that is exact."""
    number, unit, scale = match.group("number", "unit", "scale")
    scale = scale if unit else default_scale
    if not scale and number.isdecimal():
        return int(number), True
    *groups, last = re.split(r"\D", number)
    is_fraction = bool(groups) and (len(last) != 3 or (bool(scale) and len(groups) == 1 and number[-4] == "."))
    whole, fraction = ("".join(groups), last) if is_fraction else ("".join(groups) + last, "0")
    if not scale:
        return int(whole), not int(fraction)
    return round(float(f"{whole}.{fraction}") * 1024 ** _POWERS.get(scale.upper(), 1)), False


def read_size(text: str) -> tuple[int, bool] | None:
    if text.isdecimal() and len(text) < 20:
        return int(text), True
    match = SIZE.fullmatch(text)
    return size_of(match) if match else None
