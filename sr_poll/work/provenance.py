"""Where a file came from, and so whether it may replace another. The proof is in the state of this user's programs."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, count

from sr_poll.config.programs import DOWNLOADERS, PROCESSORS
from sr_poll.identity import hashed
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.items import MOVE, ChainOrigin, Deliveries, Item, Items, real_path
from sr_poll.store.jobs import Job, Jobs
from sr_poll.store.other_states import OtherStates
from sr_poll.store.receipts import Receipt, Receipts, await_receipt
from sr_poll.system.files import Stamp, starts_with
from sr_poll.watch.stamps import contents, look, sample
from sr_poll.work.move import Fate, KeptAs, Older
from sr_poll.work.plan import unchanged

MOST_NAMESAKES = 1000
RETRY_MARGIN = 2  # seconds before a retry in which its file is left alone


def version(stamp: Stamp, checksum: int) -> str:
    """It lasts through a copy to a file system that keeps only whole seconds."""
    return f"{stamp.size} {stamp.mtime if stamp.is_directory else stamp.mtime // 10**9} {checksum}"


class Provenance:
    """Safe between threads."""

    def __init__(self, watched: Iterable[str]) -> None:
        self._watched = list(watched)
        self._states = OtherStates()

    def identify(self, item: Item, was_offered: bool) -> tuple[str, str, int | None]:
        """The version, URL and priority of a new item. One that `was_offered` may have been changed by a plugin."""
        path, stamp = item.path, item.stamp
        if not was_offered and (origin := self._delivered(path, version(stamp, item.sample))) and origin.version:
            return origin.version, origin.url, origin.priority
        await_receipt(path)
        newest = self._newest_receipt(path)
        kept = real_path(newest.displaced) if newest and newest.displaced else None  # it may be just losing its name
        for name, receipt in ((path, newest), *([(kept, self.receipt(kept))] if kept else [])):
            if receipt and receipt.holds_a_file and receipt.version and _is_about(receipt, name, stamp, was_offered):
                return receipt.version, receipt.whole_url, receipt.priority
        return hashed(ascii((path, stamp)).encode()), path, None

    def origin(self, item: Item) -> ChainOrigin:
        return self._origin(item)._replace(version=item.version, url=item.url, priority=item.priority)

    def _origin(self, item: Item) -> ChainOrigin:
        if origin := item.origin or self._delivered(item.path, version(item.stamp, item.sample)):
            return origin
        arrived = (item.arrived or item.stamp.ctime) / 1e9
        receipt = self.receipt(item.path)
        # A receipt from before the file came is that of an earlier file, and one from after it left, of a later.
        with suppress(OSError):  # the move says so
            if receipt and receipt.size == item.stamp.size and receipt.at >= arrived and look(item.path) == item.stamp:
                return ChainOrigin(receipt.source, item.path, receipt.at)
        return ChainOrigin(None, item.path, arrived)

    def receipt(self, path: str) -> Receipt | None:
        """That of the last file that was stored there, as several subscribers may share a directory."""
        newest = self._newest_receipt(path)
        return newest if newest and newest.holds_a_file else None

    def whereabouts(self, path: str, source: str) -> str | None:
        """Of the remote file that was stored at `path`. Another may have taken its name since."""
        if (here := self.receipt(path)) and here.source != source:
            found = self._states.ask(DOWNLOADERS, lambda database: _receipts_of(database, source))
            kept = (each for receipts in found for each in receipts if each.holds_a_file)
            path = next((real_path(each.target) for each in kept if os.path.lexists(each.target)), "")
        return path if os.path.lexists(path) else None

    def name_in(self, directory: str, name: str, origin: ChainOrigin) -> str:
        """A file that a later one from another URL has overtaken, as while it waited for a retry, goes beside that."""
        target = os.path.join(directory, name)
        if origin.source and (found := self._holder(target)):
            _, other = found
            if other.source not in (None, origin.source) and other.at >= origin.at:
                return os.path.relpath(_kept(target, origin.source).path, directory)
        return name

    def judge(self, source: str, origin: ChainOrigin, target: str) -> Fate:
        """What becomes of `target`, if `source` is to have its name."""
        if not (found := self._holder(target)):
            return Older.STAYS
        stamp, older = found
        if origin.source and older.source:
            if origin.follows(older) and (not self._is_collected(older.source) or _is_part_of(target, source)):
                return Older.GOES
            return _kept(target, older.source) if origin.at > older.at and not stamp.is_directory else Older.STAYS
        if origin.path == older.path and _is_part_of(target, source):
            return Older.GOES
        # It may be a correction, the next day's file, or what was appended after the first part had left.
        if origin.follows(older) and not stamp.is_directory and self._is_processed(target, stamp):
            return _kept(target)
        return Older.STAYS

    def awaits_retry(self, path: str) -> bool:
        """Whether the stage that has it has failed on it, and will not look at it for a while."""
        soon = time.time() + RETRY_MARGIN
        jobs = self._states.ask(PROCESSORS, lambda database: _next_job(database, path))
        return bool(jobs) and all(
            job.step != MOVE and job.status == "pending" and job.not_before > soon for job in jobs
        )

    def close(self) -> None:
        self._states.close()

    def _newest_receipt(self, path: str) -> Receipt | None:
        receipts = self._states.ask(DOWNLOADERS, lambda database: self._receipt(Receipts(database), path))
        return max(receipts, key=lambda receipt: receipt.at, default=None)

    def _holder(self, target: str) -> tuple[Stamp, ChainOrigin] | None:
        """Of the file that is there, if a stage moved it there."""
        stamp = look(target)
        origin = stamp and self._delivered(target, version(stamp, sample(target, stamp)))
        return (stamp, origin) if stamp and origin else None

    def _delivered(self, path: str, version: str) -> ChainOrigin | None:
        origins = self._states.ask(PROCESSORS, lambda database: Deliveries(database).origin(path, version))
        return max(origins, key=lambda origin: origin.at, default=None)

    def _is_collected(self, source: str) -> bool:
        """Whether its subscriber takes it off its server, where the same name may next be used for other data."""
        return any(
            self._states.ask(DOWNLOADERS, lambda each: Facts(each).get(Fact.COLLECTS) and _receipts_of(each, source))
        )

    def _is_processed(self, path: str, stamp: Stamp) -> bool:
        items = self._states.ask(PROCESSORS, lambda database: Items(database).get(path))
        return bool(items) and all(item.done and not item.jobs and unchanged(item, path, stamp) for item in items)

    def _receipt(self, receipts: Receipts, path: str) -> Receipt | None:
        """A subscriber may reach the directory by a symlink, ours or another."""
        if receipt := receipts.at(path):
            return receipt
        for directory in self._watched:
            root = os.path.realpath(directory) + "/"
            if path.startswith(root) and (receipt := receipts.at(os.path.join(directory, path[len(root) :]))):
                return receipt
        named = receipts.named(os.path.basename(path), most=5)
        return next((receipt for receipt in named if real_path(receipt.target) == path), None)


def _receipts_of(database: Database, source: str) -> list[Receipt]:
    named = Receipts(database).named(source.rpartition("/")[2].partition("?")[0], MOST_NAMESAKES)
    return [each for each in named if each.source == source]


def _kept(target: str, source: str = "") -> KeptAs:
    """Under its remote path, as a subscriber would keep it, so that the next stage still knows it by its name."""
    directory, name = os.path.split(target)
    server, _, remote = source.partition("://")[2].partition("/")
    below = (os.path.dirname(remote), os.path.join(server.rpartition("@")[2].strip("."), os.path.dirname(remote)))
    numbered = (f"{target}.~{number}~" for number in count(1))
    paths = chain((os.path.join(directory, each, name) for each in below), numbered)
    return KeptAs(next(path for path in paths if _is_free(path)))


def _is_free(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _is_about(receipt: Receipt, path: str, stamp: Stamp, was_offered: bool) -> bool:
    """And not about an earlier file at that path, or a later one."""
    is_as_stored = receipt.at >= stamp.ctime / 1e9 or abs((receipt.mtime or 0) - stamp.mtime / 1e9) < 1
    is_the_file = was_offered or (is_as_stored and receipt.size == stamp.size)
    with suppress(OSError):
        return is_the_file and os.lstat(path).st_ino == stamp.inode
    return False


def _next_job(database: Database, path: str) -> Job | None:
    jobs = Jobs(database)
    found = [job for status in ("running", "pending") for job in jobs.find(status, name=path)[::-1]]
    return found[0] if found else None


def _is_part_of(older: str, newer: str) -> bool:
    """Whether no byte is lost if `newer` takes its place."""
    try:
        for path, facts in ((older, os.lstat(older)), *contents(older)):
            other = newer + path[len(older) :]
            if stat.S_IFMT(facts.st_mode) != stat.S_IFMT(os.lstat(other).st_mode):
                return False
            if stat.S_ISLNK(facts.st_mode) and os.readlink(path) != os.readlink(other):
                return False
            if stat.S_ISREG(facts.st_mode) and not starts_with(other, path):
                return False
    except FileNotFoundError:
        return False
    return True
