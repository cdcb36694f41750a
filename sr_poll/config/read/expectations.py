"""`expect every 15m` and `expect gfs.t06z.f{000..120..3} by 09:30`."""

import itertools
import math
import re
from collections.abc import Sequence

from sr_poll.config import patterns, values
from sr_poll.config.model import Expectation, Origin
from sr_poll.model import HOUR, MINUTE

MOST_NAMES = 100_000
_BRACES = re.compile(r"(?<!\$)\{([^{}]*)\}")
_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})(?:\.\.0*([1-9][0-9]{0,8}))?")


def parse_expectation(words: Sequence[str], origin: Origin) -> Expectation:
    text = " ".join(words)
    if words[0].lower() == "every":
        return Expectation(text, origin, every=values.positive_duration(" ".join(words[1:])))
    if len(words) < 3 or words[-2].lower() != "by":
        raise ValueError("write `expect every 15m` or `expect NAMES by HH:MM`")
    deadline = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])Z?", words[-1])
    if not deadline:
        raise ValueError(f"'{words[-1]}' is not a time of day; write it as 09:30, in UTC")
    choices = [_choices(patterns.check(word)) for word in words[:-2]]
    if sum(math.prod(map(len, pieces)) for pieces in choices) > MOST_NAMES:
        raise ValueError(f"these are more than {MOST_NAMES} names; check the ranges")
    names = dict.fromkeys("".join(name) for pieces in choices for name in itertools.product(*pieces))
    for name in names:
        if {"", ".", ".."} & set(name.removeprefix("/").split("/")):
            raise ValueError(f"no file can be named '{name}'; write a name or the end of a path, as in 06/f000 or 06/*")
    return Expectation(text, origin, names=tuple(names), by=int(deadline[1]) * HOUR + int(deadline[2]) * MINUTE)


def _choices(word: str) -> list[Sequence[str]]:
    """What each piece of the word may be."""
    return [_alternatives(piece) if index % 2 else [piece] for index, piece in enumerate(_BRACES.split(word))]


def _alternatives(text: str) -> Sequence[str]:
    if "," in text:
        return text.split(",")
    found = _RANGE.fullmatch(text)
    numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1)) if found else range(0)
    if not found or not 0 < len(numbers) <= MOST_NAMES:
        raise ValueError(f"{{{text}}} is not a list or a range of up to {MOST_NAMES}; write {{a,b}} or {{000..120..3}}")
    width = max((len(end) for end in found.groups()[:2] if re.match("0.", end)), default=0)
    return [str(number).zfill(width) for number in numbers]
