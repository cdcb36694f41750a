"""An MQTT 5 session. paho reads and writes the packets, but the loop is ours.

paho's own takes over twice the CPU to consume, and cannot watch a descriptor above 1023.
"""

import io
import select
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTv5, error_string
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import MalformedPacket, Properties, VariableByteIntegers  # type: ignore[attr-defined]
from paho.mqtt.subscribeoptions import SubscribeOptions

from sr_poll.broker.session import CLOSING, SILENCE, Session, tls_context
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError

CHUNK = 2**18
NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
KEEP_ALIVE = 6  # a broker ends a connection that is silent for one and a half of these
LARGEST_WINDOW = 65535


class BufferedSocket:
    """paho makes a system call for each packet that it writes, and three for each that it reads.

    Every call gives up the interpreter lock, which beside a busy thread costs 5 ms. Here they touch only memory.
    """

    def __init__(self, real: Any) -> None:
        self.real = real
        self.outgoing = bytearray()
        self.bytes_heard = 0
        self._incoming, self._size = io.BytesIO(), 0

    def fill(self) -> None:
        """Call when all that came before has been read."""
        with suppress(*NOT_YET):
            data = self.real.recv(CHUNK)
            if not data:
                raise ConnectionError("it closed the connection")
            self._incoming, self._size = io.BytesIO(data), len(data)
            self.bytes_heard += len(data)

    def flush(self) -> None:
        with suppress(*NOT_YET):
            while self.outgoing:
                del self.outgoing[: self.real.send(self.outgoing[:CHUNK])]

    @property
    def unread(self) -> bool:
        return self._incoming.tell() < self._size

    def recv(self, size: int) -> bytes:
        if not self.unread:
            raise BlockingIOError
        return self._incoming.read(size)

    def send(self, data: bytes) -> int:
        self.outgoing += data
        return len(data)

    def setblocking(self, flag: bool) -> None:
        self.real.setblocking(flag)

    def close(self) -> None:
        """The loop closes the real socket, after sending what paho wrote last."""


class BufferedClient(Client):
    wire: BufferedSocket

    def ping(self) -> None:
        self._send_pingreq()

    def _create_socket(self) -> Any:
        self.wire = BufferedSocket(super()._create_socket())
        return self.wire

    def _handle_publish(self) -> MQTTErrorCode:
        try:
            return super()._handle_publish()
        except MalformedPacket:
            # paho would end each connection that is offered this message. Deliver it without its properties.
            packet = self._in_packet["packet"]
            has_number = bool(self._in_packet["command"] & 0b110)
            start = 2 + int.from_bytes(packet[:2]) + 2 * has_number
            packet[start : start + sum(VariableByteIntegers.decode(packet[start:]))] = b"\0"
            return super()._handle_publish()


class Identity(NamedTuple):
    client_id: str
    kept_for: int = 0  # seconds for which the broker keeps the session after the connection
    window: int = 1  # how many unacknowledged messages the broker may send


class MqttSession(Session):
    """A resumed session delivers at once, so set `client.on_message` before `open`."""

    resumed: bool
    limits: Properties  # as the broker states them

    def __init__(self, endpoint: Endpoint, settings: Settings, identity: Identity) -> None:
        super().__init__(endpoint, settings)
        self._endpoint, self._identity = endpoint, identity
        self.client = _client(endpoint, settings, identity.client_id)
        self.client.on_connect = self._on_connect
        self.client.on_disconnect = self._on_disconnect
        self.client.on_subscribe = self.client.on_unsubscribe = self._on_answer
        self._actions: deque[Callable[[], object]] = deque()
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)

    def subscribe(self, filters: list[tuple[str, SubscribeOptions]]) -> Any:
        """The broker's reason code for each."""
        return self._ask(lambda: self.client.subscribe(filters))

    def unsubscribe(self, filters: list[str]) -> None:
        self._ask(lambda: self.client.unsubscribe(filters))

    def _call_in_loop(self, action: Callable[[], object]) -> None:
        self._actions.append(action)
        with suppress(BlockingIOError):
            self._wake_writer.send(b"!")

    def _close_loop(self) -> None:
        self._wake_reader.close()
        self._wake_writer.close()

    def _say_goodbye(self) -> None:
        self.client.disconnect()
        self.client.loop_write()
        wire, deadline = self.client.wire, time.monotonic() + CLOSING
        wire.real.settimeout(CLOSING)
        wire.flush()
        # Closing with messages unread would reset the connection, and the last acks could be lost.
        while wire.real.recv(65536) and time.monotonic() < deadline:
            pass

    def _serve(self) -> None:
        endpoint, identity = self._endpoint, self._identity
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = identity.kept_for
        properties.ReceiveMaximum = min(identity.window or LARGEST_WINDOW, LARGEST_WINDOW)
        port = endpoint.port or (8883 if endpoint.scheme == "mqtts" else 1883)
        self.client.connect(endpoint.host, port, KEEP_ALIVE, clean_start=not identity.kept_for, properties=properties)
        with self.client.wire.real as real:
            real.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._loop()

    def _loop(self) -> None:
        wire, next_tick = self.client.wire, time.monotonic() + 1
        events = select.poll()
        events.register(self._wake_reader, select.POLLIN)
        while not self.replies.failure:
            self.client.loop_write()
            wire.flush()
            events.register(wire.real, select.POLLIN | (select.POLLOUT if wire.outgoing else 0))
            for descriptor, _ in events.poll(max(0, next_tick - time.monotonic()) * 1000):
                if descriptor == self._wake_reader.fileno():
                    self._wake_reader.recv(4096)
                else:
                    self._read()
            while self._actions and not self.replies.failure:
                self._actions.popleft()()
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + 1
                self._tick(wire.bytes_heard)
                self.client.ping()

    def _read(self) -> None:
        self.client.wire.fill()
        while self.client.wire.unread and not self.replies.failure:
            if code := self.client.loop_read():
                raise BrokerError(error_string(code))

    def _on_connect(self, _client: Any, _data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure:
            self.replies.fail(f"it refused the connection: {reason}")
        elif getattr(properties, "MaximumQoS", 1) < 1:
            self.replies.fail("it does not offer QoS 1, without which messages can be lost")
        self.resumed, self.limits = flags.session_present, properties
        self._answered()

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: Any, _properties: Any) -> None:
        from_broker = flags.is_disconnect_packet_from_server
        self.replies.fail(f"it closed the connection: {reason}" if from_broker else "its reply is not MQTT 5")

    def _on_answer(self, _client: Any, _data: Any, _number: int, reasons: Any, _properties: Any) -> None:
        self._answered(reasons)


def _client(endpoint: Endpoint, settings: Settings, client_id: str) -> BufferedClient:
    client = BufferedClient(
        CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5, reconnect_on_failure=False, manual_ack=True
    )
    client.connect_timeout = SILENCE / 2  # for each of the host's addresses
    client.max_inflight_messages = 0  # paho does not heed the broker's limit, so the publisher does
    if endpoint.user:
        client.username_pw_set(endpoint.user, endpoint.password)
    if endpoint.scheme == "mqtts":
        client.tls_set_context(tls_context(endpoint, settings))
    return client
