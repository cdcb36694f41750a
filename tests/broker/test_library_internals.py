"""We lean on private parts of pika and paho. A release that changes one must fail here, not in use."""

from unittest.mock import patch

import pytest
from paho.mqtt.client import Client

from sr_poll.broker.amqp.session import AmqpSession, _Connection
from sr_poll.broker.mqtt.messages import PackedProperties
from sr_poll.broker.mqtt.session import BufferedClient, BufferedSocket, Identity, MqttSession
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from tests.rig.processes import wait_until


@pytest.mark.parametrize(
    ("broker", "owner", "name"),
    [
        ("rabbitmq", _Connection, "_deliver_frame_to_channel"),
        ("mqtt", BufferedClient, "_create_socket"),
        ("mqtt", BufferedClient, "_handle_publish"),
        ("mqtt", BufferedSocket, "send"),
        ("mqtt", BufferedSocket, "recv"),
    ],
    indirect=["broker"],
)
def test_the_library_calls_our_override(chain, owner, name):
    with patch.object(owner, name, autospec=True, side_effect=vars(owner)[name]) as override:
        inbox = chain.inbox()
        chain.send([1])
        inbox.wait(1)
    assert override.called


@pytest.mark.parametrize("broker", ["mqtt"], indirect=True)
def test_paho_sends_our_packed_properties(chain):
    inbox = chain.inbox()
    with patch.object(PackedProperties, "pack", return_value=b"\6\3\0\3a/b"):
        chain.send([1])
    assert inbox.wait(1)[0].message.content_type == "a/b"


def test_pika_lets_us_end_a_connection_without_a_goodbye(amqp):
    session = AmqpSession(Credentials().endpoint(amqp.url), "/", Settings(), "")
    session.later(session.connection.abort)
    wait_until(lambda: session.connection.is_closed)
    assert session.replies.failure.endswith("it closed the connection")


def test_paho_lets_us_ping(mqtt):
    session = MqttSession(Credentials().endpoint(mqtt.url), Settings(), Identity(mqtt.queue))
    with patch.object(Client, "_handle_pingresp", autospec=True, side_effect=Client._handle_pingresp) as answered:
        session.open().later(session.client.ping)
        wait_until(lambda: session.replies.check() or answered.called)
        session.close()
