"""Messages and announcements as the store keeps them. Loading gives back exactly what was dumped."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from sr_poll.model import Announcement, Checksum, Listed, Message, Packed
from sr_poll.wire.fields import as_json

_to_json = json.JSONEncoder(separators=(",", ":"), default=as_json).encode
_DEFAULTS = [Announcement._field_defaults.get(name, ...) for name in Announcement._fields]
_READERS: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "decimal": Decimal,
    "time": datetime.fromisoformat,
    "table": lambda pairs: {_untagged(name): _untagged(value) for name, value in pairs},
}


def dump_announcement(announcement: Announcement) -> str:
    """ASCII JSON of the fields that are set."""
    pairs = zip(Announcement._fields, announcement, _DEFAULTS, strict=True)
    found: dict[str, Any] = {name: value for name, value, usual in pairs if value is not usual and value != usual}
    if isinstance(announcement.content, Packed):
        found["content"] = [base64.b64encode(announcement.content.gzip).decode()]
    elif announcement.content is not None:
        found["content"] = base64.b64encode(announcement.content).decode()
    return _to_json(found)


def load_announcement(text: str) -> Announcement:
    found = json.loads(text)
    if "checksum" in found:
        found["checksum"] = Checksum(*found["checksum"])
    if "listed" in found:
        found["listed"] = Listed(*found["listed"])
    if isinstance(found.get("content"), list):
        found["content"] = Packed(*map(base64.b64decode, found["content"]))
    elif "content" in found:
        found["content"] = base64.b64decode(found["content"])
    return Announcement(**found)


def dump_message(message: Message) -> bytes:
    """A line of JSON, and then the body as it is."""
    head: dict[str, Any] = dict(zip(Message._fields, message, strict=True))
    body: bytes = head.pop("body")
    head["headers"] = _tagged(message.headers)
    return _to_json(head).encode() + b"\n" + body


def load_message(dumped: bytes) -> Message:
    line, _, body = dumped.partition(b"\n")
    head = json.loads(line)
    return Message(**head | {"headers": _untagged(head["headers"]), "body": body})


def _tagged(value: Any) -> Any:
    """What JSON lacks becomes an object of one key, which names its type."""
    if type(value) is dict and {*map(type, [*value, *value.values()])} == {str}:  # as nearly all headers are
        return {"table": list(value.items())}
    if isinstance(value, Mapping):
        return {"table": [(_tagged(name), _tagged(each)) for name, each in value.items()]}
    if isinstance(value, list | tuple):
        return [_tagged(each) for each in value]
    if isinstance(value, bytes | bytearray):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return {"time": value.isoformat()}
    return {"decimal": str(value)} if isinstance(value, Decimal) else value


def _untagged(value: Any) -> Any:
    if isinstance(value, dict):
        [(kind, content)] = value.items()
        return _READERS[kind](content)
    return [_untagged(each) for each in value] if isinstance(value, list) else value
