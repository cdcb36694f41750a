"""Taking the passwords out of a message before it is kept. We never use one: logins come from credentials.conf."""

import json
import re
from typing import Any

from sr_poll.config.urls import without_password, without_passwords
from sr_poll.model import Message, to_bytes, to_text
from sr_poll.wire.codec import is_json
from sr_poll.wire.fields import CUT, LARGEST_MESSAGE

_KEPT = 4096  # bytes of a message that is too large
_STARTS_AS_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def without_logins(message: Message) -> Message:
    """It decodes to the same announcement. Of one that is too large to decode, only the start is left."""
    if len(message.body) > LARGEST_MESSAGE:
        start = without_passwords(to_text(message.body[:_KEPT]))
        if "://" in start:  # the last address may have been cut before the @ that shows its password
            start = "".join(start.rpartition("://")[:2])
        return message._replace(body=to_bytes(start), headers={CUT: len(message.body)})
    if b"@" not in message.body and b"\\u" not in message.body and "@" not in repr(message.headers):
        return message
    return message._replace(body=_body(message), headers=_cleaned(dict(message.headers)))


def _body(message: Message) -> bytes:
    text = to_text(message.body)
    if not is_json(message):
        return to_bytes(" ".join(map(_cleaned, text.split(" "))))
    try:
        document = json.loads(text.lstrip("\ufeff"))
        cleaned = _cleaned(document)
        return message.body if cleaned == document else json.dumps(cleaned).encode()
    except (ValueError, RecursionError):
        return to_bytes(without_passwords(text))


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: each if name == "content" else _cleaned(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_cleaned(each) for each in value]
    return without_password(value) if isinstance(value, str) and _STARTS_AS_URL.match(value) else value
