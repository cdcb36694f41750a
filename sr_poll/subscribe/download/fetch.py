"""Gets a file's bytes into its temporary file: from the message, from a plugin or from the server."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import CancelledError, Future

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, RemoteError
from sr_poll.hooks import Hooks
from sr_poll.model import Checksum, Entry
from sr_poll.remote.pool import Pool
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.download import directories
from sr_poll.subscribe.download.partial import Partial, temporary_path
from sr_poll.subscribe.download.remote_files import RemoteFile, remote_file
from sr_poll.subscribe.download.verify import Verifier, WrongContent
from sr_poll.subscribe.task import PROVING, Task

SUM_METHODS = {"d": "md5", "s": "sha512", "z,d": "md5", "z,s": "sha512"}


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
        self._prepared: list[tuple[Task, RemoteFile]] = []
        self._verifier = Verifier(settings)
        self._made: set[tuple[str, str]] = set()  # the directories of those, checked a moment ago
        self._under_way: set[Future[Entry]] = set()

    def start(self, task: Task) -> None:
        """Raises BlockingIOError while another process is at the same target."""
        announcement, settings, (root, target, *_) = task.announcement, self._settings, task.placement
        path = temporary_path(target, settings.inflight)
        if (place := (root, os.path.dirname(target))) not in self._made:
            directories.make_parent(target, root, settings.chmod_dir)
            self._made.add(place)
        if settings.inflight.endswith("/"):
            directories.make_directory(os.path.dirname(path), settings.chmod_dir)
            if not os.path.isabs(settings.inflight):
                directories.confine(os.path.dirname(path), root)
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
            return self._prepared.append((task, remote_file(announcement, self._pool, settings)))
        return self._verify(task)

    def send_requests(self) -> None:
        """For all that were started since the last call. Together, they wake a connection once and share packets."""
        prepared, self._prepared = self._prepared, []
        self._made.clear()
        for task, file in prepared:
            assert task.partial
            future = file.site.fetch(file.path, task.partial, task.announcement.size, file.query)
            self._under_way.add(future)
            future.add_done_callback(functools.partial(self._fetched, task, file))

    def cancel_waiting(self) -> None:
        for future in list(self._under_way):
            future.cancel()

    def _by_plugin(self, task: Task, partial: Partial) -> bool:
        partial.begin(None, 0)
        return self._hooks.download(task.announcement, partial.path)

    def _method(self, checksum: Checksum | None) -> str | None:
        if checksum and checksum.method.replace("-", "_") in PROVING:
            return checksum.method.replace("-", "_")
        if checksum and checksum.method == "cod" and self._own_method and checksum.value in PROVING:
            return checksum.value
        return self._own_method

    def _fetched(self, task: Task, file: RemoteFile, future: Future[Entry]) -> None:
        self._under_way.discard(future)
        try:
            task.fetched = future.result()
            if not task.has_digest:  # which settles whether it is the file
                return self._verifier.check(task, file, self._verify)
        except (Exception, CancelledError) as error:
            task.error = error if isinstance(error, Exception) else RemoteError("stopped")
        return self._verify(task)

    def _verify(self, task: Task) -> None:
        announced, partial = task.announcement.checksum, task.partial
        assert partial
        if task.error:
            return self._done(task)
        task.size = partial.size
        if method := self._method(announced):
            task.checksum = Checksum(method, partial.digest(method))
            if announced and task.has_digest:
                if announced.value.lower() != task.checksum.value:
                    task.error = WrongContent(f"its {method} checksum is not the announced one")
                task.checksum = announced
        return self._done(task)
