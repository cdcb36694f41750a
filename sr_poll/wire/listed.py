"""Our own field, which carries what the poller knew of a file: `GUARD size=50176~ time=1798761600+60 v=VERSION`.

`~` marks a size that is rounded, and a time whose zone is unsure. The guard is a CRC of the location, because a foreign
relay passes on fields that it does not know, after it has moved the file and perhaps changed it.
"""

import re
import zlib
from typing import Any
from urllib.parse import quote, unquote

from sr_poll.model import HIGHEST_PRIORITY, Announcement, Listed, to_bytes

FIELD = "sr_poll_listed"
_LONGEST_TAG = 120  # Sarracenia v2 refuses to pass on a header of over 255 bytes
_PRIORITIES = {str(priority): priority for priority in range(HIGHEST_PRIORITY + 1)}
_VERSION, _REPLAY = re.compile("[0-9a-f]{16}"), re.compile("[0-9a-z]{1,12}")


def write(file: Announcement, base_url: str, path: str) -> str:
    text = _guard(base_url, path) + (_facts(file.listed) if file.listed else " unlisted")
    if file.version:
        text += f" v={file.version}"
    if file.priority is not None:
        text += f" p={file.priority}"
    if file.is_backlog:
        text += " backlog"
    return f"{text} replay={file.replay}" if file.replay else text


def read(field: object, base_url: str, path: str) -> dict[str, Any]:
    """Fields of an announcement; none unless it is about this location. Words of a later release are passed over."""
    if not isinstance(field, str) or not field.startswith(_guard(base_url, path)):
        return {}
    words = {name: value for word in field.split(" ") for name, _, value in [word.partition("=")]}
    version, replay = words.get("v"), words.get("replay")
    return {
        "listed": None if "unlisted" in words else _listed(words),
        "version": version if version and _VERSION.fullmatch(version) else None,
        "replay": replay if replay and _REPLAY.fullmatch(replay) else None,
        "priority": _PRIORITIES.get(words.get("p", "")),
        "is_backlog": "backlog" in words,
    }


def _facts(listed: Listed) -> str:
    size, size_exact, mtime, precision, zone_known, tag, rewritten, whole, is_a_copy, marker = listed
    text = ""
    if size is not None:
        text += f" size={size}" if size_exact else f" size={size}~"
    if mtime is not None:
        text += f" time={int(mtime)}+{precision}" if zone_known else f" time={int(mtime)}+{precision}~"
    if tag and len(tag := quote(to_bytes(tag))) <= _LONGEST_TAG:
        text += f" tag={tag}"
    if marker and len(marker := quote(to_bytes(marker), "${}")) + len(tag or "") <= _LONGEST_TAG:
        text += f" marker={marker}"
    if rewritten:
        text += " rewritten"
    if is_a_copy:
        text += " copy"
    return f"{text} whole" if whole else text


def _listed(words: dict[str, str]) -> Listed | None:
    size, time = words.get("size", ""), words.get("time", "")
    start, _, length = time.removesuffix("~").partition("+")
    try:
        return Listed(
            int(size.removesuffix("~")[:19]) if size else None,
            bool(size) and not size.endswith("~"),
            float(int(start[:19])) if time else None,
            int(length[:9]) if time else 0,
            bool(time) and not time.endswith("~"),
            unquote(words["tag"], errors="surrogateescape") if "tag" in words else None,
            "rewritten" in words,
            "whole" in words,
            "copy" in words,
            unquote(words["marker"], errors="surrogateescape") if "marker" in words else None,
        )
    except ValueError:
        return None


def _guard(base_url: str, path: str) -> str:
    location = f"{base_url.rstrip('/')}/{path.lstrip('/')}"
    return zlib.crc32(to_bytes(location)).to_bytes(4).hex()
