"""Imports for callbacks: `sarracenia` is ours, and the user's own modules get the same answer as the callback."""

import builtins
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from sr_poll.config.model import Callback
from sr_poll.config.read.callbacks import module_file, sr3_copies
from sr_poll.hooks.modules import new_module

PREFIX = "sr_poll.callback."  # of `__name__`, so that their loggers have our level and their names shadow nothing


class Importer:
    def __init__(self, offered: dict[str, ModuleType]) -> None:
        self._modules = offered
        self._homes: dict[str, list[str]] = {}  # of each top-level package that is loaded here
        self._plugin_homes: list[str] = []

    def load(self, callback: Callback, path: str, source: bytes) -> ModuleType:
        """`source` is the file as it was when the config was read."""
        self._plugin_homes += [home for home in callback.homes if home not in self._plugin_homes]
        self._homes["sarracenia"] = sr3_copies(self._plugin_homes)
        self._homes.setdefault(callback.module.partition(".")[0], [*self._plugin_homes, *filter(None, sys.path)])
        return self._modules.get(callback.module) or self._execute(callback.module, Path(path), source)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        if level:
            name = resolve_name("." * level + name, globals["__package__"].removeprefix(PREFIX))
        top = name.partition(".")[0]
        if not level and not self._is_loaded_here(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = self._module(name)
        for inner in fromlist or ():
            if inner != "*" and not hasattr(module, inner):
                self._find(f"{name}.{inner}")
        return module if fromlist else self._modules[top]

    def _is_loaded_here(self, top: str) -> bool:
        """A callback named `email` or `json` does not hide Python's."""
        if top in sys.stdlib_module_names:
            return False
        if top not in self._homes and top not in sys.modules and not find_spec(top):
            self._homes[top] = self._plugin_homes
        return top in self._homes

    def _module(self, name: str) -> ModuleType:
        if not (module := self._find(name)):
            raise ModuleNotFoundError(f"No module named '{name}'", name=name)
        return module

    def _find(self, name: str) -> ModuleType | None:
        if name in self._modules:
            return self._modules[name]
        homes = self._homes[name.partition(".")[0]]
        if path := module_file(name, homes):
            return self._execute(name, path, path.read_bytes())
        if any(os.path.isdir(Path(home, *name.split("."))) for home in homes):
            return self._execute(name, Path(*name.split("."), "__init__.py"), b"")
        # A stock callback that the user has copied among the plugins, as `filter/mine.py`.
        if name != (short := name.removeprefix("sarracenia.flowcb.")):
            self._homes.setdefault(short.partition(".")[0], self._plugin_homes)
            if module := self._find(short):
                return self._bind(name, module)
        return None

    def _execute(self, name: str, path: Path, source: bytes) -> ModuleType:
        parent = name.rpartition(".")[0]
        if parent:
            self._module(parent)
        if name in self._modules:  # its package has imported it
            return self._modules[name]
        module = self._modules[name] = new_module(PREFIX + name, str(path), self._import)
        module.__package__ = PREFIX + (name if path.name == "__init__.py" else parent)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[name]
            raise
        return self._bind(name, module)

    def _bind(self, name: str, module: ModuleType) -> ModuleType:
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(self._module(parent), child, module)
        self._modules[name] = module
        return module


def class_in(module: ModuleType, name: str) -> type:
    """Case makes no difference, since many of sr3's own classes are not named as its rule expects."""
    classes: Mapping[str, type] = {key.lower(): each for key, each in vars(module).items() if isinstance(each, type)}
    found = vars(module).get(name) or classes.get(name.lower())
    if not found:
        raise LookupError(f"it has no class {name}; name the class, as in `callback module.Class`")
    return found
