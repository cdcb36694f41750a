"""The plugins that a config names, and the options that only they know. Nothing is run here."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sr_poll.config import search, vocabulary
from sr_poll.config.dialects import Dialect
from sr_poll.config.lines import Line, blaming, refuse
from sr_poll.config.model import Callback, Origin, PluginLine
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.read import callbacks
from sr_poll.config.settings import CALLBACK_LINES

_BUILT_IN = re.compile(r"(line_date|html_page|accel_\w+|hb_\w+|download_(?:wget|scp|cp)\w*)(\.py)?")


class PluginLines:
    def __init__(self, program: str, dialect: Dialect, notices: list[str]) -> None:
        self.options: dict[str, list[str]] = {}
        self.origins: dict[str, Origin] = {}
        self._program, self._dialect, self._notices = program, dialect, notices
        self._named: list[PluginLine] = []
        self._named_last: list[tuple[str, str, Origin]] = []
        self._ranks: dict[str, int] = {}
        self._shared: set[str] = set()
        self.stock: set[str] = set()  # the stock callbacks whose work is done by code of ours
        self._unused: dict[str, list[str]] = {}  # options of Sarracenia that only a callback may have a use for
        self._set: list[tuple[str, str, str, Origin]] = []  # a callback, its option and the value

    @property
    def has_any(self) -> bool:
        return bool(self._named or self._named_last or self.stock)

    @property
    def has_callbacks(self) -> bool:
        return any(line.callback for line in self._named)

    def may_have(self, hook: str) -> bool:
        """Only running them shows which hooks a whole plugin or a callback has."""
        named = [*(line.hook for line in self._named), *(each for each, _, _ in self._named_last)]
        return any(each in (hook, "plugin", *CALLBACK_LINES) for each in named)

    def add(self, hook: str, name: str, origin: Origin, last: bool = False) -> None:
        if last:
            self._named_last.append((hook, name, origin))
        elif hook in CALLBACK_LINES:
            with blaming(origin, hook):
                self._add_callback(self._callback(name, origin), origin, first=hook.endswith("_prepend"))
        elif name.lower() in ("none", "off"):
            self._named.append(PluginLine(hook, None, b"", origin))
        elif path := self._find(name, origin):
            self._named.append(self._line(hook, path, origin))

    def add_once(self, hook: str, name: str, origin: Origin) -> None:
        """A rule's DESTFNSCRIPT, which in sr3 is a callback, or the class of one that is loaded."""
        classes = [line.callback.class_name.lower() for line in self._named if line.callback]
        if name.removesuffix(".py").rpartition(".")[2].lower() in classes:
            return
        if self._dialect.has_callbacks:
            self.add(CALLBACK_LINES[0], name, origin)
        elif not any(line.hook == hook and Path(line.path or "").stem == Path(name).stem for line in self._named):
            self.add(hook, name, origin)

    def add_option(self, line: Line, value: str, rank: int, shared: bool) -> None:
        """Lines of one rank add up, and replace those of a lower one."""
        if line.name in ("set", "setting"):
            return self._add_setting(value, line.origin)
        highest = self._ranks.get(line.name, -1)
        if rank < highest:
            return None
        self.options[line.name] = [*(self.options[line.name] if rank == highest else ()), value]
        self._ranks[line.name], self.origins[line.name] = rank, line.origin
        (self._shared.add if shared else self._shared.discard)(line.name)
        return None

    def add_unused(self, name: str, value: str) -> None:
        self._unused.setdefault(name, []).append(value)

    def finish(self, check_options: bool) -> tuple[PluginLine, ...]:
        for hook, name, origin in self._named_last:
            self.add(hook, name, origin)
        if check_options:
            self._check_options()
        self._give_options_to_callbacks()
        if not PROGRAMS[self._program].polls:
            return tuple(self._named)
        return self._line("on_line", search.bundled_plugin("line_mode"), Origin("default")), *self._named

    def _find(self, name: str, origin: Origin) -> Path | None:
        try:
            return search.find_plugin(name, Path(origin.file).parent, self._dialect)
        except ValueError as error:
            if self._dialect.has_callbacks and self._add_successor(name, origin):
                return None
            if not _BUILT_IN.fullmatch(Path(name).name):
                raise refuse(origin, str(error)) from None
        self._notices.append(f"{origin}: the plugin {name} is not needed, as its work is built in; it is ignored")
        return None

    def _callback(self, name: str, origin: Origin) -> Callback:
        return callbacks.parse(name, Path(origin.file).parent, self._dialect)

    def _add_callback(self, callback: Callback, origin: Origin, first: bool = False) -> None:
        stock, path = callbacks.stock_name(callback), callbacks.own_file(callback)
        if stock == "gather.am":
            raise ValueError(
                "the AM server starts processes of sr3's own; leave this config to sr3, and subscribe to it"
            )
        # A copy of a stock callback that is built in would need sr3 around it.
        if stock in callbacks.BUILT_IN:
            if stock == "gather.file" and not PROGRAMS[self._program].finds_files:
                raise ValueError("local files are announced by sr_watch; subscribe to one")
            self.stock.add(stock)
            return self._notices.append(f"{origin}: the callback {stock} is not needed: {callbacks.BUILT_IN[stock]}")
        if stock in callbacks.OFFERED:
            offered = callback._replace(module=f"{callbacks.STOCK_PACKAGE}.{stock}")
            line = PluginLine("callback", stock, b"", origin, dialect="sr3", callback=offered)
        elif stock in callbacks.BUNDLED and not path and self._bundled_serves(stock):
            self.stock.add(stock)
            line = self._line("plugin", search.bundled_plugin(callbacks.BUNDLED[stock].plugin), origin)
        elif found := (callback, path) if path else callbacks.elsewhere(callback):
            line = replace(self._line("callback", found[1], origin), dialect="sr3", callback=found[0])
        else:
            raise ValueError(callbacks.missing(callback))
        if not any(
            (each.hook, each.path, each.callback) == (line.hook, line.path, line.callback) for each in self._named
        ):
            self._named.insert(0 if first else len(self._named), replace(line, is_prepended=first))
        return None

    def _bundled_serves(self, stock: str) -> bool:
        """A poll calls after_accept too, but has no on_message."""
        return PROGRAMS[self._program].consumes or not callbacks.BUNDLED[stock].plugin.startswith("msg_")

    def _add_successor(self, plugin: str, origin: Origin) -> bool:
        """sr3 takes the name of one of v2's plugins, such as `msg_rename_whatfn`, for the callback that replaces it."""
        if not (found := re.fullmatch(r"(?:msg_|post_)?([a-z]\w*)(?:\.py)?", plugin)):
            return False
        for name in (f"accept.{found[1].replace('_', '')}", f"filter.{found[1]}"):
            if callbacks.elsewhere(callback := self._callback(name, origin)):
                self._add_callback(callback, origin)
                return True
        return False

    def _add_setting(self, text: str, origin: Origin) -> None:
        name, _, value = text.partition(" ")
        callback, _, option = name.rpartition(".")
        if not (callback and value):
            raise ValueError("write it as `set CALLBACK.OPTION VALUE`")
        self._set.append((callback, option, value, origin))

    def _give_options_to_callbacks(self) -> None:
        """Wherever they stand in the config."""
        own: dict[str, dict[str, list[str]]] = {}
        loaded = {callbacks.stock_name(line.callback) for line in self._named if line.callback}
        for name, option, value, origin in self._set:
            with blaming(origin, "set"):
                stock = callbacks.stock_name(self._callback(name, origin))
            if stock in loaded:
                own.setdefault(stock, {})[option] = [value]
            elif stock in self.stock and option != "logLevel":
                self.options[option], self.origins[option] = [value], origin
            else:
                self._notices.append(f"{origin}: no callback {name} runs here, so this `set` is ignored")
        for bundled in (callbacks.BUNDLED[stock] for stock in self.stock if stock in callbacks.BUNDLED):
            self._translate_options(bundled.options, bundled.defaults)
        for index, line in enumerate(self._named):
            if line.callback:
                options = self._unused | self.options | own.get(callbacks.stock_name(line.callback), {})
                self._named[index] = replace(line, options_above=options)

    def _translate_options(self, names: Mapping[str, str], defaults: Mapping[str, str]) -> None:
        for theirs, ours in names.items():
            if theirs in self.options:
                self.options[ours], self.origins[ours] = self.options.pop(theirs), self.origins.pop(theirs)
        for name, value in defaults.items():
            self.options.setdefault(name, [value])
            self.origins.setdefault(name, Origin("default"))

    def _line(self, hook: str, path: Path, origin: Origin) -> PluginLine:
        try:
            return PluginLine(hook, str(path), path.read_bytes(), origin, dict(self.options))
        except OSError as error:
            raise refuse(origin, f"the plugin {path} cannot be read: {error.strerror}") from error

    def _check_options(self) -> None:
        if not self.options:
            return
        words = {word.decode() for line in self._named for word in re.findall(rb"\w+", line.source)}
        stems = tuple(Path(line.path).stem for line in self._named if line.path)
        words.update(
            name for stock in self.stock & callbacks.BUNDLED.keys() for name in callbacks.BUNDLED[stock].options
        )
        has_callbacks = self.stock or any(line.callback for line in self._named)
        for name, origin in self.origins.items():
            if name in words or name.startswith(stems):
                continue
            if has_callbacks and not vocabulary.is_slip(name, self._program):  # a module that it imports may read it
                self._notices.append(f"{origin}: no callback's own file names {name}; check its spelling")
                continue
            # default.conf serves other configs too, and one of them may load the plugin.
            for_others = name in self._shared and not vocabulary.is_slip(name, self._program)
            if not for_others and not _BUILT_IN.fullmatch(name):
                raise refuse(origin, vocabulary.unknown_option(name, self._program))
            self._notices.append(f"{origin}: no plugin here reads {name}; it is ignored")
