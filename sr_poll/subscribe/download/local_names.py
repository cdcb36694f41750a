"""Which remote file has each local name. A name holds the newest of them, and each other one is kept beside it."""

import filecmp
import logging
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.config.programs import DOWNLOADERS
from sr_poll.errors import BadMessage, Error, RemoteError
from sr_poll.model import SECOND, Entry
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History
from sr_poll.store.other_states import OtherStates
from sr_poll.store.receipts import Receipt, Receipts, await_receipt, until_its_receipt
from sr_poll.subscribe.download import directories
from sr_poll.subscribe.download.agreement import is_plainly_the_file
from sr_poll.subscribe.download.partial import is_temporary, open_partial, sweep
from sr_poll.subscribe.download.renames import Renames
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.placement import Placement, other_names
from sr_poll.subscribe.task import Task
from sr_poll.system.files import confine, is_inside, starts_with, sync_path

log = logging.getLogger(__name__)
CLOCKS_DIFFER = 5.0  # an announcer's and ours
COARSEST_CTIME = 2.0  # a receipt that is dated this far back vouches for no file that has just been touched
TAKEN = "another file has taken its name"


class LocalNames:
    """Safe from any thread. A file that none of this user's subscribers stored belongs to nobody, and is replaced."""

    def __init__(self, config: Config, database: Database) -> None:
        self._config, self._database = config, database
        self._receipts, self._states = Receipts(database), OtherStates()
        self.renames = Renames(config, database)

    def find(self, placement: Placement, source: str, path: str) -> str | None:
        """Where that remote file is, or would be. None if its name is another's, and it is nowhere else."""
        holder = self._holder(placement.target) if placement.keep_under is not None else None
        if holder and holder.source == source:
            return placement.target
        for name in other_names(placement, source, path):
            if (kept := self._holder(name)) and kept.source == source:
                return name
        return None if holder else placement.target

    def find_to_remove(self, task: Task) -> str | None:
        """As `find`, also where files overwrite each other. One that nobody stored must have the whole path."""
        found = self.find(_keeping(task.placement), task.source, task.remote_path)
        is_a_namesake = found and not task.placement.mirror and os.path.lexists(found) and not self._holder(found)
        return None if is_a_namesake else found

    def receipts_of(self, task: Task) -> Iterator[Receipt]:
        """Our own receipts for the task's remote file, whether or not that is still here."""
        if task.again:  # another instance may have died with it
            self.renames.recover()
        for name in (task.placement.target, *other_names(task.placement, task.source, task.remote_path)):
            if (receipt := self._receipts.at(name)) and receipt.source == task.source:
                yield receipt

    def later_version(self, task: Task) -> Receipt | None:
        """The receipt of a later announcement of the task's remote file."""
        await_receipt(task.placement.target)  # another instance may have just renamed it
        return next((each for each in self.receipts_of(task) if _came_later(each, task)), None)

    def in_place_of(self, transfer: Transfer) -> Receipt | None:
        """The later version that explains why this one could not be had, unless this one was written after it."""
        later = self.later_version(transfer.task) if isinstance(transfer.error, RemoteError) else None
        file = transfer.task.announcement
        written = file.listed.mtime if file.listed and file.listed.zone_known else file.mtime
        return None if later and later.mtime and written and written > later.mtime + SECOND else later

    def came_early(self, task: Task) -> bool:
        """Whether this very version was stored once it had been announced. A download gets the latest content."""
        file = task.announcement
        if not (file.listed and file.listed.precision == SECOND and file.listed.zone_known):
            return False  # a vaguer time fits other versions too
        return any(
            each.at >= (file.published or math.inf) - CLOCKS_DIFFER
            and each.version != task.version
            and is_plainly_the_file(file, Entry(each.name, size=each.size, mtime=each.mtime))
            for each in self.receipts_of(task)
        )

    def make_room(self, transfer: Transfer) -> str:
        """Where the task's file goes. Whatever other file is there now has a second name when this returns.

        Call the transfer's `release_reserved` once the file is in place.
        """
        task = transfer.task
        placement, target = task.placement, task.placement.target
        transfer.replaced = os.path.lexists(target)
        if transfer.replaced and transfer.partial and placement.mirror and directories.is_real(target):
            transfer.replaced = False
            return target if self._clear_directory(transfer) else self._beside(transfer)
        if not transfer.replaced or placement.keep_under is None:
            return target
        holder = self._holder(target)
        if task.again and (ours := self._receipts.at(target)) and ours.source == task.source:
            transfer.displaced = ours.displaced  # we may have ended before it was passed on
        if transfer.partial and not placement.mirror and os.path.isdir(target):
            return self._beside(transfer)
        if holder and (holder.source != task.source or transfer.is_collected):
            try:
                if holder.source == task.source:
                    self._keep_collected(holder, transfer)
                    return target
                if _is_a_mirrors_copy(transfer, holder):
                    return target
                if _is_older(transfer, holder):
                    return self._beside(transfer)
                self._displace(holder, transfer)
            except FileNotFoundError:
                if os.path.lexists(target):  # else whoever it was stored for has just taken it
                    raise
        return target

    def clear_the_way(self, transfer: Transfer) -> bool:
        """Where a file has the name of a directory that the task needs, the older of the two is kept beside it.

        False if the task turns out to be outdated.
        """
        task = transfer.task
        placement, levels = task.placement, int(task.announcement.operation != "directory")
        if not placement.mirror or os.path.isdir(path := placement.target.rsplit("/", levels)[0] or "/"):
            return True
        while not os.path.lexists(path):
            path, levels = os.path.dirname(path), levels + 1
        if os.path.isdir(path) or not is_inside(os.path.dirname(path), placement.root):
            return True
        confine(os.path.dirname(path), placement.root)
        if self.later_version(task):
            return False
        holder = self._holder(path)
        if self._config.settings.replace is False or (holder and _came_later(holder, task)):
            task.placement = placement._replace(target=self._beside(transfer))
        elif holder:
            self._move_aside(holder, transfer)
        elif not os.path.islink(path):  # which may lead to a disk that is away
            source, remote_path = (each.rsplit("/", levels)[0] for each in (task.source, task.remote_path))
            os.rename(path, name := self._other_name(transfer, source, remote_path, path))
            log.warning("%s: %s is now kept as %s, to make room for a directory", self._config.label, path, name)
        transfer.release_reserved()
        return True

    def vouch_for_kept(self, transfers: Sequence[Transfer]) -> None:
        """Once the displaced files have lost their old names. That touches them, and `keep` would spare them."""
        self._receipts.renew([transfer.kept for transfer in transfers if transfer.kept], time.time())

    def drop_earlier_versions(self, tasks: Sequence[Task]) -> None:
        """Of files that have taken their name back, so that no stale copy stays where they were kept.

        Not where that copy was passed on: whoever was told of it may yet come for it.
        """
        for task in () if self._config.settings.work or self._config.relays else tasks:
            for name in other_names(task.placement, task.source, task.remote_path):
                if (kept := self._holder(name)) and kept.source == task.source:
                    with suppress(OSError):
                        os.unlink(name)
                        self._receipts.remove(name)

    def close(self) -> None:
        self._states.close()
        self.renames.close()

    def _beside(self, transfer: Transfer) -> str:
        task = transfer.task
        name = self._other_name(transfer, task.source, task.remote_path)
        transfer.replaced = os.path.lexists(name)
        log.info("%s: %s is stored as %s, as its name is taken", self._config.label, task.announcement.url, name)
        return name

    def _clear_directory(self, transfer: Transfer) -> bool:
        """Of one that has become a file at the source. It stays if it has anything else, or anything newer."""
        task, holders, temporary = transfer.task, [], []
        tree = list(os.walk(task.placement.target, topdown=False))
        for path in (f"{parent}/{name}" for parent, below, files in tree for name in (*below, *files)):
            if is_temporary(os.path.basename(path)):
                temporary.append(path)
            elif not directories.is_real(path):
                holder = self._holder(path)
                if not holder or not is_inside(holder.source, task.source) or _came_later(holder, task):
                    return False
                holders.append(holder)
        if temporary:
            sweep(task.placement.target, math.inf, self._receipts)
            if any(map(os.path.lexists, temporary)):
                raise Error(f"another file is just being stored beneath {task.placement.target}")
        for holder in holders:
            self._move_aside(holder, transfer)
        for parent, _, _ in tree:
            os.rmdir(parent)
        return True

    def _keep_collected(self, holder: Receipt, transfer: Transfer) -> None:
        """What is sent under one name to a drop box are different files, unless the first was the second's start."""
        new = transfer.partial and transfer.partial.content_path
        if os.path.isfile(holder.target) and not (new and starts_with(new, holder.target)):
            self._displace(holder._replace(identity=f"{holder.source}#{holder.at}"), transfer)

    def _move_aside(self, holder: Receipt, transfer: Transfer) -> None:
        self._displace(holder, transfer)
        with suppress(FileNotFoundError):
            os.unlink(holder.target)
        self.vouch_for_kept([transfer])

    def _displace(self, holder: Receipt, transfer: Transfer) -> None:
        """A second link, so that the name is never absent. It is on record before the name changes hands: a crash in
        between must not leave the newcomer's bytes on record as the holder's.
        """
        task = transfer.task
        name = self._other_name(transfer, holder.source, holder.path, holder.target)
        own = self._receipts.at(holder.target)
        is_as_stored = own and own.at == holder.at and is_untouched(holder.target, own)
        with until_its_receipt(holder.target):
            directories.link_or_move(holder.target, name)
            sync_path(os.path.dirname(name))
            now = time.time()
            kept = holder._replace(target=name, at=now if is_as_stored else now - COARSEST_CTIME, displaced=None)
            transfer.displaced, transfer.kept = name, kept if is_as_stored else None
            vacated = transfer.receipt("being stored", now)._replace(target=holder.target, published=None)
            event = Event(now, "kept", holder.version or "", holder.whole_url, to=name, text=TAKEN)
            with self._database.transaction():
                self._receipts.add([kept, vacated], now)
                History(self._database).add([event] if holder.version else [])
        transfer.release_reserved()
        newcomer = "the next of that name" if (url := task.announcement.url) == holder.url else url
        log.info("%s: %s is now kept as %s, to make room for %s", self._config.label, holder.url, name, newcomer)

    def _other_name(self, transfer: Transfer, source: str, path: str, now_at: str | None = None) -> str:
        """It is locked as a download's own name is, since it may be that of a download which is under way."""
        placement, settings = transfer.task.placement, self._config.settings
        *names, last = other_names(_keeping(placement)._replace(target=now_at or placement.target), source, path)
        names = [name for name in names if name != placement.target]

        def may_have(name: str) -> bool:
            holder = self._holder(name)
            is_free = not os.path.lexists(name) or (now_at and _is_same_file(name, now_at))
            return bool(is_free or (holder and holder.source == source))

        for name in filter(may_have, names):
            try:
                directories.make_parent(name, placement.root, settings.chmod_dir)
                transfer.reserved = open_partial(name, placement.root, settings, self._receipts)
            except BlockingIOError:
                if os.path.lexists(name):  # the earlier version there is about to move, and must do so first
                    raise Error(f"another file is just being stored as {name}") from None
            except (NotADirectoryError, FileExistsError, FileNotFoundError, BadMessage):
                pass  # a file or a link is in the way
            else:
                if os.path.isdir(os.path.dirname(name)) and may_have(name):
                    return name
                transfer.release_reserved()
        directories.make_parent(last, placement.root, settings.chmod_dir)
        return last

    def _holder(self, name: str) -> Receipt | None:
        """The receipt of the file that is there."""
        if not os.path.lexists(name):
            return None
        receipt = self._receipts.at(name)
        if not (receipt and is_untouched(name, receipt)):
            await_receipt(name)
            found = self._states.ask(DOWNLOADERS, lambda database: Receipts(database).at(name))
            receipt = max(found, key=lambda each: each.at, default=None)
        return receipt if receipt and receipt.holds_a_file else None


def is_untouched(name: str, receipt: Receipt) -> bool:
    with suppress(OSError):
        found = os.lstat(name)
        return found.st_ctime <= receipt.at and receipt.size in (None, found.st_size)
    return False


def _keeping(placement: Placement) -> Placement:
    """Even where files overwrite each other, a file and a directory do not."""
    return placement if placement.keep_under is not None else placement._replace(keep_under=placement.root.rstrip("/"))


def _came_later(holder: Receipt, task: Task) -> bool:
    """By the times of their announcements, unless the holder's lies in the future: that clock was set back since.

    Then only the order in which they came here tells.
    """
    published, now = task.announcement.published or math.inf, time.time()
    was_set_back = published <= now + CLOCKS_DIFFER < (holder.published or 0)
    return published < (holder.published or 0) and (not was_set_back or task.received < holder.at <= now)


def _is_same_file(one: str, other: str) -> bool:
    return os.path.samestat(os.lstat(one), os.lstat(other))


def _is_a_mirrors_copy(transfer: Transfer, holder: Receipt) -> bool:
    """The same bytes under the same path on another server need no second name."""
    if (
        not transfer.partial
        or (holder.path, holder.size) != (transfer.task.remote_path, transfer.size)
        or holder.identity
    ):
        return False
    filecmp.clear_cache()
    return filecmp.cmp(transfer.partial.content_path, holder.target, shallow=False)


def _is_older(transfer: Transfer, holder: Receipt) -> bool:
    """By the source's times, since a retry or a first pass brings files in any order. Dated paths break a tie."""
    task = transfer.task
    if transfer.mtime is not None and holder.mtime is not None:
        ours, theirs = (int(transfer.mtime), task.remote_path), (int(holder.mtime), holder.path)
        if ours != theirs:
            return ours < theirs
    return _came_later(holder, task)
