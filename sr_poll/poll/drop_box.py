"""What a poller does for a subscriber that takes files off the source."""

from collections.abc import Callable

from sr_poll.config.model import Config
from sr_poll.config.patterns import marker_of
from sr_poll.config.rules import Matcher
from sr_poll.model import MISSING, Announcement
from sr_poll.store.database import Database
from sr_poll.store.outbox import Outbox, Pending

COLLECTED = "gone from the drop box"
LONGEST_WAIT = 12  # times `drop_box`

Describe = Callable[[Pending], Announcement]


def remind(database: Database, every: float, now: float, is_there: Callable[[str, str], bool]) -> bool:
    """Announce again what is still in the box, for whoever lacks it or has collected it before. Whether there is any.

    No listing tells a file that was sent again between two passes from one that stayed.
    """
    outbox = Outbox(database)
    if files := [each for each in outbox.listed_still(now, every, LONGEST_WAIT * every) if is_there(*each)]:
        outbox.replay(files, MISSING)
    return bool(files)


def with_markers(config: Config, describe: Describe) -> Describe:
    """Has each announcement name its `done_file`, unless that serves the whole directory or is announced itself."""
    pattern = config.settings.done_file
    if not pattern or marker_of(pattern, "a") == marker_of(pattern, "b"):
        return describe
    matchers = [Matcher(directory.rules, 0) for directory in config.directories]

    def is_announced(url: str) -> bool:
        directory, _, name = url.rpartition("/")
        marker = marker_of(pattern, name)
        found = (matcher.match(f"{directory}/{marker}", marker) for matcher in matchers)
        return marker_of(pattern, marker) == marker and any(each and each[0].accept for each in found)

    def describe_with_marker(file: Pending) -> Announcement:
        plain = describe(file)
        if not plain.listed or plain.listed.is_a_copy or is_announced(file.url):
            return plain
        return plain._replace(listed=plain.listed._replace(marker=pattern))

    return describe_with_marker
