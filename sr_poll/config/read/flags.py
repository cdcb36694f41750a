"""Telling the options of a command line from its other words."""

import re
from collections import deque
from collections.abc import Sequence

from sr_poll.config import values, vocabulary
from sr_poll.config.lines import COMMAND_LINE, refuse

_OPTION = re.compile(r"--?([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)
_WORD_OPTIONS = {"a": "action", "action": "action", "c": "config", "config": "config"}


def split(program: str, argv: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """The (name, value) pairs for `load`, and the other words. Those of `-a` and `-c` come first, in that order."""
    flags: list[tuple[str, str]] = []
    words: list[str] = []
    named: dict[str, str] = {}
    rest = deque(argv)
    while rest:
        argument = rest.popleft()
        if argument == "--":
            words += rest
            break
        option = _OPTION.fullmatch(argument)
        if not option:
            words.append(argument)
            continue
        name = option[1].replace("-", "_")
        value = _take_value(program, name, rest) if option[2] is None else option[2]
        if name in _WORD_OPTIONS:
            named[_WORD_OPTIONS[name]] = value
        else:
            setting = vocabulary.find(name)
            flags.append((setting.name if setting else name, value))
    if "action" in named:
        words.insert(0, named["action"])
    if "config" in named:
        words.insert(min(1, len(words)), named["config"])
    return flags, words


def _take_value(program: str, name: str, rest: deque[str]) -> str:
    setting = vocabulary.find(name)
    if (setting and setting.is_flag) or vocabulary.is_ignored_switch(name):
        return rest.popleft() if rest and rest[0].lower() in values.BOOLEANS else "on"
    if setting or name in _WORD_OPTIONS or vocabulary.is_sarracenias(name):
        if not rest:
            raise refuse(COMMAND_LINE, f"--{name} needs a value; write it after the option")
    elif not rest or _OPTION.fullmatch(rest[0]) or vocabulary.is_slip(name, program):
        # Any other may be a plugin's, which is known only once the config is read.
        raise refuse(COMMAND_LINE, vocabulary.unknown_option(name, program))
    return rest.popleft()
