"""The most steps that `re` can take over a text."""

import math
from collections import Counter
from collections.abc import Callable

from sr_poll.config.regex.tree import Atomic, Char, Choice, Condition, Group, Look, Node, Nodes, Reference, Repeat

Cost = tuple[float, float]  # its own steps, and how many times it may have what follows it tried
_HUGE = 1e30


def steps(tree: Nodes, length: int, count: Callable[[str], int] | None = None) -> float:
    """Over any text of that length, or over one that has each character `count` times."""
    return _Estimate(length, count).sequence(tree, None, True)[0]


def counted(tree: Nodes) -> list[str]:
    """The characters that `steps` asks about."""
    asked: Counter[str] = Counter()
    steps(tree, 1, lambda char: asked.setdefault(char, 0))
    return list(asked)


class _Estimate:
    def __init__(self, length: int, count: Callable[[str], int] | None) -> None:
        self._length, self._count = length, count

    def sequence(self, nodes: Nodes, follower: str | None, is_last: bool) -> Cost:
        """`follower` is the character that must come next. After one that `is_last`, nothing can fail."""
        own, ways = 1.0, 1.0
        for node in reversed(nodes):
            first, times = self._node(node, follower, is_last)
            times = 1 if is_last else times
            own, ways = min(first + times * own, _HUGE), min(times * ways, _HUGE)
            follower, is_last = _first(node), is_last and isinstance(node, Repeat) and not node.least
        return own, ways

    def _node(self, node: Node, follower: str | None, is_last: bool) -> Cost:
        match node:
            case Group():
                return self.sequence(node.body, follower, is_last)
            case Choice() | Condition():
                costs = [self.sequence(branch, follower, is_last) for branch in node.branches]
                return sum(own + 1 for own, _ in costs), sum(ways for _, ways in costs)
            case Atomic() | Look():
                return self.sequence(node.body, None, True)[0] + 1, 1
            case Repeat():
                return self._repeat(node, follower)
            case Reference():
                return self._length + 1, 1
        return 0, 1  # a run of plain characters counts as one step

    def _repeat(self, node: Repeat, follower: str | None) -> Cost:
        rounds = min(node.most, self._length + node.least + 1)
        stops = rounds - node.least + 1
        match node.body:
            case [Char(fits)]:
                if follower and not fits(follower, 0):
                    stops = 1
                elif follower and self._count:
                    stops = min(stops, self._count(follower) + 1)
                return rounds + 1, stops
        own, ways = self.sequence(node.body, None, False)
        paths = _HUGE if rounds * math.log(ways) > math.log(_HUGE) else ways**rounds
        return rounds * (own + 1) * paths, stops * paths


def _first(node: Node) -> str | None:
    if isinstance(node, Group) and node.body:
        return _first(node.body[0])
    return node.literal if isinstance(node, Char) else None
