"""Executes the plugins that a config names, and collects their hooks."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sr_poll.config.model import PluginLine
from sr_poll.config.urls import without_passwords
from sr_poll.errors import ConfigError
from sr_poll.hooks.sarra2.namespace import new_module
from sr_poll.hooks.sarra2.parent import Parent

_LIFECYCLE = ("on_start", "on_stop", "on_heartbeat")
HOOKS = (
    *_LIFECYCLE, "on_line", "on_html_page", "do_poll", "on_post", "on_message", "do_download", "do_get", "on_part",
    "on_file", "on_report", "on_alert", "on_batch", "destfn_script",
)  # fmt: skip

Function = TypeVar("Function", bound=Callable[..., Any])


def by_mode(function: Function) -> Function:
    """Marks an on_line hook whose answer depends only on `parent.entry.mode`. It is asked once for each mode."""
    function.by_mode = True  # type: ignore[attr-defined]
    return function


class Hook(NamedTuple):
    name: str
    path: str
    call: Callable[[Any], object]
    schemes: tuple[str, ...]  # from `registered_as`
    is_modern: bool  # registered without `self`

    @property
    def plugin(self) -> str:
        return Path(self.path).stem

    @property
    def is_by_mode(self) -> bool:
        return hasattr(self.call, "by_mode")


class Loader:
    def __init__(self, parent: Parent, lines: tuple[PluginLine, ...]) -> None:
        self.hooks: dict[str, list[Hook]] = {name: [] for name in HOOKS}
        self._parent = parent
        self._named = {(line.hook, line.path) for line in lines}
        self._offered: dict[str, dict[str, Hook]] = {}  # by scripts that are executed only once
        self._values_given: dict[str, int] = {}

    def load(self, line: PluginLine) -> None:
        if line.path is None:
            self.hooks[line.hook] = []
            return
        if line.origin.file != "default":  # a default stands above every line
            self.give_options(line.options_above)
        try:
            hooks = self._hooks_of(line, line.path)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{line.origin}: cannot load the plugin {_describe(error, line.path)}") from None
        if not hooks or line.hook not in ("plugin", *hooks):
            wanted = "any hook, such as on_line" if line.hook == "plugin" else line.hook
            raise ConfigError(f"{line.origin}: {line.path} does not define {wanted}; see docs/plugins.md")
        for hook in hooks.values():
            self.hooks[hook.name].append(hook)

    def give_options(self, options: Mapping[str, list[str]]) -> None:
        """Only the lines not given before, since a plugin may have turned an option into something else."""
        for name, values in options.items():
            given = self._values_given.get(name, 0)
            if len(values) > given:
                held = vars(self._parent).get(name)
                vars(self._parent)[name] = held + values[given:] if given and isinstance(held, list) else list(values)
                self._values_given[name] = len(values)

    def _hooks_of(self, line: PluginLine, path: str) -> dict[str, Hook]:
        if path in self._offered:
            offered, companions = self._offered[path], False
        else:
            offered = self._execute(line, path)
            is_modern = all(hook.is_modern for hook in offered.values())
            companions = is_modern and line.hook not in _LIFECYCLE
            if is_modern:
                self._offered[path] = offered
        return {
            name: hook
            for name, hook in offered.items()
            if line.hook in (name, "plugin") or (companions and name in _LIFECYCLE and (name, path) not in self._named)
        }

    def _execute(self, line: PluginLine, path: str) -> dict[str, Hook]:
        """Every hook that the script offers."""
        names = vars(new_module(path, line.source))
        names["self"] = self._parent
        exec(compile(line.source, path, "exec", dont_inherit=True), names)
        assigned = {name: vars(self._parent).pop(name, None) for name in HOOKS}
        named_class = vars(self._parent).pop("plugin", None)
        if assigned.get(line.hook) or (any(assigned.values()) and not named_class):
            return _collect(path, assigned, is_modern=False)
        if named_class:
            chosen = names[named_class] if isinstance(named_class, str) else named_class
            owner = chosen(self._parent)
            return _collect(
                path, {name: getattr(owner, name) for name in HOOKS if name in vars(chosen)}, is_modern=False
            )
        if isinstance(names.get("plugin"), type):
            owner = names["plugin"](self._parent)
            return _collect(path, {name: getattr(owner, name, None) for name in HOOKS}, is_modern=True)
        return _collect(path, names, is_modern=True)


def _collect(path: str, names: Mapping[str, Any], is_modern: bool) -> dict[str, Hook]:
    hooks = {}
    for name in HOOKS:
        if callable(call := names.get(name)):
            registered_as = names.get("registered_as") or getattr(
                getattr(call, "__self__", None), "registered_as", None
            )
            schemes = (registered_as() if registered_as else None) or ()
            hooks[name] = Hook(name, path, call, (schemes,) if isinstance(schemes, str) else tuple(schemes), is_modern)
    return hooks


def _describe(error: BaseException, path: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    place = f"{path}:{lines[-1]}" if lines else path
    return without_passwords(f"{place}: {type(error).__name__}: {error}")
