"""Modules whose `import` is ours to answer, so that a plugin finds a Sarracenia that the process does not have."""

import builtins
import sys
import traceback
from collections.abc import Callable
from types import ModuleType

from sr_poll.config.urls import without_passwords


def new_module(name: str, path: str, importer: Callable[..., ModuleType]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(__file__=path, __builtins__={**vars(builtins), "__import__": importer})
    sys.modules[name] = module  # dataclasses look for their module there
    return module


def describe_failure(error: BaseException, path: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    place = f"{path}:{lines[-1]}" if lines else path
    return without_passwords(f"{place}: {type(error).__name__}: {error}")
