"""The one interface to every kind of server."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from sr_poll.model import Entry, Listing, Page

PageReader = Callable[[Page], Listing]


class Sink(Protocol):
    """Where a download goes. Called on the pool's threads, one call at a time; what it raises fails it alone."""

    def kept(self) -> tuple[str, int] | None:
        """The stamp and length of an earlier, partial download."""

    def begin(self, stamp: str | None, offset: int) -> None:
        """Drop all after `offset`. It is above 0 only if the remote file provably has the kept stamp.

        `stamp` is None when the download could not be resumed. A download that starts over calls this again.
        """

    def write(self, data: bytes | memoryview) -> None:
        """The next bytes, in order."""

    def write_ahead(self, offset: int, data: bytes) -> None:
        """Bytes from further on. They count for nothing until `catch_up`."""

    def catch_up(self, length: int) -> None:
        """All up to here has been written ahead. Take it as if `write` had brought it."""


@dataclass(slots=True)
class Upload:
    """What to send, and how. A server that will not set `mode` or `times` still gets the file."""

    content: str | bytes  # the path of a local file, or the bytes themselves
    size_hint: int | None = None
    inflight: str = ".tmp"  # the form of its name until it is whole, as that setting writes it
    mode: int | None = None
    times: tuple[float, float] | None = None  # of access, and of change
    directory_mode: int | None = None  # for those that have to be made
    digest: str | None = None  # a method of hashlib, whose hex digest of the content becomes the result's `tag`
    check: Callable[[Entry], None] | None = None  # is shown the result before the file has its name, and may raise
    inode: tuple[int, int] | None = None  # the device and inode that `content` must still be when it is opened
    sent: int = 0  # bytes so far, for anyone to read


class Site(Protocol):
    """A server. Calls return at once, from any thread; a failure is a RemoteError in the future.

    Paths are absolute on the server and not escaped. Every request ends: by an answer, or by `timeout`.
    A future that has not started can be cancelled. While a server is being backed off from, requests
    fail at once with its last error.
    """

    def home(self) -> Future[str]:
        """The login directory."""

    def list(
        self, path: str, query: str | None = None, *, keep_lines: bool = False, read_page: PageReader | None = None
    ) -> Future[Listing]:
        """All of the directory, in any order, or else marked `cut_short`. Missing if there is none.

        A link stays a `link` where the server shows it as one. No name is `.`, `..` or holds a slash.
        """

    def stat(self, path: str, query: str | None = None) -> Future[Entry]:
        """The most exact facts to be had, following links: `kind` is `file` or `dir`. May be Unsupported."""

    def mtime(self, path: str) -> Future[Entry]:
        """As `stat`, for a path known to be a file, and in one request: it may leave out the size."""

    def real_path(self, path: str) -> Future[str]:
        """A directory's path with links resolved, as far as the server will tell."""

    def fetch(self, path: str, sink: Sink, size_hint: int | None = None, query: str | None = None) -> Future[Entry]:
        """Write the whole file to `sink`, checked against the length that the server states now.

        The result has the size and, if the server tells, the mtime. ChangedMeanwhile if it did not hold still.
        `size_exact` is false where the transfer may change the length, as FTP's ASCII mode does.
        """

    def remove(self, path: str, *, seen: Entry | None = None) -> Future[None]:
        """Delete a file. ChangedMeanwhile if it is not as `seen` by `stat`, which only SFTP and S3 check."""

    def in_a_row(self) -> "Site":
        """For looking at a file and acting on what was seen, each request being made by the last one's callback.

        The first waits for its turn, as does a fetch. The others go ahead of the queue, and fail rather than go late,
        except on SFTP, which goes by `seen`. A removal or a rename that was broken off fails, and is not sent again.
        """

    def upload(self, path: str, upload: Upload) -> Future[Entry]:
        """Make the file appear whole, in place of any other, and make its directories.

        The result has the size and mtime of the local version that went. An OSError is about the local file, and
        ChangedMeanwhile says that it did not hold still. May be InUse. Whatever has failed may simply be tried again.
        """

    def rename(
        self, path: str, to: str, directory_mode: int | None = None, *, seen: Entry | None = None
    ) -> Future[None]:
        """Replaces a file at `to`, and makes its directories. Missing only if `path` is. `seen` is as for `remove`."""

    def make_directory(self, path: str, mode: int | None = None) -> Future[None]:
        """With those above it. It may be there already."""

    def remove_directory(self, path: str) -> Future[None]:
        """Only an empty one."""

    def link(self, path: str, target: str, *, hard: bool = False, directory_mode: int | None = None) -> Future[None]:
        """In place of any file at `path`. A symbolic link's target is written as it is given. May be Unsupported."""
