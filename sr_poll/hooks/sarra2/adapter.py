"""The dialect itself: each hook is handed `parent`, and files go through `parent.msg` one at a time."""

import contextlib
import copy
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config, PluginLine
from sr_poll.config.rules import Matcher
from sr_poll.errors import BadMessage, PluginError, Postponed, Vetoed
from sr_poll.hooks.deadlines import about_file, subject
from sr_poll.hooks.dialect import Caller, Hook, HookFile, Post, Report, Screened
from sr_poll.hooks.files import absolute, beside
from sr_poll.hooks.sarra2.lines import LineScreen
from sr_poll.hooks.sarra2.loader import Loader
from sr_poll.hooks.sarra2.pages import PageParent, read_with_hooks
from sr_poll.hooks.sarra2.parent import Parent, PollingParent, SideParent, side_msg
from sr_poll.model import Announcement, Listing, Page

_SPOILT = (BadMessage, TypeError, ValueError, AttributeError)  # from reading a `msg` that a plugin has filled wrongly


class Adapter:
    def __init__(
        self, config: Config, credentials: Credentials, instance: int, report: Report | None, caller: Caller
    ) -> None:
        self._caller = caller
        self._parent = Parent(config, credentials, instance, report)
        self._loader = Loader(self, self._parent, config.plugins)
        self._showing, self._polling = _Showing(self._parent), PollingParent(self._parent)
        has_several_directories = len({rule.directory for rule in config.rules}) > 1
        self._rules = Matcher(config.rules, time.time()) if config.traits.consumes and has_several_directories else None

    def load(self, line: PluginLine) -> list[Hook]:
        return self._loader.load(line)

    def finish_loading(self) -> None:
        self._loader.give_options(self._parent.config.plugin_options)

    def screen(self, hooks: Sequence[Hook], listing: Listing, directory_url: str, now: float) -> Screened:
        self._parent.directory_url = directory_url
        return LineScreen(hooks, self._caller, self._parent, now).screen(listing)

    def read_page(self, hooks: Sequence[Hook], page: Page, found: Listing, now: float) -> Listing | None:
        return read_with_hooks(hooks, self._caller, PageParent(self._parent, page, now, found))

    def poll(self, hook: Hook, post: Post) -> None:
        self._polling.msg.begin(None, None)
        with self._parent.poster.posting_to(post):
            self._caller.call(hook, self._polling)

    def filter(self, moment: str, hooks: Sequence[Hook], files: Sequence[HookFile]) -> None:
        for file in files:
            subject.set(about_file(file.announcement))
            if file.on_turn:
                file.on_turn()
            with self._showing.file(file.announcement, file.target) as parent:
                try:
                    _FILTERS[moment](self, hooks, file, parent)
                except (Vetoed, Postponed, PluginError) as refusal:
                    file.refusal = refusal
                except _SPOILT as error:
                    file.refusal = self._spoilt(hooks, error)

    def name_file(self, hook: Hook, announcement: Announcement, name: str) -> str:
        with self._showing.file(announcement, name) as parent:
            self._ask(hook, parent)
            if not isinstance(parent.msg.new_file, str) or not parent.msg.new_file:
                raise PluginError(f"plugin {hook.plugin} failed in {hook.name}: it left no name in new_file")
            return parent.msg.new_file

    def download(self, hook: Hook, file: HookFile, temporary: str) -> tuple[bool | None, str]:
        with self._showing.file(file.announcement, temporary) as parent, beside(temporary):
            result = self._ask(hook, parent)
            try:
                return None if result is None else bool(result), absolute(parent.msg.local_file)
            except _SPOILT as error:
                raise self._spoilt([hook], error) from None

    def send(self, hook: Hook, file: HookFile) -> bool | None:
        """As in v2, the message is about the local file."""
        local = file.announcement._replace(base_url="file:", path=file.local_path)
        is_on_disk = os.path.isdir(os.path.dirname(local.path))
        with self._showing.file(local, file.target) as parent, beside(local.path if is_on_disk else "/"):
            parent.msg.isRetry = file.is_retry
            result = self._ask(hook, parent)
        return None if result is None else bool(result)

    def notify(self, hook: Hook, details: Mapping[str, object]) -> bool:
        vars(self._parent).update(details)
        return bool(self._caller.call(hook, self._parent))

    def _on_post(self, hooks: Sequence[Hook], file: HookFile, parent: Parent) -> None:
        if parent.config.traits.posts:
            base_dir = parent.config.settings.post_base_dir or ""
            parent.msg.local_file = f"{base_dir.rstrip('/')}/{file.announcement.path.lstrip('/')}"
        self._run(hooks, parent)
        parent.publish_count += 1
        file.announcement = parent.msg.as_posted()

    def _on_message(self, hooks: Sequence[Hook], file: HookFile, parent: Parent) -> None:
        parent.msg.isRetry, parent.currentDir = file.is_retry, file.rule_directory
        parent.message_count += 1
        self._run(hooks, parent)
        file.announcement, file.target = parent.msg.as_received(), absolute(parent.msg.local_file)

    def _on_file(self, hooks: Sequence[Hook], file: HookFile, parent: Parent) -> None:
        assert file.target
        if self._rules and (
            found := self._rules.match(file.announcement.url, os.path.basename(file.announcement.path))
        ):
            parent.currentDir = found[0].directory
        with contextlib.nullcontext() if self._loader.old_style.isdisjoint(hooks) else beside(file.target):
            self._run(hooks, parent)
            file.announcement, file.target = parent.msg.as_reposted(), absolute(parent.msg.local_file)

    def _on_report(self, hooks: Sequence[Hook], file: HookFile, parent: Parent) -> None:
        assert file.report
        parent.msg.code, parent.msg.headers["message"] = file.report
        for hook in hooks:
            # Not `_ask`: the hook that makes this report may have asked for another try already.
            if not self._caller.call(hook, parent):
                raise Vetoed(hook.plugin)

    def _run(self, hooks: Sequence[Hook], parent: Parent) -> None:
        for hook in hooks:
            if not self._ask(hook, parent):
                raise Vetoed(hook.plugin)

    def _ask(self, hook: Hook, parent: Parent) -> object:
        parent.consumer.wants_retry, parent.postponed_by = False, None
        result = self._caller.call(hook, parent)
        if parent.postponed_by is not None and hook.name == "on_message":
            raise Postponed(hook.plugin, parent.postponed_by)
        if parent.consumer.wants_retry or parent.postponed_by is not None:
            raise PluginError(f"plugin {hook.plugin} asked in {hook.name} for another try")
        return result

    def _spoilt(self, hooks: Sequence[Hook], error: Exception) -> PluginError:
        problem = ValueError(f"parent.msg is no longer valid after {', '.join(h.plugin for h in hooks)}: {error}")
        return self._caller.failure(hooks[-1], problem)


_FILTERS = {
    "on_post": Adapter._on_post,
    "on_message": Adapter._on_message,
    "on_file": Adapter._on_file,
    "on_report": Adapter._on_report,
}


class _Showing:
    """`parent.msg` is one object, on which plugins keep counters. A call within another gives it back as it was."""

    def __init__(self, parent: Parent) -> None:
        self._parent, self._in_use = parent, threading.RLock()
        self._outer: list[dict[str, Any] | None] = []

    def file(self, announcement: Announcement, target: str | None) -> contextlib.AbstractContextManager[Parent]:
        if side_msg.get() or not self._in_use.acquire(blocking=False):
            return self._on_the_side(announcement, target)
        msg = self._parent.msg
        self._outer.append(msg.set_aside() if self._outer else None)
        msg.begin(announcement, target)
        return self

    def __enter__(self) -> Parent:
        return self._parent

    def __exit__(self, *_: object) -> None:
        if (outer := self._outer.pop()) is not None:
            self._parent.msg.resume(outer)
        self._in_use.release()

    @contextlib.contextmanager
    def _on_the_side(self, announcement: Announcement, target: str | None) -> Iterator[Parent]:
        """Another thread's call has the `msg`. This one gets a copy, and the counters that it changes are kept."""
        msg = copy.copy(original := self._parent.msg)
        msg.begin(announcement, target)
        before, shown = msg.lasting(), side_msg.set(msg)
        try:
            yield SideParent(self._parent, msg)
        finally:
            side_msg.reset(shown)
            vars(original).update({name: new for name, new in msg.lasting().items() if new is not before.get(name)})
