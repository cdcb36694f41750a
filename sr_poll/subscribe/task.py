"""One message on its way through a subscriber."""

import posixpath
from dataclasses import dataclass, field
from typing import Any

from sr_poll.identity import canonical
from sr_poll.model import Announcement, Checksum, Entry, Message
from sr_poll.store.receipts import Receipt
from sr_poll.subscribe.download.partial import Partial
from sr_poll.subscribe.placement import Placement

PROVING = ("md5", "sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512")
UNREAD = Announcement("unknown:", "")
DOWNLOAD, DELETE = "download", "delete"  # the steps of jobs
NOWHERE = Placement("", "")


@dataclass(slots=True, eq=False)
class Task:
    message: Message
    received: float
    tag: int | None = None  # the broker's, while it waits for our acknowledgement
    job: int | None = None  # its durable retry
    attempts: int = 0
    again: bool = False  # some of the work may have been done before, so none of it may be skipped as done
    step: str = DOWNLOAD
    announcement: Announcement = UNREAD
    source: str = ""  # the identity of its remote file
    placement: Placement = NOWHERE
    other: Placement | None = None  # of the other path of a rename or a hard link
    partial: Partial | None = None
    fetched: Entry | None = None
    as_announced: bool = False  # what was fetched is the very version that was announced
    stored: str | None = None  # the path that it has changed on disk
    replaced: bool = False
    displaced: str | None = None  # where the file that had its name is kept now
    checksum: Checksum | None = None
    size: int | None = None
    reposts: list[Announcement] = field(default_factory=list)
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
        scheme, _, rest = self.announcement.url.partition("://")
        return f"{scheme}://{rest.partition('/')[0]}"

    @property
    def mtime(self) -> float | None:
        return (self.fetched and self.fetched.mtime) or self.announcement.mtime

    @property
    def has_digest(self) -> bool:
        checksum = self.announcement.checksum
        return checksum is not None and checksum.method in PROVING

    @property
    def is_downloaded(self) -> bool:
        return self.code == 201 and self.size is not None

    def end(self, code: int, outcome: str) -> None:
        self.code, self.outcome = code, outcome

    def receipt(self, now: float) -> Receipt:
        url, path = self.announcement.url, self.remote_path
        checksum = self.checksum and ",".join(self.checksum)
        facts: Any = (self.outcome, now, self.announcement.published, self.size, checksum, self.mtime)
        identity = None if self.source == canonical(url) else self.source
        return Receipt._make(
            (self.stored or url, posixpath.basename(path), url, path, *facts, identity, self.displaced)
        )
