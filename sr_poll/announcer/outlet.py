"""`outlet json` and `outlet url`: standard output in place of a broker."""

import json
import sys
from collections.abc import Sequence
from concurrent.futures import Future

from sr_poll.broker.base import Outcome
from sr_poll.errors import BrokerError
from sr_poll.model import Message, printable
from sr_poll.wire import decode


def print_messages(outlet: str, messages: Sequence[Message]) -> Future[list[Outcome]]:
    try:
        sys.stdout.write("".join((_as_url if outlet == "url" else _as_json)(message) + "\n" for message in messages))
        sys.stdout.flush()
    except OSError as error:
        raise BrokerError(f"cannot print announcements: {error}") from error
    done: Future[list[Outcome]] = Future()
    done.set_result([Outcome.ROUTED] * len(messages))
    return done


def _as_json(message: Message) -> str:
    body = message.body.decode()
    return body if body.startswith("{") else json.dumps([message.topic, dict(message.headers), body], default=str)


def _as_url(message: Message) -> str:
    announcement = decode(message)
    return printable(announcement.url) if announcement else ""
