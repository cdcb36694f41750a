"""Records for announcements that come ready-made, from a `do_poll` plugin or from sr_sarra, and their way out."""

import time
from collections.abc import Iterable, Sequence
from itertools import groupby

from sr_poll.errors import Error
from sr_poll.hooks import HookFile, Hooks
from sr_poll.identity import query_mark, whole_url
from sr_poll.model import MISSING, SECOND, Announcement, Listed
from sr_poll.store.database import Database
from sr_poll.store.history import Event
from sr_poll.store.outbox import Pending
from sr_poll.store.record import Known, Record
from sr_poll.wire import Encoder, dump_announcement, load_announcement

PROVES_NOTHING = ("random", "cod")
OF_THE_PLACE = ("base_url", "path", "rename", "fetch_path", "topic", "headers", "priority")
WIDE = ("rename", "hardlink", "remove_directory")  # these are about other paths than their own


def directory_of(announcement: Announcement) -> str:
    """With the mark of its query, so that `/get?id=1` and `/get?id=2` have a record each."""
    return announcement.url.rstrip("/").rpartition("/")[0] + query_mark(announcement)


def as_known(announcement: Announcement, now: float) -> Known:
    checksum = announcement.checksum
    return Known(
        name=announcement.url.rstrip("/").rpartition("/")[2],
        size=announcement.size,
        size_exact=True,
        mtime=announcement.mtime,
        precision=SECOND,
        tag=checksum.value if checksum and checksum.method not in PROVES_NOTHING else None,
        arrived_at=now,
        post_size=announcement.size,
        details=dump_announcement(announcement),
        priority=announcement.priority,
        is_backlog=announcement.is_backlog or bool(announcement.replay),
    )


def queue_ready_made(database: Database, announcements: Iterable[Announcement], now: float) -> None:
    for (directory, in_order), files in groupby(
        announcements, lambda file: (directory_of(file), file.operation in WIDE)
    ):
        Record(database).append(directory, [as_known(file, now) for file in files], now, in_order)


def ready_made(file: Pending) -> Announcement:
    """What is relayed keeps the version that it came with."""
    announcement = load_announcement(file.details or "")
    if announcement.version:
        return announcement
    return announcement._replace(
        version=file.version, replay=file.replay, priority=file.priority, is_backlog=file.is_backlog
    )


def screened(
    made: Sequence[tuple[Pending, Announcement]], hooks: Hooks, encoder: Encoder, database: Database
) -> tuple[list[tuple[Pending, Announcement]], list[tuple[Pending, Error]]]:
    """Those that the on_post plugins let through, and those that they refuse. What they add goes to the outbox."""
    pairs = [(file, HookFile(each if file.prepared else encoder.complete(each))) for file, each in made]
    shown = [each for file, each in pairs if not (file.prepared or each.announcement.is_screened)]
    hooks.filter("on_post", shown)
    if added := [each.announcement._replace(is_screened=True) for file in shown for each in file.added]:
        queue_ready_made(database, added, time.time())
    passed = [(file, each.announcement) for file, each in pairs if not each.refusal]
    return passed, [(file, each.refusal) for file, each in pairs if each.refusal]


def as_removal(file: Pending, announcement: Announcement) -> Announcement:
    """`announcement` is as for the file itself, and tells only where that went."""
    assert file.removal
    place = {name: getattr(announcement, name) for name in OF_THE_PLACE}
    listed = announcement.listed and Listed()  # by which a subscriber knows it as the same file
    return Announcement(**place, operation=file.removal, listed=listed, version=file.version, replay=file.replay)


def announced(file: Pending, announcement: Announcement, now: float) -> Event:
    version, url = announcement.version or file.version, whole_url(announcement)
    listed_at = file.url if version == file.version else ""  # a relay has told by now where its file came from
    is_removal = announcement.operation.startswith("remove")
    again = "again for those who lack it" if announcement.replay == MISSING else "by `replay`"  # as a drop box does
    text = ", ".join(filter(None, ["as deleted" * is_removal, again * bool(announcement.replay)]))
    listed = file.listed  # the server may have told the second, where its listing shows only the minute
    mtime = (listed.zone_known and listed.precision == SECOND and listed.mtime) or file.mtime
    return Event(now, "announced", version, listed_at, file.size, mtime, "" if url == listed_at else url, text)
