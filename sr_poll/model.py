"""The values that pass between the parts.

Names and paths are `str`. Bytes that do not decode travel as surrogates, as in `os.fsdecode`.
Times are seconds since the epoch.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

SECOND, MINUTE, HOUR, DAY = 1, 60, 3600, 86400
ZONE_STEP = 15 * MINUTE  # every zone's offset is a multiple
WIDEST_ZONE = 15 * HOUR
CLOCK_SLACK = 2 * MINUTE
SHORT_ERROR = 4096  # an error that is no web page fits in this many bytes
PAGE_TYPES = ("text/html", "application/xhtml+xml")
PAGE_ENDINGS = (".html", ".htm", ".xhtml", ".shtml", ".php", ".asp", ".aspx", ".jsp", ".cfm", ".cgi")
MISSING = "missing"  # a replay for those who lack the file
HIGHEST_PRIORITY, USUAL_PRIORITY = 9, 4
CATCHING_UP = 5 * MINUTE  # what a program is further behind with is a backlog
NOTHING: Mapping[str, Any] = MappingProxyType({})

Kind = Literal["file", "dir", "link"]
Operation = Literal["file", "directory", "link", "hardlink", "rename", "remove", "remove_directory"]


def to_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def to_text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """Untrusted text made safe for one line of a log, a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def _escaped(char: str) -> str:
    return f"\\x{ord(char) - 0xDC00:02x}" if "\udc80" <= char <= "\udcff" else ascii(char)[1:-1]


def rank_of(priority: int | None, is_backlog: bool = False) -> int:
    """The lowest goes first: by priority, and within one, what has just arrived before a backlog, which is odd."""
    return 2 * (HIGHEST_PRIORITY - (USUAL_PRIORITY if priority is None else priority)) + is_backlog


USUAL_RANK = rank_of(None)


def rounding(size: int) -> float:
    """How far off a rounded size may be. `1M` may be anything up to 2 MiB, and its M may be a million."""
    unit = 1 << 10 * max(1, (size.bit_length() - 1) // 10)
    return (unit / 10 if size % unit and size > unit else unit) + size / 10


class Entry(NamedTuple):
    """What a server says about one name."""

    name: str
    kind: Kind = "file"
    size: int | None = None
    size_exact: bool = False
    mtime: float | None = None
    precision: int = 0  # of mtime: SECOND, MINUTE or DAY; 0 when there is no mtime
    mode: int | None = None
    tag: str | None = None  # changes whenever the content does: an ETag
    target: str | None = None  # of a link, where the listing shows it
    url: str | None = None  # where to fetch it, when that is not the directory plus the name
    line: str | None = None  # the server's own LIST line, kept only on request
    other_mtime: float | None = None  # where `mtime` is a guess, as at the order of day and month: the other reading
    media_type: str | None = None  # of a web server's reply, as in `text/html`
    cached_at: float | None = None  # if a cache answered: when it last heard from the server

    @property
    def stamp(self) -> str:
        """Equal for two answers to `stat` only if the file looks unchanged."""
        return f"{self.size} {self.mtime} {self.tag}"

    def was_cached_before(self, written: float, precision: int) -> bool:
        """Whether it is a cache's copy of an earlier version than the one with that time."""
        if self.cached_at is None or self.mtime is None:
            return False
        return self.mtime <= written - SECOND and self.cached_at < written + precision + CLOCK_SLACK


class Listing(NamedTuple):
    """A directory. Only one with nothing unreadable or cut short proves that a name is absent."""

    entries: list[Entry]
    unreadable: Sequence[str] = ()  # lines that were not understood
    cut_short: str | None = None  # the server's words, if it says that it left entries out
    other_pages: Sequence[str] = ()  # the addresses of more of it. A site follows them
    numbered_links: Sequence[tuple[int, str]] = ()  # what each reads, and where it leads: perhaps to more of it
    cached_at: float | None = None  # as an entry's
    diverted_to: str | None = None  # the other directory that a temporary redirect led to


class Page(NamedTuple):
    """A web server's complete reply for a directory."""

    url: str  # after redirects
    content_type: str
    body: bytes
    folder: str | None = None  # the path that was asked for, not escaped, if a redirect led away from it
    first_url: str | None = None  # of the index, if this is a later page of it
    cached_at: float | None = None  # these two become the listing's
    diverted_to: str | None = None


class Checksum(NamedTuple):
    """`md5` and `sha*` hold a hex digest. `cod` holds the method that the downloader should compute.

    `random` and `arbitrary` hold a text that proves nothing about the content.
    """

    method: str
    value: str


class Listed(NamedTuple):
    """What the poller knew of the version that it announced. Its download is checked against this."""

    size: int | None = None
    size_exact: bool = False
    mtime: float | None = None  # only where the poller knows that a download's own time can be compared with it
    precision: int = 0
    zone_known: bool = False  # False: a download may show that time off by a time zone
    tag: str | None = None
    rewritten: bool = False  # an earlier version was seen, which a cache may still hold
    whole: bool = False  # its `done_file` shows that its writer has finished
    is_a_copy: bool = False  # it is served by another server than the one listed, which may lag behind
    marker: str | None = None  # the `done_file` that goes with it when it is taken off the server


class Packed(NamedTuple):
    """Inline content that is kept as it came, since unpacked it would take far more memory than its message."""

    gzip: bytes


class Announcement(NamedTuple):
    """One file, or one operation on a file, in no particular message format."""

    base_url: str  # never holds a password
    path: str  # not escaped; relative to base_url, whether or not it starts with a slash
    size: int | None = None  # exact, or None
    rename: str | None = None
    mtime: float | None = None
    changed: bool = False  # an earlier version was announced
    fetch_path: str | None = None  # not escaped; what to ask the server for, when that is not `path`
    fetch_query: str | None = None  # the query of a web address, as it is sent
    checksum: Checksum | None = None  # None: the `sum` setting decides
    published: float | None = None  # None: when it is encoded
    atime: float | None = None
    mode: int | None = None
    operation: Operation = "file"
    other_path: str | None = None  # a link's target, or the name before a rename
    content: bytes | Packed | None = None  # the file itself, carried inline
    topic: str | None = None  # None: made from the settings and the path
    identifier: str | None = None  # the same for every copy of one WIS2 notification
    headers: Mapping[str, Any] = NOTHING  # all others: source, to_clusters, the user's own
    listed: Listed | None = None  # from our own poller
    version: str | None = None  # names this version of the file, from our poller to the last step that is run on it
    replay: str | None = None  # an operator had it sent again: `MISSING`, or else a word for that time
    priority: int | None = None  # None: no config has given it one
    is_backlog: bool = False  # it was found by a first pass or a catch-up, or is replayed
    is_screened: bool = False  # the on_post plugins have made it, and are not shown it again
    duplicate_by: Mapping[str, str] = NOTHING  # a callback's own `path` and `key` for `suppress_duplicates`
    envelope: Mapping[str, Any] = NOTHING  # what else a WIS2 notification had, which a shovel passes on

    @property
    def url(self) -> str:
        """For rules, logs and people: not escaped, one slash at the join, and no query, which may hold a key."""
        base_url = self.base_url.partition("?")[0] if self.base_url.startswith("http") else self.base_url
        return f"{base_url.rstrip('/')}/{self.path.lstrip('/')}"


class Message(NamedTuple):
    """What a broker carries."""

    exchange: str
    topic: str  # words joined by dots. One that holds a slash is an MQTT topic, used as it stands
    body: bytes
    headers: Mapping[str, Any] = NOTHING
    content_type: str = "text/plain"
    ttl: float | None = None
    persistent: bool = True
    via: int = 0  # the place among a config's `broker` lines of the one that brought it
