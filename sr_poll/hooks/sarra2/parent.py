"""The `parent` that hooks are handed."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import ParseResult, urlparse

from sr_poll.config import values
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.hooks.dialect import Report
from sr_poll.hooks.logins import PluginCredentials
from sr_poll.hooks.sarra2.message import Msg
from sr_poll.hooks.sarra2.posting import Poster
from sr_poll.model import Entry
from sr_poll.system import places

_V2_NAMES = {
    "sumflg": "sum",
    "caching": "suppress_duplicates",
    "nbr_instances": "instances",
    "reportback": "report_back",
    "destination_timezone": "timezone",
    "document_root": "base_dir",
    "post_document_root": "post_base_dir",
}

side_msg: ContextVar[Msg | None] = ContextVar("side_msg", default=None)  # for a plugin that has kept its first `parent`


class Consumer:
    """The little of Sarracenia's consumer that plugins use."""

    sleep_min = sleep_now = 0.01
    wants_retry = False

    def msg_to_retry(self) -> None:
        self.wants_retry = True


def _of_msg(name: str) -> Any:
    """Older plugins find these on `parent`."""
    return property(lambda self: getattr(self.msg, name), lambda self, value: setattr(self.msg, name, value))


class Parent:
    """Also has each setting as an attribute, and each option of a plugin as a list of its lines.

    Plugins may set attributes of their own on it.
    """

    entry: Entry | None = None  # on_line; None for a line that could not be read
    directory_url = ""  # on_line
    alert: Any = None  # on_alert
    batch: Any = None  # on_batch
    sleeping = False
    publish_count = 0
    message_count = 0

    render: Callable[[Entry], str]
    shown: str | None = None
    rewritten: str | None = None
    postponed_by: float | None = None

    new_file = remote_file = _of_msg("new_file")
    new_dir = local_dir = _of_msg("new_dir")
    local_file = _of_msg("local_file")

    def __init__(self, config: Config, credentials: Credentials, instance: int, report: Report | None) -> None:
        self.config = config
        self.instance = instance
        self.logger = logging.getLogger("sr_poll.plugin")
        self.credentials = PluginCredentials(credentials)
        self.consumer = Consumer()
        self._msg = Msg(config.settings, report)
        self.poster = Poster(config)
        self.post = self.poster.post_path
        self.program_name = f"sr_{config.program}"
        self.config_name = config.name
        self.user_config = config.path
        self.user_args = sys.argv[1:]
        self.exchange = config.bindings[0].exchange if config.bindings else config.settings.post_exchange
        self.directory = self.currentDir = config.rules[-1].directory if config.rules else ""
        self.topic_prefix = ".".join(config.bindings[0].topic.split(".")[:2]) if config.bindings else "v02.post"
        self.rename = next((rule.rename for rule in reversed(config.rules)), None)

    def __getattr__(self, name: str) -> Any:
        if name == "config" or name.startswith("_"):
            raise AttributeError(name)
        try:
            return getattr(self.config.settings, _V2_NAMES.get(name, name))
        except AttributeError:
            raise AttributeError(f"parent has no attribute '{name}'; if it is an option, the config lacks it") from None

    if TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None: ...

    @property
    def msg(self) -> Msg:
        return side_msg.get() or self._msg

    @msg.setter
    def msg(self, msg: Msg) -> None:
        self._msg = msg

    def show(self, entry: Entry | None, line: str | None = None) -> None:
        self.entry, self.shown, self.rewritten = entry, line, None

    @property
    def line(self) -> str:
        """on_line: the entry as `ls -l` would show it, or the text that could not be read."""
        if self.rewritten is not None:
            return self.rewritten
        if self.shown is None:
            self.shown = self.render(self.entry) if self.entry else ""
        return self.shown

    @line.setter
    def line(self, text: str) -> None:
        self.rewritten = text

    @cached_property
    def broker(self) -> ParseResult | None:
        urls = self.config.settings.broker or self.config.settings.post_broker
        return self.credentials.get(urls[0])[1].url if urls else None

    @cached_property
    def post_broker(self) -> ParseResult | None:
        urls = self.config.settings.post_broker
        return self.credentials.get(urls[0])[1].url if urls else None

    @cached_property
    def to_clusters(self) -> str | None:
        settings = self.config.settings
        return settings.to or next((urlparse(url).hostname for url in settings.post_broker), None)

    @cached_property
    def user_cache_dir(self) -> str:
        places.make_private_dir(self.config.state_dir)
        return str(self.config.state_dir)

    def options(self, name: str) -> list[str]:
        """The value of each line that sets a plugin's option, wherever it stands in the config."""
        return list(self.config.plugin_options.get(name, ()))

    def option(self, name: str, default: str | None = None) -> str:
        """The last value, less any comment. Without a default, the option is required."""
        lines = self.options(name)
        if lines:
            return lines[-1].partition(" #")[0].strip()
        if default is None:
            raise ValueError(f"the option {name} is missing; add it to the config")
        return default

    def option_words(self, name: str) -> list[str]:
        """The words of all the lines of a required option, parted by blanks or commas."""
        self.option(name)
        return [word for line in self.options(name) for word in line.partition(" #")[0].replace(",", " ").split()]

    def postpone(self, seconds: float) -> bool:
        """on_message: have the message offered again later, while others go on."""
        self.postponed_by = float(seconds)
        return False

    def declare_option(self, name: str) -> None:
        """Nothing to do: an option is accepted once a loaded plugin's source holds its name."""

    def chunksize_from_str(self, text: str) -> int:
        return int(values.size(str(text).strip()))

    def duration_from_str(self, text: str, setting_units: str = "s") -> float:
        """A bare number counts `setting_units`, and so does the result."""
        text = str(text).strip()
        if text[-1:].isdigit():
            return float(text)
        return values.duration(text) / (0.001 if setting_units == "ms" else values.duration(f"1{setting_units}"))

    def run_command(self, argv: Sequence[str]) -> None:
        import subprocess

        subprocess.run(argv, check=True, stdin=subprocess.DEVNULL)


class PollingParent(Parent):
    """The same attributes, but a `msg` of its own, since other hooks run beside a do_poll."""

    __slots__ = ("msg",)

    def __init__(self, parent: Parent) -> None:
        self.__dict__ = vars(parent)
        self.msg = Msg(parent.config.settings, None)


class SideParent(Parent):
    """For a file whose call comes beside another's. It has its own of all that is about one file."""

    __slots__ = ("consumer", "currentDir", "msg", "postponed_by")

    def __init__(self, parent: Parent, msg: Msg) -> None:
        self.__dict__ = vars(parent)
        self.msg, self.consumer, self.currentDir, self.postponed_by = msg, Consumer(), parent.currentDir, None
