"""The frames that publish one message. pika would encode anew, for each, all that recurs from one to the next."""

from collections.abc import Mapping
from functools import lru_cache
from struct import Struct
from typing import Any

import pika
from pika.data import encode_short_string, encode_value
from pika.spec import FRAME_BODY, FRAME_END, FRAME_HEADER

from sr_poll.broker.confirms import LARGEST_BODY
from sr_poll.model import Message, to_bytes

LONGEST_TTL = 10 * 365 * 86400  # RabbitMQ refuses more
FRAME_OVERHEAD, HEADER_OVERHEAD = 8, 12
_END = bytes([FRAME_END])
_frame_start = Struct(">BHI").pack  # type, channel, length
_text_start = Struct(">cI").pack  # type, length
_header_start = Struct(">BHIHxxQ").pack  # and then class, and the length of the body


def milliseconds(seconds: float) -> int:
    return max(1, round(min(seconds, LONGEST_TTL) * 1000))


def frames_of(message: Message, number: int, channel: int, frame_max: int) -> bytes:
    """It is mandatory. This refuses what the broker would answer by closing the channel on the whole batch."""
    exchange, topic, body, headers, content_type, ttl, persistent, _ = message
    if len(body) > LARGEST_BODY:
        raise ValueError(f"its body is over {LARGEST_BODY} bytes")
    if "CC" in headers or "BCC" in headers:
        raise ValueError("RabbitMQ keeps the headers CC and BCC for routing")
    before, after = _around_headers(content_type, persistent, ttl)
    table = _table(headers)
    id = b"%d" % number  # a returned message carries no other clue to which one it is
    properties = b"".join((before, len(table).to_bytes(4), table, after, len(id).to_bytes(), id))
    room, length = frame_max - FRAME_OVERHEAD, HEADER_OVERHEAD + len(properties)
    if length > room:
        raise ValueError(f"its headers are over {room - HEADER_OVERHEAD} bytes")
    start = _header_start(FRAME_HEADER, channel, length, pika.BasicProperties.INDEX, len(body))
    frames = [_method(channel, exchange, topic), start, properties, _END]
    for offset in range(0, len(body), room):
        part = body[offset : offset + room]
        frames += (_frame_start(FRAME_BODY, channel, len(part)), part, _END)
    return b"".join(frames)


@lru_cache(maxsize=1024)
def _method(channel: int, exchange: str, topic: str) -> bytes:
    key: Any = to_bytes(topic)
    return pika.frame.Method(channel, pika.spec.Basic.Publish(0, exchange, key, mandatory=True)).marshal()


@lru_cache(maxsize=16)
def _around_headers(content_type: str, persistent: bool, ttl: float | None) -> tuple[bytes, bytes]:
    """The encoded properties before the table of headers, and those between it and the message's id."""
    expiration = str(milliseconds(ttl)) if ttl else None
    sample = pika.BasicProperties(content_type, "utf-8", {}, 1 + persistent, expiration=expiration, message_id="")
    before, _, after = b"".join(sample.encode()).rpartition(bytes(4))
    return before, after[:-1]


def _table(headers: Mapping[str, Any]) -> bytes:
    pieces: list[bytes] = []
    for name, value in headers.items():
        if type(value) is str:
            text = value.encode()
            pieces += (_header_name(name), _text_start(b"S", len(text)), text)
        else:
            pieces.append(_header_name(name))
            encode_value(pieces, value)
    return b"".join(pieces)


@lru_cache(maxsize=256)
def _header_name(name: str) -> bytes:
    encode_short_string(pieces := list[bytes](), name)
    return b"".join(pieces)
