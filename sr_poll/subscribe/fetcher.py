"""Gets a file's bytes into its temporary file: from the message, from a plugin or from the server."""

import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from urllib.parse import quote, unquote, urlsplit

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, ChangedMeanwhile, RemoteError, Unsupported
from sr_poll.hooks import Hooks
from sr_poll.model import Announcement, Checksum, Entry, to_bytes
from sr_poll.remote.base import Site
from sr_poll.remote.pool import Pool
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe import disk
from sr_poll.subscribe.partial import Partial, temporary_path
from sr_poll.subscribe.task import PROVING, Task

SUM_METHODS = {"d": "md5", "s": "sha512", "z,d": "md5", "z,s": "sha512"}
JUST_WRITTEN = 10.0


class WrongContent(RemoteError):
    """What came is not what was announced."""


class Fetcher:
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        hooks: Hooks,
        receipts: Receipts,
        reposts: bool,
        done: Callable[[Task], None],
    ) -> None:
        """`done` is called, on any thread, when a task has its bytes or its error."""
        self._settings, self._pool, self._hooks, self._receipts, self._done = settings, pool, hooks, receipts, done
        self._own_method = SUM_METHODS.get(settings.sum) if reposts else None
        self._prepared: list[tuple[Task, Site, str]] = []
        self._made: set[tuple[str, str]] = set()  # the directories of those, checked a moment ago
        self._under_way: set[Future[Entry]] = set()

    def start(self, task: Task) -> None:
        """Raises BlockingIOError while another process is at the same target."""
        announcement, settings, (root, target, _) = task.announcement, self._settings, task.placement
        path = temporary_path(target, settings.inflight)
        if (place := (root, os.path.dirname(target))) not in self._made:
            disk.make_parent(target, root, settings.chmod_dir)
            self._made.add(place)
        if settings.inflight.endswith("/"):
            disk.make_directory(os.path.dirname(path), settings.chmod_dir)
            if not os.path.isabs(settings.inflight):
                disk.confine(os.path.dirname(path), root)
        method = self._method(announcement.checksum)
        partial = task.partial = Partial(path, [method] if method else [], self._receipts)
        if announcement.content is not None:
            partial.begin(None, 0)
            partial.write(announcement.content)
            if announcement.size not in (None, partial.size):
                raise BadMessage(f"the inline content has {partial.size} bytes, and {announcement.size} were announced")
        elif self._hooks.downloads(announcement.base_url.partition(":")[0].lower()) and self._by_plugin(task, partial):
            partial.adopt()
        else:
            return self._prepared.append((task, *self.source_of(announcement)))
        return self._verify(task)

    def send_requests(self) -> None:
        """For all that were started since the last call. Together, they wake a connection once and share packets."""
        prepared, self._prepared = self._prepared, []
        self._made.clear()
        for task, site, path in prepared:
            assert task.partial
            future = site.fetch(path, task.partial, task.announcement.size, task.announcement.fetch_query)
            self._under_way.add(future)
            future.add_done_callback(functools.partial(self._fetched, task))

    def cancel_waiting(self) -> None:
        for future in list(self._under_way):
            future.cancel()

    def source_of(self, announcement: Announcement) -> tuple[Site, str]:
        base = urlsplit(announcement.base_url)
        path = "/" + (announcement.fetch_path or announcement.path).lstrip("/")
        prefix = unquote(base.path, errors="surrogateescape").rstrip("/")
        # Sarracenia v2 announces whole paths on FTP and SFTP, whatever path its base URL has.
        if not (base.scheme in ("ftp", "ftps", "sftp") and disk.is_inside(path, prefix or "/")):
            path = prefix + path
        if base.scheme == "file":
            path = self._local_source(path)
        # With the directory, since credentials.conf may have a login for each part of a web site.
        login_path = quote(to_bytes(path.rpartition("/")[0])) if base.scheme.startswith("http") else ""
        try:
            return self._pool.site(base._replace(path=login_path + "/").geturl(), self._settings), path
        except Unsupported as error:
            raise BadMessage(str(error)) from error

    def _local_source(self, path: str) -> str:
        root = self._settings.base_dir
        if not root:
            raise BadMessage("a file: URL is read only beneath `base_dir`; set that, then `retry`")
        return disk.confine(path if disk.is_inside(path, root) else root.rstrip("/") + path, root)

    def _by_plugin(self, task: Task, partial: Partial) -> bool:
        partial.begin(None, 0)
        return self._hooks.download(task.announcement, partial.path)

    def _method(self, checksum: Checksum | None) -> str | None:
        if checksum and checksum.method.replace("-", "_") in PROVING:
            return checksum.method.replace("-", "_")
        if checksum and checksum.method == "cod" and self._own_method and checksum.value in PROVING:
            return checksum.value
        return self._own_method

    def _fetched(self, task: Task, future: Future[Entry]) -> None:
        self._under_way.discard(future)
        try:
            fetched = task.fetched = future.result()
        except (Exception, CancelledError) as error:
            task.error = error if isinstance(error, Exception) else RemoteError("stopped")
            return self._done(task)
        rewritten = task.announcement.size not in (None, fetched.size)
        if rewritten and fetched.mtime and abs(time.time() - fetched.mtime) < JUST_WRITTEN:
            # It has changed since it was announced, and only just, so we may have caught its writer halfway.
            timer = threading.Timer(self._settings.settle, self._check_it_held_still, [task])
            timer.daemon = True
            return timer.start()
        return self._verify(task)

    def _check_it_held_still(self, task: Task) -> None:
        try:
            site, path = self.source_of(task.announcement)
            now, then = site.stat(path, task.announcement.fetch_query).result(), task.fetched
            if then and (now.size not in (None, then.size) or now.mtime not in (None, then.mtime)):
                raise ChangedMeanwhile("it is still being written")
        except Unsupported:
            pass
        except Exception as error:
            task.error = error
            return self._done(task)
        return self._verify(task)

    def _verify(self, task: Task) -> None:
        announced, partial = task.announcement.checksum, task.partial
        assert partial
        task.size = partial.size
        if method := self._method(announced):
            task.checksum = Checksum(method, partial.digest(method))
            if announced and announced.method.replace("-", "_") in PROVING:
                if announced.value.lower() != task.checksum.value:
                    task.error = WrongContent(f"its {method} checksum is not the announced one")
                task.checksum = announced
        self._done(task)
