"""One message on its way through a subscriber."""

import posixpath
from dataclasses import dataclass
from typing import Any

from sr_poll.model import Announcement, Checksum, Entry, Message
from sr_poll.store.receipts import Receipt
from sr_poll.subscribe.partial import Partial
from sr_poll.subscribe.placement import Placement

PROVING = ("md5", "sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512")
UNREAD = Announcement("unknown:", "")
NOWHERE = Placement("", "")


@dataclass(slots=True, eq=False)
class Task:
    message: Message
    received: float
    tag: int | None = None  # the broker's, while it waits for our acknowledgement
    job: int | None = None  # its durable retry
    attempts: int = 0
    again: bool = False  # some of the work may have been done before, so none of it may be skipped as done
    announcement: Announcement = UNREAD
    placement: Placement = NOWHERE
    other: Placement | None = None  # of the other path of a rename or a hard link
    partial: Partial | None = None
    fetched: Entry | None = None
    stored: str | None = None  # the path that it has changed on disk
    replaced: bool = False
    checksum: Checksum | None = None
    size: int | None = None
    repost: Announcement | None = None
    code: int | None = None  # of its report
    outcome: str | None = None  # for its report and its receipt. With none, it was not for us
    error: Exception | None = None

    @property
    def identity(self) -> tuple[str, bytes, str]:
        """The same when the broker delivers it again."""
        return self.message.topic, self.message.body, repr(self.message.headers)

    @property
    def remote_path(self) -> str:
        return posixpath.normpath("/" + self.announcement.path.lstrip("/"))

    @property
    def server(self) -> str:
        scheme, _, rest = self.announcement.base_url.partition("://")
        return f"{scheme}://{rest.partition('/')[0]}"

    def end(self, code: int, outcome: str) -> None:
        self.code, self.outcome = code, outcome

    def receipt(self, now: float) -> Receipt:
        url, path = self.announcement.url, self.remote_path
        checksum = self.checksum and ",".join(self.checksum)
        facts: Any = (self.outcome, now, self.announcement.published, self.size, checksum)
        return Receipt(self.stored or url, posixpath.basename(path), url, path, *facts)
