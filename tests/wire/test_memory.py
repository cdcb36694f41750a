"""A message takes no more memory, or room in the state, than it must."""

import base64
import gzip
import json
import tracemalloc

import pytest

from sr_poll import wire
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.model import Message
from sr_poll.wire.fields import pieces_of


def inline(packed):
    content = {"encoding": "gzip", "value": base64.b64encode(packed).decode()}
    body = {"pubTime": "20260101T000000", "baseUrl": "http://h", "relPath": "a", "content": content}
    return Message("x", "v03", json.dumps(body).encode())


def test_content_that_swells_stays_packed_from_the_broker_to_the_next():
    message, encoder = inline(gzip.compress(bytes(16 << 20))), wire.Encoder(Settings(post_format="v03"), "h")
    tracemalloc.start()
    try:
        stored = wire.dump_announcement(wire.decode(message))
        relayed = wire.decode(encoder.encode(wire.load_announcement(stored)))
        assert sum(piece.count(0) for piece in pieces_of(relayed.content)) == 16 << 20
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [0, 1, 1 << 16, (1 << 16) + 1, 1 << 17])
def test_content_is_whole_or_refused_at_once(size):
    packed = gzip.compress(bytes(size))
    assert b"".join(pieces_of(wire.decode(inline(packed)).content)) == bytes(size)
    for broken in (packed[:-1], packed + b"more"):
        with pytest.raises(BadMessage, match="whole gzip"):
            wire.decode(inline(broken))


@pytest.mark.parametrize("before", [0, 4060])
def test_only_the_start_of_an_oversized_message_is_kept_and_it_stays_refused(before):
    body = b"20260101000000.0 " + b" " * before + b"ftp://u:hunter2hunter2@h/ " + b"a" * (5 << 20)
    kept = wire.dump_message(wire.without_logins(Message("x", "v02.post", body)))
    assert len(kept) < 5000 and b"hunter2" not in kept
    with pytest.raises(BadMessage, match="larger than 4 MiB"):
        wire.decode(wire.load_message(kept))
