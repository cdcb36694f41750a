"""Matching by RE2, in linear time. Its syntax is not Python's, so each character is spelled out as a set of bytes."""

from functools import cached_property
from typing import Any

from sr_poll.config.regex.tree import UNBOUNDED, Anchor, Char, Choice, Group, Node, Nodes, Repeat, Spans


class _Unlike(Exception):
    """RE2 lacks this, or means something else by it."""


class Linear:
    def __init__(self, tree: Nodes, groups: int) -> None:
        self._tree, self._groups = tree, groups

    def matches(self, text: str) -> bool | None:
        """None if RE2 cannot tell what Python would."""
        if not self._compiled or text[-1:] == "\n":
            return None
        try:
            return bool(self._compiled[0](text.encode("latin-1")))
        except UnicodeEncodeError:
            return None

    def spans(self, text: str) -> Spans:
        """Of a text that matches."""
        assert self._compiled
        found = self._compiled[1](text.encode("latin-1"))
        return [found.span(number + 1) for number in range(self._groups + 1)]

    @cached_property
    def _compiled(self) -> tuple[Any, Any] | None:
        import re2

        options = re2.Options()
        options.encoding, options.log_errors = re2.Options.Encoding.LATIN1, False
        try:
            pattern = _spelled(self._tree).encode()
            alone = re2.Set.MatchSet(options)  # answers several times faster, as it finds no groups
            alone.Add(pattern)
            alone.Compile()
            return alone.Match, re2.compile(pattern, options).match
        except (_Unlike, re2.error):
            return None


def _spelled(nodes: Nodes) -> str:
    return "".join(map(_spelled_node, nodes))


def _spelled_node(node: Node) -> str:
    match node:
        case Char(fits):
            members = "".join(f"\\x{code:02x}" for code in range(256) if fits(chr(code), 0))
            return f"[{members}]" if members else r"[^\x00-\xff]"
        case Anchor(edge=edge) if edge:
            return r"\A" if edge == "start" else r"\z"
        case Group():
            return f"({_spelled(node.body)})"
        case Choice():
            return f"(?:{'|'.join(map(_spelled, node.branches))})"
        case Repeat(least, most, is_greedy, body, may_be_empty) if not may_be_empty or most == 1:
            return f"(?:{_spelled(body)}){{{least},{'' if most == UNBOUNDED else most}}}{'' if is_greedy else '?'}"
    raise _Unlike
