"""Records for announcements that come ready-made, from a `do_poll` plugin or from sr_sarra."""

from sr_poll.identity import query_mark
from sr_poll.model import SECOND, Announcement
from sr_poll.store.record import Known
from sr_poll.wire import dump_announcement

PROVES_NOTHING = ("random", "cod")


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
    )
