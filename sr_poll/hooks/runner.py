"""The one way in to the plugins of a config."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config, Origin, PluginLine
from sr_poll.config.search import find_plugin
from sr_poll.errors import BadMessage, ConfigError, PluginError, Postponed, Vetoed
from sr_poll.hooks.calls import Caller
from sr_poll.hooks.loader import Hook, Loader
from sr_poll.hooks.sarra2 import pages
from sr_poll.hooks.sarra2.lines import LineScreen, Screened
from sr_poll.hooks.sarra2.message import Msg
from sr_poll.hooks.sarra2.parent import Parent
from sr_poll.model import Announcement, Listing, Page

T = TypeVar("T")

_BUILT_IN_SCHEMES = ("file", "ftp", "ftps", "http", "https", "s3", "sftp")


def _beside(target: str) -> contextlib.AbstractContextManager[None]:
    return contextlib.chdir(os.path.dirname(target) or ".")


class Hooks:
    """Plugins assume one thread, so calls take turns. A raise becomes PluginError, and a false result Vetoed."""

    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        *,
        instance: int = 0,
        report: Callable[[int, str], object] | None = None,
    ) -> None:
        self._config = config
        self._lock = threading.RLock()
        self._caller = Caller()
        self._parent = Parent(config, credentials, instance, report)
        self._loader = Loader(self._parent, config.plugins)
        for line in config.plugins:
            self._loader.load(line)
        self._loader.give_options(config.plugin_options)
        self._hooks = self._loader.hooks
        self._namers: dict[str, Hook] = {}
        self._is_busy = False
        self.wants_lines = any(not hook.is_by_mode for hook in self._hooks["on_line"])

    def has(self, hook: str) -> bool:
        return bool(self._hooks.get(hook))

    def screen(self, listing: Listing, directory_url: str, now: float) -> Screened:
        """NotAListing if it has only lines that neither we nor a plugin can read."""
        with self._lock:
            self._parent.directory_url = directory_url
            return LineScreen(self._hooks["on_line"], self._caller, self._parent, now).screen(listing)

    def read_page(self, page: Page, now: float) -> Listing:
        if not self.has("on_html_page"):
            return pages.read_built_in(self._parent, page, now)
        with self._lock:
            return pages.read_with_hooks(self._hooks["on_html_page"], self._caller, self._parent, page, now)

    def polls(self, scheme: str) -> bool:
        return self._poller(scheme) is not None

    def poll(self, post: Callable[[Announcement], bool]) -> None:
        """`post` says whether the file is new. It must not wait for another thread that calls hooks."""
        hook = self._poller(self._config.settings.destination.partition(":")[0].lower())
        if hook:
            with self._about(None), self._parent.poster.posting_to(post):
                self._caller.call(hook, self._parent)

    def before_post(self, announcement: Announcement) -> Announcement:
        if not self._hooks["on_post"]:
            return announcement
        with self._about(announcement) as msg:
            self._run(self._hooks["on_post"])
            self._parent.publish_count += 1
            return self._take_back("on_post", msg.as_posted)

    def on_message(
        self, announcement: Announcement, target: str, is_retry: bool, rule_directory: str
    ) -> tuple[Announcement, str]:
        """May raise Postponed. The target that comes back is the operator's choice, and may be anywhere."""
        if not self._hooks["on_message"]:
            return announcement, target
        with self._about(announcement, target) as msg:
            msg.isRetry, self._parent.currentDir = is_retry, rule_directory
            self._parent.message_count += 1
            self._run(self._hooks["on_message"])
            return self._take_back("on_message", lambda: (msg.as_received(), msg.local_file))

    def downloads(self, scheme: str) -> bool:
        return bool(self._downloaders(scheme))

    def download(self, announcement: Announcement, target: str) -> bool:
        """False leaves it to the built-in transfer. The working directory is the target's meanwhile."""
        scheme = announcement.base_url.partition(":")[0].lower()
        for hook in self._downloaders(scheme):
            with self._about(announcement, target) as msg, _beside(target):
                result = self._ask(hook)
                written = self._take_back(hook.name, lambda: msg.local_file)
            if result is None and scheme in _BUILT_IN_SCHEMES:
                continue
            if not result or not os.path.lexists(written):
                problem = f"did not write {written}" if result else "returned false"
                raise PluginError(f"plugin {hook.plugin} failed in {hook.name}: it {problem}")
            if written != target:
                os.replace(written, target)
            return True
        return False

    def on_file(self, announcement: Announcement, target: str) -> tuple[Announcement, str]:
        hooks = self._hooks["on_part"] + self._hooks["on_file"]
        if not hooks:
            return announcement, target
        # Sarracenia's plugins open `new_file` as it stands. The directory is the whole process's, so only for them.
        stays = all(hook.is_modern for hook in hooks)
        with self._about(announcement, target) as msg, contextlib.nullcontext() if stays else _beside(target):
            self._run(hooks)
            return self._take_back("on_file", lambda: (msg.as_reposted(), msg.local_file))

    def file_name(self, script_path_or_name: str, announcement: Announcement, name: str) -> str:
        with self._about(announcement, name) as msg:
            hook = self._namer(script_path_or_name)
            self._ask(hook)
            if not isinstance(msg.new_file, str) or not msg.new_file:
                raise PluginError(f"plugin {hook.plugin} failed in {hook.name}: it left no name in new_file")
            return msg.new_file

    def on_report(self, announcement: Announcement, code: int, text: str = "") -> bool:
        if not self._hooks["on_report"]:
            return True
        with self._about(announcement) as msg:
            msg.code, msg.headers["message"] = code, text
            return all(self._caller.call(hook, self._parent) for hook in self._hooks["on_report"])

    def notify(self, hook: str, **attributes: object) -> None:
        if not self._hooks[hook]:
            return
        with self._lock:
            vars(self._parent).update(attributes)
            for each in self._hooks[hook]:
                try:
                    if not self._caller.call(each, self._parent) and hook in ("on_start", "on_stop"):
                        break
                except PluginError:
                    if hook == "on_start":
                        raise

    @contextlib.contextmanager
    def _about(self, announcement: Announcement | None, target: str | None = None) -> Iterator[Msg]:
        """`parent.msg` is one object, on which plugins keep counters. A hook may lead to another, as in a report."""
        with self._lock:
            msg, was_busy = self._parent.msg, self._is_busy
            outer = msg.set_aside() if was_busy else None
            msg.begin(announcement, target)
            self._is_busy = True
            try:
                yield msg
            finally:
                self._is_busy = was_busy
                if outer is not None:
                    msg.resume(outer)

    def _run(self, hooks: list[Hook]) -> None:
        for hook in hooks:
            if not self._ask(hook):
                raise Vetoed(hook.plugin)

    def _ask(self, hook: Hook) -> object:
        parent = self._parent
        parent.consumer.wants_retry, parent.postponed_by = False, None
        result = self._caller.call(hook, parent)
        if parent.postponed_by is not None and hook.name == "on_message":
            raise Postponed(hook.plugin, parent.postponed_by)
        if parent.consumer.wants_retry or parent.postponed_by is not None:
            raise PluginError(f"plugin {hook.plugin} asked in {hook.name} for another try")
        return result

    def _take_back(self, name: str, read: Callable[[], T]) -> T:
        try:
            return read()
        except (BadMessage, TypeError, ValueError, AttributeError) as error:
            hooks = self._hooks[name] or self._hooks["on_part"]
            problem = ValueError(f"parent.msg is no longer valid after {', '.join(h.plugin for h in hooks)}: {error}")
            raise self._caller.failure(hooks[-1], problem) from None

    def _poller(self, scheme: str) -> Hook | None:
        latest_first = self._hooks["do_poll"][::-1]
        registered = [hook for hook in latest_first if scheme in hook.schemes]
        return next(iter(registered or [hook for hook in latest_first if not hook.schemes]), None)

    def _downloaders(self, scheme: str) -> list[Hook]:
        hooks = self._hooks["do_download"] + self._hooks["do_get"]
        registered = [hook for hook in hooks if scheme in hook.schemes]
        if registered or scheme in _BUILT_IN_SCHEMES:
            return registered
        return [hook for hook in hooks if not hook.schemes][-1:]

    def _namer(self, script: str) -> Hook:
        if script not in self._namers:
            try:
                path = str(find_plugin(script, Path(self._config.path).parent))
                if not any(hook.path == path for hook in self._hooks["destfn_script"]):
                    self._loader.load(
                        PluginLine("destfn_script", path, Path(path).read_bytes(), Origin(self._config.path))
                    )
            except (ConfigError, ValueError, OSError) as error:
                raise PluginError(f"DESTFNSCRIPT={script}: {error}") from None
            self._namers[script] = next(hook for hook in self._hooks["destfn_script"] if hook.path == path)
        return self._namers[script]
