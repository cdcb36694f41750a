"""One call on a site, from the queue to its answer."""

import contextlib
import time
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from sr_poll.config.settings import Settings
from sr_poll.errors import ChangedMeanwhile, RemoteError
from sr_poll.listing.pages import Pages
from sr_poll.model import Entry
from sr_poll.remote.site import PageReader, Sink, Upload

Writing = Literal["upload", "rename", "make_directory", "remove_directory", "link", "hard_link"]
Action = Literal["home", "list", "stat", "mtime", "real_path", "fetch", "remove"] | Writing
WRITING = frozenset(get_args(Writing))
LARGE = 1 << 20  # from here on, a download is worth resuming and takes long enough for the file to change
BIG = 8 << 20  # transfers of this size leave a connection free for the others
STAYS_TRUE = 2.0  # seconds for which a look at a file is acted on
MOST_TURNS = 3  # and beyond those, where requests are paced


@dataclass(slots=True, eq=False)
class Request:
    action: Action
    path: str
    settings: Settings
    query: str | None = None
    sink: Sink | None = None
    size_hint: int | None = None
    keep_lines: bool = False
    read_page: PageReader | None = None
    upload: Upload | None = None
    other_path: str = ""  # the new name, or a link's target
    directory_mode: int | None = None
    pages: Pages | None = None  # of its index, if that has several
    future: Future[Any] = field(default_factory=Future)
    made: float = field(default_factory=time.monotonic)
    started: bool = False
    answered: bool = False  # some of the body has arrived, so the connection was not stale
    retried: bool = False
    leads: bool = False  # another may follow from its answer, and is to get its connection
    follows: bool = False  # it rests on what the one before has just seen
    was_begun: bool = False
    seen: Entry | None = None  # the only version that it may remove or rename
    in_one_piece: bool = False  # a range of it could not be had
    alone: bool = False  # it was sent with others, and is to be asked by itself
    waits: int = 0  # times that the server said it was busy

    @property
    def large(self) -> bool:
        return (self.size_hint or 0) >= LARGE

    @property
    def big(self) -> bool:
        return (self.size_hint or 0) >= BIG

    @property
    def writes(self) -> bool:
        return self.action in WRITING

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def raw_path(self) -> bytes:
        return self.raw(self.path)

    def raw(self, path: str) -> bytes:
        """The path as the server spells it. On FTP and SFTP, one with `./` in front starts in the login directory."""
        raw = self.encode(path)
        return raw if raw.startswith((b"/", b"./")) else b"/" + raw

    def encode(self, path: str) -> bytes:
        try:
            raw = path.encode(self.settings.encoding, "surrogateescape")
        except UnicodeEncodeError:
            raise RemoteError(f"{path}: this name cannot be written in {self.settings.encoding}") from None
        if b"\0" in raw:
            raise RemoteError(f"{path}: a name cannot hold a NUL")
        return raw

    def decode(self, name: bytes) -> str:
        return name.decode(self.settings.encoding, "surrogateescape")

    def begin(self, interval: float) -> None:
        """Before each go at it. Raises if the file that was seen may be another by now. `interval` is the pace's."""
        if not self.follows:
            return
        if self.was_begun and self.action in ("remove", "rename"):
            raise RemoteError(f"{self.path}: the request was broken off, and may or may not have been carried out")
        if (waited := time.monotonic() - self.made) > STAYS_TRUE + MOST_TURNS * interval:
            raise RemoteError(f"{self.path}: its turn came {waited:.0f} s after the last look, so it may have changed")
        self.was_begun = True

    def require_as_seen(self, found: Entry) -> None:
        if self.seen and found.stamp != self.seen.stamp:
            raise ChangedMeanwhile(f"{self.path} has changed since the last look at it")

    def start(self) -> bool:
        """False if it was cancelled."""
        self.started = self.started or self.future.set_running_or_notify_cancel()
        return self.started

    def succeed(self, result: object) -> None:
        with contextlib.suppress(InvalidStateError):  # already given up on
            self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        if self.start():
            with contextlib.suppress(InvalidStateError):
                self.future.set_exception(error)
