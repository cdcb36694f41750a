"""paho's client, adapted to be driven in bulk by a loop of ours."""

import io
import ssl
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.properties import MalformedPacket, VariableByteIntegers  # type: ignore[attr-defined]

CHUNK = 2**18
NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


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
