"""The deliverer that stores files here: fetch, verify, commit, and then what follows a download."""

import errno
import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress

from sr_poll.config import patterns
from sr_poll.errors import BadMessage, Missing, Unreachable
from sr_poll.hooks import HookFile
from sr_poll.identity import key_of
from sr_poll.model import DAY, MINUTE, Checksum, Entry
from sr_poll.remote.pool import Pool
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Offer
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.receipts import DOWNLOADED, Receipt, Receipts
from sr_poll.subscribe.deliver import DOWNLOAD, OUTDATED, Deliverer, Done, TargetLocked
from sr_poll.subscribe.download import file_operations
from sr_poll.subscribe.download.after_download import AfterDownload
from sr_poll.subscribe.download.commit import Committer
from sr_poll.subscribe.download.delete import deletion, is_moved_aside
from sr_poll.subscribe.download.fetch import Fetcher
from sr_poll.subscribe.download.local_names import LocalNames, is_untouched
from sr_poll.subscribe.download.partial import sweep, temporary_path
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.repeats import REPEAT, Repeats
from sr_poll.subscribe.select import ONE_SOURCE
from sr_poll.subscribe.task import Outage, Result, State, Task

DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
LOOK_EVERY = 0.2


class Downloader(Deliverer):
    """The pool's threads fetch, and the committer's thread syncs and renames."""

    step = DOWNLOAD

    def __init__(self, context: Context, pool: Pool, offer: Offer | None, done: Done) -> None:
        config, control, database, hooks = context.config, context.control, context.database, context.hooks
        self._rules, self._sweeps = config.rules, control.is_first and not control.once
        self._settings, self._database, self._done = config.settings, database, done
        self._receipts, self._names = Receipts(database), LocalNames(config, database)
        commit = Committer(config, database, self._names).in_background(done)
        needs_checksums = config.relays or hooks.has("after_work")
        self._fetcher = Fetcher(config.settings, pool, hooks, self._receipts, needs_checksums, commit)
        self._after_download = AfterDownload(config, hooks, self._receipts, offer)
        self._relays, self._pool, self._repeats = config.relays, pool, Repeats(database)
        self._marks_screened = self._after_download.needs_the_file and offer is not None and not config.relays
        self._transfers: dict[Task, Transfer] = {}
        self._look_at = self._sweep_at = 0.0
        collects = bool(self._settings.delete or self._settings.move_source_to or self._settings.delete_source)
        if collects != (facts := Facts(database)).get(Fact.COLLECTS, False):
            facts.set(Fact.COLLECTS, collects)

    def start(self, task: Task) -> None:
        transfer = self._transfers[task] = Transfer(task, is_collected=self._deletes_source(task))
        is_a_file = task.announcement.operation == "file"
        is_a_removal = task.announcement.operation.startswith("remove")
        if is_a_removal and transfer.is_collected:
            task.end(State.SKIPPED, "not removed, as this subscriber takes files off their source itself")
        elif is_a_removal and self._may_be_had_elsewhere(task):
            task.end(State.SKIPPED, "not obeyed, as the file has yet to come, and another source may have it")
        elif is_a_file and is_moved_aside(task.announcement, self._pool, self._settings):
            task.end(State.SKIPPED, "not downloaded, as it lies in `move_source_to`")
        elif ((task.announcement.content is not None or not is_a_file) and self._names.later_version(task)) or not (
            is_a_removal or self._names.clear_the_way(transfer)
        ):
            task.end(State.SKIPPED, OUTDATED)
        elif is_a_file and (receipt := self._stored_before(task)) and self._needs_no_download(task, receipt):
            _take_up(transfer, receipt)
            task.end(State.DELIVERED, DOWNLOADED)
        elif is_a_file and self._settings.replace is False and os.path.lexists(task.placement.target):
            task.end(State.SKIPPED, "a file is here under its name, and `replace` (sr3's `overwrite`) is off")
        elif is_a_file and task.has_digest and self._is_here(task):
            task.end(State.SKIPPED, "already here with that checksum")
        elif is_a_file or not file_operations.perform(transfer, self._names, self._settings.chmod_dir):
            try:
                return self._fetcher.start(transfer)
            except TargetLocked:
                del self._transfers[task]
                raise
        return self._done([task])

    def screen(self, task: Task) -> HookFile | None:
        transfer, file = self._transfers[task], None
        if task.state is State.DELIVERING:
            self._end(transfer)
        if task.state in (State.DELIVERED, State.APPLIED):
            file = self._after_download.screen(transfer)
            task.result = Result(transfer.stored, transfer.size, _shown_to_work(task))
        elif task.state is State.SKIPPED and transfer.stored:
            task.result = Result(transfer.stored)
        return file

    def after_work(self, task: Task, file: HookFile) -> None:
        self._after_download.after_work(transfer := self._transfers[task], file.target, file.refusal)
        task.result = task.result._replace(path=transfer.stored)

    def finish(self, tasks: Sequence[Task]) -> None:
        transfers = [self._transfers.pop(task) for task in tasks]
        for_work = {each.task: each.for_work for each in transfers if each.for_work is not None and not each.task.error}
        now = time.time()
        # First, as sr_work learns from its receipt which file it has been given.
        receipts = [
            each.receipt(each.task.outcome, now) for each in transfers if each.task.result.path and not each.on_record
        ]
        passed = (each for each in transfers if each.for_work and not each.was_moved)
        screened = [_screened(each.task) for each in passed if each.on_record] if self._marks_screened else []
        if receipts or screened:
            with self._database.transaction():
                self._receipts.add(receipts, now + self._settings.history)
                self._receipts.remember_delivered(screened, now)
        self._after_download.hand_over(for_work)
        for transfer in transfers:
            task = transfer.task
            if task.error:
                _classify_failure(task, task.error)
            elif task.is_a_repeat and transfer.was_here:
                task.end(State.SKIPPED, REPEAT)
            elif task.state is State.DELIVERED and transfer.is_collected:
                task.follow_up = deletion(transfer, self._settings, now)

    def tick(self, stopping: bool) -> None:
        self._fetcher.send_requests()
        if stopping:
            self.recall(list(self.not_begun()))
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + LOOK_EVERY
            for task, transfer in self._transfers.items():
                task.began = partial.began if (partial := transfer.partial) else None
            if self._sweeps and time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + MINUTE
                self._sweep_daily(time.time())

    def not_begun(self) -> Collection[Task]:
        return self._fetcher.not_begun()

    def recall(self, tasks: Sequence[Task]) -> None:
        self._fetcher.cancel(tasks)

    def progress(self, tasks: Sequence[Task]) -> object:
        written = 0
        for target in {task.placement.target for task in tasks} - {""}:
            with suppress(OSError, ValueError):
                written += os.stat(temporary_path(target, self._settings.inflight)).st_size
        return written

    def close(self) -> None:
        self._fetcher.close()
        self._names.close()

    def _deletes_source(self, task: Task) -> bool:
        return (
            self._settings.delete
            or bool(self._settings.move_source_to)
            or (self._settings.delete_source and task.announcement.base_url.startswith("file:"))
        )

    def _end(self, transfer: Transfer) -> None:
        """Of one that has been through the committer."""
        task, error = transfer.task, transfer.error
        if self._names.in_place_of(transfer):
            task.end(State.SKIPPED, OUTDATED)
        elif error is None or (isinstance(error, Missing) and self._was_stored_before(transfer)):
            task.end(State.APPLIED if transfer.size is None else State.DELIVERED, DOWNLOADED)
        elif isinstance(error, Missing) and self._repeats.was_collected(task):
            task.end(State.SKIPPED, REPEAT)
        elif isinstance(error, Missing) and self._names.came_early(task):
            task.end(State.SKIPPED, "gone from the server, but the download of an earlier announcement brought it")
        else:
            task.fail(error)

    def _may_be_had_elsewhere(self, removal: Task) -> bool:
        """A winnow has dropped the other copies. To obey would end the failing download, the only sign of the loss."""
        file = removal.announcement
        return ONE_SOURCE in file.headers and bool(Jobs(self._database).unfinished(DOWNLOAD, {file.url}))

    def _was_stored_before(self, transfer: Transfer) -> bool:
        """Whether an earlier go at this very announcement stored the file."""
        for receipt in self._names.receipts_of(transfer.task):
            if receipt.published == transfer.task.announcement.published and os.path.isfile(receipt.target):
                _take_up(transfer, receipt)
                return True
        return False

    def _stored_before(self, task: Task) -> Receipt | None:
        """By a go at this very announcement that a crash cut short, or for a relay whose followers lack it."""
        if task.is_anew:
            return None
        for receipt in self._names.receipts_of(task) if task.again or task.is_a_repeat else ():
            is_the_same = task.is_a_repeat or receipt.published == task.announcement.published
            if is_the_same and receipt.version == task.version and receipt.outcome == DOWNLOADED:
                return receipt
        return None

    def _needs_no_download(self, task: Task, receipt: Receipt) -> bool:
        """It is as we stored it, or whoever it was stored for has taken it."""
        if os.path.lexists(receipt.target):
            return is_untouched(receipt.target, receipt)
        if task.job or self._relays or not os.path.isdir(os.path.dirname(receipt.target)):
            return False
        return not self._after_download.needs_the_file or self._receipts.was_delivered(_screened(task))

    def _is_here(self, task: Task) -> bool:
        if task.again or task.is_a_repeat or self._settings.overwrite:
            return False
        receipt, checksum = self._receipts.at(task.placement.target), ",".join(task.announcement.checksum or ())
        if not receipt or (receipt.path, receipt.checksum) != (task.remote_path, checksum):
            return False
        try:
            found = os.stat(receipt.target)
        except OSError:
            return False
        return found.st_size == receipt.size and found.st_ctime <= receipt.at + 1

    def _sweep_daily(self, now: float) -> None:
        """For the temporary files whose message went elsewhere. Others are used again by their own download."""
        facts, before = Facts(self._database), now - max(DAY, self._settings.retry_ttl)

        def sweep_all() -> None:
            for root in {patterns.fixed_part(rule.directory) for rule in self._rules if rule.accept} - {"", "/"}:
                sweep(root, before, self._receipts)

        if abs(now - facts.get("swept_at", 0)) > DAY:
            facts.set("swept_at", now)
            threading.Thread(target=sweep_all, name="sweep", daemon=True).start()


def _screened(task: Task) -> int:
    """The mark of a file that the plugins have seen and left in its place."""
    return key_of("screened", task.version, task.source, task.announcement.published)


def _take_up(transfer: Transfer, receipt: Receipt) -> None:
    """Go on from an earlier download."""
    transfer.stored, transfer.size, transfer.displaced = receipt.target, receipt.size, receipt.displaced
    transfer.on_record = transfer.was_here = True
    if transfer.task.is_a_repeat:
        transfer.displaced = None  # that has been passed on
    if receipt.checksum:
        transfer.checksum = Checksum(*receipt.checksum.split(",", 1))
    if transfer.task.announcement.content is None and transfer.error is None:
        transfer.fetched = Entry(receipt.name, size=receipt.size, size_exact=True, mtime=receipt.mtime)


def _shown_to_work(task: Task) -> tuple[str, ...]:
    """That a fresh file fits, or may be written, says little about those that wait for the disk."""
    return (task.server, task.placement.root) if task.job else (task.server,)


def _classify_failure(task: Task, error: Exception) -> None:
    root = task.placement.root
    if isinstance(error, Unreachable):
        task.fail(error, Outage(task.server, str(error)))
    elif isinstance(error, OSError) and error.errno in DISK_ERRORS:
        task.fail(error, Outage(root, f"cannot write in {root}: {error.strerror}"))
    elif isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        task.fail(BadMessage(str(error)))
