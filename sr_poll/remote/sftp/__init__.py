"""SFTP, and the SSH beneath it."""

import sys
from importlib import import_module
from types import ModuleType


class _Deferred(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


# paramiko imports invoke, which takes longer than all the rest of it, and serves only `Match exec` in ~/.ssh/config.
if "invoke" not in sys.modules:
    sys.modules["invoke"] = _Deferred("invoke")
    try:
        import_module("paramiko")
    finally:
        del sys.modules["invoke"]
