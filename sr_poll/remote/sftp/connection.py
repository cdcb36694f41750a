"""SFTP: many conversations at once on one channel, so that a round trip is shared by all of them."""

import contextlib
import logging
import math
import struct
import time
from collections import deque
from dataclasses import dataclass, field

import paramiko

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError, Unreachable
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Lost, Requeued
from sr_poll.remote.request import BIG, Request
from sr_poll.remote.scheduler import FEWER_FOR, Account
from sr_poll.remote.sftp import packets as wire
from sr_poll.remote.sftp.conversations import ACTIONS, Steps
from sr_poll.remote.sftp.packets import HEADER, U32, Reply
from sr_poll.remote.sftp.ssh import Packets, Ssh
from sr_poll.remote.sftp.system_ssh import Pipe, SystemSsh
from sr_poll.remote.sftp.writer import write
from sr_poll.remote.shortcut import Shortcut
from sr_poll.remote.threaded import Connection, ConnectionThread

log = logging.getLogger(__name__)

LIMITS = b"limits@openssh.com"
LONGEST_PACKET = 4 << 20
SAFE_READ, LARGEST_READ = 32 << 10, 255 << 10
TAKEN_AT_ONCE = 512 << 10  # small enough to stay in the processor's cache
MOST_UNSENT = 1 << 20
SAFE_WIDTH, WIDEST = 32, 256  # conversations at once
WINDOWS = (16, 4, 1)  # requests at once, for a server that has stalled on more
STALLED = 2.0  # seconds without a reply, after which new requests are better off on another connection


@dataclass(slots=True, eq=False)
class _Task:
    request: Request
    steps: Steps[object]
    weight: int
    awaited: int = 0
    early: dict[int, Reply] = field(default_factory=dict)


class SftpConnection(Connection):
    pipelined = True
    broken = (*Connection.broken, paramiko.SSHException)
    thread: ConnectionThread
    _channel: paramiko.Channel | Pipe

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self.read_size = self.write_size = SAFE_READ
        self.extensions = b""
        self._ssh = (
            SystemSsh(endpoint, deadline) if endpoint.system_ssh else Ssh(endpoint, account.credentials, deadline)
        )
        self._width = SAFE_WIDTH
        self._narrowed_until = math.inf
        self._tasks: set[_Task] = set()
        self._running: _Task | None = None
        self._weight = 0  # bytes that the transfers under way are expected to carry
        self._unanswered: dict[int, tuple[_Task | None, float, int]] = {}  # when made, and its type; oldest first
        self._any_number: Shortcut = account.learned.setdefault("any_number", Shortcut())
        self._window = None if self._any_number.is_open else account.learned["window"]
        self._held_back: deque[bytes] = deque()  # by the window
        self._holders: set[_Task | None] = set()  # for whom downloads wait
        self._held_downloads: list[tuple[_Task | None, int, int, bytes]] = []
        self._last_id = self._limits_id = 0
        self._heard_at = 0.0
        self._latest_answered = 0.0  # when that request was made
        self._outgoing = bytearray()
        self._incoming: list[bytes] = []
        self._lacking = 0  # bytes, before the packet at the start of `_incoming` is whole

    def identify(self) -> str:
        return self._ssh.connect(log_in=False)

    def open(self) -> None:
        self._ssh.connect()
        self._channel = self._ssh.subsystem("sftp")
        self._channel.sendall(HEADER.pack(5, wire.INIT, 3))
        self.extensions = self._read_version()
        if LIMITS in self.extensions:
            self._width = WIDEST
            self._limits_id = self.ask(wire.EXTENDED, wire.string(LIMITS))

    def close(self) -> None:
        for task in self._tasks:
            task.steps.close()
        self._ssh.close()

    def serve(self, thread: ConnectionThread) -> None:
        self.thread = thread
        self._channel.in_buffer = Packets(thread.wakeup)  # no request has gone out yet
        try:
            while self._tasks or self._start_next():
                self._admit()
                self._flush()
                if self._tasks and not self._channel.recv_ready():
                    if self._channel.eof_received or self._channel.closed or self.deadline.expired:
                        raise Lost("the connection was closed")
                    thread.wait(0.005 if self._outgoing else STALLED / 4)
                if self._channel.recv_ready():
                    self._receive()
                if not self._tasks:
                    self._flush()
        except (Lost, TimeoutError) as error:
            has_stalled = (self.deadline.expired or isinstance(error, TimeoutError)) and not thread.retiring
            if not (has_stalled and self._narrow_window()):  # else all start over: no later `once` would know better
                raise
        finally:
            # Servers answer in order, so it is the oldest request that this one hung or died on.
            thread.culprit = next((task.request for task, *_ in self._unanswered.values() if task in self._tasks), None)

    def ask(self, kind: int, body: bytes) -> int:
        self._last_id = number = self._last_id % 0xFFFFFFFF + 1
        packet = HEADER.pack(len(body) + 5, kind, number) + body
        if self._holders and self._running and self._running.request.sink:
            self._held_downloads.append((self._running, number, kind, packet))
        else:
            self._send(self._running, number, kind, packet)
        return number

    def hold_downloads(self) -> None:
        self._holders.add(self._running)

    def _send(self, task: _Task | None, number: int, kind: int, packet: bytes) -> None:
        if self._window and len(self._unanswered) - len(self._held_back) >= self._window:
            self._held_back.append(packet)
        else:
            self._outgoing += packet
        self._unanswered[number] = (task, time.monotonic(), kind)

    def flush(self) -> None:
        with contextlib.suppress(*self.broken):  # no one conversation's failure: `serve` meets it next
            self._flush()

    @property
    def is_backed_up(self) -> bool:
        return len(self._outgoing) >= MOST_UNSENT or bool(self._held_back)

    def refused_a_handle(self) -> None:
        if len(self._tasks) > 1 and not self._limits_id:
            self._width = max(1, min(self._width, len(self._tasks) // 2))
            self._narrowed_until = time.monotonic() + FEWER_FOR  # a full disk is refused in the same words
            raise Requeued

    def _narrow_window(self) -> bool:
        """After a stall, for the connections to come. One at an OPEN is the doing of its file."""
        sent = [kind for *_, kind in self._unanswered.values()][: self._window]
        transfers = sent.count(wire.READ) + sent.count(wire.WRITE)
        window = next((window for window in WINDOWS if window < transfers), None)
        if not window or sent[0] == wire.OPEN:
            return False
        log.info("%s stalled on many requests, and is now asked for %d at a time", self.endpoint.origin, window)
        self.account.learned["window"] = window
        self._any_number.close()
        return True

    def _read_version(self) -> bytes:
        with self._channel.makefile("rb") as file:
            head = file.read(HEADER.size)
            length, kind, version = HEADER.unpack(head) if len(head) == HEADER.size else (0, 0, 0)
            if kind != wire.VERSION or not 5 <= length <= LONGEST_PACKET or version > 3:
                said = f": it began with {head!r}, perhaps from a login script" if head else ""
                raise Unreachable(f"{self.endpoint.origin} does not speak SFTP{said}")
            return file.read(length - 5)

    def _start_next(self) -> bool:
        request = self.thread.wait_for_request()
        if request:
            self._heard_at = time.monotonic()
            self._start(request)
        return bool(request)

    def _admit(self) -> None:
        if time.monotonic() > self._narrowed_until:
            self._width, self._narrowed_until = SAFE_WIDTH, math.inf
        while self._has_room():
            if not (request := self.thread.take_request()):
                return
            self._start(request)
        self.thread.host.mark_full(self.thread)

    def _has_room(self) -> bool:
        if len(self._tasks) >= self._width or time.monotonic() - self._heard_at > STALLED:
            return not self._tasks
        return self._weight < BIG or self.thread.host.limits.connections == 1 or self.account.has_follower

    def _start(self, request: Request) -> None:
        task = _Task(request, (write if request.writes else ACTIONS[request.action])(self, request), 0)
        self._tasks.add(task)
        self._advance(task, None)

    def _flush(self) -> None:
        """Never blocks: a server that cannot write its replies stops reading."""
        while self._outgoing and self._channel.send_ready():
            sent = self._channel.send(bytes(self._outgoing[: 64 << 10]))
            if not sent:
                raise Lost("the connection was closed")
            del self._outgoing[:sent]

    def _receive(self) -> None:
        chunk = self._channel.recv(TAKEN_AT_ONCE)
        self._heard_at = time.monotonic()
        self._any_number.successes += not self._window and len(self._unanswered) > WINDOWS[0]
        self._incoming.append(chunk)
        self._lacking -= len(chunk)
        if self._lacking > 0:
            self.deadline.progress(len(chunk))
            return
        data = memoryview(b"".join(self._incoming))
        at, self._lacking = 0, 0
        while len(data) - at >= HEADER.size:
            length, kind, number = HEADER.unpack_from(data, at)
            if not 5 <= length <= LONGEST_PACKET:
                raise Lost(f"the server sent a packet of {length} bytes")
            end = at + 4 + length
            if end > len(data):
                self._lacking = end - len(data)
                break
            self._deliver(number, (kind, data[at + HEADER.size : end]))
            at = end
        self._incoming = [bytes(data[at:])] if at < len(data) else []
        self._check_passed_over()

    def _deliver(self, number: int, reply: Reply) -> None:
        if number not in self._unanswered:
            raise Lost("the server answered a request that was not made")
        task, self._latest_answered, _ = self._unanswered.pop(number)
        if self._held_back:
            self._outgoing += self._held_back.popleft()
        kind, body = reply
        if kind == wire.DATA and len(body) >= 4 and U32.unpack_from(body)[0] != len(body) - 4:
            reply = (kind, body[: 4 + U32.unpack_from(body)[0]])
        if kind == wire.NAME:
            self.deadline.progress(len(body))
        elif kind != wire.DATA:  # which its download counts
            self.deadline.start()
        if number == self._limits_id:
            self._adopt_limits(reply)
        elif task and task.awaited == number:
            self._advance(task, reply)
            if task.request.seen:  # the next reply may be a download's, which sleeps to keep to its rate
                self._flush()
        elif task and task in self._tasks:
            task.early[number] = (kind, memoryview(bytes(reply[1])))  # a copy, or it would hold on to the whole batch

    def _check_passed_over(self) -> None:
        """A server that works out of order can leave one request hanging while it answers the later ones."""
        for number, (task, asked_at, _) in self._unanswered.items():
            if self._latest_answered - asked_at > self.deadline.seconds:
                if task in self._tasks:
                    raise TimeoutError
                del self._unanswered[number]
            return

    def _adopt_limits(self, reply: Reply) -> None:
        if reply[0] == wire.EXTENDED_REPLY and len(reply[1]) >= wire.LIMITS.size:
            _, read, written, handles = wire.LIMITS.unpack_from(reply[1])
            self.read_size = min(read or SAFE_READ, LARGEST_READ)
            self.write_size = min(written or SAFE_READ, LARGEST_READ)
            self._width = max(1, min(WIDEST, handles // 2 if handles else WIDEST))

    def _advance(self, task: _Task, reply: Reply | None) -> None:
        self._running = task
        try:
            task.awaited = task.steps.send(reply) if reply else next(task.steps)
            while task.awaited in task.early:
                task.awaited = task.steps.send(task.early.pop(task.awaited))
        except StopIteration as done:
            self._end(task)
            self.thread.succeed(task.request, done.value)
        except TimeoutError:
            raise
        except Exception as error:
            self._end(task)
            cut = isinstance(error, struct.error)
            self.thread.fail(task.request, RemoteError(f"{task.request.path}: a reply is cut short") if cut else error)
        else:
            weight = task.request.size_hint or 0
            self._weight += weight - task.weight
            task.weight = weight
            return
        self.deadline.start()  # the future's callbacks are not the server's time

    def _end(self, task: _Task) -> None:
        self.deadline.stop()
        self._tasks.discard(task)
        self._weight -= task.weight
        task.awaited = 0
        self._holders.discard(task)
        if self._held_downloads and not self._holders:
            held, self._held_downloads = self._held_downloads, []
            for each in held:
                self._send(*each)
