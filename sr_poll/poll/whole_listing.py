"""All that a poll's directories hold, for a callback that builds on our listing, as with `super().poll()`."""

import time
from contextlib import suppress
from functools import cached_property

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Missing, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.model import DAY, Announcement, Entry, Listed
from sr_poll.poll.clock import Clock
from sr_poll.poll.reader import DirectoryView
from sr_poll.poll.result import PassResult
from sr_poll.poll.scan import Scan
from sr_poll.remote.pool import Pool
from sr_poll.store.database import Database


class WholeListing:
    """The record sees only what the callback returns, so whether a file holds still is kept in memory."""

    def __init__(self, config: Config, database: Database, pool: Pool, credentials: Credentials, hooks: Hooks) -> None:
        self._config, self._database, self._pool, self._credentials = config, database, pool, credentials
        self._hooks = hooks
        self._still: dict[str, Entry] = {}  # as the last listing gave them
        self._restless: dict[str, float] = {}  # since when

    def files(self, result: PassResult) -> list[Announcement]:
        """Without those that are being written. What cannot be listed goes to `result`."""
        walk, views = self._scan.walk(thorough=True), list[DirectoryView]()
        try:
            views += (look.view for look in walk.looks() if look and look.view)
        except RemoteError as error:
            walk.fail("", error)
        for view in views:
            result.note_look(view)
        result.files = 0  # each post counts itself
        self._still = self._settled(views, walk.failures)
        result.note_failures(self._scan.reader.address.origin, walk.failures)
        return [self._announcement(path, entry) for path, entry in sorted(self._still.items())]

    @cached_property
    def _scan(self) -> Scan:
        site = self._pool.site(self._config.settings.destination, self._config.settings)
        return Scan(self._config, self._database, site, self._credentials, self._hooks, Clock())

    def _settled(self, views: list[DirectoryView], failures: dict[str, RemoteError]) -> dict[str, Entry]:
        settings, reader, now = self._config.settings, self._scan.reader, time.monotonic()
        found = {f"{view.visit.path}/{name}": entry for view in views for name, entry in view.files.items()}
        fresh = [(view, names) for view in views if (names := [n for n in view.files if self._is_fresh(view, n)])]
        time.sleep(settings.settle if fresh else 0)
        restless = {}
        for view, names in fresh:
            later: dict[str, Entry] = {}
            try:
                with suppress(Missing):
                    later = reader.read(view.visit, time.monotonic(), reader.ask(view.visit).result()).files
            except RemoteError as error:
                failures[view.visit.path] = error
            for path in (f"{view.visit.path}/{name}" for name in names if later.get(name) != view.files[name]):
                if now - (since := self._restless.get(path, now)) < settings.settle_max:
                    restless[path] = since
                    del found[path]
        self._restless = restless
        return found

    def _is_fresh(self, view: DirectoryView, name: str) -> bool:
        entry, settle = view.files[name], self._config.settings.settle
        doubt = settle + entry.precision + (0 if view.has_own_time(entry) else DAY)  # its zone may be any
        is_old = entry.mtime is not None and time.time() - entry.mtime > doubt
        return bool(settle) and not is_old and self._still.get(f"{view.visit.path}/{name}") != entry

    def _announcement(self, path: str, entry: Entry) -> Announcement:
        address, listed = self._scan.reader.address, Listed(entry.size, entry.size_exact)
        if entry.url:
            return address.linked_announcement(path, entry.url, listed, None)._replace(mtime=entry.mtime)
        size = entry.size if entry.size_exact else None
        base_url, path, fetch_path, listed = address.located(path, listed)
        return Announcement(base_url, path, size, mtime=entry.mtime, fetch_path=fetch_path, listed=listed)
