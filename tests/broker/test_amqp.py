"""What only RabbitMQ can do to us."""

from contextlib import ExitStack, closing

import pika
import pytest

from sr_poll.broker.base import Outcome, Queue
from sr_poll.config.model import Binding
from sr_poll.errors import BrokerError
from sr_poll.model import Message
from tests.rig.broker_servers import RABBITMQ_4, RabbitMQ
from tests.rig.brokers import Access
from tests.rig.processes import wait_until

ROUTED, RETURNED, REFUSED = Outcome
pytestmark = pytest.mark.filterwarnings("ignore:.*BlockingConnection:DeprecationWarning")


@pytest.fixture
def broker(amqp):
    return amqp


@pytest.fixture
def stranger(amqp):
    """A channel for what our own client would never do."""
    with closing(pika.BlockingConnection(pika.URLParameters(amqp.server.credentials_line))) as connection:
        yield connection.channel()


def test_the_properties_on_the_wire(chain, stranger):
    chain.declare()
    (message,) = chain.messages([1])
    chain.publisher.publish([message, message._replace(persistent=False, ttl=90)]).result(30)
    seen = [stranger.basic_get(chain.queue.name)[1] for _ in range(2)]
    assert [(each.content_type, each.content_encoding, each.delivery_mode, each.expiration) for each in seen] == [
        ("text/plain", "utf-8", 2, None),
        ("text/plain", "utf-8", 1, "90000"),
    ]


def test_a_nack_refuses_only_its_own_messages(chain, stranger):
    stranger.queue_declare(
        chain.queue.name, durable=True, arguments={"x-max-length": 2, "x-overflow": "reject-publish"}
    )
    chain.declare()
    assert chain.send(range(4)) == [ROUTED, ROUTED, REFUSED, REFUSED]
    assert chain.send([5], "v03.unwanted") == [RETURNED]


@pytest.mark.parametrize(
    "odd",
    [{"topic": "a" * 256}, {"headers": {"a": "b" * 200_000}}, {"headers": {"CC": "me"}}, {"body": bytes(2**24 + 1)}],
    ids=["topic", "headers", "cc", "body"],
)
def test_what_would_close_the_channel_is_refused_alone(chain, odd):
    chain.declare()
    one, two, three = chain.messages([1, 2, 3])
    batch = [one, two._replace(**odd), three._replace(topic="unwanted")]
    assert chain.publisher.publish(batch).result(30) == [ROUTED, REFUSED, RETURNED]


def test_odd_headers_are_delivered(chain, stranger, monkeypatch):
    inbox, nested = chain.inbox(), {}
    for _ in range(40):
        nested = {"deeper": nested}
    with monkeypatch.context() as patch:
        patch.setattr(pika.data, "_MAX_FIELD_NESTING_DEPTH", 100)
        frames = pika.BasicProperties(headers=nested).encode()
    deep = pika.BasicProperties()
    deep.encode = lambda: list(frames)
    odd = pika.BasicProperties(headers={b"\xff": b"\xfe", "list": [1, None]})
    for number, properties in enumerate([odd, deep, None]):
        stranger.basic_publish(chain.access.exchange, "v02.post", b"%d" % number, properties)
    headers = [delivery.message.headers for delivery in inbox.wait(3)]
    assert headers == [{"\udcff": "\udcfe", "list": [1, None]}, {}, {}]


def test_a_memory_alarm_holds_confirms_past_their_deadline_and_then_lets_them_go(chain, amqp):
    chain.declare()
    patient, leaving = amqp.connect(timeout=2), amqp.connect()
    amqp.server.memory_alarm()
    try:
        wait_until(lambda: leaving.publish(chain.messages([0])) and leaving.blocked)
        held = patient.publish(chain.messages(range(100)))
        assert "memory" in wait_until(lambda: patient.blocked)
        with pytest.raises(TimeoutError):
            held.result(3.5)
        leaving.close()
    finally:
        amqp.server.memory_alarm(on=False)
    assert held.result(30) == [ROUTED] * 100
    wait_until(lambda: patient.blocked is None)


def test_a_consumer_timeout_is_reported_and_the_message_comes_again(chain, amqp):
    chain.declare(quorum=True)
    change = (
        "application:set_env(rabbit, consumer_timeout, {}), application:set_env(rabbit, channel_tick_interval, {})."
    )
    amqp.server.ctl("eval", change.format(200, 100))
    try:
        slow = chain.inbox()
        chain.send([1])
        with pytest.raises(BrokerError, match=r"timed out|cancelled"):
            wait_until(slow.connection.check)
        slow.connection.close()
    finally:
        amqp.server.ctl("eval", change.format(1_800_000, 60_000))
    assert chain.inbox().wait(1)[0].redelivered


def test_a_classic_queue_is_asked_for_by_name(amqp):
    connection = amqp.connect(amqp.url_at(amqp.port, "/quorum"))
    assert connection.declare_queue(Queue(amqp.queue, expire=600))
    assert connection.take_lock(f"{amqp.queue}.active")
    listed = amqp.server.ctl("list_queues", "-p", "quorum", "name", "type", "arguments").splitlines()
    ours = [line for line in listed if line.startswith(amqp.queue)]
    assert len(ours) == 2 and all("\tclassic\t" in line and '"x-queue-type","classic"' in line for line in ours)


def test_a_quorum_queue(chain, amqp, stranger):
    assert chain.declare(quorum=True, expire=600, message_ttl=600)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="inequivalent"):
        stranger.queue_declare(amqp.queue, durable=True, arguments={"x-expires": 600_000, "x-message-ttl": 600_000})
    assert chain.send(range(300)) == [ROUTED] * 300
    assert chain.publisher.delete_queue(amqp.queue, force=False) is False
    for _ in range(25):  # more deliveries than RabbitMQ 4 allows by default
        inbox = chain.inbox(prefetch=300)
        inbox.wait(300)
        inbox.connection.close()
    inbox = chain.inbox(prefetch=70)
    inbox.drain()
    assert sorted(inbox.numbers) == list(range(300))
    inbox.ack_all()
    inbox.connection.close()
    wait_until(lambda: chain.publisher.delete_queue(amqp.queue, force=False))
    assert chain.publisher.backlog(amqp.queue) is None


def test_a_deleted_lock_is_noticed(amqp):
    holder = amqp.connect()
    assert holder.take_lock(amqp.queue)
    queue = f'rabbit_misc:r(<<"/">>, queue, <<"{amqp.queue}">>)'
    amqp.server.ctl(
        "eval", f'{{ok, Q}} = rabbit_amqqueue:lookup({queue}), rabbit_amqqueue:delete(Q, false, false, <<"">>).'
    )
    with pytest.raises(BrokerError, match="deleted"):
        wait_until(holder.check)


def test_a_source_does_all_it_needs_within_its_rights(amqp):
    source = amqp.as_role("source")
    connection = source.connect()
    amqp.connect().declare_exchange("xpublic")
    for exchange in (source.exchange, source.exchange, "xpublic"):
        connection.declare_exchange(exchange)
    assert connection.declare_queue(Queue(source.queue, (Binding(source.exchange, "#"),)))
    assert connection.publish([Message(source.exchange, "a", b"")]).result(30) == [ROUTED]
    assert connection.take_lock(f"{source.queue}.lock")
    assert connection.delete_queue(source.queue, force=True) and connection.delete_exchange(source.exchange, False)
    with pytest.raises(BrokerError, match=r"ACCESS_REFUSED.*xs_other"):
        connection.declare_exchange("xs_other")
    assert "ACCESS_REFUSED" in str(connection.publish([Message("xpublic", "a", b"")]).exception(30))


def test_a_subscriber_does_all_it_needs_within_its_rights(amqp):
    subscriber, seen = amqp.as_role("subscriber"), []
    connection, queue = subscriber.connect(), Queue(subscriber.queue, (Binding(subscriber.exchange, "#"),))
    assert connection.declare_queue(queue)
    amqp.connect().publish([Message(subscriber.exchange, "a", b"")]).result(30)
    assert connection.backlog(queue.name) == 1
    connection.consume(queue, 10, seen.append)
    assert connection.drained() and len(seen) == 1
    with pytest.raises(BrokerError, match=r"ACCESS_REFUSED.*q_other"):
        connection.declare_queue(Queue("q_other"))


def test_vhosts(amqp):
    amqp.connect(amqp.url_at(amqp.port, "/test")).declare_queue(Queue(amqp.queue))
    paths = {"/test": 0, "/legacy": None, "/": None, "": None}
    assert {path: amqp.connect(amqp.url_at(amqp.port, path)).backlog(amqp.queue) for path in paths} == paths
    with pytest.raises(BrokerError, match="vhost absent not found"):
        amqp.connect(amqp.url_at(amqp.port, "/absent"))


def test_a_client_certificate_logs_in(amqp, home):
    url = f"amqps://{amqp.user}@127.0.0.1:{amqp.server.tls_port}/"
    with pytest.raises(BrokerError, match=r"credentials.conf has no password"):
        amqp.connect(url)
    (home / ".config/sarra/credentials.conf").write_text(f"{url} client_cert={amqp.server.client_cert}\n")
    assert amqp.connect(url, ca_file=str(amqp.server.ca_file)).declare_queue(Queue(amqp.queue))


def test_a_name_that_is_too_long(amqp):
    with pytest.raises(BrokerError, match="255 bytes"):
        amqp.connect().declare_queue(Queue("q" * 256))


def test_what_was_confirmed_outlives_a_killed_broker(chain, amqp):
    chain.declare()
    assert chain.send(range(500)) == [ROUTED] * 500
    amqp.server.kill()
    with pytest.raises(BrokerError):
        wait_until(chain.publisher.check)
    amqp.server.start()
    inbox = chain.inbox()
    inbox.drain()
    assert inbox.numbers == list(range(500))


def test_durable_off_makes_a_transient_queue(chain, stranger):
    assert chain.declare(durable=False)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="inequivalent arg 'durable'"):
        stranger.queue_declare(chain.queue.name, durable=True, arguments={"x-queue-type": "classic"})


@pytest.mark.conda
def test_durable_off_where_there_are_no_transient_queues(home, tmp_path, caplog):
    as_from_4_3 = "deprecated_features.permit.transient_nonexcl_queues = false"
    with RabbitMQ(tmp_path / "broker", as_from_4_3, prefix=RABBITMQ_4) as server, ExitStack() as cleanup:
        access = Access("rabbitmq", server, cleanup)
        connection = access.connect()
        connection.declare_exchange(access.exchange)
        assert connection.declare_queue(Queue(access.queue, (Binding(access.exchange, "#"),), durable=False))
        assert connection.publish([Message(access.exchange, "a", b"1")]).result(30) == [ROUTED]
    assert "allows no `durable off`" in caplog.text
