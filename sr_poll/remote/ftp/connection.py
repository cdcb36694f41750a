"""FTP and FTPS."""

import contextlib
import dataclasses
import ftplib
import logging
import re
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from sr_poll import listing
from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Missing, NotAListing, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.listing.entries import NoLineRead
from sr_poll.model import SECOND, Entry, Kind, Listing
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.download import Download, is_settled
from sr_poll.remote.failures import Lost, Requeued, reason
from sr_poll.remote.ftp.replies import apart_from_path, error_of, says_absent, size_in
from sr_poll.remote.ftp.session import NOT_OFFERED, FtpSession, Refused, port_of, uses_tls
from sr_poll.remote.ftp.writer import FtpWriter
from sr_poll.remote.one_at_a_time import OneAtATime
from sr_poll.remote.request import LARGE, Request
from sr_poll.remote.scheduler import Account
from sr_poll.remote.shortcut import Shortcut
from sr_poll.remote.spool import Spool
from sr_poll.remote.writer import run_through

log = logging.getLogger(__name__)

TRANSIENT = ("425", "426", "451", "452")  # 450 may also mean that there is no such file
NO_FILES = re.compile(r"no files|directory (is )?empty|empty directory", re.I)
WILDCARD = re.compile(rb"[*?[{\\]")
TRUNCATED = re.compile(
    r"truncat|too many (files|entries|matches|items|results)|(only|showing|limited to) (the )?(first )?\d+ "
    r"(files|entries|matches|items|results)|(list\w*|output|results?) (is |was )?(incomplete|limit|cut)"
    r"|(partial|incomplete) (directory )?list|max\w* (number of )?(files|entries|matches|items) (reached|exceeded)",
    re.I,
)
OFFERED_FACTS = re.compile(r"^(?:211-)?\s*MLST +(\S+)", re.I | re.M)
DIRECTORY_FACT = re.compile(r"type=c?dir;", re.I)
USED_FACTS = ("type", "size", "modify", "unix.mode")
MOST_TIMES_AHEAD = 64
OWNER_READS = 0o400
DOT_ENTRY = re.compile(rb" \.\.?\r?$", re.M)
STATED_SIZE = re.compile(r"\((\d{1,19}) bytes\)\.?\s*$", re.I)
MDTM = re.compile(r"213 (\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(?!\d)")


class FtpConnection(OneAtATime):
    broken = (*OneAtATime.broken, ftplib.Error)

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self._session = FtpSession(endpoint, deadline, account.learned)
        self._learned = account.learned
        self._ahead: Shortcut = account.learned.setdefault("ahead", Shortcut())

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
            self._learned.update(offers_pret="PRET" in features, mfmt="MFMT" in features)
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

    def path_of(self, request: Request) -> bytes:
        """Never a relative one, since listing changes the directory."""
        path = request.raw_path
        return self._learned["home"].rstrip(b"/") + path[1:] if path.startswith(b"./") else path

    def list(self, request: Request) -> Listing:
        with _named(request):
            return self._list(request, _trimmed(self.path_of(request)))

    def stat(self, request: Request) -> Entry:
        path = _trimmed(self.path_of(request))
        with _named(request):
            facts = self._facts(request)
            if facts.size is not None:
                return facts
            if self._is_directory(request, path):
                return Entry(request.name, "dir", mtime=facts.mtime, precision=facts.precision)
            if facts.mtime is not None:
                return facts
            return self._mtime(request)  # for its reason

    def mtime(self, request: Request) -> Entry:
        if self._ahead.is_open and (others := self.thread.host.hand_out_alike(self.thread, request, MOST_TIMES_AHEAD)):
            own, *theirs = self._times_ahead([request, *others])
            for other, facts in zip(others, theirs, strict=True):
                if facts.mtime is None:
                    other.alone = True  # for its reason
                    self.thread.fail(other, Requeued())
                else:
                    self.thread.succeed(other, facts)
            if own.mtime is not None:
                return own
        return self._mtime(request)

    def _times_ahead(self, requests: Sequence[Request]) -> Sequence[Entry]:
        """Replies bear no names, so none counts unless all have come."""
        try:
            replies = self._session.attempt_all([b"MDTM " + self.path_of(each) for each in requests])
        except (Lost, OSError, EOFError) as error:
            self._stop_asking_ahead(reason(error))
            raise Requeued from error
        except RemoteError:  # one name cannot be sent
            replies = [None] * len(requests)
        return [_described(each, reply) for each, reply in zip(requests, replies, strict=True)]

    def _mtime(self, request: Request) -> Entry:
        with _named(request):
            try:
                facts = _described(request, self._session.ask(b"MDTM " + self.path_of(request)))
            except Refused as refusal:
                if refusal.code in NOT_OFFERED:
                    raise Unsupported(f"the server does not tell the times of files: {refusal}") from None
                raise self.why_no_file(request, refusal) from None
            if facts.mtime is None:
                raise Unsupported("the server's reply to MDTM is not a time")
            return facts

    def real_path(self, request: Request) -> str:
        with _named(request):
            path = _trimmed(self.path_of(request))
            if refusal := self._enter(path):
                if not self._allows_cwd():
                    raise Unsupported(f"the server lets us enter no directory: {refusal}")
                raise self._why_no_directory(request, path, refusal)
            return request.decode(_directory_in(self._session.attempt(b"PWD")) or self.path_of(request))

    def remove(self, request: Request) -> None:
        with _named(request):
            try:
                self._session.ask(b"DELE " + self.path_of(request))
            except Refused as refusal:
                raise self.why_no_file(request, refusal) from None

    def write(self, request: Request) -> object:
        writer = FtpWriter(request, self, self._session, ahead=self._ahead.is_open)
        try:
            result = run_through(writer.answer())
        except (Lost, OSError, EOFError) as error:
            if not writer.is_ahead:
                raise
            self._stop_asking_ahead(reason(error))
            raise Requeued from error
        self._ahead.successes += self._ahead.is_open
        return result

    def fetch(self, request: Request) -> Entry:
        download = Download(request, self.thread)
        with _named(request):
            try:
                if self._may_ask_ahead(request, download):
                    before = self._retrieve_ahead(request, download)
                else:
                    before = self._retrieve(request, download)
            except Refused as refusal:
                raise self.why_no_file(request, refusal) from None
            after = self._look_again(request, before, download.position)
            return download.finish(after, may_be_longer=True)._replace(size_exact=self.endpoint.binary)

    def _may_ask_ahead(self, request: Request, download: Download) -> bool:
        """It pays for a small file with others behind it, and is safe where the length can be checked."""
        is_small = not download.kept and request.size_hint is not None and request.size_hint < LARGE
        is_followed = bool(self.account.small) and not self.thread.host.limits.interval
        is_possible = self.endpoint.passive and self.endpoint.binary and not self._session.wants_pret
        return is_small and is_followed and is_possible and self._ahead.is_open

    def _retrieve_ahead(self, request: Request, download: Download) -> Entry:
        """If anything is amiss, the file starts over on a new connection, one command at a time."""
        self._session.reserve_port(b"RETR " + self.path_of(request))
        try:
            with self._session.impatience():
                return self._retrieve(request, download, ahead=not self._session.wants_pret)
        except (Lost, OSError, EOFError) as error:
            self._stop_asking_ahead(reason(error))
            raise Requeued from error

    def _stop_asking_ahead(self, why: str) -> None:
        log.debug("%s is sent one command at a time: %s", self.endpoint.origin, why)
        self._ahead.close()
        self.in_step = False

    def _look_again(self, request: Request, before: Entry, received: int) -> Entry | None:
        """A small file comes in one piece, so the right length is check enough and a round trip is saved."""
        if not self.in_step:  # so it was fetched ahead, and has the length
            return None
        if received < LARGE and (self._size(request) if before.size is None else before.size) in (None, received):
            return None
        after = self._facts(request)
        if after.size == received > (before.size or 0) and is_settled(before, time.time()):
            return after._replace(size=before.size)  # it has not grown: the 150 reply understated what SIZE tells
        return after

    def _retrieve(self, request: Request, download: Download, *, ahead: bool = False) -> Entry:
        """Returns what the server stated beforehand."""
        facts = self._facts(request) if download.kept or (request.size_hint or 0) >= LARGE else None
        offset = download.resumable_from(facts) if facts else 0
        if offset and not self._session.attempt(b"REST 0"):
            offset = 0
        verbs = () if facts else (b"MDTM ", b"SIZE ") if ahead else (b"MDTM ",)
        meanwhile = [verb + self.path_of(request) for verb in verbs]
        with self._session.transfer(b"RETR " + self.path_of(request), offset, meanwhile, ahead=ahead) as transfer:
            self.in_step = False
            facts = facts or _described(request, *transfer.meanwhile)
            stated = STATED_SIZE.search(transfer.reply)
            # Some servers state 0 for a length that they do not know.
            if facts.size is None and stated and int(stated[1]) and self.endpoint.binary:
                facts = facts._replace(size=int(stated[1]))
            download.begin(facts, offset)
            for chunk in transfer.chunks if self.endpoint.binary else _with_unix_line_ends(transfer.chunks):
                download.write(chunk)
        if ahead:
            self._end_ahead(request.size_hint if facts.size is None else facts.size, download.position)
            return facts._replace(size=download.position)
        try:
            self._end_transfer()
        except Refused as refusal:
            raise error_of(refusal, "the transfer was cut short: ") from None
        if self._session.ended_abruptly and download.position < (facts.size or 0):  # whatever `accept_size_wrong` says
            raise RemoteError(f"the data connection broke after {download.position} of {facts.size} bytes")
        return facts

    def _end_ahead(self, size: int | None, received: int) -> None:
        """A server that obeys PASV at once may cut the transfer short, and still call it complete."""
        if received != size:
            raise Lost(f"{received} bytes came of {size}")
        if self._session.end_with_port():
            self._ahead.successes += 1
            self.in_step = True
        else:
            self._stop_asking_ahead("its replies are out of order, or one is missing")

    def _end_transfer(self) -> str:
        reply = self._session.reply()
        if reply[0] != "2":
            raise Lost(f"the transfer did not end: {reply[:200]}")
        self.in_step = True
        if "failed to open directory" in reply:  # vsftpd, with a code that means success
            raise NotAListing(reply)
        return reply

    def _facts(self, request: Request) -> Entry:
        sized = self._session.attempt(b"SIZE " + self.path_of(request)) if self.endpoint.binary else None
        return _described(request, self._session.attempt(b"MDTM " + self.path_of(request)), sized)

    def _size(self, request: Request) -> int | None:
        return size_in(self._session.attempt(b"SIZE " + self.path_of(request))) if self.endpoint.binary else None

    def _list(self, request: Request, path: bytes) -> Listing:
        """It is entered if we may, since LIST expands wildcards in a path, and may list a missing one as empty."""
        if not (refusal := self._enter(path)):
            return self._listing(request, path, b"")
        may_name_it = refusal.code[0] == "5" and not WILDCARD.search(path)
        if may_name_it and not self._allows_cwd():
            return self._list_by_name(request, path)
        error = self._why_no_directory(request, path, refusal)
        if may_name_it and not isinstance(error, Missing) and (found := self._list_closed(request, path)):
            return found
        raise error

    def _list_by_name(self, request: Request, path: bytes) -> Listing:
        """Its parent tells an empty directory from a missing one."""
        try:
            found = self._listing(request, path, _argument(path))
        except (Refused, NotAListing) as error:
            if self.in_step and self._parent_lacks(request, path):
                raise Missing(str(error)) from None
            raise
        if not found.entries and not found.unreadable and self._parent_lacks(request, path):
            raise Missing("there is no such directory")
        return found

    def _list_closed(self, request: Request, path: bytes) -> Listing | None:
        """One that we may not enter, though we may enter others. If its files are hidden from us, so is its `.`."""
        with contextlib.suppress(Refused, NotAListing):
            found = self._listing(request, path, _argument(path))
            if found.entries or DOT_ENTRY.search(self._read(request, b"LIST -a" + _argument(path))[0]):
                return found
        return None

    def _listing(self, request: Request, path: bytes, argument: bytes) -> Listing:
        settings = request.settings
        if self._learned["mlsd"] and not request.keep_lines and settings.ls_file_index == -1:
            try:
                data, cut_short = self._read(request, b"MLSD" + argument)
            except Refused as refusal:
                if refusal.code in NOT_OFFERED:
                    self._learned["mlsd"] = False
                elif argument or (refusal.code[0] != "5" and not says_absent(refusal, request)):
                    raise
                elif not says_absent(refusal, request):  # else LIST tells whether it is empty
                    return self._list_without_mlsd(request, path, refusal)
            else:
                self._learned["mlsd_worked"] = True
                found = listing.parse_mlsd(data, encoding=settings.encoding, directory=request.decode(path))
                found = found._replace(cut_short=cut_short)
                return self._with_modes(request, path, argument, found) if settings.chmod & ~OWNER_READS else found
        return self._plain_list(request, path, argument) if argument else self._list_or_names(request, path)

    def _list_without_mlsd(self, request: Request, path: bytes, refusal: Refused) -> Listing:
        """A server may offer MLSD and forbid it. But LIST may show a directory that is closed to us as empty."""
        found = self._list_or_names(request, path)
        if not found.entries:
            raise refusal
        self._learned["mlsd"] = "mlsd_worked" in self._learned
        return found

    def _list_or_names(self, request: Request, path: bytes) -> Listing:
        try:
            return self._plain_list(request, path, b"")
        except Refused as refusal:
            if refusal.code[0] != "5" or (found := self._list_names(request, refusal)) is None:
                raise
        except NoLineRead as error:
            if (found := self._list_names(request, error)) is None:
                raise
        return found

    def _list_names(self, request: Request, why: RemoteError) -> Listing | None:
        """By NLST, where LIST is of no use. No names prove nothing, until it has shown some."""
        try:
            data, cut_short = self._read(request, b"NLST")
        except Refused:
            return None
        names = {request.decode(line.rstrip(b"/").rpartition(b"/")[2]) for line in data.splitlines()} - {"", ".", ".."}
        if not names and "nlst" not in self._learned:
            return None
        if "nlst" not in self._learned:
            log.warning("%s is asked about each name, which is slow, as LIST failed: %s", self.endpoint.origin, why)
            self._learned["nlst"] = True
        entries, unreadable = [], []
        for name in sorted(names):
            self.thread.count_request()
            try:
                entries.append(self.stat(dataclasses.replace(request, path=f"{request.path.rstrip('/')}/{name}")))
            except RemoteError as error:
                if isinstance(error, Lost | Unreachable):
                    raise
                unreadable.append(str(error))
        return Listing(entries, unreadable, cut_short) if entries or not unreadable else None

    def _with_modes(self, request: Request, path: bytes, argument: bytes, found: Listing) -> Listing:
        """Where MLSD tells no modes, `chmod` would let every file through."""
        if self._learned.get("no_modes") or all(entry.mode is not None for entry in found.entries):
            return found
        plain = self._plain_list(request, path, argument)
        modes = {entry.name: entry.mode for entry in plain.entries}
        self._learned["no_modes"] = set(modes.values()) == {None}
        entries = [
            entry._replace(mode=modes.get(entry.name, entry.mode))
            for entry in found.entries
            if entry.name in modes or not (plain.cut_short or plain.unreadable)
        ]
        return Listing(entries, [*found.unreadable, *plain.unreadable], found.cut_short or plain.cut_short)

    def _plain_list(self, request: Request, path: bytes, argument: bytes) -> Listing:
        settings = request.settings
        data, cut_short = self._read_list(request, argument)
        return listing.parse_list(
            data,
            time.time(),
            timezone=settings.timezone,
            encoding=settings.encoding,
            name_column=settings.ls_file_index,
            keep_lines=request.keep_lines,
            directory=request.decode(path),
        )._replace(cut_short=cut_short)

    def _read_list(self, request: Request, argument: bytes) -> tuple[bytes, str | None]:
        """A server may take `-a` for a name and list nothing. One that shows `.` or `..` has understood."""
        understood = self._learned.get("list_all")
        if understood:
            return self._read(request, b"LIST -a" + argument)
        if understood is None:
            try:
                data, cut_short = self._read(request, b"LIST -a" + argument)
                if DOT_ENTRY.search(data) or cut_short:
                    self._learned["list_all"] = True
                    return data, cut_short
            except Refused as refusal:
                if refusal.code in TRANSIENT:  # which says nothing about `-a`
                    raise
        data, cut_short = self._read(request, b"LIST" + argument)
        if data:
            self._learned.setdefault("list_all", False)
        return data, cut_short

    def _read(self, request: Request, command: bytes) -> tuple[bytes, str | None]:
        """The listing, and the server's words if it left entries out.

        Leaves the deadline stopped, as parsing is not the server's time.
        """
        with Spool(request) as spool:
            has_bytes = False
            try:
                with self._session.transfer(command) as transfer:
                    self.in_step = False
                    for chunk in transfer.chunks:
                        has_bytes = True
                        self.deadline.progress(len(chunk))
                        spool.add(chunk, chunk.count(b"\n"))
                closing = self._end_transfer()
            except Refused as refusal:
                is_absent = says_absent(refusal, request)
                is_empty = NO_FILES.search(apart_from_path(str(refusal), request))
                if not self.in_step and (has_bytes or not (is_absent or is_empty)):
                    raise NotAListing(f"the transfer was cut short: {refusal}") from None
                self.in_step = True
                # Some servers run `ls *` in the directory that we have entered, and pass on its complaint.
                if is_empty or (is_absent and command in (b"LIST", b"LIST -a")):
                    return b"", None
                raise
            self.deadline.stop()
            said = f"{transfer.reply}\n{closing}".splitlines()
            cut_short = next((line[:200] for line in said if TRUNCATED.search(apart_from_path(line, request))), None)
            return spool.rewind().read(), cut_short

    def _enter(self, path: bytes) -> Refused | None:
        try:
            self._session.ask(b"CWD " + path)
        except Refused as refusal:
            return refusal
        self._learned["cwd"] = True
        return None

    def _allows_cwd(self) -> bool:
        """A server that allows it nowhere may say that there is no such directory."""
        if "cwd" not in self._learned:
            self._learned["cwd"] = self._accepts(b"CWD " + self._learned["home"])
        return bool(self._learned["cwd"])

    def _is_directory(self, request: Request, path: bytes) -> bool:
        if not self._enter(path):
            return True
        return not self._allows_cwd() and "dir" in (self._kinds_in_parent(request, path) or ())

    def _why_no_directory(self, request: Request, path: bytes, refusal: Refused) -> RemoteError:
        absent = says_absent(refusal, request)
        if absent is None or not self._learned.get("cwd", True):
            absent = self._parent_lacks(request, path)
        elif absent and self._learned["mlsd"]:  # ProFTPD says the same of one that is closed to CWD
            absent = not DIRECTORY_FACT.search(self._session.attempt(b"MLST " + path) or "")
        return Missing(str(refusal)) if absent else error_of(refusal)

    def _parent_lacks(self, request: Request, path: bytes) -> bool:
        """vsftpd has the same words for a directory that is absent and for one that is closed to us."""
        return self._kinds_in_parent(request, path) in (set(), {"file"})

    def _kinds_in_parent(self, request: Request, path: bytes) -> set[Kind] | None:
        """What the parent shows under this name, or None if it does not tell."""
        parent, _, name = path.rpartition(b"/")
        if not name:
            return None
        try:
            found = self._list(request, parent or b"/")
        except RemoteError as error:
            if isinstance(error, Lost | Unavailable):
                raise
            return set() if isinstance(error, Missing) else None
        wanted = request.decode(name)
        kinds = {entry.kind for entry in found.entries if entry.name == wanted}
        return None if not kinds and (found.cut_short or found.unreadable) else kinds

    def why_no_file(self, request: Request, refusal: Refused) -> RemoteError:
        absent = says_absent(refusal, request)
        if absent is None:
            path = _trimmed(self.path_of(request))
            absent = not self._accepts(b"SIZE " + path) and not self._accepts(b"CWD " + path)
            parent = path.rpartition(b"/")[0] or b"/"
            if absent and (closed := self._enter(parent)):
                if self._allows_cwd():
                    return self._why_no_directory(request, parent, closed)
                absent = self._kinds_in_parent(request, path) == set()
        return Missing(str(refusal)) if absent else error_of(refusal)

    def _accepts(self, command: bytes) -> bool:
        """A refusal for the moment is no answer, and is raised."""
        try:
            self._session.ask(command)
        except Refused as refusal:
            if refusal.code in TRANSIENT:
                raise error_of(refusal) from None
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


def _facts_to_ask_for(features: str) -> bytes:
    """Nothing, if MLSD tells unasked all that it has and we use. A star marks those that it does."""
    found = OFFERED_FACTS.search(features)
    used = [fact for fact in (found[1].split(";") if found else ()) if fact.rstrip("*").lower() in USED_FACTS]
    if all(fact.endswith("*") for fact in used):
        return b""
    return "".join(f"{fact.rstrip('*')};" for fact in used).encode("latin-1")


def _argument(path: bytes) -> bytes:
    """With a last slash, or a file would be listed as its own content."""
    return b" " + path.rstrip(b"/") + b"/"


def _trimmed(path: bytes) -> bytes:
    return path.rstrip(b"/") or b"/"


def _directory_in(reply: str | None) -> bytes:
    return ftplib.parse257(reply).encode("latin-1") if reply and reply.startswith("257") else b""


def _described(request: Request, dated: str | None, sized: str | None = None) -> Entry:
    """From the replies to MDTM and SIZE."""
    size = size_in(sized)
    facts = Entry(request.name, size=size, size_exact=size is not None)
    if found := MDTM.match(dated or ""):
        year, month, day, hour, minute, second = map(int, found.groups())
        with contextlib.suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, min(second, 59), tzinfo=UTC)
            return facts._replace(mtime=moment.timestamp(), precision=SECOND)
    return facts


def _with_unix_line_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = held + chunk
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held).replace(b"\r\n", b"\n")
    yield held
