"""A config while its lines are being read: what was written, where, and in which order."""

import copy
import os
import re
import zlib
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from sr_poll.config import patterns, search, values, vocabulary
from sr_poll.config.credentials import Credentials
from sr_poll.config.dialects import Dialect
from sr_poll.config.lines import Group, Line, blaming, read_conf, refuse
from sr_poll.config.model import Origin
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.read.expectations import parse_expectation
from sr_poll.config.read.plugin_lines import PluginLines
from sr_poll.config.settings import CAPTURED, HOOKS, SUBTOPICS, Setting, Settings, declared
from sr_poll.config.urls import split_url

DEFAULT = Origin("default")

_ADDED_ACROSS_RANKS = ("header", "prune", "expect", "accept", "reject")
_FOR_CALLBACKS = ("batch", "pollUrl", "rename")
_MOST_INCLUDES = 1000
_DEEPEST_INCLUDE = 20
_LONGEST_VALUE = 1 << 16
_VARIABLE = re.compile(r"(?<!\\)\$\{([A-Za-z_]\w*)\}")
_BEFORE_FILE_OPTION = re.compile(r" (?=(?:rename|DESTFN|DESTFNSCRIPT|SATNET)=|(?:NONE|WHATFN|HEADFN)(?::|$))")
_HOOK_NAMES = frozenset(hook.name for hook in HOOKS)


class Rank(IntEnum):
    """A higher one beats a lower one, whichever is read first."""

    DEFAULT = 0
    SHARED = 1  # default.conf and its kin
    FILE = 2
    FEED = 3
    FLAG = 4


class Written(NamedTuple):
    name: str
    value: Any
    text: str
    origin: Origin
    rank: Rank
    position: int
    captured: dict[str, "Written"]  # for a rule or a subtopic: the order-sensitive options at its line


class Draft:
    def __init__(
        self, program: str, name: str, dialect: Dialect, credentials: Credentials, announcing: bool, component: str
    ) -> None:
        self._component = component
        self.program, self.name, self.dialect, self._credentials = program, name, dialect, credentials
        self.traits, self.announcing = PROGRAMS[program], announcing
        self.current: dict[str, Written] = {}
        self.environment: dict[str, str] = {}
        self.notices: list[str] = []
        self.unless_callbacks: list[str] = []  # notices that hold only for a config that has none
        self.passed_over: dict[str, Line] = {}  # the last line of each option that this program does not take
        self.plugins = PluginLines(program, dialect, self.notices)
        self._history: list[Written] = []
        self._variable_ranks: dict[str, Rank] = {}
        self._including: list[Path] = []
        self._includes = 0
        self._rank = Rank.DEFAULT
        self._settings = {each.name: each for each in declared(program, dialect.name)}
        self._write("dialect", dialect.name, dialect.name, DEFAULT)
        for each in self._settings.values():
            if each.default and (usual := vocabulary.find(each.name)) and each.default != usual.default:
                self._write(each.name, each.parse(each.default), each.default, DEFAULT)

    def read(self, lines: Iterable[Line | Group], rank: Rank) -> None:
        self._rank = rank
        for line in lines:
            if isinstance(line, Group):
                self._read_group(line)
            else:
                with blaming(line.origin, line.name):
                    self._read_line(line)

    def value(self, name: str, otherwise: Any = None) -> Any:
        return self.current[name].value if name in self.current else otherwise

    def lines(self, *names: str) -> list[Written]:
        return [each for each in self._history if each.name in names]

    def without(self, lines: Iterable[Written]) -> "Draft":
        """A twin in which those were never written."""
        twin, left_out = copy.copy(self), {line.position: line.name for line in lines}
        twin._history = [each for each in self._history if each.position not in left_out]
        twin.current = {name: each for name, each in self.current.items() if name not in left_out.values()}
        for each in sorted(twin.lines(*left_out.values()), key=lambda line: line.rank):
            twin.current[each.name] = each
        return twin

    def every(self, *names: str) -> list[Written]:
        """The lines of a repeated option that count, in order."""
        found = self.lines(*names)
        if names[0] in _ADDED_ACROSS_RANKS:
            return found
        highest = max((each.rank for each in found), default=None)
        return [each for each in found if each.rank == highest]

    def first_of(self, *names: str) -> Written | None:
        """Of several ways to say one thing: the highest in rank, and then the first that is named."""
        found = (self.current[name] for name in names if self.value(name))
        return max(found, key=lambda each: each.rank, default=None)

    def forget_below(self, position: int, names: Iterable[str]) -> list[Written]:
        """Returns the lines that no longer count."""
        late = [each for name in names if (each := self.current.get(name)) and each.position > position]
        for each in late:
            del self.current[each.name]
            if earlier := [line for line in reversed(self.lines(each.name)) if line.position < position]:
                self.current[each.name] = max(earlier, key=lambda line: line.rank)
        return late

    def brokers(self, posting: bool) -> Written | None:
        if self.traits.finds_files:
            return self.first_of("post_broker", "broker")
        return (posting and (self.first_of("post_broker") or self.first_of("feeder"))) or self.first_of("broker")

    def broker_user(self, posting: bool) -> str:
        brokers = self.brokers(posting)
        if not brokers:
            return "local"
        return split_url(brokers.value[0]).user or self._credentials.server(brokers.value[0]).user or "local"

    def notice(self, origin: Origin, text: str) -> None:
        self.notices.append(f"{origin}: {text}")

    def substitute(self, text: str) -> str:
        """A name that is no variable stays as written."""

        def value(found: re.Match[str]) -> str:
            known = self._variable(found[1])
            return found[0] if known is None else known

        filled = _VARIABLE.sub(value, text)
        if len(filled) > _LONGEST_VALUE:
            raise ValueError(f"the value is longer than {_LONGEST_VALUE} characters; shorten it")
        return filled

    def _variable(self, name: str) -> str | None:
        if patterns.is_pattern_name(name) or name in values.MARKER_FIELDS:
            return None
        if name in ("BROKER_USER", "POST_BROKER_USER"):
            posting = name != "BROKER_USER"
            return self.broker_user(posting) if self.brokers(posting) else None
        if name in self.dialect.variables:
            return self.substitute(self.dialect.variables[name])
        if name == "QUEUESHARE" and (suffix := self.value("queue_suffix")):
            return self.substitute(suffix.replace("${QUEUESHARE}", ""))
        if self.dialect.capitals_name_options and name.lower() in self.current:
            return self.current[name.lower()].text
        if name in ("HOSTNAME", "HOSTDIR", "RANDID", "RAND8", "QUEUESHARE"):
            import socket

            host = socket.getfqdn()
            # Names made from these must be the same at the next start, or a queue and its messages are left behind.
            number = zlib.crc32(os.fsencode(f"{host} {self.program} {self.name}"))
            made = {"RANDID": f"{number % 65536:04x}", "RAND8": f"{number % 10**8:08}", "HOSTDIR": host.split(".")[0]}
            return made.get(name, host)
        built_in = {"COMPONENT": self._component, "CONFIG": self.name}
        if name in built_in:
            return built_in[name]
        if name in self.current:
            return self.current[name].text
        if name in self.plugins.options:
            return self.plugins.options[name][-1]
        return self.environment.get(name, os.environ.get(name))

    def _read_group(self, group: Group) -> None:
        outside = {name: self.current[name] for name in CAPTURED if name in self.current}
        self.read(group.lines, self._rank)
        self.current = {name: each for name, each in self.current.items() if name not in CAPTURED} | outside

    def _read_line(self, line: Line) -> None:
        known = vocabulary.find(line.name)
        if line.name == "path" and self.dialect.has_callbacks and self.traits.consumes:  # what `scheduled` gathers
            self.passed_over["path"] = line
            self.plugins.add_unused("path", self.substitute(line.plugin_value))
        elif known and (setting := self._settings.get(known.name)):
            if setting.shared or self._rank != Rank.SHARED:
                words = line.words(may_start_with_hash=setting.name in (*SUBTOPICS, "accept", "reject", "flatten"))
                words = words if setting.parse is values.queue_template else list(map(self.substitute, words))
                self._read_option(setting, words, line.origin)
        elif (known and known.programs) or vocabulary.is_sarracenias(line.name):
            self._pass_over(line)
        else:
            tolerated = self._rank == Rank.SHARED or (self.dialect.is_lenient and self._rank != Rank.FLAG)
            self.plugins.add_option(line, self.substitute(line.plugin_value), self._rank, tolerated)

    def _pass_over(self, line: Line) -> None:
        if reason := vocabulary.refusal(line.name, line.plugin_value, self.program):
            raise ValueError(reason)
        self.passed_over[line.name.lower()] = line
        self.plugins.add_unused(line.name, self.substitute(line.plugin_value))
        if self._rank != Rank.SHARED:
            text = f"{line.origin}: {vocabulary.why_ignored(line.name, self.program)}"
            (self.unless_callbacks if line.name in _FOR_CALLBACKS else self.notices).append(text)

    def _read_option(self, setting: Setting, words: list[str], origin: Origin) -> None:
        if not words and (setting.is_flag or setting.parse in (values.duration_or_switch, values.count_or_switch)):
            words = ["on"]
        if not words or not words[0].strip():
            raise ValueError("the value is missing; write one, or remove the line")
        if setting.name == "accept" and not words[1:]:
            words = _BEFORE_FILE_OPTION.split(words[0], 1)  # YAML and flags give both as one word
        if self.dialect.is_lenient and words[1:] and setting.parse not in values.OF_SEVERAL_WORDS:
            words = self._without_spare_words(setting, words, origin)
        if setting.name == "declare":
            self._declare(" ".join(words))
        elif setting.name == "expect":
            self._write("expect", parse_expectation(words if words[1:] else words[0].split(), origin), "", origin)
        elif setting.name == "accept" and len(words) == 2:
            value = self._settings["filename"].parse(words[1])
            option = Written("filename", value, words[1], origin, self._rank, -1, {})
            self._write("accept", values.regex(words[0]), words[0], origin, filename=option)
        elif words[1:] and setting.parse not in values.OF_SEVERAL_WORDS:
            raise ValueError("too many words; put a value that holds a blank in quotes, and start a comment with #")
        else:
            self._read_value(setting, " ".join(words), origin)

    def _without_spare_words(self, setting: Setting, words: list[str], origin: Origin) -> list[str]:
        if setting.parse in values.OF_TEXT and not (setting.name == "include" or setting.name in _HOOK_NAMES):
            return [" ".join(words)]
        used = 2 if setting.name == "accept" and values.is_file_option(words[1]) else 1
        if spare := " ".join(words[used:]):
            self.notice(origin, f"'{spare}' is no part of the value of {setting.name}, and is ignored")
        return words[:used]

    def _read_value(self, setting: Setting, text: str, origin: Origin) -> None:
        text = setting.reword(text) if setting.reword else text
        if setting.name == "include":
            self._include(search.find_include(text, self.program, Path(origin.file).parent, self.dialect), origin)
        elif setting.name in ("on_message", "on_post") and text.removesuffix(".py") in self.dialect.dropped_plugins:
            self.notice(origin, f"{self.dialect.name} does not run the plugin {text}, so it is ignored")
        elif setting.name in _HOOK_NAMES:
            self.plugins.add(setting.name, text, origin, last=self._rank == Rank.FLAG)
        elif setting.optional and text.lower() == "none":
            self._write(setting.name, None, text, origin)
        elif setting.parse is values.events:
            self._write(setting.name, values.events(text, self.value("events", Settings.events)), text, origin)
        else:
            if setting.parse not in values.WITH_PATTERNS:
                patterns.refuse_any(text)
            value = setting.parse(text)
            if value is not None or not setting.sets:
                self._write(setting.sets or setting.name, value, text, origin)

    def _write(self, name: str, value: Any, text: str, origin: Origin, **own: Written) -> None:
        captured = {}
        if name in ("accept", "reject", "directory", *SUBTOPICS):
            captured = {each: self.current[each] for each in CAPTURED if each in self.current} | own
        written = Written(name, value, text, origin, self._rank, len(self._history), captured)
        self._history.append(written)
        if name not in self.current or self.current[name].rank <= self._rank:
            self.current[name] = written

    def _declare(self, text: str) -> None:
        kind, _, rest = text.partition(" ")
        if kind.lower() in ("env", "envvar", "var", "value"):
            found = re.fullmatch(r"([A-Za-z_]\w*) ?= ?(.*)", rest, re.ASCII)
            if not found:
                raise ValueError("write it as `declare env NAME=VALUE`")
            if self._rank >= self._variable_ranks.setdefault(found[1], self._rank):
                self.environment[found[1]], self._variable_ranks[found[1]] = found[2], self._rank
        elif kind.lower() not in ("source", "subscriber", "subscribe", "exchange", "feeder", "admin", "option", "o"):
            raise ValueError(f"'{kind}' cannot be declared; write `declare env NAME=VALUE`")

    def _include(self, path: Path, origin: Origin) -> None:
        self._includes += 1
        if path in self._including or len(self._including) > _DEEPEST_INCLUDE or self._includes > _MOST_INCLUDES:
            raise refuse(origin, f"include: {path} includes itself, or includes nest too deeply; remove this line")
        self._including.append(path)
        if path.suffix.lower() in search.YAML_SUFFIXES:
            from sr_poll.config.read.yaml import read_yaml

            document = read_yaml(path)
            if document.feeds or document.steps:
                raise ValueError("an included file cannot hold feeds or steps; move them into the config")
            self.read(document.lines, self._rank)
        else:
            self.read(read_conf(path), self._rank)
        self._including.pop()
