"""What is known of the size and the delay of a file that has been announced, and what is only estimated."""

from sr_poll.model import HOUR, SECOND
from sr_poll.store.journal import Arrival
from sr_poll.store.outbox import Pending

BACKLOG_AGE = HOUR


def announced(file: Pending, now: float) -> Arrival:
    """Where the server gives no time to the second, the delay counts from the latest moment that fits what we saw."""
    if file.replay:
        return Arrival(file.path, kind="repeat")
    listed, written, seen = file.listed, file.mtime, file.seen_at
    size, is_rounded = listed.size, listed.size is not None and not listed.size_exact
    at_first_pass = written is not None and seen == written  # the record then has its time in place of ours
    if listed.zone_known and listed.precision == SECOND and listed.mtime is not None:
        written, is_exact = listed.mtime, True
    elif written is None:
        written, is_exact = seen, False
    elif not (is_exact := file.precision == SECOND and file.details is not None and listed.mtime is None):
        written += file.precision
    if written > (latest := now if at_first_pass else seen):
        written, is_exact = latest, False
    is_backlog = at_first_pass and now - written > BACKLOG_AGE
    return Arrival(file.path, size, now - written, is_rounded, not is_exact, "backlog" if is_backlog else "new")
