"""The one way in to the plugins of a config: which hooks are called, in which order, and what their answers mean."""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config, Origin, PluginLine
from sr_poll.config.search import find_plugin
from sr_poll.config.settings import HOOKS
from sr_poll.config.values import SOURCE_SCHEMES
from sr_poll.errors import ConfigError, NotAListing, PluginError, Postponed, Vetoed
from sr_poll.hooks.deadlines import Deadlines, about_file, has_own_plugins, progress, subject
from sr_poll.hooks.dialect import (
    DOWNLOAD_FOLDER,
    EVERY_SCHEME,
    OTHER_MOMENTS,
    Caller,
    Dialect,
    Fetch,
    Hook,
    HookFile,
    List,
    Post,
    Report,
    Screened,
    with_added,
)
from sr_poll.hooks.transfers import Transfers
from sr_poll.hooks.turns import PollRun, PollThread, Turns
from sr_poll.listing.entries import UnknownPage, understood
from sr_poll.model import Announcement, Listing, Page

Chain = list[tuple[Dialect, list[Hook]]]  # in config order, with neighbours of one dialect together


class Hooks:
    """Calls take turns. A plugin's failure is a PluginError, and its refusal Vetoed."""

    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        *,
        instance: int = 0,
        report: Report | None = None,
        fetch: Fetch | None = None,
        is_a_trial: bool = False,
    ) -> None:
        self._config = config
        caller = Caller(Deadlines(config, is_a_trial) if has_own_plugins(config) else None, fetch)
        self._for_dialects = (config, credentials, instance, report, caller)
        self._dialects: dict[str, Dialect] = {}
        self._hooks: dict[str, list[Hook]] = {name: [] for name in (*(hook.name for hook in HOOKS), *OTHER_MOMENTS)}
        for line in config.plugins:
            self._load(line)
        for dialect in self._dialects.values():
            dialect.finish_loading()
        self._chains = {name: _chain(hooks) for name, hooks in self._hooks.items()}
        self._chains["on_file"] = _chain(self._hooks["on_part"] + self._hooks["on_file"])
        self._namers: dict[str, Hook] = {}
        self._turns = Turns(config.settings.plugin_wait if config.traits.consumes else 0)
        self.transfers = Transfers(self._turns)
        self.wants_lines = any(not hook.is_by_mode for hook in self._hooks["on_line"])

    def has(self, hook: str) -> bool:
        return bool(self._hooks.get(hook))

    def batch(self, *moments: str) -> int:
        """How many files it is worth collecting for one `filter`."""
        return max((hook.batch for moment in moments for hook in self._hooks[moment]), default=1)

    def is_in_a_call(self) -> bool:
        return self._turns.is_taken()

    def screen(self, listing: Listing, directory_url: str, now: float) -> Screened:
        """NotAListing if it has only lines that neither we nor a plugin can read."""
        vetoed: dict[str, str] = {}
        failed: dict[str, str] = {}
        with self._turns:
            for dialect, hooks in self._chains["on_line"]:
                screened = dialect.screen(hooks, listing, directory_url, now)
                listing = Listing(screened.entries, screened.unreadable)
                vetoed |= screened.vetoed
                failed |= screened.failed
        if listing.unreadable and not (listing.entries or vetoed or failed):
            understood(Listing([], listing.unreadable))
        return Screened(listing.entries, vetoed, failed, list(listing.unreadable))

    def read_page(self, page: Page, now: float) -> Listing:
        from sr_poll.listing import parse_page  # which only a poller needs

        settings, given, refusal = self._config.settings, None, None
        try:
            found = parse_page(page, now, timezone=settings.timezone, encoding=settings.encoding)
        except NotAListing as error:
            found, refusal = Listing([]), error
        try:
            for dialect, hooks in self._chains["on_html_page"]:
                with self._turns:
                    subject.set(page.url)
                    given = dialect.read_page(hooks, page, given or found, now) or given
        except PluginError as error:
            raise NotAListing(str(error)) from None
        # A plugin finds nothing on a login page too, and that must not make an empty directory of it.
        if refusal and (given is None or not (given.entries or isinstance(refusal, UnknownPage))):
            raise refusal
        if given is None:
            return found
        return understood(given)._replace(other_pages=found.other_pages, numbered_links=found.numbered_links)

    def polls(self, scheme: str) -> bool:
        return self._poller(scheme) is not None

    def poll(self, post: Post, keep_waiting: Callable[[], bool] = lambda: True, listed: List = list) -> bool:
        """Returns False if it ended early, as `keep_waiting` said no. That is asked a few times a second.

        `post` is called from another thread, but never beside `keep_waiting`, nor after the return.
        `listed` is for a plugin that builds on our own listing.
        """
        hook = next(iter(self._hooks["gather"]), None) or self._poller(_scheme_of(self._config.settings.destination))
        if not hook:
            return True
        run = PollRun(hook, self._turns, post, listed)
        self._poll_thread.start(run)
        return run.watch(keep_waiting)

    def on_file(self, announcement: Announcement, target: str) -> tuple[Announcement, str]:
        if not self._chains["on_file"]:
            return announcement, target
        file = self._filter_one("on_file", HookFile(announcement, target))
        return file.announcement, file.target or target

    def on_report(self, announcement: Announcement, code: int, text: str = "") -> bool:
        try:
            if self._chains["on_report"]:
                self._filter_one("on_report", HookFile(announcement, report=(code, text)))
        except Vetoed:
            return False
        return True

    def filter(self, moment: str, files: Sequence[HookFile]) -> None:
        """A batch in one turn. Each file is changed, or gets a refusal and meets no later hook."""
        with self._turns:
            for index, (dialect, hooks) in enumerate(self._chains[moment]):
                dialect.filter(
                    moment, hooks, [each for each in with_added(files) if not each.refusal] if index else files
                )
        if any(file.added for file in files):
            _sort_out_added(files)

    def downloads(self, scheme: str) -> bool:
        return bool(self._downloaders(scheme))

    def download(self, file: HookFile, temporary: str) -> bool:
        """False leaves it to the built-in transfer. The file may be changed. Call it through `transfers`."""
        scheme = _scheme_of(file.announcement.base_url)
        for hook in self._downloaders(scheme):
            with self._turns:
                subject.set(about_file(file.announcement))
                watching = progress.set(lambda: _bytes_at(temporary))
                try:
                    worked, written = hook.dialect.download(hook, file, temporary)
                finally:
                    progress.reset(watching)
            if worked is None and scheme in SOURCE_SCHEMES:
                continue
            if not worked or not os.path.lexists(written):
                problem = f"did not write {written}" if worked else "returned false"
                raise PluginError(f"plugin {hook.plugin} failed in {hook.name}: it {problem}")
            if written != temporary:
                shutil.move(written, temporary)
            return True
        return False

    def sends(self, moment: str) -> list[Hook]:
        """The `do_send` or `do_put` hooks for the destination. As in v2, one for SFTP or FTP must name that."""
        scheme, hooks = _scheme_of(self._config.settings.destination), self._hooks[moment]
        if (registered := [hook for hook in hooks if _serves(hook, scheme)]) or scheme in ("sftp", "ftp", "ftps"):
            return registered
        return [hook for hook in hooks if not hook.schemes and moment == "do_send"][-1:]

    def send(self, moment: str, file: HookFile) -> bool:
        """False leaves it to the built-in transfer. Call it through `transfers`."""
        for hook in self.sends(moment):
            with self._turns:
                subject.set(about_file(file.announcement))
                worked = hook.dialect.send(hook, file)
            if worked is False:
                raise PluginError(f"plugin {hook.plugin} failed in {hook.name}: it returned false")
            if worked:
                return True
        return False

    def file_name(self, script_path_or_name: str, announcement: Announcement, name: str) -> str:
        with self._turns:
            hook = self._namer(script_path_or_name)
            subject.set(about_file(announcement))
            return hook.dialect.name_file(hook, announcement, name)

    def notify(self, hook: str, only: Collection[str] | None = None, **details: object) -> dict[str, PluginError]:
        """Returns the plugins that failed, by the names that `only` takes."""
        failures: dict[str, PluginError] = {}
        if not self._hooks[hook]:
            return failures
        with self._turns:
            subject.set("")
            for each in (each for each in self._hooks[hook] if only is None or each.path in only):
                try:
                    if not each.dialect.notify(each, details) and hook in ("on_start", "on_stop"):
                        break
                except PluginError as error:
                    if hook == "on_start":
                        raise
                    failures[each.path] = error
        return failures

    def _load(self, line: PluginLine) -> None:
        if line.path is None:
            self._hooks[line.hook] = []
            return
        if line.dialect not in self._dialects:
            adapter = import_module(f"sr_poll.hooks.{line.dialect}.adapter").Adapter
            self._dialects[line.dialect] = adapter(*self._for_dialects)
        for hook in self._dialects[line.dialect].load(line):
            self._hooks[hook.name].append(hook)

    def _filter_one(self, moment: str, file: HookFile) -> HookFile:
        self.filter(moment, (file,))
        if file.refusal:
            raise file.refusal
        return file

    @cached_property
    def _poll_thread(self) -> PollThread:
        return PollThread()

    def _poller(self, scheme: str) -> Hook | None:
        latest_first = self._hooks["do_poll"][::-1]
        registered = [hook for hook in latest_first if _serves(hook, scheme)]
        return next(iter(registered or [hook for hook in latest_first if not hook.schemes]), None)

    def _downloaders(self, scheme: str) -> list[Hook]:
        hooks = self._hooks["do_download"] + self._hooks["do_get"]
        registered = [hook for hook in hooks if _serves(hook, scheme)]
        if registered or scheme in SOURCE_SCHEMES:
            return registered
        return [hook for hook in hooks if not hook.schemes][-1:]

    def _namer(self, script: str) -> Hook:
        class_name = script.removesuffix(".py").rpartition(".")[2].lower()
        if named := [hook for hook in self._hooks["destfn_script"] if hook.class_name.lower() == class_name]:
            return named[-1]
        if script not in self._namers:
            try:
                path = str(find_plugin(script, Path(self._config.path).parent, self._config.dialect))
                if not any(hook.path == path for hook in self._hooks["destfn_script"]):
                    self._load(PluginLine("destfn_script", path, Path(path).read_bytes(), Origin(self._config.path)))
            except (ConfigError, ValueError, OSError) as error:
                raise PluginError(f"DESTFNSCRIPT={script}: {error}") from None
            self._namers[script] = next(hook for hook in self._hooks["destfn_script"] if hook.path == path)
        return self._namers[script]


def _chain(hooks: list[Hook]) -> Chain:
    return [(dialect, list(neighbours)) for dialect, neighbours in groupby(hooks, attrgetter("dialect"))]


def _sort_out_added(files: Sequence[HookFile]) -> None:
    """One that fails fails the file that it came with, whose retry makes it again.

    The rest go with a file that has not failed, since one message may have been made of several in the batch.
    """
    for file in files:
        added = with_added(file.added)
        file.refusal = next((each.refusal for each in added if each.has_failed), file.refusal)
        file.added = [each for each in added if not each.refusal]
    heir = next((file for file in files if not file.has_failed), None)
    for file in files:
        if file.has_failed and not isinstance(file.refusal, Postponed):  # one that is kept is not shown again
            left, file.added = file.added, []
            if heir:
                heir.added += left


def _bytes_at(temporary: str) -> int:
    """In that file, or in the folder that a dialect has made beside it."""
    total, path = 0, Path(temporary)
    for each in (path, *path.with_name(path.name + DOWNLOAD_FOLDER).glob("*")):
        with suppress(OSError):
            total += each.stat().st_size
    return total


def _serves(hook: Hook, scheme: str) -> bool:
    return scheme in hook.schemes or EVERY_SCHEME in hook.schemes


def _scheme_of(url: str) -> str:
    return url.partition(":")[0].lower()
