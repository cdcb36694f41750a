"""Asks the source what it lists now, for a download that has gone wrong."""

import posixpath
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from sr_poll.errors import RemoteError, stops_everything
from sr_poll.model import Entry
from sr_poll.remote.site import Site

RELIST_AFTER = 2.0  # and ten times as long as the listing took, so that a flood of errors causes no flood of listings


class _FreshListing(NamedTuple):
    entries: Future[dict[str, Entry]]
    good_until: float


class Relisting:
    """Safe from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listings: dict[tuple[Site, str], _FreshListing] = {}

    def entry(self, site: Site, path: str) -> Entry | None:
        """Blocks. None if the source will not say."""
        directory, name = posixpath.split(path)
        key, asked = (site, directory), time.monotonic()
        with self._lock:
            self._listings = {key: each for key, each in self._listings.items() if each.good_until > asked}
            is_ours = key not in self._listings
            entries = self._listings.setdefault(key, _FreshListing(Future(), float("inf"))).entries
        if is_ours:
            try:
                entries.set_result(_files_in(site, directory))
            except Exception as error:
                entries.set_exception(error)
            with self._lock:
                done = time.monotonic()
                self._listings[key] = _FreshListing(entries, done + max(RELIST_AFTER, 10 * (done - asked)))
        return entries.result().get(name)


def _files_in(site: Site, directory: str) -> dict[str, Entry]:
    try:
        return {entry.name: entry for entry in site.list(directory).result().entries if entry.kind == "file"}
    except RemoteError as error:
        if stops_everything(error):
            raise
        return {}
