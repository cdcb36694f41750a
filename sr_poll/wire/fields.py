"""What the formats have in common: the fields that say something about a file, and what a flaw in one means."""

import base64
import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from sr_poll.config.urls import without_password, without_passwords
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, Packed, printable, to_bytes, to_text
from sr_poll.wire.times import text_to_time, time_to_text

LARGEST_MESSAGE = 4 << 20
LARGEST_CONTENT = 16 << 20
CUT = "x-sr-poll-cut"  # a header of a message that was too large to keep whole
LONGEST_NAME = 16384
PARTITIONED = "it announces a part of a file, and partitioned files are not supported"
_DEEPEST = 20
_PIECE = 64 << 10
_PLAIN, _TEXT = (str, int, float, type(None)), frozenset({str})
_SCHEME = re.compile("[A-Za-z][A-Za-z0-9+.-]*:")
_SIZE = re.compile("[0-9]{1,18}")
_PARTS = re.compile(r"([1ip]),(\d+),(\d+),(\d+),\d+", re.ASCII)
_OF_THE_BROKER = ("x-death", "x-first-death", "x-last-death", "x-delivery-count", "x-acquired-count")
# A field of a message can hold any JSON value, and using it as what it is not raises one of these.
FLAWS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError)


def write_attributes(file: Announcement, fields: dict[str, Any], separator: str = "") -> None:
    if file.mtime is not None:
        fields["mtime"] = time_to_text(file.mtime, separator)
    if file.atime is not None:
        fields["atime"] = time_to_text(file.atime, separator)
    if file.mode is not None:
        fields["mode"] = f"{file.mode & 0o7777:o}"


def read_attributes(fields: Mapping[str, Any]) -> dict[str, Any]:
    """One that cannot be read is left out: the file matters more."""
    found: dict[str, Any] = {}
    for name in ("mtime", "atime"):
        if name in fields:
            with suppress(ValueError):
                found[name] = text_to_time(str(fields[name]))
    if "mode" in fields and re.fullmatch("[0-7]{1,7}", str(fields["mode"]).strip()):
        found["mode"] = int(str(fields["mode"]), 8) & 0o7777
    return found


def read_size(value: object) -> int | None:
    if value is None:
        return None
    if not _SIZE.fullmatch(str(value)):
        raise ValueError("its size is not a number of bytes")
    return int(str(value))


def read_parts(text: object) -> int | None:
    if text is None:
        return None
    found = _PARTS.fullmatch(str(text))
    if not found:
        raise ValueError("its `parts` is not of the form 1,SIZE,1,0,0")
    if found[1] != "1" and found[3] != "1":
        raise ValueError(PARTITIONED)
    return read_size(found[2] if found[1] == "1" or not found[4].strip("0") else found[4])


def write_content(content: bytes | Packed) -> dict[str, Any]:
    if isinstance(content, Packed):
        return {"encoding": "gzip", "value": base64.b64encode(content.gzip).decode()}
    try:
        return {"encoding": "utf-8", "value": content.decode()}
    except UnicodeDecodeError:
        return {"encoding": "base64", "value": base64.b64encode(content).decode()}


def read_content(inline: Mapping[str, Any] | None) -> bytes | Packed | None:
    """None also for an encoding that we do not know, since the file can still be downloaded."""
    encoding = str(inline.get("encoding")).lower() if inline else None
    if not inline or encoding not in ("utf-8", "iso-8859-1", "base64", "gzip"):
        return None
    if encoding in ("utf-8", "iso-8859-1"):
        return str.encode(inline["value"], encoding)
    content = base64.b64decode(inline["value"])
    return _checked(Packed(content)) if encoding == "gzip" else content


def _checked(packed: Packed) -> bytes | Packed:
    pieces = pieces_of(packed)
    first = next(pieces)
    return packed if sum(map(len, pieces)) else first


def pieces_of(content: bytes | Packed) -> Iterator[bytes]:
    """Unpacked, a little at a time."""
    if isinstance(content, bytes):
        yield content
        return
    unpacker, rest, size = zlib.decompressobj(zlib.MAX_WBITS | 16), content.gzip, 0
    while not unpacker.eof:
        try:
            piece = unpacker.decompress(rest, _PIECE)
        except zlib.error as error:
            raise ValueError("its inline content is not gzip") from error
        rest, size = unpacker.unconsumed_tail, size + len(piece)
        if size > LARGEST_CONTENT or unpacker.unused_data or not (piece or unpacker.eof):
            raise ValueError(f"its inline content is not one whole gzip stream of up to {LARGEST_CONTENT >> 20} MiB")
        yield piece


def other_fields(fields: Mapping[str, Any], understood: Collection[str]) -> dict[str, Any]:
    return {
        name: value for name, value in fields.items() if name not in understood and not name.startswith(_OF_THE_BROKER)
    }


def as_json(value: Any, depth: int = 0) -> Any:
    """AMQP headers also hold bytes, decimals and times."""
    if isinstance(value, _PLAIN):
        return value
    if depth > _DEEPEST:
        raise ValueError(f"its fields nest more than {_DEEPEST} deep")
    if type(value) is dict and _TEXT.issuperset(map(type, [*value, *value.values()])):
        return dict(value)
    if isinstance(value, Mapping):
        return {str(as_json(name)): as_json(each, depth + 1) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each, depth + 1) for each in value]
    return to_text(value) if isinstance(value, bytes) else str(value)


def checked_announcement(base_url: str, **fields: Any) -> Announcement:
    """Whatever the message held, the names are texts that a file system can take, and no password is left."""
    file = Announcement(without_password(base_url), **fields)
    if not _SCHEME.match(file.base_url):
        raise ValueError("its base URL is not a URL")
    if not file.path:
        raise ValueError("it names no path")
    for name in (base_url, file.path, file.rename, file.fetch_path, file.fetch_query, file.other_path):
        if name is not None and (b"\0" in to_bytes(name) or len(name) > LONGEST_NAME):
            raise ValueError(f"a name in it holds a NUL, or is longer than {LONGEST_NAME} characters")
    if file.operation in ("link", "hardlink", "rename") and not file.other_path:
        raise ValueError(f"it announces a {file.operation} but not the other name")
    return file


def bad_message(verb: str, flaw: Exception) -> BadMessage:
    if isinstance(flaw, KeyError):
        cause = f"it has no {flaw}"
    elif isinstance(flaw, TypeError | AttributeError):
        cause = f"a field is of the wrong type ({flaw})"
    else:
        cause = str(flaw)
    return BadMessage(f"the message cannot be {verb}: {printable(without_passwords(cause)[:300])}")


@contextmanager
def as_bad_message(verb: str) -> Iterator[None]:
    try:
        yield
    except FLAWS as flaw:
        raise bad_message(verb, flaw) from None
