"""Taking over what sr3 had yet to try again when it was stopped. No queue holds those messages any more."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from sr_poll.config import sr3_state
from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, StateError
from sr_poll.identity import hashed
from sr_poll.model import Announcement, Message
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.wire import decode, v03
from sr_poll.wire.codec import serialized

log = logging.getLogger(__name__)

Retry = tuple[Message, Announcement]


def take_over(
    config: Config, database: Database, stage: Literal["work", "post"], keep: Callable[[list[Retry]], None]
) -> None:
    """`keep` writes to the database. Each list is taken once, and stays as it is in case the site goes back to sr3."""
    if not config.dialect.follows_sr3 or config.feed:
        return
    facts, oldest = Facts(database), time.time() - config.settings.retry_ttl
    for path in sr3_state.retry_lists(config.component, config.name, stage):
        try:
            content = path.read_bytes()
        except OSError as error:
            raise StateError(f"sr3's retries in {path} cannot be read: {error.strerror}") from error
        with database.transaction():
            if not facts.set(f"took over {path.name}", hashed(content)):
                continue
            retries = list(_read(path, content))
            # sr3 would give up the others, and a config that it ran long ago must not send what was due then.
            keep(fresh := [(message, file) for message, file in retries if (file.published or 0) >= oldest])
        log.info("%s: took over %d of sr3's retries from %s", config.label, len(fresh), path)
        if expired := len(retries) - len(fresh):
            log.warning("%s: left %d in %s, as they are older than `retry_ttl`", config.label, expired, path)


def _read(path: Path, content: bytes) -> Iterator[Retry]:
    for number, line in enumerate(content.splitlines(), 1):
        try:
            if line.strip() and (file := decode(message := _message(line))):
                yield message, file
        except (ValueError, TypeError, AttributeError, BadMessage) as error:
            log.error("%s:%d: this retry of sr3's cannot be read: %s", path, number, error)


def _message(line: bytes) -> Message:
    """A line is a message as jsonpickle writes it, together with the keys that sr3 keeps off the wire."""
    kept = json.loads(line)
    private = {"py/object", "__dict__", "_deleteOnPost", *kept.get("_deleteOnPost", {}).get("py/set", ())}
    body = {key: value for key, value in kept.items() if key not in private and not _is_a_reference(value)}
    topic = kept.get("topic")  # there with `topicCopy`
    return Message("", topic if isinstance(topic, str) else "", serialized(body), content_type=v03.CONTENT_TYPE)


def _is_a_reference(value: object) -> bool:
    return isinstance(value, dict) and "py/id" in value
