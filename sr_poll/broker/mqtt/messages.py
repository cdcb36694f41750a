"""How exchanges, topics and headers look on MQTT."""

import json
import math
import re
from typing import Any
from urllib.parse import quote

from paho.mqtt.client import MQTTMessage
from paho.mqtt.properties import VariableByteIntegers

from sr_poll.config.model import Binding
from sr_poll.errors import BrokerError
from sr_poll.model import Message, to_bytes

NONCHARACTERS = "".join(chr(plane + last) for plane in range(0, 0x110000, 0x10000) for last in (0xFFFE, 0xFFFF))
# A broker or paho ends the connection on any of these.
FORBIDDEN = re.compile(f"[\0-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufeff{NONCHARACTERS}]")
NOT_IN_A_TOPIC = re.compile(f"[#+]|{FORBIDDEN.pattern}")
MOST_LEVELS = 128  # brokers end the connection somewhere above this
FOREVER = 2**32 - 1
EXPIRY, CONTENT_TYPE, USER_PROPERTY = b"\x02", b"\x03", b"\x26"


def escaped(text: str) -> str:
    return NOT_IN_A_TOPIC.sub(lambda found: quote(to_bytes(found[0])), text)


def one_level(text: str) -> str:
    return escaped(text).replace("/", "_")


def seconds(duration: float) -> int:
    return min(FOREVER, max(1, math.ceil(duration)))


def topic_of(message: Message) -> str:
    if "/" in message.topic:
        return escaped(message.topic)
    return escaped("/".join(_levels(message.exchange, message.topic)[:MOST_LEVELS]))


def filter_of(binding: Binding) -> str:
    if "/" in binding.topic:
        levels = binding.topic.split("/")
    else:
        levels = [{"*": "+", "#": "#", "+": "+"}.get(word) or escaped(word) for word in _levels(*binding)]
    if "#" in levels[:-1]:
        raise BrokerError(f"MQTT takes # only as the last word of a subtopic, unlike in {binding.topic}")
    return "/".join(levels)


def _levels(exchange: str, topic: str) -> list[str]:
    return ([exchange] if exchange else []) + (topic.split(".") if topic else [])


class PackedProperties:
    """Stands in for paho's Properties, which take longer to build than a message takes to send."""

    def __init__(self, message: Message) -> None:
        pieces = [CONTENT_TYPE, _string(message.content_type)]
        if message.ttl:
            pieces += EXPIRY, seconds(message.ttl).to_bytes(4)
        for name, value in message.headers.items():
            pieces += USER_PROPERTY, _string(name), _string(value if isinstance(value, str) else json.dumps(value))
        packed = b"".join(pieces)
        self._packed: bytes = VariableByteIntegers.encode(len(packed)) + packed

    def pack(self) -> bytes:
        return self._packed


def _string(text: str) -> bytes:
    if FORBIDDEN.search(text):
        raise ValueError(f"MQTT cannot carry {text!r} in a header")
    encoded = text.encode()
    return len(encoded).to_bytes(2) + encoded


def message_from(received: MQTTMessage, exchanges: frozenset[str]) -> Message:
    """A topic that does not start with one of the `exchanges` is kept as it stands."""
    exchange, _, words = received.topic.partition("/")
    place = (exchange, words.replace("/", ".")) if exchange in exchanges else ("", received.topic)
    properties: Any = received.properties
    headers = dict(getattr(properties, "UserProperty", ()))
    return Message(*place, bytes(received.payload), headers, getattr(properties, "ContentType", ""))
