"""Paths in v02 and v03: in the forms that Sarracenia's subscribers can fetch, and exactly for our own.

A path that needs escaping is sent with `retrievePath` and `rename`, as sr3 never unescapes. Where even those lose
something, one more field holds the rest. It starts with a CRC of the location, because a foreign relay passes on
fields that it does not know, after it has moved the file.
"""

import json
import re
import zlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from sr_poll.model import Announcement, to_bytes

EXACT = "exactPath"
FIELDS = ("rename", "retrievePath", "retPath", EXACT)

_URL_SAFE = "/!$&'()*+,;=:@"
_PLAIN = re.compile(rf"[\w.~{_URL_SAFE}-]+", re.ASCII).fullmatch
_UNSENDABLE = re.compile("[\x00-\x1f\x7f\udc80-\udcff]")
_ESCAPES = re.compile("%2[03]")
_EXACT_FIELDS = ("path", "fetch_path", "fetch_query", "rename", "other_path")


def sendable(text: str) -> str:
    """Control characters and bytes that are not UTF-8, percent-encoded."""
    return text if text.isprintable() else _UNSENDABLE.sub(lambda found: quote(to_bytes(found[0])), text)


def escaped(text: str) -> str:
    return sendable(text).replace(" ", "%20").replace("#", "%23")


def unescaped(text: str) -> str:
    return text.replace("%20", " ").replace("%23", "#")


def url_encoded(path: str) -> str:
    return quote(to_bytes(path), _URL_SAFE)


def url_decoded(path: str) -> str:
    return unquote(path, errors="surrogateescape")


def request_target(file: Announcement) -> str:
    """What follows the base URL in a link to the file."""
    query = f"?{escaped(file.fetch_query)}" if file.fetch_query else ""
    return url_encoded(file.fetch_path or file.path) + query


def write_path(file: Announcement, base_url: str) -> tuple[str, dict[str, Any]]:
    """The path to send beside this base URL, and the fields that go with it."""
    path, rename = file.path, file.rename
    if _PLAIN(path) and not (file.fetch_path or file.fetch_query or file.other_path):
        if not rename:
            return path, {}
        if rename.isprintable():
            return path, {"rename": rename}
    on_the_web = _is_web(base_url)
    sent = url_encoded(path) if on_the_web else escaped(path)
    fetched = request_target(file) if on_the_web else sendable(file.fetch_path or path)
    fields = {}
    if sent != path or fetched != path:
        fields = {"retrievePath": fetched, "rename": sendable(path)}
    if rename:
        fields["rename"] = sendable(rename)
    return sent, fields | exact_field(file, base_url, sent, fields)


def exact_field(file: Announcement, base_url: str, sent: str, fields: Mapping[str, Any]) -> dict[str, str]:
    """Nothing, if a reader gets the file's names right without it."""
    wanted = {name: getattr(file, name) or None for name in _EXACT_FIELDS}
    other_path = file.other_path and sendable(file.other_path)
    if read_path(base_url, sent, fields, other_path) == wanted and not (file.fetch_path or file.fetch_query):
        return {}
    implied = _implied(sent, fields, other_path)
    rest = {name: value for name, value in wanted.items() if value and value != implied[name]}
    if file.rename and sendable(file.rename) == sendable(file.path):
        rest["rename"] = file.rename  # or it would pass for the one that is only there for sr3
    return {EXACT: _guard(base_url, sent) + json.dumps(rest, separators=(",", ":"))}


def read_path(
    base_url: str, sent: str, fields: Mapping[str, Any], other_path: str | None, is_escaped: bool = True
) -> dict[str, Any]:
    """The announcement's fields that hold names."""
    exact = fields.get(EXACT)
    if isinstance(exact, str) and exact.startswith(guard := _guard(base_url, sent)) and exact.endswith("}"):
        return _read_exactly(json.loads(exact.removeprefix(guard)), _implied(sent, fields, other_path))
    path = unescaped(sent) if is_escaped else sent
    found = _implied(sent, fields, other_path) | {"path": path}
    fetched = fields.get("retrievePath") or fields.get("retPath")
    if not fetched:
        return found
    if found["rename"] in (path, fetched, url_decoded(fetched)) and (exact or path != sent):
        found["rename"] = None
    # Beside an escaped path it only repeats that path, or what the path was before a relay that ignores it.
    if not exact and path == sent:
        query = ""
        if _is_web(base_url):
            target, _, query = fetched.partition("?")
            fetched = url_decoded(target)
        found["fetch_path"] = fetched if fetched.lstrip("/") != path.lstrip("/") else None
        found["fetch_query"] = query or None
    return found


def looks_escaped(sent: str) -> bool:
    return bool(_ESCAPES.search(sent)) and " " not in sent and "#" not in sent


def _implied(sent: str, fields: Mapping[str, Any], other_path: str | None) -> dict[str, Any]:
    known = {"path": url_decoded(sent), "rename": fields.get("rename") or None, "other_path": other_path or None}
    return dict.fromkeys(_EXACT_FIELDS) | known


def _read_exactly(exact: dict[str, Any], implied: dict[str, Any]) -> dict[str, Any]:
    found = {name: exact.get(name, value) for name, value in implied.items()}
    if "rename" not in exact:
        found["rename"] = None if implied["rename"] == sendable(found["path"]) else implied["rename"]
    elif sendable(exact["rename"] or "") != implied["rename"]:
        found["rename"] = implied["rename"]  # changed on the way
    return found


def _is_web(base_url: str) -> bool:
    return base_url.startswith(("http:", "https:"))


def _guard(base_url: str, sent: str) -> str:
    return f"{zlib.crc32(to_bytes(f'{base_url} {sent}')):08x}"
