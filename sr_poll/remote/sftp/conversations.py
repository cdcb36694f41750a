"""Each action as an SFTP conversation: a generator that yields a request's id and is sent its reply."""

import time
from collections import deque
from collections.abc import Generator
from typing import Protocol, TypeVar

from sr_poll.errors import RemoteError
from sr_poll.model import Entry, Listing
from sr_poll.remote.download import Download, not_a_file
from sr_poll.remote.request import Request
from sr_poll.remote.sftp import packets as wire
from sr_poll.remote.sftp.packets import U32, Reply, expect, read_string, status_of, string
from sr_poll.remote.spool import Spool
from sr_poll.remote.threaded import ConnectionThread

MOST_READS = 64
PROMPT = 0.5  # seconds. A slower reply may tell of the file as it was that long ago
SHORTEST_READ = 4096
MOST_READDIRS = 128
PARSED_AT_ONCE = 250_000  # entries; later ones wait in the spool until the listing has proved to have an end

T = TypeVar("T")
Steps = Generator[int, Reply, T]


class SftpChannel(Protocol):
    """What a conversation needs of its connection."""

    thread: ConnectionThread
    read_size: int
    write_size: int
    extensions: bytes  # as the server's greeting names them

    @property
    def is_backed_up(self) -> bool:
        """Whether so much waits to be sent that more would only take up memory."""

    def flush(self) -> None:
        """Send what is queued, as far as that needs no waiting."""

    def ask(self, kind: int, body: bytes) -> int:
        """Queue a request, and return its id."""

    def hold_downloads(self) -> None:
        """Send no request of a download until this conversation ends."""

    def refused_a_handle(self) -> None:
        """Raises Requeued if having too many open may be the cause."""


def home(channel: SftpChannel, request: Request) -> Steps[str]:
    return _resolve(channel, request, b".")


def real_path(channel: SftpChannel, request: Request) -> Steps[str]:
    exists = channel.ask(wire.STAT, string(request.raw_path))  # REALPATH lets the last part be missing
    path = yield from _resolve(channel, request, request.raw_path)
    expect(wire.ATTRS, (yield exists), request.path)
    return path


def stat(channel: SftpChannel, request: Request) -> Steps[Entry]:
    body = expect(wire.ATTRS, (yield channel.ask(wire.STAT, string(request.raw_path))), request.path)
    entry, _ = wire.read_attrs(request.name, body)
    if not entry:
        raise not_a_file(request)
    return entry


def confirm(channel: SftpChannel, request: Request) -> Steps[None]:
    """That the file is still as it was seen. On a slow link, replies wait for seconds behind other files' data."""
    if request.seen:
        asked_at = time.monotonic()
        request.require_as_seen((yield from stat(channel, request)))
        if time.monotonic() - asked_at > PROMPT:
            channel.hold_downloads()
            for _ in range(2):  # by the first reply, the line is empty
                request.require_as_seen((yield from stat(channel, request)))


def remove(channel: SftpChannel, request: Request) -> Steps[None]:
    yield from confirm(channel, request)
    expect(wire.STATUS, (yield channel.ask(wire.REMOVE, string(request.raw_path))), request.path)


def list_directory(channel: SftpChannel, request: Request) -> Steps[Listing]:
    handle = _handle(channel, request, (yield channel.ask(wire.OPENDIR, string(request.raw_path))))
    entries: list[Entry] = []
    unreadable: list[str] = []
    how = (request.settings.encoding, request.keep_lines, entries, unreadable)
    with Spool(request) as spool:
        try:
            asked = deque(channel.ask(wire.READDIR, handle) for _ in range(3))
            names, ended = 0, False
            while asked:
                reply = yield asked.popleft()
                if status_of(reply) == wire.EOF or (ended and reply[0] == wire.STATUS):
                    ended = True
                    continue
                body = bytes(expect(wire.NAME, reply, request.path))
                (count,) = U32.unpack_from(body)
                names += count
                ended = ended or not count
                # The longer it has run, the further ahead to ask.
                while not ended and len(asked) < min(MOST_READDIRS, 1 + names // 25):
                    asked.append(channel.ask(wire.READDIR, handle))
                if names <= PARSED_AT_ONCE:
                    spool.count(len(body), count)
                    wire.read_names(body, *how)
                else:
                    spool.add(string(body), count)
        finally:
            channel.ask(wire.CLOSE, handle)
        channel.thread.deadline.pause()
        spool.rewind()
        while length := spool.read(4):
            wire.read_names(spool.read(U32.unpack(length)[0]), *how)
        channel.thread.deadline.resume()
    if not names:  # not even `.`: OpenSSH shows a directory that it may read but not enter as empty
        reply = yield channel.ask(wire.STAT, string(request.raw_path.rstrip(b"/") + b"/."))
        if status_of(reply) == wire.PERMISSION_DENIED:
            expect(wire.ATTRS, reply, request.path)
    return Listing(entries, unreadable)


def fetch(channel: SftpChannel, request: Request) -> Steps[Entry]:
    """A small file takes two round trips: STAT with OPEN, then READ with STAT."""
    path = string(request.raw_path)
    download = Download(request, channel.thread)
    looking, opening = channel.ask(wire.STAT, path), channel.ask(wire.OPEN, path + wire.FOR_READING)
    looked = yield looking
    handle = _handle(channel, request, (yield opening))
    try:
        before = _facts(request, looked)
        download.begin(before, download.resumable_from(before))
        looking = yield from _read(channel, request, download, handle, before.size)
    finally:
        channel.ask(wire.CLOSE, handle)
    return download.finish(_facts(request, (yield looking)), may_be_longer=True)


def _read(channel: SftpChannel, request: Request, download: Download, handle: bytes, size: int | None) -> Steps[int]:
    """Returns the id of a STAT that follows the last READ.

    One byte more than `size` is asked for. If it comes, the file is read to its end, as one of unknown length is.
    """
    reads: deque[tuple[int, int]] = deque()
    asked, step, ahead, looking = download.position, channel.read_size, 4, 0
    while True:
        while len(reads) < ahead and (asked <= size if size else not reads or asked > step):
            length = min(step, size - asked) if size else step
            if size and asked + length == size and length <= SHORTEST_READ:
                length += 1  # no server cuts so small a read short but at the end, which saves asking again
            reads.append((channel.ask(wire.READ, handle + wire.SPAN.pack(asked, length)), length))
            asked += length
        if not looking and size is not None and asked > size:
            looking = channel.ask(wire.STAT, string(request.raw_path))
        number, length = reads.popleft()
        reply = yield number
        status = status_of(reply)
        if status == wire.EOF or (status == wire.FAILURE and size and download.position == size):
            break
        data = expect(wire.DATA, reply, request.path)[4:]
        if len(data) > length:
            raise RemoteError(f"{request.path}: the server sent more than was asked for")
        if not data:
            break
        download.write(data)
        ahead = min(ahead + 1, MOST_READS)
        if size is not None and download.position > size:
            size, looking = None, 0
        if rest := length - len(data):
            if download.position == size:
                break
            step, looking = min(step, max(len(data), SHORTEST_READ)), 0
            reads.appendleft((channel.ask(wire.READ, handle + wire.SPAN.pack(download.position, rest)), rest))
    return looking or channel.ask(wire.STAT, string(request.raw_path))


def _resolve(channel: SftpChannel, request: Request, path: bytes) -> Steps[str]:
    body = expect(wire.NAME, (yield channel.ask(wire.REALPATH, string(path))), request.path)
    return request.decode(read_string(body, 4))


def _handle(channel: SftpChannel, request: Request, reply: Reply) -> bytes:
    if status_of(reply) == wire.FAILURE:
        channel.refused_a_handle()
    return string(read_string(expect(wire.HANDLE, reply, request.path)))


def _facts(request: Request, reply: Reply) -> Entry:
    """Some servers hand out files that they will not describe, or remove them once read."""
    if reply[0] != wire.ATTRS:
        return Entry(request.name)
    entry, _ = wire.read_attrs(request.name, reply[1])
    if not entry or entry.kind != "file":
        raise not_a_file(request)
    return entry


ACTIONS = {
    "home": home,
    "list": list_directory,
    "stat": stat,
    "mtime": stat,
    "real_path": real_path,
    "fetch": fetch,
    "remove": remove,
}
