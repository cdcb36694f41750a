"""What the SQL of migrations cannot work out by itself."""

import base64
import json
import sqlite3
from contextlib import suppress

from sr_poll.errors import BadMessage
from sr_poll.identity import query_mark
from sr_poll.model import Message, to_bytes
from sr_poll.wire import decode, dump_message, load_announcement, load_message, without_logins


def define_in(connection: sqlite3.Connection) -> None:
    for function in (mark_of_query, params_without_logins, url_in_params, real_bytes):
        connection.create_function(function.__name__, 1, function, deterministic=True)


def mark_of_query(details: str) -> str:
    return query_mark(load_announcement(details))


def params_without_logins(params: str) -> str:
    message = _message(params)
    if message is None or (cleaned := without_logins(message)) == message:
        return params
    return json.dumps({"message": base64.b64encode(dump_message(cleaned)).decode()})


def url_in_params(params: str) -> bytes | None:
    with suppress(BadMessage):
        if (message := _message(params)) and (announcement := decode(message)):
            return announcement.url.encode("utf-8", "surrogatepass")
    return None


def real_bytes(name: bytes) -> bytes:
    """Format 1 kept a name's odd bytes, in the tables of jobs and items, as the UTF-8 of their surrogates."""
    try:
        return to_bytes(name.decode("utf-8", "surrogatepass"))
    except UnicodeError:  # no file can have such a name
        return name


def _message(params: str) -> Message | None:
    """None for the job of an sr_work step that happens to be named `download`."""
    with suppress(KeyError, TypeError, ValueError):
        return load_message(base64.b64decode(json.loads(params)["message"]))
    return None
