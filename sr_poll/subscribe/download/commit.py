"""Makes finished downloads last: sync, rename, sync the directory, record. Many files share each wait for the disk."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from sr_poll.config.model import Config
from sr_poll.errors import Error, StateError
from sr_poll.store.database import Database
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.subscribe.deliver import Done
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.download.verify import WrongContent
from sr_poll.system.files import sync, sync_path

GATHER = 0.03  # the longest that a file waits for others to share its commit
LULL = 0.005  # with no new file for this long, none is waited for
ENOUGH = 100  # files in a commit. Those in hand are few, and the rest must keep the server busy meanwhile


class Committer:
    def __init__(self, config: Config, database: Database, names: LocalNames) -> None:
        self._settings, self._database, self._names = config.settings, database, names
        self._receipts, self._renames = Receipts(database), names.renames

    def commit(self, transfers: Sequence[Transfer]) -> None:
        """Each is stored, or has an error. One that came with an error only gives up its temporary file."""
        try:
            self._commit([transfer for transfer in transfers if transfer.error is None])
        except Exception as error:
            for transfer in transfers:
                transfer.error = transfer.error or error
        finally:
            for transfer in transfers:
                transfer.release_reserved()
                partial, transfer.partial = transfer.partial, None
                if partial and transfer.stored:
                    partial.close()
                elif partial:
                    partial.abandon(keep=transfer.fetched is None and not isinstance(transfer.error, OSError))

    def in_background(self, done: Done) -> Callable[[Transfer], None]:
        """Starts a thread that commits all that have come meanwhile. Returns how to give it one, from any thread."""
        queue: SimpleQueue[Transfer] = SimpleQueue()
        with suppress(StateError):  # a message that comes again has it tried once more
            self._renames.recover()

        def run() -> None:
            while True:
                _let_gather(queue)
                transfers = [queue.get()]
                while not queue.empty():
                    transfers.append(queue.get())
                self.commit(transfers)
                done([transfer.task for transfer in transfers])

        threading.Thread(target=run, name="commit", daemon=True).start()
        return queue.put

    def _commit(self, transfers: Sequence[Transfer]) -> None:
        destinations: dict[Transfer, str] = {}

        def make_room(transfer: Transfer) -> None:
            destinations[transfer] = self._destination(transfer)

        def rename(transfer: Transfer) -> None:
            assert transfer.partial
            transfer.partial.store_as(destinations[transfer])
            transfer.stored = destinations[transfer]
            self._renames.made(places[transfer])

        for step in (self._set_attributes, _sync, make_room):
            transfers = [transfer for transfer in transfers if _succeeds(step, transfer)]
        now, places = time.time(), {transfer: place for place, transfer in enumerate(transfers)}
        receipts = [each.receipt(DOWNLOADED, now, destinations[each]) for each in transfers]
        descriptors = [each.partial.descriptor for each in transfers if each.partial]
        with self._renames.under_way(list(zip(receipts, descriptors, strict=True))):
            transfers = [transfer for transfer in transfers if _succeeds(rename, transfer)]
        for directory in {destinations[transfer].rpartition("/")[0] or "/" for transfer in transfers}:
            sync_path(directory)
        if transfers:
            now = time.time()
            receipts = [receipts[places[transfer]]._replace(at=now) for transfer in transfers]
            with self._database.transaction():
                self._receipts.add(receipts, now + self._settings.history)
                self._names.vouch_for_kept(transfers)
            for transfer in transfers:
                transfer.on_record = True
            self._names.drop_earlier_versions([transfer.task for transfer in transfers if transfer.displaced])

    def _set_attributes(self, transfer: Transfer) -> None:
        settings, announcement, partial = self._settings, transfer.task.announcement, transfer.partial
        assert partial
        if mode := settings.mode_for(announcement.mode):
            os.fchmod(partial.descriptor, mode)
        mtime = transfer.mtime
        if settings.preserve_time and mtime:
            mtime = announcement.mtime if announcement.mtime and abs(announcement.mtime - mtime) < 1 else mtime
            os.utime(partial.descriptor, (announcement.atime or mtime, mtime))
        partial.start_flush()

    def _destination(self, transfer: Transfer) -> str:
        # A download gets the latest content, unless a cache answers. Inline content may always have been overtaken.
        task = transfer.task
        if task.again or task.announcement.content is not None:
            later = self._names.later_version(task)
            if later and (transfer.fetched is None or (transfer.mtime or 0) < (later.mtime or 0)):
                raise WrongContent("a later version is already here")
        return self._names.make_room(transfer)


def _let_gather(queue: SimpleQueue[Transfer]) -> None:
    """While files keep coming. A quick disk would get a commit for every few, which costs more than their download."""
    seen, due = 0, time.monotonic() + GATHER
    while seen < (seen := queue.qsize()) < ENOUGH and time.monotonic() < due:
        time.sleep(LULL)


def _sync(transfer: Transfer) -> None:
    assert transfer.partial
    sync(transfer.partial.descriptor)


def _succeeds(step: Callable[[Transfer], None], transfer: Transfer) -> bool:
    try:
        step(transfer)
    except (OSError, OverflowError, Error) as error:
        transfer.error = error
    return transfer.error is None
