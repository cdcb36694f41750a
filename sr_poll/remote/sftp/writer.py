"""Writing over SFTP. A small file takes three round trips: OPEN; WRITE with CLOSE, SETSTAT and STAT; RENAME."""

import contextlib
import stat
import types
from collections import deque

from sr_poll.errors import Missing, RemoteError, Unavailable, Unsupported
from sr_poll.model import Entry
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import Request
from sr_poll.remote.sftp import packets as wire
from sr_poll.remote.sftp.conversations import SftpChannel, Steps, confirm
from sr_poll.remote.sftp.packets import U32, U64, Reply, expect, read_string, status_of, string
from sr_poll.remote.writer import Attribute, NotCreated, Writer, refusal_of

POSIX_RENAME, HARD_LINK = b"posix-rename@openssh.com", b"hardlink@openssh.com"
FIRST_WRITE = 32 << 10  # they grow as they are answered, so that each is answered in time on a slow link
MOST_UNANSWERED = 8 << 20  # bytes of one file
NO_ATTRIBUTES = U32.pack(0)


def write(channel: SftpChannel, request: Request) -> Steps[object]:
    yield from confirm(channel, request)
    with contextlib.closing(SftpWriter(channel, request).answer()) as answer:
        return (yield from answer.__await__())


@types.coroutine
def _reply_to(number: int) -> Steps[Reply]:
    return (yield number)


class SftpWriter(Writer):
    def __init__(self, channel: SftpChannel, request: Request) -> None:
        super().__init__(request, channel.thread)
        self._channel = channel

    async def store(self, path: str, file: Outgoing, is_retry: bool) -> int | None:
        ask, name = self._channel.ask, self._name(path)
        opened = await _reply_to(ask(wire.OPEN, name + wire.FOR_WRITING))
        if is_retry and status_of(opened) == wire.FAILURE:
            self._channel.refused_a_handle()
        try:
            handle = string(read_string(expect(wire.HANDLE, opened, self.request.path)))
        except RemoteError as refusal:
            raise NotCreated(refusal) from None
        try:
            writes = await self._write(handle, file)
        except Exception:
            ask(wire.REMOVE, name)  # first, for a server that acts on each file as it is closed
            ask(wire.CLOSE, handle)
            raise
        # By name and after the CLOSE, which a server that writes in parallel takes up only when it has written all.
        writes.append(ask(wire.CLOSE, handle))
        settings = [(each, ask(wire.SETSTAT, name + self._attributes(each))) for each in self.wanted()]
        looking = ask(wire.STAT, name)
        for number in writes:
            self._check_written(await _reply_to(number))
        for attribute, number in settings:
            self.note_setting(attribute, await refusal_of(self._confirmed(number)))
        size = _entry_in(await _reply_to(looking)).size
        return size if size in (None, file.size) else _entry_in(await _reply_to(ask(wire.STAT, name))).size

    async def look(self, path: str) -> Entry:
        body = expect(wire.ATTRS, await _reply_to(self._channel.ask(wire.STAT, self._name(path))), path)
        return wire.read_attrs("", body)[0] or Entry("")

    async def move(self, path: str, to: str) -> None:
        names = self._name(path) + self._name(to)
        if POSIX_RENAME in self._channel.extensions:
            refusal = await refusal_of(self._do(wire.EXTENDED, string(POSIX_RENAME) + names))
            if not refusal:
                return
            if isinstance(refusal, Missing | Unavailable):
                raise refusal
        await self._do(wire.RENAME, names)

    async def delete(self, path: str) -> None:
        await self._do(wire.REMOVE, self._name(path))

    async def add_directory(self, path: str) -> None:
        ask, name, mode = self._channel.ask, self._name(path), self.request.directory_mode
        making, looking = ask(wire.MKDIR, name + NO_ATTRIBUTES), ask(wire.STAT, name)
        refusal, found = await refusal_of(self._confirmed(making)), _entry_in(await _reply_to(looking))
        if refusal and found.kind != "dir":
            raise refusal
        if not refusal and mode is not None and (mode := mode | (found.mode or 0) & stat.S_ISGID) != found.mode:
            await refusal_of(self._do(wire.SETSTAT, name + _mode(mode)))

    async def remove_directory(self) -> None:
        await self._do(wire.RMDIR, self._name(self.request.path))

    async def add_link(self, path: str, target: str, hard: bool) -> None:
        if not hard:  # in OpenSSH's order, which is the reverse of the draft's, and which other servers have followed
            await self._do(wire.SYMLINK, string(self.request.encode(target)) + self._name(path))
        elif HARD_LINK in self._channel.extensions:
            await self._do(wire.EXTENDED, string(HARD_LINK) + self._name(target) + self._name(path))
        else:
            raise Unsupported(f"{self.request.path}: the server makes no hard links")

    async def _write(self, handle: bytes, file: Outgoing) -> list[int]:
        """Returns the ids of the last WRITEs, whose replies are still to come."""
        channel, rate = self._channel, self.request.settings.kbytes_ps * 1024
        most = min(rate or MOST_UNANSWERED, MOST_UNANSWERED)  # pacing holds up the connection's other requests
        writes: deque[tuple[int, int]] = deque()
        asked = answered = 0
        while data := file.paced(min(channel.write_size, FIRST_WRITE + answered // 4)):
            head = handle + U64.pack(asked) + U32.pack(len(data))
            asked += len(data)
            writes.append((channel.ask(wire.WRITE, head + data), asked))
            if rate or asked < file.size:
                channel.flush()
            while writes and asked < file.size and (asked - answered >= most or channel.is_backed_up):
                number, answered = writes.popleft()
                self._check_written(await _reply_to(number))
        return [number for number, _ in writes]

    def _check_written(self, reply: Reply) -> None:
        """Version 3 has no word for a full disk."""
        try:
            expect(wire.STATUS, reply, self.request.path)
        except RemoteError as error:
            if status_of(reply) == wire.FAILURE:
                raise Unavailable(f"{error}, in writing it. Is the server's disk or our quota full?") from None
            raise

    def _attributes(self, attribute: Attribute) -> bytes:
        upload = self.request.upload
        assert upload
        if attribute == "mode":
            return _mode(upload.mode or 0)
        times = (min(max(0, int(each)), 0xFFFFFFFF) for each in upload.times or ())
        return U32.pack(wire.HAS_TIMES) + b"".join(map(U32.pack, times))

    def _name(self, path: str) -> bytes:
        return string(self.request.raw(path))

    async def _do(self, kind: int, body: bytes) -> None:
        await self._confirmed(self._channel.ask(kind, body))

    async def _confirmed(self, number: int) -> None:
        expect(wire.STATUS, await _reply_to(number), self.request.path)


def _mode(mode: int) -> bytes:
    return U32.pack(wire.HAS_MODE) + U32.pack(mode)


def _entry_in(reply: Reply) -> Entry:
    """With no facts, if the server does not tell."""
    return (wire.read_attrs("", reply[1])[0] if reply[0] == wire.ATTRS else None) or Entry("")
