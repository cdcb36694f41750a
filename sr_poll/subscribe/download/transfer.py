"""What the parts of a download know about one task, beyond what the pipeline does."""

from collections.abc import Sequence
from dataclasses import dataclass

from sr_poll.model import Checksum, Entry
from sr_poll.store.receipts import Receipt
from sr_poll.subscribe.download.partial import Partial
from sr_poll.subscribe.task import Task


@dataclass(slots=True, eq=False)
class Transfer:
    """One thread has it at a time: the pipeline's, the pool's, the committer's, and the pipeline's again."""

    task: Task
    error: Exception | None = None
    is_collected: bool = False  # it is taken off its source, so ours may be the only copy

    # From the fetcher.
    partial: Partial | None = None
    fetched: Entry | None = None
    as_announced: bool = False  # what was fetched is the very version that was announced
    size: int | None = None
    checksum: Checksum | None = None
    fingerprint: Checksum | None = None  # for the second read of one that has no checksum. It is not announced

    # From giving it its name.
    stored: str | None = None  # the path that it has changed on disk
    reserved: Partial | None = None  # the lock on a second name: for itself, or for the file that it displaces
    replaced: bool = False
    displaced: str | None = None  # where the file that had its name is kept now
    kept: Receipt | None = None  # of that file, if it was as we had stored it
    was_here: bool = False  # an earlier download stored it
    on_record: bool = False  # the receipt of `stored` says what became of it

    # From the plugins that follow a download.
    for_work: Sequence[str] | None = None  # the files that go on to sr_work
    was_moved: bool = False

    @property
    def mtime(self) -> float | None:
        return (self.fetched and self.fetched.mtime) or self.task.announcement.mtime

    @property
    def digest(self) -> Checksum | None:
        return self.checksum or self.fingerprint

    def release_reserved(self) -> None:
        reserved, self.reserved = self.reserved, None
        if reserved:
            reserved.abandon(keep=True)

    def receipt(self, outcome: str, now: float, target: str | None = None) -> Receipt:
        checksum = self.digest and ",".join(self.digest)
        target = target or self.stored or ""
        return self.task.receipt(target, outcome, now, self.size, checksum, self.mtime, self.displaced)
