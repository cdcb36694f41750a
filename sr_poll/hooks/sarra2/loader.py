"""Executes a plugin, and collects its hooks in whichever way it registers them."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sr_poll.config import settings
from sr_poll.config.model import PluginLine
from sr_poll.errors import ConfigError
from sr_poll.hooks.dialect import Dialect, Hook
from sr_poll.hooks.modules import describe_failure
from sr_poll.hooks.sarra2.namespace import plugin_module
from sr_poll.hooks.sarra2.parent import Parent

_LIFECYCLE = ("on_start", "on_stop", "on_heartbeat")
_HOOKS = tuple(hook.name for hook in settings.HOOKS if hook.name not in ("plugin", *settings.CALLBACK_LINES))

Function = TypeVar("Function", bound=Callable[..., Any])


def by_mode(function: Function) -> Function:
    """Marks an on_line hook whose answer depends only on `parent.entry.mode`. It is asked once for each mode."""
    function.by_mode = True  # type: ignore[attr-defined]
    return function


class Loader:
    def __init__(self, dialect: Dialect, parent: Parent, lines: tuple[PluginLine, ...]) -> None:
        self.old_style: set[Hook] = set()  # registered through `self`
        self._dialect, self._parent = dialect, parent
        self._named = {(line.hook, line.path) for line in lines}
        self._offered: dict[str, dict[str, Hook]] = {}  # by scripts that are executed only once
        self._values_given: dict[str, int] = {}

    def load(self, line: PluginLine) -> list[Hook]:
        assert line.path
        if line.origin.file != "default":  # a default stands above every line
            self.give_options(line.options_above)
        try:
            hooks = self._hooks_of(line, line.path)
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{line.origin}: cannot load the plugin {describe_failure(error, line.path)}") from None
        if not hooks or line.hook not in ("plugin", *hooks):
            wanted = "any hook, such as on_line" if line.hook == "plugin" else line.hook
            raise ConfigError(f"{line.origin}: {line.path} does not define {wanted}; see docs/plugins.md")
        return list(hooks.values())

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
            is_new_style = self.old_style.isdisjoint(offered.values())
            companions = is_new_style and line.hook not in _LIFECYCLE
            if is_new_style:
                self._offered[path] = offered
        return {
            name: hook
            for name, hook in offered.items()
            if line.hook in (name, "plugin") or (companions and name in _LIFECYCLE and (name, path) not in self._named)
        }

    def _execute(self, line: PluginLine, path: str) -> dict[str, Hook]:
        """Every hook that the script offers."""
        names = vars(plugin_module(path, line.source))
        names["self"] = self._parent
        exec(compile(line.source, path, "exec", dont_inherit=True), names)
        assigned = {name: vars(self._parent).pop(name, None) for name in _HOOKS}
        named_class = vars(self._parent).pop("plugin", None)
        if assigned.get(line.hook) or (any(assigned.values()) and not named_class):
            return self._collect(path, assigned, is_old_style=True)
        if named_class:
            chosen = names[named_class] if isinstance(named_class, str) else named_class
            owner = chosen(self._parent)
            return self._collect(
                path, {name: getattr(owner, name) for name in _HOOKS if name in vars(chosen)}, is_old_style=True
            )
        if isinstance(names.get("plugin"), type):
            owner = names["plugin"](self._parent)
            return self._collect(path, {name: getattr(owner, name, None) for name in _HOOKS})
        return self._collect(path, names)

    def _collect(self, path: str, names: Mapping[str, Any], is_old_style: bool = False) -> dict[str, Hook]:
        hooks = {
            name: Hook(name, path, call, self._dialect, _schemes(names, call), hasattr(call, "by_mode"))
            for name in _HOOKS
            if callable(call := names.get(name))
        }
        if is_old_style:
            self.old_style.update(hooks.values())
        return hooks


def _schemes(names: Mapping[str, Any], call: object) -> tuple[str, ...]:
    registered_as = names.get("registered_as") or getattr(getattr(call, "__self__", None), "registered_as", None)
    schemes = (registered_as() if registered_as else None) or ()
    return (schemes,) if isinstance(schemes, str) else tuple(schemes)
