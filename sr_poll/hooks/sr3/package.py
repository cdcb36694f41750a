"""What `import sarracenia` gives a callback."""

import base64
import hashlib
import os
import time
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

from sr_poll.hooks.sr3 import bases
from sr_poll.hooks.sr3.message import Message, time_text
from sr_poll.hooks.sr3.options import CallbackCredentials, Credential, seconds
from sr_poll.wire import text_to_time

# Often imported and not used. They are empty.
_INTERNAL = ("flow", "moth", "transfer", "diskqueue", "redisqueue", "blockmanifest", "postformat")
_LIBRARIES = {"filetypes": "magic", "sftp": "paramiko", "ftppoll": "dateparser", "mqtt": "paho", "s3": "boto3"}


class Identity:
    def __init__(self, method: str = "sha512") -> None:
        self.filehash = hashlib.new(method, usedforsecurity=False)

    @staticmethod
    def factory(method: str = "sha512") -> "Identity":
        return Identity(method)

    def get_method(self) -> str:
        return self.filehash.name

    def set_path(self, path: str) -> None:
        self.filehash = hashlib.new(self.filehash.name, usedforsecurity=False)

    def update(self, chunk: bytes | str) -> None:
        self.filehash.update(chunk.encode() if isinstance(chunk, str) else chunk)

    def update_file(self, path: str) -> None:
        with open(path, "rb") as file:
            self.filehash = hashlib.file_digest(file, self.filehash.name)

    @property
    def value(self) -> str:
        return base64.b64encode(self.filehash.digest()).decode()


class _Features(dict[str, dict[str, Any]]):
    """Whether the library behind a feature is installed."""

    def __missing__(self, name: str) -> dict[str, Any]:
        library = _LIBRARIES.get(name, name)
        return self.setdefault(name, {"present": find_spec(library) is not None, "modules_needed": [library]})


class _Offered(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self.__name__}.{name} is internal to sr3, and is not offered; see docs/callbacks.md")


def offered_modules(credentials: CallbackCredentials) -> dict[str, ModuleType]:
    features = _Features()
    contents: dict[str, dict[str, Any]] = {
        "": {
            "__version__": "3.03.01",
            "Message": Message,
            "features": features,
            "stat": os.stat,
            "nowflt": time.time,
            "nowstr": lambda: time_text(time.time()),
            "timeflt2str": time_text,
            "timestr2flt": text_to_time,
            "timev2tov3str": lambda text: time_text(text_to_time(text)),
            "durationToSeconds": seconds,
            "durationToString": lambda duration: f"{duration:g}s",
            "naturalSize": lambda size: f"{size:,.0f}B",
            "naturalTime": lambda duration: f"{duration:,.0f} seconds ago",
        },
        ".config": {"Config": SimpleNamespace(credentials=credentials)},
        ".config.credentials": {"Credential": Credential},
        ".credentials": {"Credential": Credential},
        ".featuredetection": {"features": features},
        ".filemetadata": {"FmdStat": bases.FmdStat},
        ".identity": {"Identity": Identity},
        ".flowcb": {"FlowCB": bases.FlowCB},
        ".flowcb.authenticate": {"BearerToken": bases.BearerToken},
        ".flowcb.poll": {"Poll": bases.Poll},
        ".flowcb.scheduled": {"Scheduled": bases.Scheduled},
        **{f".{name}": {} for name in _INTERNAL},
    }
    modules: dict[str, ModuleType] = {}
    for ending, names in contents.items():
        name = f"sarracenia{ending}"
        modules[name] = _Offered(name)
        vars(modules[name]).update(names)
        if ending:
            parent, _, child = name.rpartition(".")
            setattr(modules[parent], child, modules[name])
    return modules
