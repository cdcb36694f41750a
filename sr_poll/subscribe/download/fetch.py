"""Gets a file's bytes into its temporary file: from the message, from a plugin or from the server."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, Missing, RemoteError
from sr_poll.hooks import HookFile, Hooks
from sr_poll.identity import at_link
from sr_poll.model import Announcement, Checksum, Entry
from sr_poll.remote.failures import LoginNeeded
from sr_poll.remote.pool import Pool
from sr_poll.runtime.remote_files import RemoteFile, as_listed, remote_file
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.deliver import TargetLocked
from sr_poll.subscribe.download import directories, fingerprint
from sr_poll.subscribe.download.partial import Partial, open_partial
from sr_poll.subscribe.download.relisting import Relisting
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.download.verify import Verifier, WrongContent, checksum_of, digest_method
from sr_poll.subscribe.task import Task
from sr_poll.wire.checksums import DIGESTS
from sr_poll.wire.fields import pieces_of

SUM_METHODS = {"d": "md5", "s": "sha512", "z,d": "md5", "z,s": "sha512"}
SENT_TOGETHER = 64


class Fetcher:
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        hooks: Hooks,
        receipts: Receipts,
        needs_checksums: bool,
        done: Callable[[Transfer], None],
    ) -> None:
        """`done` is called, on any thread, when a transfer has its bytes or its error."""
        self._settings, self._pool, self._hooks, self._receipts, self._done = settings, pool, hooks, receipts, done
        self._own_method = SUM_METHODS.get(settings.sum) if needs_checksums else None
        self._has_plugins = hooks.has("do_download") or hooks.has("do_get")
        self._prepared: list[tuple[Transfer, RemoteFile]] = []
        self._relisting = Relisting()
        self._verifier = Verifier(settings, self._relisting)
        self._made: set[tuple[str, str]] = set()  # the directories of those, checked a moment ago
        self._under_way: dict[Task, Future[Any]] = {}

    def start(self, transfer: Transfer) -> None:
        """If it raises, there is no temporary file to give up."""
        partial = transfer.partial = self._open(transfer)
        announcement, file = transfer.task.announcement, None
        try:
            if announcement.content is not None:
                _write_inline(announcement, partial)
            elif self._has_plugins and self._hooks.downloads(announcement.base_url.partition(":")[0].lower()):
                future = self._hooks.transfers.submit(functools.partial(self._by_plugin, transfer.task, partial))
                self._under_way[transfer.task] = future
                return future.add_done_callback(functools.partial(self._plugin_ended, transfer))
            else:
                file = remote_file(announcement, self._pool, self._settings)
        except Exception as error:
            transfer.error = error
        if not file:
            return self._hand_over(transfer)
        self._prepared.append((transfer, file))
        # The first ones go early, so that the connection is opened while the others are prepared.
        return self.send_requests() if len(self._prepared) > min(len(self._under_way), SENT_TOGETHER) else None

    def send_requests(self) -> None:
        """For all that were started since the last call. Together, they wake a connection once and share packets."""
        prepared, self._prepared = self._prepared, []
        self._made.clear()
        for transfer, file in prepared:
            self._request(transfer, file)

    def not_begun(self) -> set[Task]:
        sent = {task for task, future in self._under_way.copy().items() if not future.running()}
        return sent.union(transfer.task for transfer, _ in self._prepared)

    def cancel(self, tasks: Iterable[Task]) -> None:
        for future in filter(None, map(self._under_way.get, tasks)):
            future.cancel()

    def close(self) -> None:
        self._hooks.transfers.close()
        self._pool.close()

    def _open(self, transfer: Transfer) -> Partial:
        task = transfer.task
        settings, root, target = self._settings, task.placement.root, task.placement.target
        if (place := (root, target.rpartition("/")[0])) not in self._made:
            directories.make_parent(target, root, settings.chmod_dir)
            self._made.add(place)
        method = self._method(task.announcement) or self._fingerprint_method(transfer)
        try:
            return open_partial(target, root, settings, self._receipts, method)
        except BlockingIOError:
            raise TargetLocked from None

    def _request(self, transfer: Transfer, file: RemoteFile) -> None:
        assert transfer.partial
        future = file.site.fetch(file.path, transfer.partial, transfer.task.announcement.size, file.query)
        self._under_way[transfer.task] = future
        future.add_done_callback(functools.partial(self._fetched, transfer, file))

    def _by_plugin(self, task: Task, partial: Partial) -> HookFile | None:
        """None if it leaves the file to us."""
        partial.begin(None, 0)
        file = HookFile(task.announcement, task.placement.target, task.job is not None)
        return file if self._hooks.download(file, partial.path) else None

    def _plugin_ended(self, transfer: Transfer, future: Future[HookFile | None]) -> None:
        del self._under_way[task := transfer.task]
        assert transfer.partial
        try:
            if (file := future.result()) is None:
                return self._request(transfer, remote_file(task.announcement, self._pool, self._settings))
            assert file.target
            task.announcement, task.placement = file.announcement, task.placement._replace(target=file.target)
            transfer.partial.adopt()
        except Exception as error:
            transfer.error = error
        return self._hand_over(transfer)

    def _method(self, announcement: Announcement) -> str | None:
        checksum = announcement.checksum
        if self._own_method and checksum and checksum.method == "cod" and checksum.value in DIGESTS:
            return checksum.value
        return digest_method(announcement) or self._own_method

    def _fingerprint_method(self, transfer: Transfer) -> str | None:
        return fingerprint.METHOD if transfer.is_collected and self._settings.delete_after else None

    def _fetched(self, transfer: Transfer, file: RemoteFile, future: Future[Entry]) -> None:
        del self._under_way[transfer.task]
        task = transfer.task
        assert transfer.partial
        try:
            transfer.fetched = future.result()
            if not task.has_digest:  # which settles whether it is the file
                verdict = self._verifier.check(task.announcement, transfer.fetched, transfer.partial, file)
                return verdict.add_done_callback(functools.partial(self._verified, transfer, file))
        except Exception as error:
            return self._failed(transfer, file, error)
        return self._hand_over(transfer)

    def _failed(self, transfer: Transfer, file: RemoteFile, error: Exception) -> None:
        transfer.error = error
        if not file.is_renewed and _link_may_have_expired(transfer.task.announcement, error):
            return threading.Thread(target=self._renew_link, args=(transfer,), name="link", daemon=True).start()
        return self._hand_over(transfer)

    def _renew_link(self, transfer: Transfer) -> None:
        """Try once more, if the page that linked to the file now has another link to it."""
        old, pool, settings = transfer.task.announcement, self._pool, self._settings
        with contextlib.suppress(Exception):  # the first error stands
            page = as_listed(old, pool, settings)
            entry = self._relisting.entry(page.site, page.path)
            if entry and entry.url and (new := at_link(old, entry.url)) != old:
                if transfer.partial and isinstance(transfer.error, WrongContent):
                    transfer.partial.begin(None, 0)
                file, transfer.error = remote_file(new, pool, settings)._replace(is_renewed=True), None
                return self._request(transfer, file)
        return self._hand_over(transfer)

    def _verified(self, transfer: Transfer, file: RemoteFile, verdict: Future[bool]) -> None:
        try:
            transfer.as_announced = verdict.result()
        except Exception as error:
            return self._failed(transfer, file, error)
        return self._hand_over(transfer)

    def _hand_over(self, transfer: Transfer) -> None:
        announcement, partial = transfer.task.announcement, transfer.partial
        assert partial
        transfer.size = partial.size
        if not transfer.error and (method := self._method(announcement)):
            try:
                transfer.checksum = checksum_of(announcement, partial, method)
            except WrongContent as error:
                transfer.error = error
        elif not transfer.error and (method := self._fingerprint_method(transfer)):
            transfer.fingerprint = Checksum(method, partial.digest())
        self._done(transfer)


def _link_may_have_expired(announcement: Announcement, error: Exception) -> bool:
    """A portal may say so with a page in place of the file."""
    is_refused = type(error) is RemoteError or isinstance(error, Missing | LoginNeeded | WrongContent)
    return bool(is_refused and announcement.listed and announcement.fetch_query)


def _write_inline(announcement: Announcement, partial: Partial) -> None:
    partial.begin(None, 0)
    for piece in pieces_of(announcement.content or b""):
        partial.write(piece)
    if announcement.size not in (None, partial.size):
        raise BadMessage(f"the inline content has {partial.size} bytes, and {announcement.size} were announced")
