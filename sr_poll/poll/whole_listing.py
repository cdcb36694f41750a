"""All that a poll's directories hold, for a callback that builds on our listing, as with `super().poll()`."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from sr_poll.config import patterns
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.hooks.dialect import List
from sr_poll.model import CLOCK_SLACK, DAY, Announcement, Entry, Listed
from sr_poll.poll.clock import Clock
from sr_poll.poll.reader import DirectoryView
from sr_poll.poll.result import PassResult
from sr_poll.poll.scan import Scan
from sr_poll.poll.targets import Past, Target, Timing
from sr_poll.poll.walk import Walk
from sr_poll.remote.pool import Pool
from sr_poll.store.database import Database


class WholeListing:
    """The record sees only what the callback returns, so whether a file holds still is kept in memory."""

    def __init__(self, config: Config, database: Database, pool: Pool, credentials: Credentials, hooks: Hooks) -> None:
        self._config, self._database, self._pool, self._credentials = config, database, pool, credentials
        self._hooks = hooks
        self._still: dict[str, Entry] = {}  # as this pass has found them
        self._restless: dict[str, float] = {}  # since when
        self._was_still, self._was_restless = dict[str, Entry](), dict[str, float]()  # at the last pass that listed

    def for_pass(self, result: PassResult) -> List:
        """What cannot be listed goes to `result`."""
        if self._still or self._restless:
            self._was_still, self._was_restless, self._still, self._restless = self._still, self._restless, {}, {}
        return lambda directory=None: self._files(result, directory)

    def _files(self, result: PassResult, directory: str | None) -> list[Announcement]:
        """Without those that are being written."""
        walk = self._scan.walk(thorough=True) if directory is None else self._walk_of(directory)
        views: list[DirectoryView] = []
        try:
            views += (look.view for look in walk.looks() if look and look.view)
        except RemoteError as error:
            walk.fail("", error)
        for view in views:
            result.note_look(view)
            result.files -= len(view.files)  # each post counts itself
        still = self._settled(views, walk.failures)
        self._still |= still
        result.note_failures(self._scan.reader.address.origin, walk.failures)
        files = [self._announcement(path, entry) for path, entry in sorted(still.items())]
        if directory is None:
            return files
        if not views:
            raise next(iter(walk.failures.values()), Missing(f"{directory} is not there"))
        view, follows = views[0], self._config.settings.follow_symlinks
        below = [*view.subdirectories, *(view.linked_directories if follows else ())]
        return [*files, *(Announcement("", f"{view.visit.path}/{name}", operation="directory") for name in below)]

    def _walk_of(self, path: str) -> Walk:
        """It may be missing if any `directory` is dated."""
        settings, now = self._config.settings, time.time()
        directory = max(self._config.directories, key=lambda each: patterns.is_dated(each.pattern))
        target = Target(directory, path, [now], 0, Timing(now, None, True, 0, 0), Past(now, sorted_out=True))
        return Walk(self._scan.reader, replace(settings, recursive=False), [target], Clock())

    @cached_property
    def _scan(self) -> Scan:
        site = self._pool.site(self._config.settings.destination, self._config.settings)
        return Scan(self._config, self._database, site, self._credentials, self._hooks, Clock())

    def _settled(self, views: list[DirectoryView], failures: dict[str, RemoteError]) -> dict[str, Entry]:
        settings, reader, now = self._config.settings, self._scan.reader, time.monotonic()
        found = {f"{view.visit.path}/{name}": entry for view in views for name, entry in view.files.items()}
        fresh = [(view, names) for view in views if (names := [n for n in view.files if self._is_fresh(view, n)])]
        time.sleep(settings.settle if fresh else 0)
        for view, names in fresh:
            later: dict[str, Entry] = {}
            try:
                with suppress(Missing):
                    later = reader.read(view.visit, time.monotonic(), reader.ask(view.visit).result()).files
            except RemoteError as error:
                failures[view.visit.path] = error
            for path in (f"{view.visit.path}/{name}" for name in names if later.get(name) != view.files[name]):
                if now - (since := self._was_restless.get(path, now)) < settings.settle_max:
                    self._restless[path] = since
                    del found[path]
        return found

    def _is_fresh(self, view: DirectoryView, name: str) -> bool:
        entry, settle = view.files[name], self._config.settings.settle
        doubt = entry.precision + (CLOCK_SLACK if view.has_own_time(entry) else DAY)  # else its zone may be any
        listed_at = time.time() - (time.monotonic() - view.asked)
        is_old = entry.mtime is not None and listed_at - entry.mtime > settle + doubt
        return bool(settle) and not is_old and self._was_still.get(f"{view.visit.path}/{name}") != entry

    def _announcement(self, path: str, entry: Entry) -> Announcement:
        address, listed = self._scan.reader.address, Listed(entry.size, entry.size_exact)
        if entry.url:
            return address.linked_announcement(path, entry.url, listed, None)._replace(mtime=entry.mtime)
        size = entry.size if entry.size_exact else None
        base_url, path, fetch_path, listed = address.located(path, listed)
        return Announcement(base_url, path, size, mtime=entry.mtime, fetch_path=fetch_path, listed=listed)
