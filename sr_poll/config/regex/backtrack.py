"""Matching as `re` does, in the same order, but never going on from the same state twice."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sr_poll.config.regex import tree
from sr_poll.config.regex.tree import Nodes, Spans

Marks = tuple[int, ...]  # the start and the end of each group


class _Next(NamedTuple):
    """What is left to match: the nodes from `at` on, the end of `inside`, and then `outer`."""

    nodes: Nodes
    at: int
    inside: tree.Group | tree.Repeat | None
    rounds: int
    outer: "_Next | None"
    key: int  # equal where all of those are


class _State(NamedTuple):
    next: _Next | None
    position: int
    marks: Marks
    empty_rounds: int = 0  # of the innermost repeats, how many have taken nothing in their present round


def spans(nodes: Nodes, groups: int, text: str) -> Spans | None:
    found = _Search(nodes, text).run(nodes, 0, (-1, -1) * (groups + 1))
    return found and list(zip(found.marks[::2], found.marks[1::2], strict=True))


class _Search:
    def __init__(self, nodes: Nodes, text: str) -> None:
        self._text = text
        self._referred = [2 * number + side for number in set(_referred(nodes)) for side in (0, 1)]
        self._keys: dict[tuple[int, ...], int] = {}
        self._dead_ends: set[object] = set()

    def run(self, nodes: Nodes, position: int, marks: Marks) -> _State | None:
        stack, seen = [_State(self._next(nodes, 0, None, 0, None), position, marks)], set()
        while stack:
            state = stack.pop()
            if state.next is None:
                return state
            key = (state.next.key, state.position, state.empty_rounds, *(state.marks[each] for each in self._referred))
            if key not in seen and key not in self._dead_ends:
                seen.add(key)
                stack += reversed(self._after(state.next, *state[1:]))
        self._dead_ends.update(seen)
        return None

    def _next(
        self, nodes: Nodes, at: int, inside: tree.Group | tree.Repeat | None, rounds: int, outer: _Next | None
    ) -> _Next:
        key = self._keys.setdefault((id(nodes), at, rounds, outer.key if outer else -1), len(self._keys))
        return _Next(nodes, at, inside, rounds, outer, key)

    def _after(self, next: _Next, position: int, marks: Marks, empty: int) -> list[_State]:
        """The states that one step leads to, the preferred first."""
        nodes, at, inside, rounds, outer, _ = next
        if at == len(nodes):
            if isinstance(inside, tree.Repeat):
                if empty and rounds > inside.least:  # or it would go round for ever
                    return [_State(outer, position, marks, empty - 1)]
                return self._round(inside, rounds, _State(outer, position, marks, max(0, empty - 1)))
            return [
                _State(outer, position, _marked(marks, 2 * inside.number + 1, position) if inside else marks, empty)
            ]
        rest = self._next(nodes, at + 1, inside, rounds, outer)

        def on_to(end: int, marks: Marks = marks) -> list[_State]:
            return [_State(rest, end, marks, empty if end == position else 0)]

        def into(body: Nodes, group: tree.Group | None = None, marks: Marks = marks) -> _State:
            return _State(self._next(body, 0, group, 0, rest), position, marks, empty)

        match node := nodes[at]:
            case tree.Char() | tree.Anchor():
                return on_to(position + isinstance(node, tree.Char)) if node.fits(self._text, position) else []
            case tree.Group():
                return [into(node.body, node, _marked(marks, 2 * node.number, position))]
            case tree.Choice():
                return list(map(into, node.branches))
            case tree.Condition():
                return [into(node.branches[marks[2 * node.number + 1] < 0])]
            case tree.Repeat():
                return self._round(node, 0, *on_to(position))
            case tree.Atomic():
                found = self.run(node.body, position, marks)
                return on_to(found.position, found.marks) if found else []
            case tree.Look():
                found = self.run(node.body, position - node.behind, marks) if position >= node.behind else None
                return on_to(position, found.marks if found else marks) if bool(found) != node.is_negative else []
            case tree.Reference():
                start, end = marks[2 * node.number : 2 * node.number + 2]
                both = self._text[start:end] + self._text[position : position + end - start]
                twice = rf"(.{{{max(0, end - start)}}})\1"
                is_same = 0 <= start <= end and re.match(twice, both, node.flags | re.DOTALL)
                return on_to(position + end - start) if is_same else []

    def _round(self, repeat: tree.Repeat, done: int, leave: _State) -> list[_State]:
        if done >= repeat.most:
            return [leave]
        rounds = min(done, repeat.least) + 1 if repeat.most == tree.UNBOUNDED else done + 1
        body = self._next(repeat.body, 0, repeat, rounds, leave.next)
        again = _State(body, leave.position, leave.marks, leave.empty_rounds + 1)
        return [again] if done < repeat.least else [again, leave] if repeat.is_greedy else [leave, again]


def _marked(marks: Marks, index: int, position: int) -> Marks:
    return (*marks[:index], position, *marks[index + 1 :])


def _referred(nodes: Nodes) -> Iterator[int]:
    """The groups on whose text the rest of a match depends."""
    for node in nodes:
        if isinstance(node, tree.Reference | tree.Condition):
            yield node.number
        for inner in getattr(node, "branches", None) or [getattr(node, "body", [])]:
            yield from _referred(inner)
