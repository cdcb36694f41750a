"""An SSH connection on paramiko: through jump hosts, with the host key checked, and logged in."""

import contextlib
import functools
import io
import os
import shlex
import socket
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paramiko.common import MSG_CHANNEL_DATA, MSG_CHANNEL_WINDOW_ADJUST, cMSG_SERVICE_REQUEST
from paramiko.kex_curve25519 import KexCurve25519

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Unreachable
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import reason
from sr_poll.remote.pins import file_stamps
from sr_poll.remote.scheduler import Secrets
from sr_poll.remote.sftp import legacy
from sr_poll.remote.sftp.known_hosts import KnownHost
from sr_poll.remote.sftp.route import Hop, route_to
from sr_poll.system.tls import LEGACY_ADVICE

WINDOW = 16 << 20
LARGEST_PACKET = 256 << 10
SYSTEM_ADVICE = "If it is hardened, add system_ssh to its line in credentials.conf"
DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


class Packets:
    """Stands in for paramiko's `in_buffer`, which copies a download twice more, many megabytes at a time.

    The transport's thread feeds it and one other reads it. Reading never waits.
    """

    def __init__(self, arrived: threading.Event) -> None:
        self._packets: deque[bytes] = deque()
        self._arrived = arrived

    def feed(self, data: bytes) -> None:
        self._packets.append(data)
        self._arrived.set()

    def read_ready(self) -> bool:
        return bool(self._packets)

    def read(self, size: int, _timeout: float | None) -> bytes:
        """Whole packets, so it may give a little more than `size`."""
        taken = []
        while self._packets and size > 0:
            taken.append(self._packets.popleft())
            size -= len(taken[-1])
        return b"".join(taken)

    def close(self) -> None:
        self._arrived.set()

    def __len__(self) -> int:
        return len(self._packets)


class _Transport(paramiko.Transport):
    # paramiko knows it only by the name that it had before RFC 8731, which hardened servers leave out.
    _kex_info = paramiko.Transport._kex_info | {"curve25519-sha256": KexCurve25519}  # type: ignore[attr-defined]

    def __init__(self, sock: Any, known: KnownHost, seconds: float) -> None:
        self._may_log_in = False
        self.words = ""  # the server's own, from before the greeting or from a disconnect
        self._known = known
        super().__init__(sock, default_window_size=WINDOW, default_max_packet_size=LARGEST_PACKET)
        # Our deadline comes first, and says more.
        self.banner_timeout = self.handshake_timeout = self.auth_timeout = self.channel_timeout = seconds + 1
        self._read_any = self.packetizer.read_message
        self.packetizer.read_message = self._read_message  # type: ignore[method-assign]
        options = self.get_security_options()
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        options.kex = sorted([*options.kex, "curve25519-sha256"], key=lambda name: "25519" not in name)

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        return self._known.preferred(super().preferred_keys)

    def _send_message(self, data: paramiko.Message) -> None:
        """paramiko asks for the login service before each attempt, and servers written in Go hang up at the second.

        Its ServiceRequestingTransport asks once, but polls for the answer, and for ever if the connection ends.
        """
        if not self.authenticated and data.asbytes()[:1] == cMSG_SERVICE_REQUEST:
            if self._may_log_in:
                self.auth_handler._parse_service_accept(paramiko.Message(data.asbytes()[1:]))  # type: ignore[union-attr]
                return
            self._may_log_in = True
        super()._send_message(data)  # type: ignore[misc]

    def _read_message(self: Any) -> Any:
        """ProFTPD goes on serving a channel while the keys are renewed. OpenSSH allows that, and paramiko hangs up."""
        while True:
            kind, message = self._read_any()
            if not (
                self._expected_packet and self.authenticated and kind in (MSG_CHANNEL_WINDOW_ADJUST, MSG_CHANNEL_DATA)
            ):
                return kind, message
            if channel := self._channels.get(message.get_int()):
                self._channel_handler_table[kind](channel, message)

    def _log(self, level: int, message: object, *args: object) -> None:
        """paramiko logs the server's words and drops them, and logs a traceback for each lost connection."""
        if isinstance(message, str) and message.startswith(("Banner: ", "Disconnect ")):
            self.words = message.removeprefix("Banner: ")[:300]


class Ssh:
    def __init__(self, endpoint: Endpoint, credentials: Secrets, deadline: Deadline) -> None:
        self._endpoint = endpoint
        self._credentials = credentials
        self._deadline = deadline
        self._transports: list[_Transport] = []
        self._cleanup = contextlib.ExitStack()

    def connect(self, *, log_in: bool = True) -> str:
        """Returns the fingerprint of the host key."""
        route = route_to(self._endpoint, self._credentials)
        for hop in route:
            found = self._shake_hands(hop)
            if log_in or hop is not route[-1]:
                self._deadline.start()
                self._log_in(hop, self._transports[-1])
        return found

    def subsystem(self, name: str) -> paramiko.Channel:
        self._deadline.start()
        try:
            channel = self._transports[-1].open_session()
            channel.invoke_subsystem(name)
        except paramiko.SSHException as error:
            raise Unreachable(f"{self._endpoint.origin} would not start {name}: {self._words(error)}") from error
        return channel

    def close(self) -> None:
        self._deadline.stop()
        for transport in self._transports:  # the outermost first, so that none waits on another
            with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
                transport.close()
        self._cleanup.close()

    def _shake_hands(self, hop: Hop) -> str:
        alias = hop.options.get("hostkeyalias")
        known = KnownHost(alias or hop.host, 22 if alias else hop.port, hop.known_hosts_files)
        try:
            transport = _Transport(self._reach(hop), known, self._deadline.seconds)
            self._transports.append(transport)
            if hop.endpoint.legacy_crypto:
                legacy.allow(transport)
            transport.start_client()
        except paramiko.ssh_exception.IncompatiblePeer as error:
            server = f"{hop.endpoint.origin} ({self._transports[-1].remote_version})"
            advice = "" if hop.endpoint.legacy_crypto else f". {LEGACY_ADVICE}"
            raise Unreachable(f"{server} shares no algorithm with us: {error}{advice}. {SYSTEM_ADVICE}") from error
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Unreachable(f"{hop.endpoint.origin}: {self._words(error)}") from error
        return known.check(transport.get_remote_server_key(), self._endpoint.origin)

    def _reach(self, hop: Hop) -> socket.socket | paramiko.Channel:
        self._deadline.start()
        if self._transports:
            return self._transports[-1].open_channel("direct-tcpip", (hop.host, hop.port), ("127.0.0.1", 0))
        if not (command := hop.options.get("proxycommand")):
            return self._cleanup.enter_context(self._deadline.connect(hop.host, hop.port))
        ours, theirs = socket.socketpair()
        self._deadline.watch(self._cleanup.enter_context(ours))
        with theirs:
            pipe = theirs.fileno()
            process = subprocess.Popen(shlex.split(command), stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return ours

    def _log_in(self, hop: Hop, transport: _Transport) -> None:
        notes: list[str] = []
        accepted: list[paramiko.PKey | str] = []
        ways = self._ways_in(hop, notes, own_keys=False)
        while way := next(ways, None):
            how, secret = way
            if secret in accepted:
                continue
            try:
                if isinstance(secret, str):
                    wanted = transport.auth_password(hop.user, secret)
                else:
                    key = legacy.ready_to_sign(secret) if hop.endpoint.legacy_crypto else secret
                    wanted = transport.auth_publickey(hop.user, key)
            except (paramiko.SSHException, EOFError, OSError) as error:
                notes.append(f"{how}: {self._words(error).rstrip('.')}")
                if not transport.is_active():
                    if "auth" not in transport.words.lower() and len(notes) == 1:
                        raise Unreachable(f"{hop.endpoint.origin} hung up during the login: {notes[0]}") from error
                    break
            else:
                if transport.is_authenticated():
                    return
                notes.append(f"{how}: accepted, but the server wants more: {' or '.join(wanted)}")
                accepted.append(secret)
                ways = self._ways_in(hop, notes, own_keys="publickey" in wanted)  # one that came too early may do now
        tried = (
            "; ".join(dict.fromkeys(notes))
            or "no password or ssh_keyfile in credentials.conf, no agent, and no key in ~/.ssh"
        )
        raise LoginRefused(f"{hop.endpoint.origin} refused the login of {hop.user} ({tried})")

    def _ways_in(self, hop: Hop, notes: list[str], *, own_keys: bool) -> Iterator[tuple[str, paramiko.PKey | str]]:
        """What credentials.conf gives. Stray keys use up attempts, so they follow it only with `own_keys`."""
        endpoint = hop.endpoint
        if endpoint.ssh_keyfile:
            yield from _keys([endpoint.ssh_keyfile], endpoint.passphrase or endpoint.password, notes)
        if endpoint.password:
            yield "password", endpoint.password
        if (endpoint.ssh_keyfile or endpoint.password) and not own_keys:
            return
        named = list(hop.options.get("identityfile", ()))
        yield from _keys(named, endpoint.passphrase, notes)
        if not named or hop.options.get("identitiesonly", "no").lower() != "yes":
            with contextlib.suppress(paramiko.SSHException), contextlib.closing(paramiko.Agent()) as agent:
                yield from (("a key from the agent", key) for key in agent.get_keys())
        if not named:
            present = [path for path in DEFAULT_KEYS if os.path.exists(os.path.expanduser(path))]
            yield from _keys(present, endpoint.passphrase, notes)

    def _words(self, error: Exception) -> str:
        return (self._transports[-1].words if self._transports else "") or reason(error)


def _keys(paths: list[str], passphrase: str | None, notes: list[str]) -> Iterator[tuple[str, paramiko.PKey]]:
    for path in paths:
        try:
            yield f"key {path}", _load_key(path, passphrase, file_stamps(path, path + "-cert.pub"))
        except OSError as error:
            notes.append(f"key {path}: {error.strerror}")
        except (paramiko.pkey.UnknownKeyType, UnsupportedAlgorithm):
            notes.append(f"key {path}: a key of this kind needs system_ssh")
        except (ValueError, TypeError, paramiko.SSHException):
            notes.append(f"key {path}: not a usable private key, or its passphrase is missing or wrong")


@functools.lru_cache(maxsize=32)  # unlocking a key is slow by design
def _load_key(path: str, passphrase: str | None, _stamps: object) -> paramiko.PKey:
    try:
        return _read_key(path, None)
    except (TypeError, ValueError):
        if not passphrase:
            raise
        return _read_key(path, passphrase.encode())


def _read_key(path: str, passphrase: bytes | None) -> paramiko.PKey:
    """paramiko cannot read PKCS #8, which is what `openssl genpkey` writes."""
    try:
        return paramiko.PKey.from_path(path, passphrase)  # type: ignore[arg-type]  # cryptography needs bytes
    except paramiko.SSHException:
        key = serialization.load_pem_private_key(Path(path).expanduser().read_bytes(), passphrase)
    text = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    kinds: dict[type, type[paramiko.PKey]] = {
        rsa.RSAPrivateKey: paramiko.RSAKey,
        ec.EllipticCurvePrivateKey: paramiko.ECDSAKey,
    }
    kind = next((ours for theirs, ours in kinds.items() if isinstance(key, theirs)), paramiko.Ed25519Key)
    return kind.from_private_key(io.StringIO(text.decode()))
