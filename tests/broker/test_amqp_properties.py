import pika
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sr_poll.broker.amqp.broker import _Properties, milliseconds
from sr_poll.model import Message

VALUES = st.recursive(st.text() | st.integers(-(2**62), 2**62) | st.booleans() | st.binary(), st.lists, max_leaves=4)


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(
    st.dictionaries(st.text("abé", max_size=9), VALUES),
    st.text(max_size=9),
    st.booleans(),
    st.sampled_from([None, 1.5]),
)
def test_properties_are_encoded_as_pika_would(headers, content_type, persistent, ttl):
    expiration = ttl and str(milliseconds(ttl))
    theirs = pika.BasicProperties(
        content_type, "utf-8", headers, 1 + persistent, expiration=expiration, message_id="70"
    )
    ours = _Properties(Message("x", "t", b"", headers, content_type, ttl, persistent), 70, 10**6)
    assert b"".join(ours.encode()) == b"".join(theirs.encode())
