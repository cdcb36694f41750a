"""v02: a body of time, base URL and path, with everything else in headers."""

import json
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sr_poll.config.urls import without_password
from sr_poll.model import Announcement, Operation, to_bytes
from sr_poll.wire import checksums, fields, listed, names
from sr_poll.wire.fields import as_bad_message
from sr_poll.wire.times import text_to_time, time_to_text

CONTENT_TYPE = "text/plain"
LARGEST_HEADERS = 100_000  # they share one AMQP frame, of 128 KiB unless the broker says less

_SUM_LETTERS = {"link": "L", "remove": "R", "directory": "m", "remove_directory": "r"}
_OPERATIONS: dict[str, Operation] = {"L": "link", "R": "remove", "m": "directory", "r": "remove_directory"}
_OTHER_NAMES: dict[Operation, str] = {"rename": "oldname", "hardlink": "hlink", "link": "link"}
UNDERSTOOD = frozenset({"sum", "parts", "mtime", "atime", "mode", *_OTHER_NAMES.values(), *names.FIELDS, listed.FIELD})


@lru_cache(maxsize=256)
def sendable_base(base_url: str) -> str:
    return names.escaped(without_password(base_url))


def write(file: Announcement) -> tuple[bytes, dict[str, Any]]:
    """The body and the headers. The announcement's own headers must have been through `sendable_headers`."""
    base_url = sendable_base(file.base_url)
    path, name_fields = names.write_path(file, base_url)
    headers = _headers(file)
    if name_fields or file.other_path:
        headers = sendable_headers(headers | name_fields)
    if file.listed or file.version:
        headers[listed.FIELD] = listed.write(file, base_url, path)
    return f"{time_to_text(file.published or 0)} {base_url} {path}".encode(), headers


def sendable_headers(headers: Mapping[str, Any]) -> dict[str, str]:
    """As texts, which is all that Sarracenia expects of them."""
    texts = {
        names.sendable(name): names.sendable(value) if isinstance(value, str) else json.dumps(fields.as_json(value))
        for name, value in headers.items()
    }
    if any(len(name.encode()) > 255 for name in texts):
        raise ValueError("the name of a header is longer than 255 bytes")
    if sum(len(name.encode()) + len(value.encode()) + 6 for name, value in texts.items()) > LARGEST_HEADERS:
        raise ValueError(f"its headers are larger than {LARGEST_HEADERS} bytes")
    return texts


def read(topic: str, notice: str, headers: Mapping[str, Any], guards_base: bool = True) -> Announcement:
    words = notice.split(" ", 2)
    if len(words) < 3:
        raise ValueError("its body is neither JSON nor `TIME BASE_URL PATH`")
    published, base_url, path = words
    headers = fields.as_json(headers)
    operation, other_path = read_operation(headers)
    has_checksum = headers.get("sum") and operation not in _SUM_LETTERS and headers["sum"][0] not in _OPERATIONS
    checksum = checksums.from_sum(headers["sum"]) if has_checksum else None
    return fields.checked_announcement(
        base_url,
        **names.read_path(base_url if guards_base else "", path, headers, other_path),
        **fields.read_attributes(headers),
        size=checksums.known_size(fields.read_parts(headers.get("parts")), checksum),
        checksum=checksum,
        published=text_to_time(published),
        operation=operation,
        topic=topic or None,
        headers=fields.other_fields(headers, UNDERSTOOD),
        **listed.read(headers.get(listed.FIELD), base_url, path),
    )


def read_operation(headers: Mapping[str, Any]) -> tuple[Operation, str | None]:
    by_sum = _OPERATIONS.get(str(headers.get("sum"))[:1])
    if by_sum not in ("remove", "remove_directory"):
        for operation, name in _OTHER_NAMES.items():
            if headers.get(name) and (operation != "link" or by_sum == "link"):
                return operation, headers[name]
    return by_sum or "file", None


def _headers(file: Announcement) -> dict[str, Any]:
    headers = dict(file.headers)
    operation = file.operation
    if operation in _SUM_LETTERS:
        subject = file.other_path or file.path.rpartition("/")[2]
        headers["sum"] = f"{_SUM_LETTERS[operation]},{checksums.hex_digest('sha512', to_bytes(subject))}"
    else:
        headers["parts"] = f"1,{file.size or 0},1,0,0"
        headers["sum"] = checksums.to_sum(file.checksum or checksums.NO_CHECKSUM)
    if operation in _OTHER_NAMES:
        headers[_OTHER_NAMES[operation]] = names.sendable(file.other_path or "")
    fields.write_attributes(file, headers)
    return headers


def v02_notice(announcement: Announcement) -> str:
    """The body as plugins see it. Over HTTP the one that is sent may be encoded further."""
    published = time.time() if announcement.published is None else announcement.published
    return f"{time_to_text(published)} {sendable_base(announcement.base_url)} {names.escaped(announcement.path)}"


def v02_headers(announcement: Announcement) -> dict[str, Any]:
    """The headers as plugins see them: without those that are sent only to help Sarracenia with a name."""
    renamed = {"rename": names.sendable(announcement.rename)} if announcement.rename else {}
    # A plugin may point the base URL elsewhere, and the names must outlast that.
    exact = names.exact_field(announcement, "", names.escaped(announcement.path), renamed)
    return _headers(announcement) | renamed | exact


def from_v02(topic: str, notice: str, headers: Mapping[str, Any]) -> Announcement:
    """The reverse of `v02_notice` and `v02_headers`. Raises BadMessage."""
    with as_bad_message("read"):
        return read(topic, notice, headers, guards_base=False)
