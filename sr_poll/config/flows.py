"""sr3's `flow/` configs. A flow is whatever its callbacks make it, so its lines choose the program that runs it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sr_poll.config import vocabulary
from sr_poll.config.dialects import SR3
from sr_poll.config.lines import Line, read_conf, refuse
from sr_poll.config.model import FLOW, Origin
from sr_poll.config.programs import PROGRAMS, SUBSCRIBERS, WATCHERS
from sr_poll.config.settings import CALLBACK_LINES
from sr_poll.errors import ConfigError

_DEEPEST_INCLUDE = 5


def is_flow(path: Path) -> bool:
    return path.parent.name == FLOW and SR3.holds(path)


def all_flows() -> list[Path]:
    return sorted((SR3.root / FLOW).glob("[!.]*.conf"))


def program_of(path: Path) -> str:
    return _Flow(path).program


def adapted(path: Path, lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The defaults in which a flow differs from its program, and its lines as that program takes them."""
    flow = _Flow(path)
    lines = [line for line in lines if not _program_named(line)]
    if flow.main or "gather.file" in flow.callbacks:
        return [], lines
    if not flow.callbacks:
        raise refuse(Origin(str(path)), "a flow does only what its callbacks do; add one, such as `callback scheduled`")
    for line in lines:
        if _name_of(line) == "sleep" and _value_of(line).startswith("-") and "gather.message" not in flow.callbacks:
            raise refuse(
                line.origin, "sleep: a flow does not end by itself; remove the line, and use the `once` action"
            )
    unsubscribed = () if "gather.message" in flow.callbacks else ("broker local:", "bind_queue off")
    if "post.message" not in flow.callbacks:
        lines = [*(line for line in lines if _name_of(line) != "post_broker"), *_defaults("post_broker None")]
    return _defaults("download off", "mirror on", *unsubscribed), lines


class _Flow:
    def __init__(self, path: Path) -> None:
        self.main, self.callbacks = "", set[str]()
        with suppress(ConfigError, ValueError):  # loading it will say what is wrong
            for line in _lines(path, _DEEPEST_INCLUDE):
                self._note(line)

    @property
    def program(self) -> str:
        return self.main or (WATCHERS if "gather.file" in self.callbacks else SUBSCRIBERS)[0]

    def _note(self, line: Line) -> None:
        if main := _program_named(line):
            self.main = main
        elif _name_of(line) in CALLBACK_LINES:
            self.callbacks.add(".".join(_value_of(line).lower().removeprefix("sarracenia.flowcb.").split(".")[:2]))


def _lines(path: Path, depth: int) -> Iterator[Line]:
    for line in read_conf(path):
        yield line
        if _name_of(line) == "include" and depth:
            for included in _own_include(line)[:1]:
                yield from _lines(included, depth - 1)


def _own_include(line: Line) -> list[Path]:
    homes = Path(line.origin.file).parent, SR3.root
    return [file for home in homes if (file := home / _value_of(line)).is_file()]


def _program_named(line: Line) -> str:
    """By `flowMain`, or by one of the includes that sr3 comes with, as in `include shovel.inc`."""
    names_one = vocabulary.is_flow_main(line.name) or (_name_of(line) == "include" and not _own_include(line))
    return program if names_one and (program := _value_of(line).lower().removesuffix(".inc")) in PROGRAMS else ""


def _value_of(line: Line) -> str:
    """Without quotes and comments, as the program will read it."""
    with suppress(ValueError, IndexError):  # loading it will say what is wrong
        return line.words()[0]
    return ""


def _name_of(line: Line) -> str:
    setting = vocabulary.find(line.name)
    return setting.name if setting else ""


def _defaults(*texts: str) -> list[Line]:
    return [Line(name, value, Origin("default")) for name, value in map(str.split, texts)]
