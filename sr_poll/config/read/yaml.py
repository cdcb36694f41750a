"""A YAML config as the lines that a .conf file would hold.

Values are kept as the text that was written, so that `0644`, `no` and `12:30` mean what they do in a .conf file.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from sr_poll.config import vocabulary
from sr_poll.config.lines import Group, Line, given, read_text, refuse
from sr_poll.config.model import Origin
from sr_poll.config.read.steps import WrittenStep
from sr_poll.config.settings import CAPTURED

_MOST_VALUES = 500_000
_DEEPEST = 30
_CAPTURING = ("accept", "reject", "subtopic", "rules")
_OF_THE_PROCESS = ("log", "loglevel", "logrotate", "debug", "declare", "instances")
_PLAIN_TYPES = (
    (r"~|null|Null|NULL|", lambda _: None),
    (r"true|True|TRUE|false|False|FALSE", lambda text: text.lower() == "true"),
    (r"[-+]?(0|[1-9][0-9]{0,99})", int),
    (r"0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}", lambda text: int(text, 0)),
    (r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?", float),
)


class WrittenFeed(NamedTuple):
    name: Line
    lines: list[Line | Group]


class Document(NamedTuple):
    lines: list[Line | Group]
    feeds: list[WrittenFeed]
    steps: list[WrittenStep]


_Pairs = dict[str, tuple[Origin, Node]]


def read_yaml(path: Path) -> Document:
    root = _compose(path)
    pairs = _pairs(root) if root else {}
    feeds = [_feed(node) for node in _take_list(pairs, "feeds")]
    steps = [_step(node) for node in _take_list(pairs, "steps")]
    return Document(_lines(pairs), feeds, steps)


def _compose(path: Path) -> Node | None:
    try:
        loader = yaml.SafeLoader(read_text(path))
        loader.name = str(path)
        root = loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.context, error.problem)))
        advice = "indent with blanks, not tabs, and put single quotes around patterns and values such as 'local:'"
        raise refuse(Origin(str(path), mark.line + 1 if mark else 0), f"bad YAML ({cause}); {advice}") from None
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        advice = "save it as UTF-8 text, without control characters or deep nesting"
        raise refuse(Origin(str(path)), f"this cannot be read as YAML; {advice}") from None
    if root:
        _check_size(root)
    return root


def _check_size(root: Node) -> None:
    """Aliases can make a small file endless."""
    waiting, counted = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        if isinstance(node, ScalarNode):
            continue
        children = [part for pair in node.value for part in pair] if isinstance(node, MappingNode) else node.value
        counted += len(children)
        if counted > _MOST_VALUES or depth > _DEEPEST:
            raise refuse(_origin(node), f"more than {_MOST_VALUES} values or {_DEEPEST} levels; check the aliases")
        waiting += [(child, depth + 1) for child in children]


def _origin(node: Node) -> Origin:
    return Origin(node.start_mark.name, node.start_mark.line + 1)


def _pairs(node: Node, fold_case: bool = True) -> _Pairs:
    if not isinstance(node, MappingNode):
        raise refuse(_origin(node), "`name: value` pairs are needed here, with a blank after each colon")
    merged: _Pairs = {}
    own: _Pairs = {}
    for key, value in node.value:
        name = _text(key)
        if fold_case and name.lower() in ("feeds", "steps", "rules", "name", "params"):
            name = name.lower()
        if name == "<<":
            for other in reversed(_items(value)):
                merged |= _pairs(other, fold_case)
        elif name in own:
            advice = "give it a list, or put rules in order under `rules:`"
            raise refuse(_origin(key), f"'{name}' is already on line {own[name][0].line}; {advice}")
        else:
            own[name] = _origin(key), value
    return {name: pair for name, pair in merged.items() if name not in own} | own


def _items(node: Node) -> list[Node]:
    return list(node.value) if isinstance(node, SequenceNode) else [node]


def _text(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise refuse(_origin(node), "a single value is needed here; put one that starts with [ or { in single quotes")
    if not node.tag.startswith("tag:yaml.org,2002:") or "\0" in node.value:
        raise refuse(_origin(node), "a value may not start with ! or hold a NUL; put it in single quotes")
    return str(node.value)


def _value(node: Node) -> str:
    text = _text(node)
    return "none" if text and node.tag.endswith(":null") else text.rstrip("\n")


def _take_list(pairs: _Pairs, name: str) -> list[Node]:
    if name not in pairs:
        return []
    origin, node = pairs.pop(name)
    if not isinstance(node, SequenceNode) or not node.value:
        raise refuse(origin, f"{name}: a list is needed here; start each item with `- name: ...`")
    return _items(node)


def _lines(pairs: _Pairs) -> list[Line | Group]:
    """A mapping has no order, so an option holds for the rules beside it wherever it stands."""
    several = next((name for name in pairs if _known_name(name) == "directory" and _items(pairs[name][1])[1:]), None)
    if several:
        return _lines_for_each_directory(pairs, several)
    lines: list[Line | Group] = []
    below: list[Line | Group] = []
    for name, (origin, node) in pairs.items():
        known = _known_name(name)
        place = below if known in _CAPTURING or (below and known not in CAPTURED) else lines
        place += _rules(node) if name == "rules" else _option(name, origin, node)
    return lines + below


def _lines_for_each_directory(pairs: _Pairs, key: str) -> list[Line | Group]:
    """The rules beside a list of directories hold for each of them."""
    origin, directories = pairs[key]
    rules = {name: pair for name, pair in pairs.items() if _known_name(name) in ("accept", "reject", "rules")}
    lines = _lines({name: pair for name, pair in pairs.items() if name != key and name not in rules})
    for directory in _items(directories):
        lines += [given(key, _value(directory), origin), *_lines(rules)]
    return lines


def _known_name(name: str) -> str:
    setting = vocabulary.find(name)
    return setting.name if setting else name


def _rules(node: Node) -> Iterator[Line | Group]:
    for item in _items(node):
        pairs = _pairs(item)
        if any(_known_name(name) in _CAPTURING for name in pairs):
            yield Group(_lines(pairs))
        else:
            yield from _lines(pairs)


def _option(name: str, origin: Origin, node: Node) -> Iterator[Line]:
    setting, known = vocabulary.find(name), _known_name(name)
    if known == "header" and isinstance(node, MappingNode):
        for key, (place, value) in _pairs(node, fold_case=False).items():
            yield given(name, f"{key}={_value(value)}", place)
    elif known in ("accept", "reject", "prune") and _is_character_class(node):
        raise refuse(
            origin, f"{name}: a list of one item looks like a character class; put the pattern in single quotes"
        )
    elif setting and not setting.repeats:
        line = _one_line(name, origin, node)
        if not line.given_words:
            raise refuse(origin, f"{name}: the value is missing; put one that starts with # in single quotes")
        yield line
    else:
        for item in _items(node):
            yield given(name, _value(item), _origin(item))


def _is_character_class(node: Node) -> bool:
    if not isinstance(node, SequenceNode) or not node.flow_style or len(node.value) != 1:
        return False
    [item] = node.value
    return isinstance(item, ScalarNode) and not item.style and bool(re.fullmatch(r"\^?(\w-\w)+", item.value))


def _one_line(name: str, origin: Origin, node: Node) -> Line:
    words = tuple(filter(None, map(_value, _items(node))))
    return Line(name, " ".join(words), origin, words)


def _feed(node: Node) -> WrittenFeed:
    pairs = _pairs(node)
    if "name" not in pairs:
        raise refuse(_origin(node), "this feed has no name, which its state is kept under; add `name: ...`")
    for name, (origin, _) in pairs.items():
        if _known_name(name) in _OF_THE_PROCESS:
            raise refuse(origin, f"{name} holds for the whole process; move it out of the feed, to the top")
    return WrittenFeed(_one_line("name", *pairs.pop("name")), _lines(pairs))


def _step(node: Node) -> WrittenStep:
    pairs = _pairs(node)
    params = _pairs(pairs.pop("params")[1], fold_case=False) if "params" in pairs else {}
    lines = []
    for name, (origin, value) in pairs.items():
        if name.lower() == "files" and (value.tag.endswith(":null") or _is_character_class(value)):
            raise refuse(
                origin, "files: write each pattern in single quotes, or [] for a step that is run only by hand"
            )
        if name.lower() != "run":
            lines.append(_one_line(name, origin, value))
        elif isinstance(value, SequenceNode):
            lines.append(Line(name, "", origin, tuple(map(_text, value.value))))
        else:
            lines.append(Line(name, _text(value), origin))
    return WrittenStep(_origin(node), lines, {name: _typed(value) for name, (_, value) in params.items()})


def _typed(node: Node) -> Any:
    """As YAML 1.2 reads it, but a number with a leading zero, such as the hour `06`, stays a text."""
    if isinstance(node, MappingNode):
        return {name: _typed(value) for name, (_, value) in _pairs(node, fold_case=False).items()}
    if isinstance(node, SequenceNode):
        return [_typed(item) for item in node.value]
    text = _text(node)
    if isinstance(node, ScalarNode) and not node.style:
        return next((convert(text) for form, convert in _PLAIN_TYPES if re.fullmatch(form, text)), text)
    return text
