"""Reports: what a subscriber did with a message, sent back towards its source."""

import os
import time

from sr_poll.config.urls import without_passwords
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, Message
from sr_poll.wire import names, v02, v03
from sr_poll.wire.codec import decode, is_json, serialized
from sr_poll.wire.fields import FLAWS
from sr_poll.wire.times import time_to_text
from sr_poll.wire.topics import sendable_topic

_LONGEST_TEXT = 250  # Sarracenia v2 refuses to pass on a longer header


def report(message: Message, code: int, text: str, exchange: str, user: str, elapsed: float) -> Message:
    """In v02 for a v02 message, and otherwise in v03. It holds neither a password nor inline content."""
    text = names.sendable(without_passwords(text)).encode(errors="replace")[:_LONGEST_TEXT].decode(errors="ignore")
    unreadable = Announcement("unknown:", "/", published=time.time())
    try:
        return _report(message, decode(message) or unreadable, code, text, exchange, user, elapsed)
    except (BadMessage, *FLAWS):
        return _report(message, unreadable, code, text, exchange, user, elapsed)


def _report(
    message: Message, file: Announcement, code: int, text: str, exchange: str, user: str, elapsed: float
) -> Message:
    host = os.uname().nodename
    if is_json(message):
        outcome = {"code": code, "message": text, "timeCompleted": time_to_text(time.time(), "T")}
        outcome |= {"host": host, "user": user, "elapsedTime": round(elapsed, 6)}
        body = serialized(v03.write(file._replace(content=None)) | {"report": outcome})
        return Message(exchange, _topic(message.topic, "v03"), body, content_type=v03.CONTENT_TYPE)
    notice, headers = v02.write(file._replace(headers=v02.sendable_headers(file.headers)))
    words = f" {code} {names.escaped(host)} {names.escaped(user) or '-'} {elapsed:.6f}"
    return Message(exchange, _topic(message.topic, "v02"), notice + words.encode(), headers | {"message": text})


def _topic(posted: str, version: str) -> str:
    """Never the post's own, or the report would reach those who subscribe to posts."""
    words = posted.replace("/", ".").split(".")
    if words[0] in ("v02", "v03"):
        version, words = words[0], words[2:] if words[1:2] == ["post"] else words[1:]
    return sendable_topic(".".join([version, "report", *words]))
