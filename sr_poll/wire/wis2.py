"""WIS2 notifications: a GeoJSON feature whose link leads to the file."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from sr_poll.config import values
from sr_poll.model import Announcement, Message, to_text
from sr_poll.wire import checksums, fields, listed, names, v02
from sr_poll.wire.times import rfc3339_to_time, time_to_rfc3339

CONTENT_TYPE = "application/geo+json"
LARGEST_BODY = 8192

_CONFORMS_TO = ["http://wis.wmo.int/spec/wnm/1/conf/core"]
_LARGEST_CONTENT = 4096
_SCHEMES = ("http://", "https://", "ftp://", "sftp://")
_RELATIONS = ("deletion", "update", "canonical")  # of a notification that has several, the first counts
_NOT_PROPERTIES = frozenset({"geometry", "contentType", "to_clusters", "from_cluster", "integrity", "content"})


def write(file: Announcement, serialize: Callable[[dict[str, Any]], bytes]) -> bytes:
    import uuid  # slow to load, and only this format needs it

    properties, link = _properties(file), _link(file)
    if file.listed or file.version:
        properties[listed.FIELD] = listed.write(file, link["href"], "")
    feature = {
        "id": str(uuid.uuid4()),
        "conformsTo": _CONFORMS_TO,
        "type": "Feature",
        "geometry": geometry if isinstance(geometry := file.headers.get("geometry"), dict) else None,
        "properties": properties,
        "links": [link],
    }
    if _is_still_about(file.envelope, link):
        feature = (
            feature | dict(file.envelope) | {"properties": (properties := file.envelope["properties"] | properties)}
        )
    if isinstance(file.content, bytes) and len(file.content) <= _LARGEST_CONTENT:
        inline = fields.write_content(file.content) | {"size": len(file.content)}
        with_content = serialize(feature | {"properties": properties | {"content": inline}})
        if len(str(inline["value"])) <= _LARGEST_CONTENT and len(with_content) <= LARGEST_BODY:
            return with_content
    body = serialize(feature)
    if len(body) > LARGEST_BODY:
        raise ValueError(f"a WIS2 notification may have {LARGEST_BODY} bytes, and this one has {len(body)}")
    return body


def envelope(message: Message) -> dict[str, Any]:
    """What `read` leaves out of a notification that it has read: its id, its other links, fields of a later edition."""
    feature = json.loads(to_text(message.body).lstrip("\ufeff"), parse_constant=lambda _: None)
    cache = {name: value for name, value in feature["properties"].items() if name == "global-cache"}
    return fields.other_fields(feature, ("geometry",)) | {"properties": cache}


def _is_still_about(envelope: Mapping[str, Any], link: dict[str, Any]) -> bool:
    """Not if a plugin or a setting has pointed it elsewhere."""
    theirs = [each for each in envelope.get("links", ()) if isinstance(each, dict) and each.get("rel") == link["rel"]]
    return bool(theirs) and _split_link(theirs[0]["href"]) == _split_link(link["href"])


def _properties(file: Announcement) -> dict[str, Any]:
    found = {name: value for name, value in file.headers.items() if name not in _NOT_PROPERTIES}
    if isinstance(cache := found.get("cache"), str):  # as a `header` line or a v02 message gives it
        if cache.lower() not in values.BOOLEANS:
            raise ValueError(f"in WIS2, the header `cache` is true or false, not {cache[:50]!r}")
        found["cache"] = values.boolean(cache)
    received = str(found.get("pubtime"))
    if not received.endswith("Z") or rfc3339_to_time(received) != file.published:
        found["pubtime"] = time_to_rfc3339(file.published or 0)
    # The first two levels say who serves it, `origin/a` or `cache/a`, and are no part of what it is.
    subject = (file.topic or "").split("/", 2)[-1]
    found.setdefault("data_id", f"{subject}/{names.sendable(file.path).lstrip('/')}")
    if "start_datetime" in found and "end_datetime" in found:
        found.pop("datetime", None)
    else:
        found.setdefault("datetime", None)
    if file.checksum and file.checksum.method in checksums.DIGESTS - {"md5"} and file.operation == "file":
        method, digest = file.checksum
        found["integrity"] = {"method": method.replace("_", "-"), "value": checksums.to_base64(digest)}
    if file.rename or file.fetch_path:
        found["rename"] = names.sendable(file.rename or file.path)
    return found


def _link(file: Announcement) -> dict[str, Any]:
    if file.operation not in ("file", "remove"):
        raise ValueError(f"WIS2 has no notification for a {file.operation}")
    if not file.base_url.startswith(_SCHEMES):
        raise ValueError(f"WIS2 allows no {file.base_url.partition(':')[0]} links; set post_base_url")
    link: dict[str, Any] = {
        "href": f"{v02.sendable_base(file.base_url).rstrip('/')}/{names.request_target(file).lstrip('/')}",
        "rel": "deletion" if file.operation == "remove" else "update" if file.changed else "canonical",
        "type": str(file.headers.get("contentType") or "application/octet-stream"),
    }
    return link if file.size is None else link | {"length": file.size}


def read(topic: str, feature: dict[str, Any]) -> Announcement:
    properties = feature["properties"]
    link = next((link for relation in _RELATIONS for link in feature["links"] if link.get("rel") == relation), None)
    if link is None:
        raise ValueError("it has no canonical, update or deletion link")
    base_url, path, query = _split_link(link["href"])
    data_id, published = properties["data_id"], rfc3339_to_time(properties["pubtime"])
    checksum = checksums.from_identity(properties["integrity"]) if properties.get("integrity") else None
    kept = fields.other_fields(properties, ("integrity", "content", "rename", "global-cache", listed.FIELD))
    kept |= {
        name: value
        for name, value in (("geometry", feature.get("geometry")), ("contentType", link.get("type")))
        if value
    }
    names_a_file = not path.endswith("/")  # a link to an API may not
    return fields.checked_announcement(
        base_url,
        path=path if names_a_file else path + data_id.rpartition("/")[2],
        fetch_path=None if names_a_file else path,
        fetch_query=query,
        rename=properties.get("rename") or None,
        size=checksums.known_size(fields.read_size(link.get("length")), checksum),
        changed=link["rel"] == "update",
        checksum=checksum,
        published=published,
        operation="remove" if link["rel"] == "deletion" else "file",
        content=fields.read_content(properties.get("content")),
        topic=topic or None,
        identifier=f"{published:.6f} {link['rel']} {data_id.strip()!a}",  # each cache gives it another `id` and link
        headers=fields.as_json(kept),
        **listed.read(properties.get(listed.FIELD), link["href"], ""),
    )


def _split_link(href: str) -> tuple[str, str, str | None]:
    try:
        link = urlsplit(href)
        if link.scheme and link.hostname and link.port != 0:
            return f"{link.scheme}://{link.netloc}/", names.url_decoded(link.path) or "/", link.query or None
    except ValueError:
        pass  # its text may repeat a password
    raise ValueError("its link is not a URL")
