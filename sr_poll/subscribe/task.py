"""One message, or one job, on its way through the pipeline, and the states that it can be in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from sr_poll.identity import canonical, whole_url
from sr_poll.model import CATCHING_UP, Announcement, Message, rank_of
from sr_poll.store.history import Event
from sr_poll.store.jobs import Job
from sr_poll.store.receipts import DOWNLOADED, Receipt
from sr_poll.subscribe.placement import Placement
from sr_poll.wire.checksums import DIGESTS

UNREAD = Announcement("unknown:", "")
NOWHERE = Placement("", "")
ANEW = "anew"  # a parameter of jobs


def server_of(file: Announcement) -> str:
    scheme, _, rest = file.url.partition("://")
    return f"{scheme}://{rest.partition('/')[0]}"


def rank_for(file: Announcement, received: float) -> int:
    is_old = received - (file.published or received) > CATCHING_UP
    return rank_of(file.priority, file.is_backlog or is_old or bool(file.replay))


class State(Enum):
    RECEIVED = auto()
    WAITING = auto()  # behind an earlier task about the same path, or for another process that is at that path
    DELIVERING = auto()  # its deliverer's, from `start` until `finish`

    # The ends. A task is in one of these when it is committed, and then acknowledged.
    IGNORED = auto()  # the rules do not want it
    REFUSED = auto()  # by an on_message plugin
    SKIPPED = auto()  # there was nothing to do
    PASSED_ON = auto()  # its file was left where it is
    DELIVERED = auto()  # its file is at the destination
    APPLIED = auto()  # what it asked for is done, and took no transfer: a rename, a removal
    FAILED = auto()  # it is a job from now on


EVENTS = {State.IGNORED: "rejected", State.REFUSED: "rejected", State.SKIPPED: "skipped", State.PASSED_ON: "passed on"}


class Result(NamedTuple):
    """What a deliverer has changed at the destination."""

    path: str | None = None
    size: int | None = None
    working: tuple[str, ...] = ()  # the groups whose outage this shows to be over


class Outage(NamedTuple):
    """A failure that is not the file's fault. The jobs of a group wait together, and use up no tries."""

    group: str  # what they wait for: a server, a disk
    text: str


class FollowUp(NamedTuple):
    """A job that is committed with its task. It comes back as a task with the same announcement, for that step."""

    step: str
    params: Mapping[str, Any]  # must fit in JSON
    wait: float = 0


class Made(NamedTuple):
    """Of a message that a callback has made, so that it goes on from where that was called."""

    moment: str
    target: str | None
    duplicate_by: Mapping[str, str]


class Original(NamedTuple):
    """What makes a later message a duplicate of this one."""

    thing: str
    version: str
    lifetime: float

    def remembered(self, now: float) -> tuple[str, str, float]:
        return self.thing, self.version, now + self.lifetime


@dataclass(slots=True, eq=False)
class Task:
    """Holds only what the pipeline reads. A deliverer keeps its own facts to itself."""

    # From the inbox, or from the retries.
    message: Message
    received: float
    tag: int | None = None  # the broker's, while it waits for our acknowledgement
    job: Job | None = None  # its durable retry
    again: bool = False  # some of the work may have been done before, so none of it may be skipped as done
    line: str = ""  # that it has waited in, if any
    made: Made | None = None

    # From the selector.
    decoded: Announcement | None = None  # as it was before any plugin
    announcement: Announcement = UNREAD
    source: str = ""  # the identity of its remote file
    version: str = ""  # and of this version of that
    remote_path: str = ""  # the announced one, in one spelling
    placement: Placement = NOWHERE
    other: Placement | None = None  # of the other path of a rename or a hard link
    original: Original | None = None  # None if duplicates are not suppressed
    is_a_repeat: bool = False  # it was delivered before, and only a relay's followers may lack it

    # From `end` and `fail`.
    state: State = State.RECEIVED
    outcome: str = ""  # in words, for its report and its receipt
    result: Result = Result()  # noqa: RUF009
    error: Exception | None = None
    outage: Outage | None = None

    # From the deliverer.
    began: float | None = None  # its transfer, by the monotonic clock
    reposts: Sequence[Announcement] = ()
    follow_up: FollowUp | None = None

    @property
    def server(self) -> str:
        return server_of(self.announcement)

    @property
    def is_retry(self) -> bool:
        return self.job is not None and not (self.made and not self.job.attempts)

    @property
    def is_anew(self) -> bool:
        """Whether it was delivered before, and its file has been found to hold something else since."""
        return self.job is not None and ANEW in self.job.params

    @property
    def has_digest(self) -> bool:
        checksum = self.announcement.checksum
        return checksum is not None and checksum.method in DIGESTS

    def end(self, state: State, outcome: str = "", result: Result = Result()) -> None:  # noqa: B008
        self.state, self.outcome, self.result = state, outcome, result

    def fail(self, error: Exception, outage: Outage | None = None) -> None:
        self.state, self.error, self.outage = State.FAILED, error, outage

    def event(self, delivered: str, now: float) -> Event:
        """How it ended, unless it failed: its job tells that. `delivered` is the word for what its deliverer does."""
        file, job, word, text = self.announcement, self.job, EVENTS.get(self.state, delivered), self.outcome
        if self.state is State.APPLIED:
            word = "removed" if file.operation.startswith("remove") else "applied"
        elif self.state is State.DELIVERED:
            text = text.removeprefix(DOWNLOADED).lstrip(", ")
        size = file.size if self.result.size is None else self.result.size
        mtime = file.mtime or (file.listed.mtime if file.listed else None)
        relayed = next((whole_url(each) for each in self.reposts if each.version == self.version), "")
        facts = size, mtime, self.result.path or "", text, job.step if job else "", job.id if job else None, relayed
        return Event(now, word, self.version, whole_url(file), *facts, file.published)

    def receipt(
        self,
        target: str,
        outcome: str,
        now: float,
        size: int | None = None,
        checksum: str | None = None,
        mtime: float | None = None,
        displaced: str | None = None,
    ) -> Receipt:
        announcement, url = self.announcement, self.announcement.url
        name, mtime = self.remote_path.rpartition("/")[2], mtime or announcement.mtime
        identity = None if self.source == url or self.source == canonical(url) else self.source
        facts = announcement.published, size, checksum, mtime, identity, displaced, self.version or None
        return Receipt(target, name, url, self.remote_path, outcome, now, *facts, announcement.priority)
