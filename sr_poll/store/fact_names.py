"""The facts that one module writes and another reads. Their names are in the state, so they cannot change."""

from enum import StrEnum

ACTIVE, STANDBY, CUT_OFF = "active", "standby", "cut off"  # the roles
AWAY = "destination"  # the topic of a sender's trouble with its customer's server


class Fact(StrEnum):
    # From a command to a feed.
    PASSES_ASKED = "now"
    PAUSED_UNTIL = "paused_until"
    # From a program to `status`.
    OUTBOX_SINCE = "outbox_since"  # when it was first seen not to be empty, or None
    GOOD_PASS_AT = "good_pass_at"
    FILES_TOTAL = "files_total"
    ROLE = "role"  # in failover, or None
    ORIGIN = "origin"  # the fields of `Origin`
    EXCHANGES = "exchanges"  # all that it has announced on, or None if that is not known
    # From a program to its outbox.
    ANNOUNCES_DELETIONS = "announces_deletions"
    # From a sender to whoever would remove local files.
    BASE_DIR = "base_dir"
    # From a subscriber to whoever would replace its files.
    COLLECTS = "collects"  # it takes them off their source
    # From a worker to whoever else alerts.
    HAS_ON_ALERT = "has_on_alert"
    # Between a feed's passes and its failover.
    NODE = "node"
    COVERED = "covered"  # the time up to which passes have missed nothing
    WATCHING = "watching"  # there is a record to compare a listing with
    SHARED_AT = "shared_at"  # when the whole record last went to the other nodes; 0 has it go again


def in_hand(instance: int) -> str:
    """How many messages it has taken from the queue and not finished, and the time of the oldest."""
    return f"in hand {instance}"


def missing_for(topic: str) -> str:
    """The names that a late batch lacks."""
    return f"missing {topic}"
