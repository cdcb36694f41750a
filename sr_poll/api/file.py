"""The file that both loops yield, and its download, which is made of the subscriber's parts."""

import logging
import os
import posixpath
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, Error, StateError
from sr_poll.hooks import Hooks
from sr_poll.identity import version_of
from sr_poll.model import Announcement
from sr_poll.remote.pool import Pool
from sr_poll.store.database import Database
from sr_poll.store.history import History
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.deliver import Deliverer, TargetLocked
from sr_poll.subscribe.download import directories
from sr_poll.subscribe.download.commit import Committer
from sr_poll.subscribe.download.fetch import Fetcher
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.download.partial import Partial
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.placement import Placement, other_names, place
from sr_poll.subscribe.select import Selector
from sr_poll.subscribe.task import Result, State, Task
from sr_poll.system.pidfile import AlreadyRunning, Pidfile

log = logging.getLogger(__name__)

T = TypeVar("T")

DONE = "taken by a program through the API"
BUSY_WAIT = 0.05
ERRORS_SHOWN = 3


class DiskError(Error):
    """A local file or directory cannot be read or written."""


class File:
    """One version of a remote file. Until `done` it comes again."""

    def __init__(
        self, announcement: Announcement, feed: str, download: Callable[[str | None], str], done: Callable[[], None]
    ) -> None:
        self.url: str = announcement.url
        self.name: str = posixpath.basename(announcement.path)
        self.size: int | None = announcement.size  # exact, or None
        self.mtime: float | None = announcement.mtime or (announcement.listed.mtime if announcement.listed else None)
        self.feed: str = feed
        self.version: str = version_of(announcement)  # as `why` and the transfers log give it
        self._download, self._done = download, done

    def download(self, directory: str | os.PathLike[str] | None = None) -> Path:
        """Store it beneath `directory`, checked and synced, and return its path.

        That has more directories if another remote file has the name. With no `directory`, it goes where the
        subscriber's config says, and a poll's file goes to the working directory.
        """
        with local_errors():
            return Path(self._download(None if directory is None else os.path.abspath(os.path.expanduser(directory))))

    def done(self) -> None:
        """It does not come again, until it changes."""
        with local_errors():
            self._done()

    def __repr__(self) -> str:
        return f"File({self.url!r}, size={self.size})"


class Shared(Generic[T]):
    """Open for as long as anybody holds it. A loop does, and so does each call on a file, which may outlast that."""

    def __init__(self, make: Callable[[ExitStack], T]) -> None:
        self._make = make
        self._lock = threading.RLock()  # the collector may close a forgotten loop at any moment
        self._holders = 0

    @contextmanager
    def held(self) -> Iterator[T]:
        with self._lock:
            if not self._holders:
                with ExitStack() as opened:
                    self._value = self._make(opened)
                    self._opened = opened.pop_all()
            self._holders += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._opened.close()


def shared_state(config: Config) -> Shared[Database]:
    return Shared(lambda opened: opened.enter_context(Database(config.state_file)))


class _Parts(NamedTuple):
    database: Database
    names: LocalNames
    pool: Pool


class Downloads:
    """One file for each call, on the caller's thread. Any number of threads may call."""

    def __init__(self, config: Config, hooks: Hooks) -> None:
        """`config` is a subscriber's."""
        self._config, self._hooks, self._selector = config, hooks, Selector(config, hooks)
        self.parts = Shared(self._open)

    def download(self, task: Task, directory: str | None, history: History) -> str:
        placement = task.placement if directory is None else self._placement(task, directory)
        announcement = task.announcement._replace(operation="file")  # a rename too is fetched under its new name
        transfer = Transfer(replace(task, announcement=announcement, placement=placement))
        with self.parts.held() as parts:
            partial = self._fetch(transfer, parts)
            try:
                if not transfer.error:
                    transfer.task.placement = self._displacing_nothing(transfer.task, parts.names)
            except BaseException:
                partial.abandon(keep=False)
                raise
            Committer(self._config, parts.database, parts.names).commit([transfer])
            later = parts.names.in_place_of(transfer)
        if later and os.path.isfile(later.target):
            return later.target
        if transfer.error:
            raise as_ours(transfer.error)
        assert transfer.stored
        transfer.task.end(State.DELIVERED, result=Result(transfer.stored, transfer.size))
        history.add([transfer.task.event(Deliverer.event, time.time())])
        return transfer.stored

    def _open(self, opened: ExitStack) -> _Parts:
        database, now = opened.enter_context(Database(self._config.state_file)), time.time()
        Receipts(database).review(now, now + self._config.settings.history, os.path.lexists)
        names = opened.enter_context(closing(LocalNames(self._config, database)))
        return _Parts(database, names, opened.enter_context(Pool(Credentials())))

    def _placement(self, task: Task, directory: str) -> Placement:
        """As its rule says, but for the directory, which is taken literally."""
        rule, match = self._selector.rule_for(task.announcement) or (None, None)
        if not rule or not match:
            raise BadMessage(f"a plugin has made it {task.announcement.url}, which no rule places")
        rule, settings = replace(rule, directory="/"), self._config.settings
        below = place(task.announcement, rule, match, settings, task.received, self._hooks.file_name)
        prefix = directory.rstrip("/")
        return Placement(directory, prefix + below.target, None if below.keep_under is None else prefix, below.mirror)

    def _fetch(self, transfer: Transfer, parts: _Parts) -> Partial:
        """Into its temporary file, whose lock makes others that want the same name wait."""
        fetched: Future[Transfer] = Future()
        settings, receipts = self._config.settings, Receipts(parts.database)
        fetcher = Fetcher(settings, parts.pool, self._hooks, receipts, False, fetched.set_result)
        while not transfer.partial:
            try:
                fetcher.start(transfer)
            except TargetLocked:
                time.sleep(BUSY_WAIT)
        partial = transfer.partial
        fetcher.send_requests()
        try:
            fetched.result()
        except BaseException:  # such as KeyboardInterrupt. The lock must go, or the next try would wait for ever
            fetcher.cancel([transfer.task])
            fetched.add_done_callback(lambda _: partial.abandon(keep=True))
            raise
        return partial

    def _displacing_nothing(self, task: Task, names: LocalNames) -> Placement:
        """A subscriber gives a name to the newest file. Here the first keeps it, as our caller may hold its path."""
        placement, remote = task.placement, (task.source, task.remote_path)
        for name in (placement.target, *other_names(placement, *remote)):
            with suppress(NotADirectoryError, BadMessage):  # a file or a link is in the way
                if found := names.find(placement._replace(target=name), *remote):
                    directories.make_parent(found, placement.root, self._config.settings.chmod_dir)
                    if os.path.isdir(os.path.dirname(found)):
                        return placement._replace(target=found)
        return placement


@contextmanager
def borrowed(config: Config) -> Iterator[None]:
    """The config's state, for one loop."""
    pidfile = Pidfile(config.state_dir)
    with ExitStack() as held:
        try:
            held.enter_context(pidfile.borrowed())
        except AlreadyRunning as error:
            raise StateError(f"{error}; stop it, or use a copy of the config under another name") from None
        pidfile.write_notes({"feeds": [feed.feed for feed in config.feeds], "config": config.path})
        for notice in config.notices:
            log.warning("%s", notice)
        yield


@contextmanager
def local_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise as_ours(error) from error


def as_ours(error: Exception) -> Error:
    """The subscriber's parts hand back whatever went wrong."""
    if isinstance(error, Error):
        return error
    ours = DiskError(str(error)) if isinstance(error, OSError) else BadMessage(f"unexpected {error!r}")
    ours.__cause__ = error
    return ours


def raise_any(errors: Sequence[Error]) -> None:
    """As one of the first one's kind."""
    if errors:
        more = f"; {len(errors) - ERRORS_SHOWN} more" if errors[ERRORS_SHOWN:] else ""
        raise type(errors[0])("; ".join(map(str, errors[:ERRORS_SHOWN])) + more) from errors[0]
