"""`system_ssh`: the system's `ssh` carries the connection, for algorithms and keys that paramiko lacks."""

import contextlib
import os
import select
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import IO

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Unreachable, Unsupported, Untrusted
from sr_poll.model import printable, to_text
from sr_poll.remote.deadline import GRACE, KEEPALIVE, Deadline
from sr_poll.remote.failures import reason
from sr_poll.remote.sftp.ssh import LARGEST_PACKET, Packets

# These come before ~/.ssh/config, whatever it says.
OPTIONS = (
    "StrictHostKeyChecking=yes", "BatchMode=yes", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes",
    "PermitLocalCommand=no", "RemoteCommand=none", "RequestTTY=no", "LogLevel=INFO", f"ServerAliveInterval={KEEPALIVE}",
)  # fmt: skip
HOW_TO_TRUST = "with system_ssh, only known_hosts counts: connect once with `sftp`, and compare the fingerprint"


class Pipe:
    """As much of a paramiko channel as SFTP uses."""

    closed = eof_received = False

    def __init__(self, sock: socket.socket, why_ended: Callable[[], Unreachable]) -> None:
        self._sock, self._why_ended = sock, why_ended
        self._room = select.poll()
        self._room.register(sock, select.POLLOUT)

    def sendall(self, greeting: bytes) -> None:
        """Only an answer to it shows that ssh has got in."""
        with contextlib.suppress(OSError):
            self._sock.sendall(greeting)
            if self._sock.recv(1, socket.MSG_PEEK):
                return
        raise self._why_ended()

    def makefile(self, _mode: str) -> IO[bytes]:
        return self._sock.makefile("rb")

    @property
    def in_buffer(self) -> Packets:
        return self._packets

    @in_buffer.setter
    def in_buffer(self, packets: Packets) -> None:
        self._packets = packets
        threading.Thread(target=self._read, name="ssh", daemon=True).start()

    def recv_ready(self) -> bool:
        return self._packets.read_ready()

    def recv(self, size: int) -> bytes:
        return self._packets.read(size, None)

    def send_ready(self) -> bool:
        return bool(self._room.poll(0))

    def send(self, data: bytes) -> int:
        return self._sock.send(data, socket.MSG_DONTWAIT)

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._sock.recv(LARGEST_PACKET):
                self._packets.feed(data)
        self.eof_received = True
        self._packets.close()


class SystemSsh:
    """Stands in for `Ssh`."""

    def __init__(self, endpoint: Endpoint, deadline: Deadline) -> None:
        self._endpoint, self._deadline = endpoint, deadline
        self._cleanup = contextlib.ExitStack()

    def connect(self, *, log_in: bool = True) -> str:
        """ssh does that when it starts the subsystem."""
        if not log_in:
            raise Unsupported(f"nothing is pinned for {self._endpoint.origin}: {HOW_TO_TRUST}")
        return ""

    def subsystem(self, name: str) -> Pipe:
        ours, theirs = socket.socketpair()
        self._deadline.watch(self._cleanup.enter_context(ours))
        self._cleanup.callback(_shut, ours)  # closing alone would not wake the thread that reads it
        said = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        try:
            with theirs:  # in a session of its own, so that a Ctrl-C lets the transfers finish
                pipe = theirs.fileno()
                process = subprocess.Popen(
                    self._command(name), stdin=pipe, stdout=pipe, stderr=said, start_new_session=True
                )
        except OSError as error:
            raise Unreachable(f"{self._endpoint.origin}: system_ssh cannot run ssh: {reason(error)}") from error
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return Pipe(ours, lambda: self._failure(process, said))

    def close(self) -> None:
        self._deadline.stop()
        self._cleanup.close()

    def _command(self, subsystem: str) -> list[str]:
        endpoint, words = self._endpoint, ["ssh", *(f"-o{option}" for option in OPTIONS)]
        if endpoint.port:
            words += ["-p", str(endpoint.port)]
        if endpoint.user:
            words += ["-l", endpoint.user]
        if endpoint.ssh_keyfile:
            words += ["-i", os.path.expanduser(endpoint.ssh_keyfile), "-oIdentitiesOnly=yes"]
        return [*words, "-s", "--", endpoint.host, subsystem]

    def _failure(self, process: subprocess.Popen[bytes], said: IO[bytes]) -> Unreachable:
        self._deadline.check()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        said.seek(0)
        last = [printable(line[:300]) for line in to_text(said.read()).splitlines() if line.strip()][-2:]
        text = f"{self._endpoint.origin}: ssh said: {' '.join(last).rstrip('.') or 'nothing, and ended'}"
        if "Host key verification failed" in text:
            return Untrusted(f"{text} ({HOW_TO_TRUST})")
        if "Permission denied (" in text or "authentication failures" in text:
            return LoginRefused(f"{text} (system_ssh uses no password or passphrase: give it a key, or an agent)")
        return Unreachable(text)


def _shut(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
