"""An FTP session on ftplib: TLS, logging in and data connections."""

import contextlib
import ftplib
import functools
import re
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, RemoteError, Unreachable
from sr_poll.model import to_bytes, to_text
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.download import CHUNK
from sr_poll.remote.failures import Busy, Lost, RequestOnlyError, reason
from sr_poll.remote.tls import Tls, secure

MOST_REPLY_LINES = 2000
PATIENCE = 5.0  # seconds of silence, after which commands that were sent ahead count as dropped
PORT_LASTS = 2.0  # seconds for which a server is trusted to keep listening
MOST_UNSENT = 256 << 10  # in the system's buffer, or on a slow link the closing reply would seem late
SENT_AT_ONCE = 64 << 10
STALLED = 0.5  # seconds without room for an upload, after which we look for a refusal
NOT_OFFERED = ("500", "502", "504")
ABOUT_A_PATH = (b"CWD", b"DELE", b"MDTM", b"SIZE", b"MKD", b"RMD", b"RNFR", b"RNTO")
LEFT_OVER = ("1", "220", "226", "227", "229", "230")  # replies that none of those can have
ACTIVE_ADVICE = " (for a server with only active mode, add `active` to its line in credentials.conf)"
WANTS_TLS = re.compile(r"\b(ssl|tls|encrypt|cleartext)", re.I)
ENDED = re.compile(r"421|530(?! permission denied)", re.I)
CROWDED = re.compile(r"too many (conn|user|client|session)|maximum number|connection limit|user limit", re.I)


class Refused(RemoteError):
    """A negative reply, after which the session is still in step."""

    def __init__(self, reply: str) -> None:
        super().__init__(reply)
        self.code = reply[:3]


class DataTransfer(NamedTuple):
    reply: str
    chunks: Iterator[bytes]
    meanwhile: list[str | None]


def is_implicit(endpoint: Endpoint) -> bool:
    return endpoint.implicit_ftps or (uses_tls(endpoint) and endpoint.port == 990)


def uses_tls(endpoint: Endpoint) -> bool:
    return endpoint.tls or endpoint.implicit_ftps or endpoint.scheme == "ftps"


def port_of(endpoint: Endpoint) -> int:
    return endpoint.port or (990 if endpoint.implicit_ftps else 21)


class FtpSession(ftplib.FTP):
    """Commands and replies are Latin-1, which carries any bytes."""

    sock: socket.socket

    def __init__(self, endpoint: Endpoint, deadline: Deadline, learned: dict[str, Any]) -> None:
        super().__init__(encoding="latin-1", timeout=None)
        self.endpoint = endpoint
        self.deadline = deadline
        self.tls: Tls | None = None
        self._learned = learned
        self._port, self._port_until = 0, 0.0  # one that the server listens on, and that no transfer has used
        self._extended = self._logged_in = False
        self._received = bytearray()  # and not yet read as a reply
        self.ended_abruptly = False  # the latest transfer did, without the goodbye of TLS
        self._verb = b""  # of the latest command

    @property
    def wants_pret(self) -> bool:
        """To hear of a transfer before PASV, as it picks the machine that has the file. Some only offer that."""
        return "wants_pret" in self._learned

    def greet(self, ca_file: str | None, *, repin: bool = False) -> str:
        """Connect, and return the certificate's fingerprint if there is one."""
        try:
            if uses_tls(self.endpoint):
                return secure(self.endpoint, port_of(self.endpoint), ca_file, self._greet, repin=repin)
            return self._greet(None)
        except Refused as refusal:
            raise Unreachable(f"{self.endpoint.origin} said: {refusal}") from None

    def log_in(self) -> None:
        endpoint = self.endpoint
        password = endpoint.password or ("" if endpoint.user not in (None, "anonymous", "ftp") else "anonymous@")
        try:
            reply = self.ask(b"USER " + to_bytes(endpoint.user or "anonymous"))
            if reply[0] == "3":
                reply = self.ask(b"PASS " + to_bytes(password))
            if reply[0] != "2":
                raise Refused(reply)
        except Refused as refusal:
            words = str(refusal).replace(endpoint.password, "***") if endpoint.password else str(refusal)
            busy = refusal.code[0] == "4" and refusal.code != "430"
            kind = Busy if busy or CROWDED.search(words) else LoginRefused
            if not self.tls and WANTS_TLS.search(words):
                words += " (to use TLS, add `tls` to its line in credentials.conf)"
            raise kind(f"{endpoint.origin} refused the login: {words} {endpoint.withheld}".rstrip()) from None
        if self.tls:
            self._protect_data()
        self._logged_in = True

    def ask(self, command: bytes) -> str:
        self._send(command)
        return self.reply()

    def attempt(self, command: bytes) -> str | None:
        """None if it is refused."""
        self._send(command)
        return self._reply_unless_refused()

    def attempt_all(self, commands: Sequence[bytes]) -> list[str | None]:
        """In one round trip."""
        with self.impatience():
            self._send(*commands)
            return [self._reply_unless_refused() for _ in commands]

    def ask_all(self, commands: Sequence[bytes], *, ahead: bool, and_port: bool = False) -> list[str | Refused]:
        """With `ahead` in one round trip, which `and_port` also uses to reserve the port of the next transfer."""
        and_port = and_port and ahead and self.endpoint.passive and not self.wants_pret
        replies: list[str | Refused] = []
        with self.impatience() if ahead else contextlib.nullcontext():
            if ahead:
                self._send(*commands, *[self._passive_verb] * and_port)
            for command in commands:
                self._verb = command.partition(b" ")[0]
                try:
                    replies.append(self.reply() if ahead else self.ask(command))
                except Refused as refusal:
                    replies.append(refusal)
            if and_port:
                self._verb = self._passive_verb
                if reply := self._reply_unless_refused():
                    self._keep_port(reply)
        return replies

    def reply(self) -> str:
        try:
            reply = self.getresp()
        except (ftplib.error_perm, ftplib.error_temp) as error:
            words = " ".join(to_text(str(error).encode("latin-1")).split())[:500]
            if self._logged_in and ENDED.match(words):  # most often, it has timed the session out
                raise Lost(words) from None
            if words.startswith("421"):
                raise Busy(f"{self.endpoint.origin} said: {words}") from None
            raise Refused(words) from None
        except ftplib.Error as error:
            raise Lost(f"the reply is not FTP: {str(error)[:200]}") from None
        if self._verb in ABOUT_A_PATH and reply.startswith(LEFT_OVER):
            raise Lost(f"the reply belongs to an earlier command: {reply[:200]}")
        return reply

    def getmultiline(self) -> str:
        """ftplib would end a 226 at a line within it such as `2260 files`."""
        lines = [self.getline()]
        while lines[0][3:4] == "-" and lines[-1][:4].rstrip() != lines[0][:3]:
            if len(lines) >= MOST_REPLY_LINES:
                raise Lost(f"a reply has more than {MOST_REPLY_LINES} lines")
            lines.append(self.getline())
        return "\n".join(lines)

    def getline(self) -> str:
        while (end := self._received.find(b"\n")) < 0:
            if len(self._received) > self.maxline:
                raise Lost(f"a reply has a line of more than {self.maxline} bytes")
            if not (data := self.sock.recv(self.maxline)):
                raise EOFError
            self._received += data
        line = self._received[:end].decode(self.encoding).strip("\r")
        del self._received[: end + 1]
        return line

    @contextlib.contextmanager
    def impatience(self) -> Iterator[None]:
        """For commands that are sent ahead. A server may drop them without a word."""
        self.sock.settimeout(min(PATIENCE, self.deadline.seconds / 2))
        try:
            yield
        finally:
            self.sock.settimeout(None)

    def reserve_port(self, command: bytes) -> None:
        """For the passive data connection of this command."""
        if time.monotonic() < self._port_until:
            return
        if is_announced := self.wants_pret:
            self._announce(command)
        try:
            self._keep_port(self.ask(self._passive_verb))
        except Refused as refusal:
            if not is_announced and ("PRET" in str(refusal) or self._learned["offers_pret"]):
                self._learned["wants_pret"] = True
            elif not self._extended and (refusal.code[0] == "5" or "EPSV" in str(refusal)):
                self._extended = True
            else:
                raise Lost(f"no passive data connection: {refusal}{ACTIVE_ADVICE * (refusal.code[0] == '5')}") from None
            self.reserve_port(command)

    @contextlib.contextmanager
    def transfer(
        self, command: bytes, offset: int = 0, meanwhile: Sequence[bytes] = (), *, ahead: bool = False
    ) -> Iterator[DataTransfer]:
        """The caller then reads the closing reply, unless this raised Refused.

        The commands `meanwhile` cost no time: they are answered while the data connection is being made.
        With `ahead`, they go in one write with the command and a PASV for the next, and `end_with_port` ends it.
        """
        with self._data_connection(command, offset, meanwhile, ahead=ahead) as (data, reply, answers):
            yield DataTransfer(reply, self._chunks(data), answers)
            self.deadline.check()
            self.deadline.start()
            if isinstance(data, ssl.SSLSocket):
                data.setblocking(False)  # send our goodbye, and wait for none
                with contextlib.suppress(OSError):
                    data.unwrap()

    @contextlib.contextmanager
    def storing(self, command: bytes) -> Iterator[Callable[[bytes], None]]:
        """Gives the function that sends. Reads the closing reply, also when the block raises."""
        has_begun = False
        try:
            with self._data_connection(command) as (data, _, _):
                if data is None:
                    raise Lost(f"the server took no data connection: {self.reply()[:200]}")  # or Refused
                has_begun = True
                # Reset if we die or give up: a clean end would pass for that of the file.
                data.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                data.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MOST_UNSENT)
                data.settimeout(STALLED)
                yield functools.partial(self._send_data, data)
                self._end_data(data)
                reply = self.reply()  # before closing, which would discard what is still on its way
        except (OSError, RequestOnlyError) as error:
            if has_begun and not self.deadline.expired:
                self.deadline.start()
                if isinstance(error, OSError):
                    self.reply()  # a server whose disk is full hangs up, and then says why
                else:
                    self._reply_unless_refused()
            raise
        if reply[0] != "2":
            raise Lost(f"the transfer did not end: {reply[:200]}")

    def _chunks(self, data: socket.socket | None) -> Iterator[bytes]:
        """A reset reads as an abrupt end. That alone is no fault, as many servers never say goodbye."""
        self.ended_abruptly = data is None
        if data is None:
            return
        if isinstance(data, ssl.SSLSocket):
            data.suppress_ragged_eofs = False  # type: ignore[attr-defined]
        try:
            yield from iter(functools.partial(data.recv, CHUNK), b"")
        except ssl.SSLEOFError:
            self.ended_abruptly = True

    def _send_data(self, data: socket.socket, piece: bytes) -> None:
        view = memoryview(piece)
        while view:
            try:
                sent = data.send(view[:SENT_AT_ONCE])
            except TimeoutError:
                self._check_still_wanted()
                continue
            self.deadline.progress(sent)
            view = view[sent:]

    def _check_still_wanted(self) -> None:
        """A server may refuse an upload that has begun, and neither read nor close the data connection."""
        self.deadline.check()
        with selectors.DefaultSelector() as selector:
            selector.register(self.sock, selectors.EVENT_READ)
            if self._received or selector.select(0):
                raise ConnectionAbortedError("the server replied before the end of the upload")

    def _end_data(self, data: socket.socket) -> None:
        self.deadline.check()
        self.deadline.start()
        if isinstance(data, ssl.SSLSocket):
            data.setblocking(False)  # send our goodbye, without which the file counts as cut short, and wait for none
            while True:
                try:
                    data.unwrap()
                except ssl.SSLWantWriteError:
                    with selectors.DefaultSelector() as selector:
                        selector.register(data, selectors.EVENT_WRITE)
                        if not selector.select(STALLED):
                            self._check_still_wanted()
                    continue
                except OSError:
                    pass
                break
        with contextlib.suppress(OSError):  # it may have hung up already, and its reply tells how it went
            socket.socket.shutdown(data, socket.SHUT_WR)

    @contextlib.contextmanager
    def _data_connection(
        self, command: bytes, offset: int = 0, meanwhile: Sequence[bytes] = (), *, ahead: bool = False
    ) -> Iterator[tuple[socket.socket | None, str, list[str | None]]]:
        """None for one that the server left before its handshake, as those in Go do when they have nothing to pass."""
        with contextlib.ExitStack() as stack:
            if self.endpoint.passive:
                self.reserve_port(command)
            data = None if self.endpoint.passive else stack.enter_context(self._listen())
            if meanwhile and not ahead:
                self._send(*meanwhile)
            data = data or stack.enter_context(self._connect_data())
            if ahead:  # only now, or the PASV could close the port before we are there
                data.settimeout(self.sock.gettimeout())
                self._send(*meanwhile, command, self._passive_verb)
            answers = [self._reply_unless_refused() for _ in meanwhile]
            if offset:
                self.ask(b"REST %d" % offset)
            if not ahead:
                self._send(command)
            self._verb = command.partition(b" ")[0]
            reply = self._opening_reply(ahead)
            if not self.endpoint.passive:
                data = stack.enter_context(self._accept_data(data))
            if self.tls and not self.endpoint.prot_c:
                try:
                    data = stack.enter_context(self._secure_data(data, self.tls))
                except (ssl.SSLEOFError, ConnectionError):
                    if self._verb not in (b"RETR", b"STOR"):  # a listing has no length to check
                        raise
                    self.deadline.check()
                    data = None
            yield data, reply, answers

    def end_with_port(self) -> bool:
        """Reads the closing reply and the port that is owed. False if the transfer is confirmed, but not in step."""
        for is_in_order in (True, False):
            if (self._reply_unless_refused() or "").startswith(("226", "250")):
                return is_in_order and self._take_owed_port()
        raise Lost("the transfer was not confirmed")

    def hang_up(self) -> None:
        if self.sock:
            with contextlib.suppress(OSError):
                self.sock.setblocking(False)
                self.sock.send(b"QUIT\r\n")
        with contextlib.suppress(OSError):
            self.close()

    def _opening_reply(self, port_is_owed: bool) -> str:
        try:
            reply = self.reply()
            if reply[0] == "2" and not reply.startswith(("227", "229")):  # some confirm the data connection first
                reply = self.reply()
        except Refused as refusal:
            if port_is_owed and not (refusal.code[1] == "5" and self._take_owed_port()):  # x5x is about the file
                raise Lost(str(refusal)) from None
            raise
        if reply[0] != "1":
            raise Lost(f"the server did not start the transfer: {reply[:200]}")
        return reply

    def _send(self, *commands: bytes) -> None:
        if any(b"\r" in command or b"\n" in command for command in commands):
            raise RemoteError("FTP cannot express a name that holds a line break")
        if self._logged_in:
            self._received.clear()  # what came before a command is not its reply
        self._verb = commands[0].partition(b" ")[0]
        self.deadline.start()
        self.sock.sendall(b"\r\n".join(commands) + b"\r\n")

    def _reply_unless_refused(self) -> str | None:
        try:
            return self.reply()
        except Refused:
            return None

    def _greet(self, tls: Tls | None) -> str:
        self.close()
        self._received.clear()
        self.tls = tls
        self.sock = self.deadline.connect(self.endpoint.host, port_of(self.endpoint))
        self.af = self.sock.family
        self._extended = self.af != socket.AF_INET
        found = self._secure_control(tls) if tls and is_implicit(self.endpoint) else ""
        while self.reply()[0] == "1":  # 120: ready in a moment
            pass
        if tls and not found:
            self.ask(b"AUTH TLS")
            found = self._secure_control(tls)
        return found

    def _secure_control(self, tls: Tls) -> str:
        self._received.clear()
        self.sock = secured = self._wrap(self.sock, tls, None)
        secured.do_handshake()
        return tls.check(secured)

    def _protect_data(self) -> None:
        self.attempt(b"PBSZ 0")
        if self.endpoint.prot_c:  # which is also what a server assumes, unless its TLS is implicit
            self.attempt(b"PROT C")
            return
        try:
            self.ask(b"PROT P")
        except Refused as refusal:
            if is_implicit(self.endpoint):  # rclone's encrypts them unasked. With any other, the handshake fails
                return
            raise Unreachable(
                f"{self.endpoint.origin} will not encrypt files: {refusal} "
                "(to encrypt only the login and the commands, add `prot_c` to its line in credentials.conf)"
            ) from None

    def _secure_data(self, data: socket.socket, tls: Tls) -> ssl.SSLSocket:
        assert isinstance(self.sock, ssl.SSLSocket)
        secured = self._wrap(data, tls, self.sock.session)  # servers insist on the session of the control connection
        try:
            self._shake_hands(secured)
            if not secured.session_reused:
                tls.check(secured)
        except BaseException:
            secured.close()
            raise
        return secured

    def _shake_hands(self, data: ssl.SSLSocket) -> None:
        if self._verb != b"STOR":
            return data.do_handshake()
        data.settimeout(STALLED)
        while True:
            try:
                return data.do_handshake()
            except TimeoutError:
                self._check_still_wanted()

    def _wrap(self, sock: socket.socket, tls: Tls, session: ssl.SSLSession | None) -> ssl.SSLSocket:
        secured = tls.context.wrap_socket(
            sock, server_hostname=self.endpoint.host, session=session, do_handshake_on_connect=False
        )
        self.deadline.watch(secured)
        return secured

    @property
    def _passive_verb(self) -> bytes:
        return b"EPSV" if self._extended else b"PASV"

    def _announce(self, command: bytes) -> None:
        """A refusal is that of the command itself, unless it is of PRET."""
        try:
            self.ask(b"PRET " + command)
        except Refused as refusal:
            if refusal.code not in NOT_OFFERED:
                raise

    def _take_owed_port(self) -> bool:
        try:
            self._keep_port(self.reply())
        except (RemoteError, OSError, EOFError):
            return False
        return True

    def _keep_port(self, reply: str) -> None:
        with contextlib.suppress(ftplib.Error, ValueError):
            _, port = ftplib.parse229(reply, ("", 0)) if self._extended else ftplib.parse227(reply)
            if 0 < port < 65536:
                self._port, self._port_until = port, time.monotonic() + PORT_LASTS
                return
        raise Lost(f"cannot read the reply {reply[:200]}")

    def _connect_data(self) -> socket.socket:
        """To the control connection's address, whatever the server named: that is often a private one."""
        port, self._port_until = self._port, 0.0
        try:
            return self.deadline.connect(self.sock.getpeername()[0], port)
        except OSError as error:
            raise Lost(f"no passive data connection to port {port}: {reason(error)}") from error

    def _listen(self) -> socket.socket:
        """Only on the address that the server sees, where ftplib would listen on all."""
        host = self.sock.getsockname()[0]
        listener = socket.create_server((host, 0), family=self.af, backlog=4)
        port = listener.getsockname()[1]
        try:
            if self.af == socket.AF_INET:
                self.ask(f"PORT {host.replace('.', ',')},{port >> 8},{port & 255}".encode())
            else:
                self.ask(f"EPRT |2|{host}|{port}|".encode())
        except BaseException as error:
            listener.close()
            raise Lost(f"no active data connection: {error}") if isinstance(error, Refused) else error from None
        return listener

    def _accept_data(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(self.deadline.seconds)
        self.deadline.watch(listener)
        while True:
            data, peer = listener.accept()
            if peer[0] == self.sock.getpeername()[0]:
                self.deadline.watch(data)
                return data
            data.close()
