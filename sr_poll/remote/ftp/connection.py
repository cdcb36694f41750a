"""FTP and FTPS."""

import contextlib
import ftplib
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from sr_poll import listing
from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Missing, NotAListing, RemoteError, Unavailable, Unsupported
from sr_poll.model import SECOND, Entry, Listing
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.download import LARGE, Download, is_settled
from sr_poll.remote.failures import Lost
from sr_poll.remote.ftp.session import FtpSession, Refused, port_of, uses_tls
from sr_poll.remote.one_at_a_time import OneAtATime
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account
from sr_poll.remote.spool import Spool

NOT_OFFERED = ("500", "502", "504")
TRANSIENT = ("425", "426", "451", "452")  # 450 may also mean that there is no such file
DENIED = re.compile(r"permission|denied|not allowed|privileges|forbidden|not authori", re.I)
ABSENT = re.compile(r"no such|not found|not exist|n't exist|not find|n't find", re.I)
NO_FILES = re.compile(r"no files", re.I)  # how some servers list an empty directory
TRUNCATED = re.compile(
    r"truncat|too many (files|entries|matches|items|results)|(only|showing|limited to) (the )?(first )?\d+ "
    r"(files|entries|matches|items|results)|(list\w*|output|results?) (is |was )?(incomplete|limit|cut)"
    r"|(partial|incomplete) (directory )?list|max\w* (number of )?(files|entries|matches|items) (reached|exceeded)",
    re.I,
)
OFFERED_FACTS = re.compile(r"^(?:211-)?\s*MLST +(\S+)", re.I | re.M)
USED_FACTS = ("type", "size", "modify", "unix.mode")
OWNER_READS = 0o400
DOT_ENTRY = re.compile(rb" \.\.?\r?$", re.M)
STATED_SIZE = re.compile(r"\((\d{1,19}) bytes\)\.?\s*$", re.I)
MDTM = re.compile(r"213 (\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(?!\d)")
SIZE = re.compile(r"213 (\d{1,19})\b")


class FtpConnection(OneAtATime):
    broken = (*OneAtATime.broken, ftplib.Error)

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self._session = FtpSession(endpoint, deadline)
        self._learned = account.learned

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        return endpoint.host, port_of(endpoint)

    def open(self) -> None:
        self._session.greet(self.account.settings.ca_file)
        self._session.log_in()
        if "home" not in self._learned:
            offer = self._session.attempt(b"FEAT") or ""
            features = offer.upper().split()
            self._learned["facts"] = _facts_to_ask_for(offer)
            self._learned.update(mlsd="MLST" in features or "MLSD" in features, utf8="UTF8" in features)
            self._learned["home"] = _directory_in(self._session.attempt(b"PWD")) or b"/"
        if self._learned["utf8"] and self.account.settings.encoding.lower().replace("-", "") == "utf8":
            self._session.attempt(b"OPTS UTF8 ON")
        if self._learned["facts"]:
            self._session.attempt(b"OPTS MLST " + self._learned["facts"])
        self._session.ask(b"TYPE I" if self.endpoint.binary else b"TYPE A")

    def identify(self) -> str:
        if not uses_tls(self.endpoint):
            raise Unsupported(f"{self.endpoint.origin} does not use TLS, so it has no certificate to pin")
        return self._session.greet(self.account.settings.ca_file, repin=True)

    def close(self) -> None:
        self._session.hang_up()

    def home(self, request: Request) -> str:
        return request.decode(self._learned["home"])

    def list(self, request: Request) -> Listing:
        with _named(request):
            return self._list(request, _trimmed(request.raw_path))

    def stat(self, request: Request) -> Entry:
        path = _trimmed(request.raw_path)
        with _named(request):
            facts = self._facts(request)
            if facts.size is not None:
                return facts
            if self._session.attempt(b"CWD " + path):
                return Entry(request.name, "dir", mtime=facts.mtime, precision=facts.precision)
            if facts.mtime is not None:
                return facts
            return self.mtime(request)  # for its reason

    def mtime(self, request: Request) -> Entry:
        with _named(request):
            try:
                facts = _dated(request, self._session.ask(b"MDTM " + request.raw_path))
            except Refused as refusal:
                if refusal.code in NOT_OFFERED:
                    raise Unsupported(f"the server does not tell the times of files: {refusal}") from None
                raise self._why_no_file(request, refusal) from None
            if facts.mtime is None:
                raise Unsupported("the server's reply to MDTM is not a time")
            return facts

    def real_path(self, request: Request) -> str:
        with _named(request):
            self._enter(request, _trimmed(request.raw_path))
            return request.decode(_directory_in(self._session.attempt(b"PWD")) or request.raw_path)

    def remove(self, request: Request) -> None:
        with _named(request):
            try:
                self._session.ask(b"DELE " + request.raw_path)
            except Refused as refusal:
                raise self._why_no_file(request, refusal) from None

    def fetch(self, request: Request) -> Entry:
        download = Download(request, self.thread)
        with _named(request):
            try:
                before = self._retrieve(request, download)
            except Refused as refusal:
                raise self._why_no_file(request, refusal) from None
            try:
                self._end_transfer()
            except Refused as refusal:
                raise _error(refusal, "the transfer was cut short: ") from None
            after = self._look_again(request, before, download.position)
            return download.finish(after, may_be_longer=True)._replace(size_exact=self.endpoint.binary)

    def _look_again(self, request: Request, before: Entry, received: int) -> Entry | None:
        """A small file comes in one piece, so the right length is check enough and a round trip is saved."""
        if received < LARGE and (self._size(request) if before.size is None else before.size) in (None, received):
            return None
        after = self._facts(request)
        if after.size == received > (before.size or 0) and is_settled(before, time.time()):
            return after._replace(size=before.size)  # it has not grown: the 150 reply understated what SIZE tells
        return after

    def _retrieve(self, request: Request, download: Download) -> Entry:
        """Returns what the server stated beforehand."""
        facts = self._facts(request) if download.kept or (request.size_hint or 0) >= LARGE else None
        offset = download.resumable_from(facts) if facts else 0
        if offset and not self._session.attempt(b"REST 0"):
            offset = 0
        meanwhile = None if facts else b"MDTM " + request.raw_path
        with self._session.transfer(b"RETR " + request.raw_path, offset, meanwhile) as transfer:
            self.in_step = False
            facts = facts or _dated(request, transfer.meanwhile)
            stated = STATED_SIZE.search(transfer.reply)
            # Some servers state 0 for a length that they do not know.
            if facts.size is None and stated and int(stated[1]) and self.endpoint.binary:
                facts = facts._replace(size=int(stated[1]))
            download.begin(facts, offset)
            for chunk in transfer.chunks if self.endpoint.binary else _with_unix_line_ends(transfer.chunks):
                download.write(chunk)
        return facts

    def _end_transfer(self) -> str:
        reply = self._session.reply()
        if reply[0] != "2":
            raise Lost(f"the transfer did not end: {reply[:200]}")
        self.in_step = True
        if "failed to open directory" in reply:  # vsftpd, with a code that means success
            raise NotAListing(reply)
        return reply

    def _facts(self, request: Request) -> Entry:
        length = self._size(request)
        facts = _dated(request, self._session.attempt(b"MDTM " + request.raw_path))
        return facts if length is None else facts._replace(size=length, size_exact=True)

    def _size(self, request: Request) -> int | None:
        found = SIZE.match(self._session.attempt(b"SIZE " + request.raw_path) or "") if self.endpoint.binary else None
        return int(found[1]) if found else None

    def _list(self, request: Request, path: bytes) -> Listing:
        # No path is given to LIST, which would expand wildcards in it, and list a missing directory as empty.
        self._enter(request, path)
        settings = request.settings
        if self._learned["mlsd"] and not request.keep_lines and settings.ls_file_index == -1:
            try:
                data, cut_short = self._read(request, b"MLSD")
            except Refused as refusal:
                if refusal.code not in NOT_OFFERED:
                    raise
                self._learned["mlsd"] = False
            else:
                found = listing.parse_mlsd(data, encoding=settings.encoding)._replace(cut_short=cut_short)
                return self._with_modes(request, found) if settings.chmod & ~OWNER_READS else found
        return self._plain_list(request)

    def _with_modes(self, request: Request, found: Listing) -> Listing:
        """Where MLSD tells no modes, `chmod` would let every file through."""
        if self._learned.get("no_modes") or all(entry.mode is not None for entry in found.entries):
            return found
        plain = self._plain_list(request)
        modes = {entry.name: entry.mode for entry in plain.entries}
        self._learned["no_modes"] = set(modes.values()) == {None}
        entries = [
            entry._replace(mode=modes.get(entry.name, entry.mode))
            for entry in found.entries
            if entry.name in modes or not (plain.cut_short or plain.unreadable)
        ]
        return Listing(entries, [*found.unreadable, *plain.unreadable], found.cut_short or plain.cut_short)

    def _plain_list(self, request: Request) -> Listing:
        settings = request.settings
        data, cut_short = self._read_list(request)
        return listing.parse_list(
            data,
            time.time(),
            timezone=settings.timezone,
            encoding=settings.encoding,
            name_column=settings.ls_file_index,
            keep_lines=request.keep_lines,
        )._replace(cut_short=cut_short)

    def _read_list(self, request: Request) -> tuple[bytes, str | None]:
        """A server may take `-a` for a name and list nothing. One that shows `.` or `..` has understood."""
        understood = self._learned.get("list_all")
        if understood:
            return self._read(request, b"LIST -a")
        if understood is None:
            try:
                data, cut_short = self._read(request, b"LIST -a")
                if DOT_ENTRY.search(data) or cut_short:
                    self._learned["list_all"] = True
                    return data, cut_short
            except Refused as refusal:
                if refusal.code in TRANSIENT:  # which says nothing about `-a`
                    raise
        data, cut_short = self._read(request, b"LIST")
        if data:
            self._learned.setdefault("list_all", False)
        return data, cut_short

    def _read(self, request: Request, command: bytes) -> tuple[bytes, str | None]:
        """The listing, and the server's words if it left entries out.

        Leaves the deadline stopped, as parsing is not the server's time.
        """
        with Spool(request) as spool:
            try:
                with self._session.transfer(command) as transfer:
                    self.in_step = False
                    for chunk in transfer.chunks:
                        self.deadline.progress(len(chunk))
                        spool.add(chunk, chunk.count(b"\n"))
            except Refused as refusal:
                if NO_FILES.search(str(refusal)):
                    return b"", None
                raise
            try:
                closing = self._end_transfer()
            except Refused as refusal:
                raise NotAListing(f"the transfer was cut short: {refusal}") from None
            self.deadline.stop()
            said = f"{transfer.reply}\n{closing}".splitlines()
            cut_short = next((line[:200] for line in said if TRUNCATED.search(_apart_from_path(line, request))), None)
            return spool.rewind().read(), cut_short

    def _enter(self, request: Request, path: bytes) -> None:
        try:
            self._session.ask(b"CWD " + path)
        except Refused as refusal:
            absent = _says_absent(refusal, request)
            if absent is None:
                absent = self._parent_lacks(request, path)
            raise (Missing(str(refusal)) if absent else _error(refusal)) from None

    def _parent_lacks(self, request: Request, path: bytes) -> bool:
        """vsftpd has the same words for a directory that is absent and for one that is closed to us."""
        parent, _, name = path.rpartition(b"/")
        if not name:
            return False
        try:
            found = self._list(request, parent or b"/")
        except RemoteError as error:
            if isinstance(error, Lost | Unavailable):
                raise
            return isinstance(error, Missing)
        wanted = request.decode(name)
        kinds = {entry.kind for entry in found.entries if entry.name == wanted}
        return kinds == {"file"} if kinds else not (found.cut_short or found.unreadable)

    def _why_no_file(self, request: Request, refusal: Refused) -> RemoteError:
        absent = _says_absent(refusal, request)
        if absent is None:
            path = _trimmed(request.raw_path)
            absent = not self._accepts(b"SIZE " + path) and not self._accepts(b"CWD " + path)
            if absent:
                self._enter(request, path.rpartition(b"/")[0] or b"/")
        return Missing(str(refusal)) if absent else _error(refusal)

    def _accepts(self, command: bytes) -> bool:
        """A refusal for the moment is no answer, and is raised."""
        try:
            self._session.ask(command)
        except Refused as refusal:
            if refusal.code in TRANSIENT:
                raise _error(refusal) from None
            return False
        return True


@contextlib.contextmanager
def _named(request: Request) -> Iterator[None]:
    """Puts the path before the server's words."""
    try:
        yield
    except RemoteError as error:
        if not isinstance(error, Lost) and request.path not in str(error):
            error.args = (f"{request.path}: {error}",)
        raise


def _error(refusal: Refused, context: str = "") -> RemoteError:
    """A 4xx reply says to try again, though some servers give it for what they will never allow."""
    is_outage = refusal.code[0] == "4" and not DENIED.search(str(refusal))
    return (Unavailable if is_outage else RemoteError)(f"{context}{refusal}")


def _facts_to_ask_for(features: str) -> bytes:
    """Nothing, if MLSD tells unasked all that it has and we use. A star marks those that it does."""
    found = OFFERED_FACTS.search(features)
    used = [fact for fact in (found[1].split(";") if found else ()) if fact.rstrip("*").lower() in USED_FACTS]
    if all(fact.endswith("*") for fact in used):
        return b""
    return "".join(f"{fact.rstrip('*')};" for fact in used).encode("latin-1")


def _apart_from_path(words: str, request: Request) -> str:
    return words.replace(request.path, "") if len(request.path) > 1 else words


def _says_absent(refusal: Refused, request: Request) -> bool | None:
    """None when the words leave it open."""
    words = _apart_from_path(str(refusal), request)
    if refusal.code not in ("550", "450") or DENIED.search(words):
        return False
    if ABSENT.search(words):
        return True
    return None if refusal.code == "550" else False


def _trimmed(path: bytes) -> bytes:
    return path.rstrip(b"/") or b"/"


def _directory_in(reply: str | None) -> bytes:
    return ftplib.parse257(reply).encode("latin-1") if reply and reply.startswith("257") else b""


def _dated(request: Request, reply: str | None) -> Entry:
    if found := MDTM.match(reply or ""):
        year, month, day, hour, minute, second = map(int, found.groups())
        with contextlib.suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, min(second, 59), tzinfo=UTC)
            return Entry(request.name, mtime=moment.timestamp(), precision=SECOND)
    return Entry(request.name)


def _with_unix_line_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = held + chunk
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held).replace(b"\r\n", b"\n")
    yield held
