"""A pattern as Python reads it, in a few kinds of node. What one character or place fits is left to `re` itself."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, Literal

Mode = Literal["match", "fullmatch", "search"]
Spans = list[tuple[int, int]]  # of the match and of each group; (-1, -1) for one that took no part
Test = Callable[[str, int], object]
UNBOUNDED: int = _parser.MAXREPEAT


@dataclass(slots=True, eq=False, repr=False)
class Char:
    fits: Test
    literal: str | None  # the only one that fits


@dataclass(slots=True, eq=False, repr=False)
class Anchor:
    fits: Test
    edge: Literal["start", "end"] | None  # if that is all it means, in a text that does not end in a newline


@dataclass(slots=True, eq=False, repr=False)
class Group:
    number: int
    body: "Nodes"


@dataclass(slots=True, eq=False, repr=False)
class Choice:
    branches: list["Nodes"]


@dataclass(slots=True, eq=False, repr=False)
class Repeat:
    least: int
    most: int
    is_greedy: bool
    body: "Nodes"
    may_be_empty: bool  # its body


@dataclass(slots=True, eq=False, repr=False)
class Atomic:
    body: "Nodes"


@dataclass(slots=True, eq=False, repr=False)
class Look:
    behind: int  # characters
    is_negative: bool
    body: "Nodes"


@dataclass(slots=True, eq=False, repr=False)
class Reference:
    number: int
    flags: int


@dataclass(slots=True, eq=False, repr=False)
class Condition:
    number: int
    branches: list["Nodes"]  # for when that group has matched, and for when it has not


Node = Char | Anchor | Group | Choice | Repeat | Atomic | Look | Reference | Condition
Nodes = list[Node]


def parse(pattern: str, flags: int, mode: Mode) -> Nodes:
    """To be matched from the start of a text, whatever the mode. Group 0 is the match."""
    before = _read(r"(?s).*?", 0) if mode == "search" else []
    after = _read(r"\Z", 0) if mode == "fullmatch" else []
    return [*before, Group(0, _read(pattern, flags)), *after]


def _read(pattern: str, flags: int) -> Nodes:
    parsed = _parser.parse(pattern, flags)
    return _nodes(parsed, parsed.state.flags)


def _nodes(items: Any, flags: int) -> Nodes:
    return [node for kind, value in items or () for node in _node(kind, value, flags)]


def _node(kind: Any, value: Any, flags: int) -> Nodes:
    match kind.name:
        case "SUBPATTERN":
            number, added, removed, items = value
            body = _nodes(items, _compiler._combine_flags(flags, added, removed))
            return [Group(number, body)] if number else body
        case "BRANCH":
            return [Choice([_nodes(items, flags) for items in value[1]])]
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, items = value
            body, may_be_empty = _nodes(items, flags), not items.getwidth()[0]
            if kind.name == "POSSESSIVE_REPEAT":
                return [Atomic([Repeat(least, most, True, [Atomic(body)], may_be_empty)])]
            return [Repeat(least, most, kind.name == "MAX_REPEAT", body, may_be_empty)]
        case "ATOMIC_GROUP":
            return [Atomic(_nodes(value, flags))]
        case "ASSERT" | "ASSERT_NOT":
            direction, items = value
            return [Look(items.getwidth()[0] if direction < 0 else 0, kind.name == "ASSERT_NOT", _nodes(items, flags))]
        case "GROUPREF":
            return [Reference(value, flags)]
        case "GROUPREF_EXISTS":
            return [Condition(value[0], [_nodes(items, flags) for items in value[1:]])]
        case "AT":
            is_of_text = value.name.endswith("_STRING") or not ("BOUNDARY" in value.name or flags & re.MULTILINE)
            edge: Literal["start", "end"] = "end" if "END" in value.name else "start"
            return [Anchor(_test(kind, value, flags), edge if is_of_text else None)]
    is_literal = kind.name == "LITERAL" and not (flags & re.IGNORECASE and chr(value).swapcase() != chr(value))
    return [Char(_test(kind, value, flags), chr(value) if is_literal else None)]


_tests: dict[str, Test] = {}


def _test(kind: Any, value: Any, flags: int) -> Test:
    if (key := repr((kind, value, flags))) not in _tests:
        _tests[key] = _compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)]), flags).match
    return _tests[key]
