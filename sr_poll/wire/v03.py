"""v03: one JSON object."""

from typing import Any

from sr_poll.model import Announcement, Checksum, Operation
from sr_poll.wire import checksums, fields, listed, names, v02
from sr_poll.wire.times import text_to_time, time_to_text

CONTENT_TYPE = "application/json"

_NAMED_OPERATIONS: dict[Operation, str] = {"rename": "rename", "link": "link", "hardlink": "hlink"}
_BARE_OPERATIONS: dict[Operation, dict[str, str]] = {
    "remove_directory": {"remove": "", "directory": ""},
    "remove": {"remove": ""},
    "directory": {"directory": ""},
}
_V2_METHODS = {"link": "L", "remove": "R"}
_UNDERSTOOD = v02.UNDERSTOOD | {"pubTime", "baseUrl", "relPath", "identity", "integrity", "size", "content", "fileOp"}


def write(file: Announcement) -> dict[str, Any]:
    base_url = v02.sendable_base(file.base_url)
    path, name_fields = names.write_path(file, base_url)
    body = {"pubTime": time_to_text(file.published or 0, "T"), "baseUrl": base_url, "relPath": path, **name_fields}
    if file.operation in _NAMED_OPERATIONS:
        body["fileOp"] = {_NAMED_OPERATIONS[file.operation]: names.sendable(file.other_path or "")}
    elif file.operation in _BARE_OPERATIONS:
        body["fileOp"] = _BARE_OPERATIONS[file.operation]
    if file.operation in ("file", "rename", "hardlink"):
        body["identity"] = checksums.to_identity(file.checksum or checksums.NO_CHECKSUM)
        body["size"] = file.size or 0
    if file.content is not None:
        body["content"] = fields.write_content(file.content)
    fields.write_attributes(file, body, "T")
    if file.listed or file.version:
        body[listed.FIELD] = listed.write(file, base_url, path)
    for name, value in file.headers.items():
        body.setdefault(name, value)
    return body


def read(topic: str, body: dict[str, Any]) -> Announcement:
    if body.get("blocks"):
        raise ValueError(fields.PARTITIONED)
    base_url, path = body["baseUrl"], body["relPath"]
    identity = body.get("identity") or body.get("integrity")
    operation, other_path = _operation(body, identity)
    checksum = _checksum(body, identity) if operation in ("file", "rename", "hardlink") else None
    size = fields.read_size(body["size"]) if "size" in body else fields.read_parts(body.get("parts"))
    return fields.checked_announcement(
        base_url,
        **names.read_path(base_url, path, body, other_path, _is_escaped(path, body)),
        **fields.read_attributes(body),
        size=checksums.known_size(size, checksum),
        checksum=checksum,
        published=text_to_time(body["pubTime"]),
        operation=operation,
        content=fields.read_content(body.get("content")),
        topic=topic or None,
        headers=fields.as_json(fields.other_fields(body, _UNDERSTOOD)),
        **listed.read(body.get(listed.FIELD), base_url, path),
    )


def _is_escaped(path: str, body: dict[str, Any]) -> bool:
    """Sarracenia v2 escapes the path as in v02, and sr3 sends it raw, with no leading slash and no `to_clusters`."""
    if not names.looks_escaped(path):
        return False
    return path.startswith("/") or "to_clusters" in body or body.get("retrievePath") == names.unescaped(path)


def _checksum(body: dict[str, Any], identity: dict[str, Any] | None) -> Checksum | None:
    if identity:
        return checksums.from_identity(identity)
    return checksums.from_sum(body["sum"]) if body.get("sum") else None


def _operation(body: dict[str, Any], identity: dict[str, Any] | None) -> tuple[Operation, str | None]:
    asked = body.get("fileOp")
    if not asked:
        letter = _V2_METHODS.get(identity["method"]) if identity else None
        return v02.read_operation(body | {"sum": letter} if letter else body)
    for operation, key in _NAMED_OPERATIONS.items():
        if key in asked and "remove" not in asked:
            return operation, asked[key]
    for operation, keys in _BARE_OPERATIONS.items():
        if keys.keys() <= asked.keys():
            return operation, None
    raise ValueError("its fileOp is not one that we know")
