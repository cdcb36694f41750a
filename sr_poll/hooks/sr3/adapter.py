"""The dialect itself: which entry point is called at which of our moments, and what its answer means."""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, islice
from operator import attrgetter
from typing import Any, cast

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config, PluginLine
from sr_poll.config.values import SOURCE_SCHEMES
from sr_poll.errors import ConfigError, PluginError, Vetoed
from sr_poll.hooks.deadlines import about_entry, subject
from sr_poll.hooks.dialect import (
    DOWNLOAD_FOLDER,
    EVERY_SCHEME,
    IDLE,
    Caller,
    Hook,
    HookFile,
    Post,
    Report,
    Screened,
    with_added,
)
from sr_poll.hooks.files import PostRules, beside
from sr_poll.hooks.modules import describe_failure
from sr_poll.hooks.sr3 import bases
from sr_poll.hooks.sr3.importer import Importer, class_in
from sr_poll.hooks.sr3.message import LISTED, read, to_send, written_back
from sr_poll.hooks.sr3.options import Options
from sr_poll.hooks.sr3.package import offered_modules
from sr_poll.hooks.sr3.worklists import STAGES, Worklists
from sr_poll.hooks.turns import Stopped
from sr_poll.listing.entries import collect
from sr_poll.model import Announcement, Entry, Listing, Page
from sr_poll.wire import load_announcement
from sr_poll.wire.checksums import DIGESTS

log = logging.getLogger(__name__)

_OF_ALL = {
    "on_start": "on_start",
    "metricsReport": "on_heartbeat",  # for what it works out, which on_housekeeping may log
    "on_housekeeping": "on_heartbeat",
    "please_stop": "on_stop",
    "on_stop": "on_stop",
}
_OF_FINDERS = {**dict.fromkeys(STAGES[:4], "on_post"), "after_post": "after_post"}
_OF_POLLS = _OF_FINDERS | {"gather": "do_poll", "poll": "do_poll"}
_OF_CONSUMERS = {
    "gather": "gather",
    "after_gather": "before_rules",
    "after_accept": "on_message",
    "destfn": "destfn_script",
    "download": "do_download",
    "send": "do_send",
    "after_work": "after_work",
    "post": "on_post",
    "after_post": "after_post",
}
_WITH_AN_ARGUMENT = (*STAGES, "gather", "destfn", "download", "send", "on_html_page", "on_line")
_CALLED_EMPTY = ("after_accept", "after_work")
_NEVER_CALLED = ("ack", "report", "on_declare", "on_cleanup")


class Adapter:
    def __init__(
        self, config: Config, credentials: Credentials, instance: int, _report: Report | None, caller: Caller
    ) -> None:
        self._config, self._caller = config, caller
        self._new_options = partial(Options, config, credentials, instance)
        self._options = self._new_options({})
        self._importer = Importer(offered_modules(self._options.credentials))
        self._worklists = Worklists(config, self._options, caller)
        traits = config.traits
        self._moments = _OF_ALL | (_OF_POLLS if traits.polls else _OF_CONSUMERS if traits.consumes else {})
        self._moments |= _OF_FINDERS if traits.posts else {}
        self._hooks: list[Hook] = []
        is_listable = config.settings.destination.partition(":")[0] in SOURCE_SCHEMES
        self._has_a_listing = traits.polls and is_listable and "directory" in config.origins
        self._has_warned = False

    def load(self, line: PluginLine) -> list[Hook]:
        assert line.path
        assert line.callback
        try:
            module = self._importer.load(line.callback, line.path, line.source)
            options = self._new_options(line.options_above)
            owner = class_in(module, line.callback.class_name)(options)
            batch = max(1, int(options.batch))
        except (Exception, SystemExit) as error:
            raise ConfigError(f"{line.origin}: cannot load the callback {describe_failure(error, line.path)}") from None
        never_called = _NEVER_CALLED if self._config.traits.polls else (*_NEVER_CALLED, "poll")
        if unused := [name for name in never_called if hasattr(owner, name)]:
            log.warning("%s: %s of %s is never called here", line.origin, " and ".join(unused), line.callback.module)
        calls = {name: getattr(owner, name) for name in self._moments if callable(getattr(owner, name, None))}
        if self._config.traits.consumes and calls.keys() & _CALLED_EMPTY and not self._hooks_of(IDLE):
            calls[IDLE] = _nothing
        if "after_accept" in calls:  # which may have said where the file is to be announced
            calls.setdefault("after_work", _nothing)
        if isinstance(owner, bases.Poll) and self._config.traits.polls:
            if not bases.overrides(owner, "poll", *bases.LISTING_METHODS):
                del calls["poll"]
            if bases.overrides(owner, *bases.PAGE_METHODS):
                calls["on_html_page"] = partial(self._entries_on, owner)
            if bases.overrides(owner, "on_line", "filedate"):
                calls["on_line"] = partial(_entry_after_on_line, owner)
        return [self._hook(name, call, line.path, line.callback.class_name, batch) for name, call in calls.items()]

    def finish_loading(self) -> None:
        """Each callback had all its options when it was made."""

    def screen(self, hooks: Sequence[Hook], listing: Listing, directory_url: str, now: float) -> Screened:
        result = Screened([], {}, {}, list(listing.unreadable))
        for entry in listing.entries:
            subject.set(about_entry(directory_url, entry))
            try:
                for hook in hooks:
                    if not isinstance(given := self._caller.call(hook, entry), Entry):
                        raise Vetoed(hook.plugin)
                    entry = given
                result.entries.append(entry)
            except (Vetoed, PluginError) as error:
                (result.vetoed if isinstance(error, Vetoed) else result.failed)[entry.name] = str(error)
        return result

    def read_page(self, hooks: Sequence[Hook], page: Page, found: Listing, now: float) -> Listing | None:
        given = self._caller.call(hooks[-1], (page, found))
        assert isinstance(given, Listing)
        return given

    def poll(self, hook: Hook, post: Post) -> None:
        """As in sr3, each `gather` is asked until one says to stop, and then each `poll`."""
        gathered = 0
        for each in self._hooks_of("gather"):
            found = self._caller.call(each, each.batch)
            goes_on, messages = found if isinstance(found, tuple) else (True, found)
            gathered += self._post_all(each, messages, post, is_gathered=True)
            if not goes_on:
                return
        for each in self._hooks_of("poll"):
            self._post_all(each, self._caller.call(each, None), post, is_gathered=False)
        if self._has_a_listing and not (gathered or self._hooks_of("poll")):
            self._post_all(hook, bases.Poll(self._options).poll(), post, is_gathered=False)

    def filter(self, moment: str, hooks: Sequence[Hook], files: Sequence[HookFile]) -> None:
        for stage in STAGES:
            if its_hooks := [hook for hook in hooks if hook.method == stage]:
                most = 1 if self._caller.seeks_a_fault else min(hook.batch for hook in its_hooks)
                for batch in _batches([file for file in with_added(files) if not file.refusal], most):
                    self._worklists.run(stage, its_hooks, batch)

    def name_file(self, hook: Hook, announcement: Announcement, name: str) -> str:
        given = self._caller.call(hook, self._worklists.show(HookFile(announcement, name), "after_accept")[0])
        if not isinstance(given, str) or not given:
            raise PluginError(f"plugin {hook.plugin} failed in destfn: it returned {given!r}, and not a name")
        return given

    def download(self, hook: Hook, file: HookFile, temporary: str) -> tuple[bool | None, str]:
        """It writes under the file's own name, which it may read, in a folder where no half file is taken for whole."""
        assert file.target
        (directory, name), folder = os.path.split(file.target), temporary + DOWNLOAD_FOLDER
        message, shown = self._worklists.show(file, "after_accept")
        message.update(new_dir=folder, new_inflight_path=name, new_path=f"{folder}/{name}")
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        try:
            with beside(message["new_path"]), self._worklists.blaming(hook):
                if not all(self._caller.call(each, message) for each in self._hooks_of("download")):
                    return False, temporary
                self._worklists.take(file, shown, message)
            if not os.path.isfile(file.target):
                raise PluginError(f"plugin {hook.plugin} failed in download: it did not write new_file in new_dir")
            shutil.move(file.target, temporary)
            file.target = file.target.replace(folder, directory, 1)
            self._worklists.keep(file, message)
            for other in os.listdir(folder):  # it meant them to be beside the file
                shutil.move(f"{folder}/{other}", f"{directory}/{other}")
            return True, temporary
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def notify(self, hook: Hook, details: Mapping[str, object]) -> bool:
        if hook.name == IDLE:
            for stage in _CALLED_EMPTY:
                cast(Callable[..., None], details[stage])(self._worklists.run_empty(stage, self._hooks_of(stage)))
        else:
            self._caller.call(hook, None)
        return True

    def send(self, hook: Hook, file: HookFile) -> bool | None:
        """As in sr3, each callback is asked until one gives other than True. Below 0, the failure is for good."""
        message = self._worklists.show(file, "after_accept")[0]
        for each in self._hooks_of("send"):
            sent = self._caller.call(each, message)
            if isinstance(sent, int) and sent < 0:
                raise Vetoed(each.plugin)
            if sent is not True:
                return bool(sent)
        return True

    def _hook(self, name: str, call: Callable[..., object], path: str, class_name: str, batch: int) -> Hook:
        with_argument = call if name in _WITH_AN_ARGUMENT else lambda _: call()
        moment = self._moments.get(name, name)
        hook = Hook(moment, path, with_argument, self, (EVERY_SCHEME,), class_name=class_name, batch=batch, method=name)
        self._hooks.append(hook)
        return hook

    def _hooks_of(self, entry_point: str) -> list[Hook]:
        return [hook for hook in self._hooks if hook.method == entry_point]

    def _entries_on(self, owner: bases.Poll, given: tuple[Page, Listing]) -> Listing:
        page, found = given
        owner.found = {entry.name: entry for entry in found.entries}
        entries = owner.on_html_page(page.body.decode(self._config.settings.encoding, "surrogateescape"))
        return collect([bases.entry_of(*item) for item in entries.items()])

    def _post_all(self, hook: Hook, messages: Any, post: Post, is_gathered: bool) -> int:
        """A bad message or a stop keeps no other back, as the callback may have taken them from their source."""
        now = time.time()
        rules = PostRules(self._config.rules, now)
        failure: BaseException | None = None
        with self._worklists.blaming(hook):
            messages = [each for each in messages or () if each is not None and not self._worklists.is_held(each)]
        for message in messages:
            try:
                with self._worklists.blaming(hook):
                    file = self._worklists.with_duplicate_key(_found(message), message)
                if self._config.traits.consumes:  # whose rules and limits are for every message, wherever it is from
                    self._worklists.keep(HookFile(file), message)
                    post(file)
                    continue
                # A gather says that something has happened. With no fact to tell versions apart, each time is news.
                is_bare = not (_has_facts(file) or file.duplicate_by)
                file = file._replace(published=file.published if is_gathered and is_bare else None)
                if self._is_of_age(file, now) and (chosen := rules.chosen(file)):
                    self._worklists.keep(HookFile(chosen), message)
                    if not post(chosen) and is_bare:
                        self._warn_of_no_facts(hook, file)
            except (PluginError, Stopped) as error:
                failure = error
        if failure:
            raise failure
        return len(messages)

    def _warn_of_no_facts(self, hook: Hook, file: Announcement) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: %s gives no size, time or checksum for %s, so it is announced once, where sr3 does so at each "
                "pass. If such files change, give one of those or a nodupe_override key",
                *(self._config.label, hook.plugin, file.url),
            )

    def _is_of_age(self, file: Announcement, now: float) -> bool:
        settings = self._config.settings
        if not file.mtime:
            return True
        is_too_young = settings.file_age_min and now - file.mtime < settings.file_age_min
        return not is_too_young and now - file.mtime <= (settings.file_age_max or now)


def _batches(files: Sequence[HookFile], most: int) -> Iterator[list[HookFile]]:
    """In order. A retry is alone, since it may well fail again."""
    for is_retry, run in groupby(files, attrgetter("is_retry")):
        while batch := list(islice(run, 1 if is_retry else most)):
            yield batch


def _has_facts(file: Announcement) -> bool:
    return bool(file.mtime or file.size or (file.checksum and file.checksum.method in DIGESTS))


def _found(message: Any) -> Announcement:
    base_url = message.get("post_baseUrl") or message["baseUrl"]
    if LISTED in message:
        listed, shown = message[LISTED]
        return written_back(load_announcement(listed), shown, {**message, "baseUrl": base_url})
    return read(to_send(message) | {"baseUrl": base_url})


def _entry_after_on_line(owner: bases.Poll, entry: Entry) -> Entry | None:
    owner.entry = entry
    facts = owner.on_line(entry.line or bases.facts_of(entry))
    return bases.entry_of(entry.name, facts) if facts else None


def _nothing(_worklist: object) -> None:
    pass
