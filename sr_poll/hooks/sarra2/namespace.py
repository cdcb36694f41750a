"""The globals of a plugin: the names that Sarracenia's plugins use without importing, and its `sarra` package."""

import builtins
import hashlib
import re
import sys
import time
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from sr_poll import __version__, wire
from sr_poll.hooks.modules import new_module

_MODULES = (
    "calendar", "datetime", "json", "logging", "os", "random", "re", "shutil", "socket", "stat", "subprocess", "sys",
    "time", "urllib.parse", "urllib.request",
)  # fmt: skip


def _with_t(text: str) -> str:
    return text if text[8:9] == "T" else f"{text[:8]}T{text[8:]}"


_FUNCTIONS: Mapping[str, Any] = {
    "md5": hashlib.md5,
    "sha512": hashlib.sha512,
    "timestr2flt": wire.text_to_time,
    "timeflt2str": wire.time_to_text,
    "nowflt": time.time,
    "nowstr": lambda: wire.time_to_text(time.time()),
    "timev2tov3str": _with_t,
}


def plugin_module(path: str, source: bytes) -> ModuleType:
    module = new_module(f"sr_poll_plugin_{Path(path).stem}", path, _import)
    # Only what the plugin mentions, since some of these are slow to import.
    mentioned = (name for name in _MODULES if re.search(rb"\b%b\b" % name.partition(".")[0].encode(), source))
    for name in mentioned:
        import_module(name)
        package = name.partition(".")[0]
        setattr(module, package, sys.modules[package])
    vars(module).update(_FUNCTIONS, sarra=_SARRA)
    return module


def _sarra() -> ModuleType:
    package, util = ModuleType("sarra"), ModuleType("sarra.sr_util")
    vars(util).update(_FUNCTIONS)
    vars(package).update(__version__=__version__, sr_util=util, sr_credentials=ModuleType("sarra.sr_credentials"))
    return package


_SARRA = _sarra()


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
) -> ModuleType:
    package, _, inner = name.partition(".")
    if level or package not in ("sarra", "sr_util", "sr_credentials"):
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = getattr(_SARRA, inner or name, None) if name != "sarra" else _SARRA
    if not isinstance(module, ModuleType):
        raise ModuleNotFoundError(
            f"{name} is internal to Sarracenia; only sarra.sr_util and sarra.sr_credentials are offered", name=name
        )
    return module if fromlist or package != "sarra" else _SARRA
