"""From a message to an announcement. The body tells the format: topics and content types often do not."""

import json
import re
from typing import Any

from sr_poll.model import Announcement, Message, to_text
from sr_poll.wire import fields, v02, v03, wis2
from sr_poll.wire.failures import FLAWS, bad_message

_STARTS_AS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_V02_REPORT = re.compile(r"\S+ \S+ \S+ [0-9]{3} \S+ \S+ [0-9.eE+-]+")


def decode(message: Message) -> Announcement | None:
    """None for a pulse or a report, which announce nothing. Raises BadMessage, and nothing else."""
    try:
        return _decode(message)
    except FLAWS as flaw:
        raise bad_message("read", flaw) from None


def is_json(message: Message) -> bool:
    return bool(_STARTS_AS_JSON.match(message.body))


def _decode(message: Message) -> Announcement | None:
    if len(message.body) > fields.LARGEST_MESSAGE:
        raise ValueError(f"it is larger than {fields.LARGEST_MESSAGE >> 20} MiB")
    if message.topic.split(".", 2)[:2] in (["v02", "pulse"], ["v02", "report"]):
        return None
    if not is_json(message):
        notice = to_text(message.body).rstrip("\r\n")
        return None if _V02_REPORT.fullmatch(notice) else v02.read(message.topic, notice, message.headers)
    body = _object(json.loads(to_text(message.body).lstrip("\ufeff"), parse_constant=lambda _: None))
    if isinstance(body.get("report"), dict):
        return None
    is_wis2 = "relPath" not in body and ("links" in body or body.get("type") == "Feature")
    return wis2.read(message.topic, body) if is_wis2 else v03.read(message.topic, body)


def _object(body: Any) -> dict[str, Any]:
    if isinstance(body, dict):
        return body
    if len(body) != 4:
        raise ValueError("it is a JSON array, but not the early form of v03")
    return {**body[3], "pubTime": body[0], "baseUrl": body[1], "relPath": body[2]}
