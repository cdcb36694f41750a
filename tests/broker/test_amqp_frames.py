import pika
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sr_poll.broker.amqp.frames import frames_of, milliseconds
from sr_poll.model import Message

ROOM = 4096 - 8
VALUES = st.recursive(st.text() | st.integers(-(2**62), 2**62) | st.booleans() | st.binary(), st.lists, max_leaves=4)


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.dictionaries(st.text("abé", max_size=9), VALUES),
    st.text(max_size=9),
    st.booleans(),
    st.sampled_from([None, 1.5]),
    st.sampled_from([0, 1, ROOM - 1, ROOM, ROOM + 1, 3 * ROOM]),
)
def test_a_message_is_encoded_as_pika_would(headers, content_type, persistent, ttl, size):
    expiration = ttl and str(milliseconds(ttl))
    theirs = pika.BasicProperties(
        content_type, "utf-8", headers, 1 + persistent, expiration=expiration, message_id="70"
    )
    body = (b"0123456" * size)[:size]
    frames = [
        pika.frame.Method(3, pika.spec.Basic.Publish(exchange="x", routing_key="t.é", mandatory=True)),
        pika.frame.Header(3, size, theirs),
        *(pika.frame.Body(3, body[start : start + ROOM]) for start in range(0, size, ROOM)),
    ]
    ours = frames_of(Message("x", "t.é", body, headers, content_type, ttl, persistent), 70, 3, 4096)
    assert ours == b"".join(frame.marshal() for frame in frames)
