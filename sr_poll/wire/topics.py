"""Routing keys."""

import re
from functools import lru_cache

from sr_poll.wire import names

_LONGEST = 255


@lru_cache(maxsize=4096)
def topic_of(prefix: str, directory: str) -> str:
    if "/" in prefix:
        return "/".join([prefix, *filter(None, names.escaped(directory).replace("+", "%2B").split("/"))])
    return sendable_topic(".".join(filter(None, [prefix, *re.split("[./]", names.escaped(directory))])))


@lru_cache(maxsize=4096)
def sendable_topic(topic: str) -> str:
    """AMQP takes 255 bytes of UTF-8. A topic with a slash is MQTT's, which takes far more."""
    text = names.sendable(topic)
    return text if "/" in text else text.encode()[:_LONGEST].decode(errors="ignore")
