"""Between the runner and a dialect, which is one way of writing plugins.

The dialect NAME is the class `Adapter` in hooks/NAME/adapter.py. The first PluginLine that names it has it made, as
`Adapter(config, credentials, instance, report, caller)`.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sr_poll.config.model import PluginLine
from sr_poll.config.urls import without_passwords
from sr_poll.errors import Error, PluginError, Vetoed
from sr_poll.hooks.deadlines import Deadlines
from sr_poll.model import Announcement, Entry, Listing, Page
from sr_poll.system.plugin_faults import Fault

log = logging.getLogger(__name__)

_QUIET_FOR = 300
_SOUGHT_FOR = 600
EVERY_SCHEME = "*"
DOWNLOAD_FOLDER = "-callback"  # after a temporary file's name, for a hook that writes under the file's own
IDLE = "idle"  # every few seconds in a consumer. Its details are two functions, which take the files that it makes
OTHER_MOMENTS = ("gather", "before_rules", "after_work", "after_post", IDLE)  # which no line of a config names

Post = Callable[[Announcement], bool]  # says whether the file is new
Report = Callable[[int, str], object]  # sends a code and a text about the file in hand
Fetch = Callable[[Announcement], bytes]  # the whole file, as a download would get it
# All that the poll's own listing shows. Given a directory: its files and subdirectories, or RemoteError.
List = Callable[..., Sequence[Announcement]]

# What the program does for the plugin that is being called.
fetching: ContextVar[Fetch] = ContextVar("fetching")
listing: ContextVar[List] = ContextVar("listing")


@dataclass(frozen=True, eq=False)
class Hook:
    name: str  # its moment: one of the hooks in the table of settings or OTHER_MOMENTS, whatever the dialect calls it
    path: str
    call: Callable[[Any], object]  # with whatever its dialect hands to plugins
    dialect: "Dialect"
    schemes: tuple[str, ...] = ()  # those that it polls or downloads
    is_by_mode: bool = False  # on_line: it needs nothing of an entry but the mode
    class_name: str = ""  # destfn_script: what a rule may call it, in place of its file
    batch: int = 1  # the most files that it is given in one call
    method: str = ""  # what the dialect calls it, if not `name`

    @property
    def title(self) -> str:
        return self.method or self.name

    @cached_property
    def identity(self) -> str:
        """A file may have several hooks for one moment, and the success of one says nothing of another."""
        return " ".join(filter(None, (self.plugin, self.class_name, self.title)))

    @cached_property
    def plugin(self) -> str:
        path = Path(self.path)
        return path.parent.name if path.stem == "__init__" else path.stem


@dataclass(slots=True, eq=False)
class HookFile:
    """A file on its way through the hooks of one moment."""

    announcement: Announcement
    target: str | None = None  # its local path, which is absolute
    is_retry: bool = False  # on_message
    rule_directory: str = ""  # on_message
    local_path: str = ""  # do_send and do_put, whose `target` is the remote path
    report: tuple[int, str] | None = None  # on_report: the code and the text
    origin: Announcement | None = None  # after_work: as it was received. `announcement` is as it would be relayed
    on_turn: Callable[[], object] | None = None  # called before plugins that may send a report about it
    added: list["HookFile"] = field(
        default_factory=list
    )  # other files that are to go on from here, even if it is vetoed
    refusal: Error | None = None  # Vetoed, Postponed or PluginError

    @property
    def has_failed(self) -> bool:
        return bool(self.refusal) and not isinstance(self.refusal, Vetoed)


def with_added(files: Sequence[HookFile]) -> list[HookFile]:
    """Each once."""
    return list(dict.fromkeys(each for file in files for each in (file, *(file.added and with_added(file.added)))))


class Screened(NamedTuple):
    entries: list[Entry]
    vetoed: dict[str, str]  # name: plugin
    failed: dict[str, str]  # name: error
    unreadable: list[str]


class Dialect(Protocol):
    """Shows our values to plugins, and reads their answers back. Only hooks that it has loaded are handed to it.

    One call may come within another, from a report. Any may come beside a poll, a transfer or a late call.
    Where it is handed several files or entries, it sets `deadlines.subject` for each.
    It calls plugins through the Caller, so a plugin's failure is a PluginError that has been logged.
    """

    def load(self, line: PluginLine) -> list[Hook]:
        """Or ConfigError."""

    def finish_loading(self) -> None:
        """After the last line of the config."""

    def screen(self, hooks: Sequence[Hook], listing: Listing, directory_url: str, now: float) -> Screened:
        """Each entry and each unreadable line is kept, changed or left out. It raises nothing."""

    def read_page(self, hooks: Sequence[Hook], page: Page, found: Listing, now: float) -> Listing | None:
        """None leaves what has been found so far."""

    def poll(self, hook: Hook, post: Post) -> None:
        """Posts each file that the hook finds."""

    def filter(self, moment: str, hooks: Sequence[Hook], files: Sequence[HookFile]) -> None:
        """For the moments in a file's way. Changes each file, or sets its refusal. It raises nothing."""

    def name_file(self, hook: Hook, announcement: Announcement, name: str) -> str:
        """The local name, in place of `name`."""

    def download(self, hook: Hook, file: HookFile, temporary: str) -> tuple[bool | None, str]:
        """Whether it worked, or None if the hook declines; and the absolute path that it was to write.

        It may change the file's announcement and its target.
        """

    def send(self, hook: Hook, file: HookFile) -> bool | None:
        """Whether it worked, or None if the hook declines. Vetoed if it never will."""

    def notify(self, hook: Hook, details: Mapping[str, object]) -> bool:
        """Whether the hook agrees that the next is called."""


class Caller:
    """Calls plugins. It logs a traceback once in a while, not for each of a thousand files."""

    def __init__(self, deadlines: Deadlines | None, fetch: Fetch | None = None) -> None:
        self._deadlines, self._fetch = deadlines, fetch or _cannot_fetch
        self._logged: dict[tuple[str, str, type], tuple[float, int]] = {}

    @property
    def seeks_a_fault(self) -> bool:
        """A call has lately hung or crashed. Only calls about one file each can show which file does that."""
        faults = self._deadlines.faults.known.copy().values() if self._deadlines else ()
        return any(fault.until > time.time() - _SOUGHT_FOR for fault in faults)

    def call(self, hook: Hook, argument: Any) -> object:
        fetching.set(self._fetch)
        try:
            if not self._deadlines:
                return hook.call(argument)
            result = self._deadlines.call(hook.path, hook.identity, hook.name, hook.call, argument)
        except (Exception, SystemExit) as error:
            raise self.failure(hook, error) from None
        if type(result) is Fault:
            raise result.error(hook.plugin, hook.title)
        return result

    def failure(self, hook: Hook, error: BaseException) -> PluginError:
        text = without_passwords(f"plugin {hook.plugin} failed in {hook.title}: {type(error).__name__}: {error}")
        key, now = (hook.path, hook.title, type(error)), time.monotonic()
        since, passed_over = self._logged.get(key, (None, 0))
        if since is not None and now - since < _QUIET_FOR:
            self._logged[key] = (since, passed_over + 1)
        else:
            self._logged[key] = (now, 0)
            # The plugin's frames under our own text, because the exception's may hold a password.
            trace = (PluginError, PluginError(text), error.__traceback__)
            again = f" (and {passed_over} times since the last report)" if passed_over else ""
            log.error("%s%s", text, again, exc_info=trace)
        return PluginError(text)


def _cannot_fetch(file: Announcement) -> bytes:
    raise OSError(f"{file.url} is not fetched by this command")
