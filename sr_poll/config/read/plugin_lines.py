"""The plugins that a config names, and the options that only they know. Nothing is run here."""

import re
from pathlib import Path

from sr_poll.config import search, vocabulary
from sr_poll.config.lines import Line, refuse
from sr_poll.config.model import Origin, PluginLine
from sr_poll.config.programs import PROGRAMS

_BUILT_IN = re.compile(r"(line_date|html_page|accel_\w+|hb_\w+|download_(?:wget|scp|cp)\w*)(\.py)?")


class PluginLines:
    def __init__(self, program: str, notices: list[str]) -> None:
        self.options: dict[str, list[str]] = {}
        self.origins: dict[str, Origin] = {}
        self._program, self._notices = program, notices
        self._named: list[PluginLine] = []
        self._named_last: list[tuple[str, str, Origin]] = []
        self._ranks: dict[str, int] = {}
        self._shared: set[str] = set()

    def add(self, hook: str, name: str, origin: Origin, last: bool = False) -> None:
        if last:
            self._named_last.append((hook, name, origin))
        elif name.lower() in ("none", "off"):
            self._named.append(PluginLine(hook, None, b"", origin))
        elif path := self._find(name, origin):
            self._named.append(self._line(hook, path, origin))

    def add_once(self, hook: str, name: str, origin: Origin) -> None:
        if not any(line.hook == hook and line.path and Path(line.path).stem == Path(name).stem for line in self._named):
            self.add(hook, name, origin)

    def add_option(self, line: Line, value: str, rank: int, shared: bool) -> None:
        """Lines of one rank add up, and replace those of a lower one."""
        highest = self._ranks.get(line.name, -1)
        if rank < highest:
            return
        self.options[line.name] = [*(self.options[line.name] if rank == highest else ()), value]
        self._ranks[line.name], self.origins[line.name] = rank, line.origin
        (self._shared.add if shared else self._shared.discard)(line.name)

    def finish(self, check_options: bool) -> tuple[PluginLine, ...]:
        for hook, name, origin in self._named_last:
            self.add(hook, name, origin)
        if check_options:
            self._check_options()
        if not PROGRAMS[self._program].polls:
            return tuple(self._named)
        return self._line("on_line", search.bundled_plugin("line_mode"), Origin("default")), *self._named

    def _find(self, name: str, origin: Origin) -> Path | None:
        try:
            return search.find_plugin(name, Path(origin.file).parent)
        except ValueError as error:
            if not _BUILT_IN.fullmatch(Path(name).name):
                raise refuse(origin, str(error)) from None
        self._notices.append(f"{origin}: the plugin {name} is not needed, as its work is built in; it is ignored")
        return None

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
        for name, origin in self.origins.items():
            if name in words or name.startswith(stems):
                continue
            # default.conf serves other configs too, and one of them may load the plugin.
            for_others = name in self._shared and not vocabulary.is_slip(name, self._program)
            if not for_others and not _BUILT_IN.fullmatch(name):
                raise refuse(origin, vocabulary.unknown_option(name, self._program))
            self._notices.append(f"{origin}: no plugin here reads {name}; it is ignored")
