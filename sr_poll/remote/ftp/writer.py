"""Writing over FTP."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Protocol

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Missing, RemoteError
from sr_poll.model import Entry
from sr_poll.remote.ftp.replies import ABSENT, apart_from_path, error_of, size_in
from sr_poll.remote.ftp.session import FtpSession, Refused
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import Request
from sr_poll.remote.threaded import ConnectionThread
from sr_poll.remote.writer import Attribute, NotCreated, Writer


class FtpLink(Protocol):
    """What a writer needs of its connection."""

    endpoint: Endpoint
    thread: ConnectionThread
    in_step: bool

    def path_of(self, request: Request) -> bytes: ...

    def stat(self, request: Request) -> Entry: ...

    def remove(self, request: Request) -> None: ...

    def why_no_file(self, request: Request, refusal: Refused) -> RemoteError: ...


class FtpWriter(Writer):
    def __init__(self, request: Request, link: FtpLink, session: FtpSession, *, ahead: bool) -> None:
        """With `ahead`, commands that follow one another go in one write."""
        super().__init__(request, link.thread)
        self._link, self._session, self._ahead = link, session, ahead
        self.is_ahead = False  # replies to such commands are owed

    async def store(self, path: str, file: Outgoing, is_retry: bool) -> int | None:
        name, is_binary = self._name(path), self._link.endpoint.binary
        has_begun = False
        try:
            with self._session.storing(b"STOR " + name) as send:
                has_begun, self._link.in_step = True, False  # one that is broken off may be answered twice
                for piece in file.pieces() if is_binary else _with_network_line_ends(file.pieces()):
                    send(piece)
        except Refused as refusal:
            error = self._error(refusal)
            if has_begun and not isinstance(error, Missing):  # rclone's finds only then that there is no directory
                raise error from None
            raise NotCreated(error) from None
        self._link.in_step = True
        attributes = self.wanted()
        *settings, sized = self._ask_all([*(self._setting(each, name) for each in attributes), b"SIZE " + name])
        for attribute, reply in zip(attributes, settings, strict=True):
            self.note_setting(attribute, self._error(reply) if isinstance(reply, Refused) else None)
        return size_in(sized) if is_binary and isinstance(sized, str) else None

    async def look(self, path: str) -> Entry:
        return self._link.stat(self._about(path))

    async def move(self, path: str, to: str) -> None:
        commands = [b"RNFR " + self._name(path), b"RNTO " + self._name(to)]
        is_followed = bool(self.request.upload and self.carrier.account.small)
        named, renamed = self._ask_all(commands, and_port=is_followed)
        if isinstance(named, Refused):
            raise self._named(self._link.why_no_file(self._about(path), named))
        if isinstance(renamed, Refused):
            raise self._error(renamed)

    async def delete(self, path: str) -> None:
        self._link.remove(self._about(path))

    async def add_directory(self, path: str) -> None:
        name, mode = self._name(path), self.request.directory_mode
        made, entered = self._ask_all([b"MKD " + name, b"CWD " + name])
        if isinstance(made, Refused):
            if isinstance(entered, Refused):
                raise self._error(made)
        elif mode is not None:
            self._session.attempt(b"SITE CHMOD %03o %s" % (mode, name))

    async def remove_directory(self) -> None:
        try:
            self._session.ask(b"RMD " + self._name(self.request.path))
        except Refused as refusal:
            raise self._named(self._link.why_no_file(self.request, refusal)) from None

    def _ask_all(self, commands: list[bytes], *, and_port: bool = False) -> list[str | Refused]:
        self.is_ahead = self._ahead and len(commands) > 1
        replies = self._session.ask_all(commands, ahead=self.is_ahead, and_port=and_port)
        self.is_ahead = False
        return replies

    def _setting(self, attribute: Attribute, name: bytes) -> bytes:
        upload = self.request.upload
        assert upload
        if attribute == "mode":
            return b"SITE CHMOD %03o %s" % (upload.mode or 0, name)
        assert upload.times
        verb = b"MFMT" if self.carrier.account.learned["mfmt"] else b"MDTM"  # with which vsftpd sets it
        return b" ".join((verb, time.strftime("%Y%m%d%H%M%S", time.gmtime(upload.times[1])).encode(), name))

    def _about(self, path: str) -> Request:
        return dataclasses.replace(self.request, path=path)

    def _name(self, path: str) -> bytes:
        return self._link.path_of(self._about(path))

    def _error(self, refusal: Refused) -> RemoteError:
        is_absent = ABSENT.search(apart_from_path(str(refusal), self.request))  # under any code: Pure-FTPd's is 451
        return self._named(Missing(str(refusal)) if is_absent else error_of(refusal))

    def _named(self, error: RemoteError) -> RemoteError:
        error.args = (f"{self.request.path}: {error}",)
        return error


def _with_network_line_ends(pieces: Iterator[bytes]) -> Iterator[bytes]:
    after_return = False
    for piece in pieces:
        text = piece.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        yield text[1:] if after_return and piece.startswith(b"\n") else text
        after_return = piece.endswith(b"\r")
