"""Checks a download against its announcement, and asks the source about one that disagrees."""

import os
import posixpath
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.errors import ChangedMeanwhile, RemoteError, Unsupported, stops_everything
from sr_poll.model import Entry
from sr_poll.remote.site import Site
from sr_poll.subscribe.download import agreement
from sr_poll.subscribe.download.agreement import Age, Fetched
from sr_poll.subscribe.download.remote_files import RemoteFile
from sr_poll.subscribe.task import Task

JUST_WRITTEN = 10.0
START = 2048  # bytes, in which a web page shows what it is
RELIST_AFTER = 2.0  # and ten times as long as the listing took, so that a flood of errors causes no flood of listings


class WrongContent(RemoteError):
    """What came is not what was announced."""


class _Listed(NamedTuple):
    entries: Future[dict[str, Entry]]
    good_until: float


class Verifier:
    """Safe from any thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._listings: dict[tuple[Site, str], _Listed] = {}

    def check(self, task: Task, file: RemoteFile, then: Callable[[Task], None]) -> None:
        """Calls `then`, at once or on another thread, having given the task an error unless it holds the file."""
        if self._settings.accept_size_wrong:
            return then(task)
        download = _download(task)
        doubt = agreement.disagreement(download)
        task.as_announced = not doubt and download.age is not Age.NEWER
        if task.as_announced or (not doubt and download.expected.size == download.fetched.size):
            return then(task)

        def inquire() -> None:
            try:
                self._inquire(download, doubt, file)
            except Exception as error:
                task.error = error
            then(task)

        return threading.Thread(target=inquire, name="verify", daemon=True).start()

    def _inquire(self, download: Fetched, doubt: str | None, file: RemoteFile) -> None:
        if doubt and not self._is_the_file_anyway(download, file):
            raise WrongContent(f"{doubt}; `accept_size_wrong on` would store it")
        mtime = download.fetched.mtime
        if mtime and abs(time.time() - mtime) < JUST_WRITTEN:
            # It has changed since it was announced, and only just, so we may have caught its writer halfway.
            time.sleep(self._settings.settle)
            self._check_it_held_still(download, doubt, file)

    def _is_the_file_anyway(self, download: Fetched, file: RemoteFile) -> bool:
        if agreement.is_beyond_appeal(download):
            return False
        return agreement.speaks_for_itself(download) or agreement.is_borne_out(download, self._listed(file))

    def _check_it_held_still(self, download: Fetched, doubt: str | None, file: RemoteFile) -> None:
        try:
            now, then = file.site.stat(file.path, file.query).result(), download.fetched
        except Unsupported:
            return
        # A web server may date each reply by the clock, so its time is held against it only where that was the proof.
        times_tell = not download.is_from_the_web or download.may_be_an_error or (doubt and not download.is_foreign)
        if now.size not in (None, then.size) or (times_tell and now.mtime not in (None, then.mtime)):
            raise ChangedMeanwhile("it is still being written")

    def _listed(self, file: RemoteFile) -> Entry | None:
        """None if the source will not say."""
        directory, name = posixpath.split(file.path)
        key, asked = (file.site, directory), time.monotonic()
        with self._lock:
            self._listings = {key: each for key, each in self._listings.items() if each.good_until > asked}
            is_ours = key not in self._listings
            entries = self._listings.setdefault(key, _Listed(Future(), float("inf"))).entries
        if is_ours:
            try:
                entries.set_result(_files_in(file.site, directory))
            except Exception as error:
                entries.set_exception(error)
            with self._lock:
                done = time.monotonic()
                self._listings[key] = _Listed(entries, done + max(RELIST_AFTER, 10 * (done - asked)))
        return entries.result().get(name)


def _files_in(site: Site, directory: str) -> dict[str, Entry]:
    try:
        return {entry.name: entry for entry in site.list(directory).result().entries if entry.kind == "file"}
    except RemoteError as error:
        if stops_everything(error):
            raise
        return {}


def _download(task: Task) -> Fetched:
    assert task.fetched and task.partial
    download = Fetched(task.announcement, task.fetched, is_page=False)
    if download.is_from_the_web and download.expected.size != task.fetched.size:
        what = task.remote_path, os.pread(task.partial.descriptor, START, 0), task.fetched.media_type
        return download._replace(is_page=agreement.is_web_page(*what), is_notice=agreement.is_notice(*what))
    return download
