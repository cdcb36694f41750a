"""`self.o`: the settings under sr3's names, a callback's own options, and the credentials."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlparse

from sr_poll.config import patterns, sr3_words, values, vocabulary
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.schedule import next_on_schedule
from sr_poll.hooks.logins import PluginCredentials
from sr_poll.system import places

# Options of sr3 that have no bearing here, and that callbacks read all the same.
_DEFAULTS: Mapping[str, Any] = {
    "batch": 25, "blockSize": 0, "bufSize": 1 << 20, "dry_run": False, "fileSizeMax": 0,
    "inline": False, "inlineByteMax": 4096, "logFormat": logging.BASIC_FORMAT, "logMessageDump": False,
    "randomize": False, "sendTo": None, "attempts": 3, "debug": False, "filename": None, "flatten": "/",
    "realpathPost": False, "statehost": False, "tlsRigour": "normal", "retry_refilter": False,
}  # fmt: skip
_UNSCHEDULED = 300  # sr3's pause for a `Scheduled` callback that is given no schedule
_ZERO_IF_UNSET = ("file_age_max", "expire", "message_ttl")
_METHODS = {"s": "sha512", "d": "md5", "z,s": "cod,sha512", "z,d": "cod,md5", "n": None}


def seconds(value: Any, default: Any = None) -> float:
    value = value[0] if isinstance(value, list) else value
    if not isinstance(value, str):
        return float(value or 0)
    if value.isalpha():
        return seconds(default) if value.lower() != "none" and values.boolean(value) else 0.0
    return _signed(value, lambda text: values.duration(sr3_words.duration(text)))


def number(value: Any) -> float:
    try:
        return _signed(str(value), lambda text: float(sr3_words.amount(text)))
    except ValueError:
        raise ValueError(f"'{value}' is not a number") from None


def _signed(text: str, read: Callable[[str], float]) -> float:
    text = text.replace(" ", "")
    return -read(text[1:]) if text.startswith("-") else read(text)


def _as_set(lines: list[str], default: Any, every: Any) -> set[str]:
    held = set(default.split(",") if isinstance(default, str) else default or ())
    for line in lines:
        words = set(re.split("[,|]", line.lstrip("+-"))) - {"None", "none"}
        words = set(every) if words == {"all"} and every else words
        held = held | words if line[0] == "+" else held - words if line[0] == "-" else words
    return held


_KINDS: Mapping[object, Callable[[Any], Any]] = {
    **dict.fromkeys(("count", "size", "int", int), lambda value: int(number(value))),
    **dict.fromkeys(("flag", bool), lambda value: values.boolean(str(value) or "on")),
    **dict.fromkeys(("float", float), number),
    **dict.fromkeys(("str", str), str),
    "duration": seconds,
    "octal": lambda value: value if isinstance(value, int) else int(value, 8),
}


class Credential(SimpleNamespace):
    def __init__(self, urlstr: str = "") -> None:
        super().__init__(url=urlparse(urlstr), bearer_token=None)


class CallbackCredentials(PluginCredentials):
    def has(self, url: str) -> bool:
        return self.get(url)[0]

    def add(self, urlstr: str, details: Any = None) -> None:
        """A bearer token that a callback has fetched is used by the downloads from that server."""
        if not getattr(details, "bearer_token", None):
            raise ValueError("a callback can add only a bearer_token; put other logins in credentials.conf")
        self._credentials.set_token(urlstr, details.bearer_token)


class Options:
    """As in sr3, each callback has its own, so what it assigns changes nothing for the program or for the others."""

    def __init__(
        self, config: Config, credentials: Credentials, instance: int, written: Mapping[str, list[str]]
    ) -> None:
        self._config, self._written, settings = config, written, config.settings
        accepts = [rule for rule in config.rules if rule.accept]
        self.credentials = CallbackCredentials(credentials)
        self.component, self.config, self.no = config.component, config.name, instance
        self.action, self.settings = "start", dict[str, Any]()
        self.scheduled_interval, self.vip = settings.sleep, (settings.vip or "").split()
        has_interval = "scheduled_interval" in config.origins and settings.sleep
        self.is_scheduled = bool(config.traits.polls or settings.schedule or has_interval)
        self.pollUrl = settings.destination if "destination" in config.origins else written.get("pollUrl", [None])[-1]
        if config.traits.sends:
            self.sendTo, self.pollUrl = self.pollUrl, None
        self.download = config.traits.delivers and not settings.notify_only
        self.identity_method = _METHODS.get(settings.sum, "arbitrary" if settings.sum[0] == "a" else "random")
        self.path = [directory.pattern for directory in config.directories] or list(written.get("path", ()))
        self.directory = self.currentDir = accepts[-1].directory if accepts else None
        self.acceptUnmatched = bool(config.rules) and config.rules[-1].accept and config.rules[-1].pattern == ".*"
        self.mirror, self.strip, self.rename = (
            accepts and getattr(accepts[-1], name) for name in ("mirror", "strip", "rename")
        )
        self.rename_all = written.get("rename", [None])[-1]  # in a consumer. A poll's goes by its rules
        self.exchange = config.bindings[0].exchange if config.bindings else settings.post_exchange
        self.topicPrefix = list(filter(None, written.get("topicPrefix", ["v03"])[-1].split(".")))
        self.post_topicPrefix = settings.post_topic_prefix.split(".")
        self.fileEvents, self.logEvents = set(settings.events), set[str]()
        self.fixed_headers = {name: value for name, value in settings.header if value is not None}
        for name, urls in (("broker", settings.broker), ("post_broker", settings.post_broker)):
            setattr(self, name, self.credentials.get(urls[0])[1] if urls else None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        lines, setting = self._written.get(name), vocabulary.find(name)
        if name in _DEFAULTS:
            default = _DEFAULTS[name]
            return _KINDS.get(type(default), str)(lines[-1]) if lines else default
        if lines:
            return lines[0] if len(lines) == 1 else list(lines)
        if not setting or not hasattr(self._config.settings, setting.name):
            raise AttributeError(f"there is no option '{name}'; declare it with add_option, or add it to the config")
        value = getattr(self._config.settings, setting.name)
        return 0 if value is None and setting.name in _ZERO_IF_UNSET else value

    def __deepcopy__(self, _memo: object) -> "Options":
        twin = object.__new__(Options)
        vars(twin).update(vars(self))
        return twin

    def add_option(self, option: str, kind: Any = "list", default_value: Any = None, all_values: Any = None) -> None:
        lines, setting = self._written.get(option, []), vocabulary.find(option)
        if not lines and (option in vars(self) or (setting and setting.name in self._config.origins)):
            default_value = getattr(self, option, default_value)
        value = lines[-1] if lines else default_value
        try:
            if kind in ("list", list):
                value = list(lines) or (value if isinstance(value, list | None) else [value])
            elif kind in ("set", set):
                value = _as_set(lines, default_value, all_values)
            elif kind not in _KINDS:
                raise ValueError(f"{kind!r} is no kind of option")
            elif value is not None or kind == "duration":
                value = _KINDS[kind](value)
        except ValueError as error:
            raise ValueError(f"{self._config.origins.get(option, 'default')}: {option}: {error}") from None
        setattr(self, option, value)

    def variableExpansion(self, text: str, message: Mapping[str, Any] | None = None) -> str:
        source = (message or {}).get("source") or self.source
        return patterns.expand(text, time.time(), {"SOURCE": source} if source else None)

    def next_turn(self) -> float:
        settings = self._config.settings
        return next_on_schedule(settings) or time.time() + (settings.sleep if self.is_scheduled else _UNSCHEDULED)

    def dictify(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def cfg_run_dir(self) -> str:
        places.make_private_dir(self._config.state_dir)
        return str(self._config.state_dir)

    @cached_property
    def pid_filename(self) -> str:
        """Callbacks name their own state files after it."""
        return f"{self.cfg_run_dir}/{self.component}_{self.config}_{self.no:02}.pid"

    @cached_property
    def hostname(self) -> str:
        import socket

        return socket.getfqdn()
