"""A user's regular expression, with Python's results, in a time that no name can blow up.

`re` is the fastest, and gets each text on which it provably ends soon. RE2 gets the others. What RE2 cannot do alike,
such as a lookahead, is left to a search that never tries the same thing twice.
"""

import re
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

from sr_poll.config.regex import backtrack, cost
from sr_poll.config.regex.linear import Linear
from sr_poll.config.regex.tree import Mode, Spans, parse

MOST_STEPS = 8e6  # some milliseconds
LONG_TEXT = 1 << 20


class Match(Protocol):
    """The part of `re.Match` that every engine gives."""

    def span(self) -> tuple[int, int]: ...

    def group(self) -> str: ...

    def groups(self, default: str) -> tuple[str, ...]: ...


Find = Callable[[str], Match | None]


class _Found:
    """Most callers ask only whether it matched, so the spans are worked out on demand."""

    def __init__(self, text: str, spans: Callable[[str], Spans]) -> None:
        self._text, self._spans = text, spans

    def span(self) -> tuple[int, int]:
        return self._spans(self._text)[0]

    def group(self) -> str:
        return self._text[slice(*self.span())]

    def groups(self, default: str) -> tuple[str, ...]:
        return tuple(default if end < 0 else self._text[start:end] for start, end in self._spans(self._text)[1:])


@dataclass(frozen=True)
class Regex:
    """Raises what `re.compile` raises."""

    pattern: str
    flags: int = 0

    def __post_init__(self) -> None:
        re.compile(self.pattern, self.flags)

    def __reduce__(self) -> tuple[object, ...]:
        return Regex, (self.pattern, self.flags)

    @property
    def groups(self) -> int:
        return re.compile(self.pattern, self.flags).groups

    @cached_property
    def match(self) -> Find:
        return _finder(self, "match")

    @cached_property
    def fullmatch(self) -> Find:
        return _finder(self, "fullmatch")

    @cached_property
    def search(self) -> Find:
        return _finder(self, "search")

    def without_first_match(self, text: str) -> str:
        start, end = found.span() if (found := self.search(text)) else (0, 0)
        return text[:start] + text[end:]


@lru_cache(maxsize=4096)
def _finder(regex: Regex, mode: Mode) -> Find:
    plain: Find = getattr(re.compile(regex.pattern, regex.flags), mode)
    tree = parse(regex.pattern, regex.flags, mode)
    if cost.steps(tree, LONG_TEXT) <= 200 * LONG_TEXT:
        return plain
    too_long = bisect(range(LONG_TEXT), MOST_STEPS, key=lambda length: cost.steps(tree, length))
    linear, counted = Linear(tree, regex.groups), cost.counted(tree)

    @lru_cache(maxsize=1024)
    def is_cheap(length: int, *counts: int) -> bool:
        steps = cost.steps(tree, length, dict(zip(counted, counts, strict=True)).__getitem__)
        # With a lookahead, our own search may take the square of the length too, in far slower steps.
        return steps <= max(MOST_STEPS, 4 * length**2)

    def find(text: str) -> Match | None:
        if len(text) < too_long:
            return plain(text)
        if (matches := linear.matches(text)) is not None:
            return _Found(text, linear.spans) if matches else None
        if is_cheap(len(text), *map(text.count, counted)):
            return plain(text)
        spans = backtrack.spans(tree, regex.groups, text)
        return _Found(text, lambda _: spans) if spans else None

    return find
