"""A config as the programs see it: checked, frozen and fit to be pickled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from sr_poll.config.dialects import DIALECTS, SR3, Dialect
from sr_poll.config.programs import PROGRAMS, Program
from sr_poll.config.regex import Regex
from sr_poll.config.settings import Settings
from sr_poll.system import places

FLOW = "flow"  # sr3's folder for configs of no one program


def component_of(program: str, path: Path) -> str:
    """What sr3 calls the program of this config."""
    folder = path.parent.name
    return folder if folder in (FLOW, *PROGRAMS[program].folders) and SR3.holds(path) else program


class Origin(NamedTuple):
    """Where something was written."""

    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Rule:
    """An `accept` or `reject`, with the order-sensitive options as they stood at its line."""

    accept: bool
    pattern: str  # may hold date patterns
    origin: Origin
    directory: str = ""  # may hold patterns
    rename: str | None = None  # from `rename=X` on the rule or in `filename`, else the `rename` setting
    file_option: str | None = None  # any other `filename` option
    mirror: bool | None = None  # None: never set
    strip: int | Regex = 0
    flatten: str = "/"
    sees_names: bool = True  # a pattern with no slash is tried on the bare name too
    first_group: int = 0  # the number that `directory` has for it
    priority: int | None = None  # None: never set

    def __str__(self) -> str:
        return f"{'accept' if self.accept else 'reject'} {self.pattern} ({self.origin})"


@dataclass(frozen=True)
class Directory:
    """A polled directory. One that was written with no rule has an `accept .*` at its own line."""

    pattern: str
    rules: tuple[Rule, ...]
    origin: Origin


class Binding(NamedTuple):
    exchange: str
    topic: str


@dataclass(frozen=True)
class Subscription:
    """What differs between the brokers of one config."""

    settings: Mapping[str, Any]
    bindings: tuple[Binding, ...]
    broker_user: str
    shares_queue: bool = False


class Callback(NamedTuple):
    module: str
    class_name: str
    homes: tuple[str, ...]  # where the modules that it imports are looked for


@dataclass(frozen=True)
class PluginLine:
    hook: str  # `on_line`..., `plugin` or `callback`
    path: str | None  # None empties the hook's list
    source: bytes
    origin: Origin
    options_above: Mapping[str, list[str]] = field(default_factory=dict)
    dialect: str = "sarra2"  # the package in hooks/ that runs it
    callback: Callback | None = None
    is_prepended: bool = False


@dataclass(frozen=True)
class Expectation:
    """`expect every 15m`, or `expect NAMES by HH:MM`."""

    text: str
    origin: Origin
    every: float | None = None
    names: tuple[str, ...] = ()  # ranges expanded; date patterns not yet
    by: float = 0  # seconds after midnight, UTC


@dataclass(frozen=True)
class Step:
    """One step of sr_work. `retries` and `retry_delay` default to the config's."""

    name: str
    origin: Origin
    files: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()  # the `expect` lines whose complete runs it is for
    run: tuple[str, ...] = ()
    task: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    resource: str | None = None
    email: tuple[str, ...] = ()
    timeout: float | None = None
    retries: int = 5
    retry_delay: float = 10
    priority: int | None = None  # None: that of its file


@dataclass(frozen=True)
class Config:
    """One config of a program, or one of its feeds."""

    program: str  # one of PROGRAMS
    name: str
    path: str
    settings: Settings
    feed: str = ""  # its name, for a member of `feeds`
    feeds: tuple["Config", ...] = ()
    all_feeds: tuple[str, ...] = ("",)  # a consumer's: the names of this one and of those beside it
    directories: tuple[Directory, ...] = ()  # poll
    rules: tuple[Rule, ...] = ()  # all, in order. A subscriber's `accept_unmatch` adds a last `accept .*`
    bindings: tuple[Binding, ...] = ()
    topic_prefixes: tuple[str, ...] = ()  # of the bindings, the longest first
    broker_user: str = ""  # a subscriber's
    shares_queue: bool = False  # other hosts may read its queue
    # Where there are several brokers. The config's own settings and bindings are then those of the first.
    all_subscriptions: tuple[Subscription, ...] = ()
    all_publishers: tuple[Mapping[str, Any], ...] = ()  # the settings that differ
    expectations: tuple[Expectation, ...] = ()
    steps: tuple[Step, ...] = ()
    plugins: tuple[PluginLine, ...] = ()  # the defaults first
    plugin_options: Mapping[str, list[str]] = field(default_factory=dict)  # every option that we do not know
    origins: Mapping[str, Origin] = field(default_factory=dict)  # of each setting and plugin option that was written
    environment: Mapping[str, str] = field(default_factory=dict)  # from `declare env`
    notices: tuple[str, ...] = ()

    @property
    def traits(self) -> Program:
        return PROGRAMS[self.program]

    @property
    def component(self) -> str:
        return component_of(self.program, Path(self.path))

    @property
    def dialect(self) -> Dialect:
        return DIALECTS[self.settings.dialect]

    @property
    def members(self) -> tuple["Config", ...]:
        """Each feed, or the config itself."""
        return self.feeds or (self,)

    @property
    def subscriptions(self) -> tuple["Config", ...]:
        """The config as it is for each `broker`."""
        parts: Any = (
            vars(each) | {"settings": replace(self.settings, **each.settings)} for each in self.all_subscriptions
        )
        return tuple(replace(self, **each) for each in parts) or (self,)

    @property
    def publishers(self) -> tuple["Config", ...]:
        """The config as it is for each `post_broker`."""
        return tuple(replace(self, settings=replace(self.settings, **each)) for each in self.all_publishers) or (self,)

    @property
    def relays(self) -> bool:
        """Whether it announces what it downloads."""
        return self.traits.consumes and bool(self.settings.post_broker)

    @property
    def label(self) -> str:
        return f"{self.name}/{self.feed}" if self.feed else self.name

    @property
    def state_dir(self) -> Path:
        return places.state_dir(self.program, self.name)

    @property
    def state_file(self) -> Path:
        return places.state_file(self.program, self.name, self.feed)
