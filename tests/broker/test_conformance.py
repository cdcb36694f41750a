"""What every kind of broker must do."""

import subprocess
import sys
import time

import pytest

from sr_poll.broker.base import Outcome, Queue
from sr_poll.config.model import Binding
from sr_poll.errors import BrokerError
from sr_poll.model import Message
from tests.rig.processes import wait_until

ROUTED, RETURNED, REFUSED = Outcome
with_queues = pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)


def test_a_message_arrives_as_it_was_sent(chain, broker):
    inbox = chain.inbox()
    headers = {"sum": "0,0", "rename": "/é/a b"}
    message = Message(broker.exchange, "v02.post.é.a b", b"\xff\x00 body", headers, "application/json")
    assert chain.publisher.publish([message]).result(30) == [ROUTED]
    (delivery,) = inbox.wait(1)
    assert (delivery.message, delivery.redelivered) == (message, False)


def test_an_empty_batch_is_done_at_once(chain):
    assert chain.send([]) == []


def test_each_message_of_pipelined_batches_gets_its_own_outcome(chain):
    chain.declare()
    topics = ["v02.post.a" if number % 7 else "v03.unwanted" for number in range(500)]
    batch = [Message(chain.access.exchange, topic, b"the same body") for topic in topics]
    futures = [chain.publisher.publish(batch) for _ in range(4)]
    expected = [ROUTED if topic == "v02.post.a" else RETURNED for topic in topics]
    assert [future.result(30) for future in futures] == [expected] * 4


def test_what_was_returned_is_routed_once_a_queue_is_bound(chain):
    assert chain.send([1]) == [RETURNED]
    chain.declare()
    assert chain.send([2]) == [ROUTED]


def test_messages_wait_in_order_for_a_consumer_that_starts_later(chain):
    assert chain.declare() is True
    assert chain.declare() is False
    chain.send(range(50))
    inbox = chain.inbox()
    inbox.wait(50)
    assert inbox.numbers == list(range(50))


@pytest.mark.parametrize(
    ("binding", "wanted"),
    [
        ("#", ["a", "a.b", "a.b.c", "a.x.c", "b.b"]),
        ("a.#", ["a", "a.b", "a.b.c", "a.x.c"]),
        ("a.*.c", ["a.b.c", "a.x.c"]),
        ("*.b", ["a.b", "b.b"]),
    ],
)
def test_topics(chain, binding, wanted):
    chain.declare(bindings=(Binding(chain.access.exchange, binding),))
    topics = ["a", "a.b", "a.b.c", "a.x.c", "b.b"]
    assert [topic for topic in topics if chain.send([0], topic) == [ROUTED]] == wanted


def test_each_queue_gets_its_own_copy(chain, broker):
    taps = broker.tap(), broker.tap()
    chain.send(range(3))
    assert [len(tap.wait(3)) for tap in taps] == [3, 3]


def test_what_was_not_acknowledged_comes_again(chain):
    first = chain.inbox()
    chain.send(range(6))
    tags = [delivery.tag for delivery in first.wait(6)]
    first.connection.ack([tags[1], tags[4]])
    first.connection.ack([tags[0], tags[0], tags[1]])
    first.connection.close()
    second = chain.inbox()
    second.drain()
    # MQTT acknowledges in order, so there 4 waited for 2 and 3.
    assert second.numbers == ([2, 3, 4, 5] if chain.access.kind == "mqtt" else [2, 3, 5])
    assert all(delivery.redelivered for delivery in second.deliveries)


def test_a_message_can_be_acknowledged_before_consume_returns(chain, broker):
    chain.declare()
    chain.send(range(30))
    connection, seen = broker.connect(), []
    connection.consume(chain.queue, 5, lambda delivery: seen.append(connection.ack([delivery.tag])))
    wait_until(connection.drained)
    assert len(seen) == 30


KILLED_CONSUMER = """
import sys, time
from sr_poll.broker import connect
from sr_poll.broker.base import Queue
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
url, exchange, name = sys.argv[1:]
broker = connect([url], Settings(), Credentials())
queue = Queue(name, (Binding(exchange, "v02.post.#"),))
broker.declare_queue(queue)
assert url.startswith("mqtt") or broker.take_lock(name + ".lock")
broker.consume(queue, 5, lambda delivery: print(delivery.tag, flush=True))
time.sleep(100)
"""


def test_a_killed_consumer_loses_nothing_and_frees_its_lock(chain, broker):
    chain.declare()
    chain.send(range(20))
    argv = [sys.executable, "-c", KILLED_CONSUMER, broker.url, broker.exchange, broker.queue]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as victim:
        try:
            assert all(victim.stdout.readline() for _ in range(5))
            # An MQTT session waits for the next process to start. Elsewhere a running peer takes over.
            peer = None if broker.kind == "mqtt" else chain.inbox()
        finally:
            victim.kill()
    inbox = peer or chain.inbox()
    inbox.wait(20)
    assert sorted(inbox.numbers) == list(range(20))
    if peer:
        wait_until(lambda: peer.connection.take_lock(f"{broker.queue}.lock"))


def test_competing_consumers_share_the_messages(chain):
    inboxes = [chain.inbox(prefetch=10, instances=2) for _ in range(2)]
    chain.send(range(20))
    wait_until(lambda: sum(len(inbox.deliveries) for inbox in inboxes) == 20)
    assert sorted(inboxes[0].numbers + inboxes[1].numbers) == list(range(20))
    assert len(inboxes[0].numbers) == 10


def test_a_full_prefetch_window_is_not_a_drained_queue(chain):
    chain.declare()
    chain.send(range(7))
    inbox = chain.inbox(prefetch=5)
    inbox.wait(5)
    assert not inbox.connection.drained()
    assert len(inbox.deliveries) == 5
    inbox.drain()
    assert len(inbox.deliveries) == 7


def test_drained_is_never_early(chain):
    inbox = chain.inbox(prefetch=150)
    for batch in range(1, 11):
        chain.send(range(200))
        while not inbox.connection.drained():  # asked as fast as can be, to catch it out
            inbox.ack_all()
        assert len(inbox.deliveries) == 200 * batch


@pytest.mark.parametrize("odd", [{"headers": {"a": object()}}, {"headers": {("not", "text"): "b"}}])
def test_a_message_that_cannot_be_sent_fails_alone(chain, odd, caplog):
    inbox = chain.inbox()
    one, two, three = chain.messages([1, 2, 3])
    assert chain.publisher.publish([one, two._replace(**odd), three]).result(30) == [ROUTED, REFUSED, ROUTED]
    inbox.wait(2)
    assert inbox.numbers == [1, 3]
    assert "cannot send a message on 'v02.post.a'" in caplog.text


def test_a_message_expires(chain):
    chain.declare()
    brief, lasting = chain.messages([1, 2])
    chain.publisher.publish([brief._replace(ttl=0.1), lasting._replace(ttl=600)]).result(30)
    time.sleep(2.1 if chain.access.kind == "mqtt" else 0.2)  # MQTT counts whole seconds
    inbox = chain.inbox()
    inbox.wait(1)
    assert inbox.numbers == [2]


def test_a_queue_with_messages_is_spared_unless_forced(chain, broker):
    chain.declare()
    chain.send([1])
    assert chain.publisher.delete_queue(broker.queue, force=False) is False
    assert chain.send([2]) == [ROUTED]
    assert chain.publisher.delete_queue(broker.queue, force=True) is True
    assert chain.send([3]) == [RETURNED]


def test_an_empty_or_absent_queue_is_deleted(chain, broker):
    chain.declare()
    assert [chain.publisher.delete_queue(broker.queue, force=False) for _ in range(2)] == [True, True]
    assert chain.send([1]) == [RETURNED]


def test_a_queue_that_must_exist(chain, broker):
    with pytest.raises(BrokerError, match=broker.queue):
        chain.declare(declare=False)
    chain.declare(declare=True)
    assert chain.declare(declare=False) is False


def test_a_closed_connection_says_so(chain):
    chain.publisher.close()
    chain.publisher.close()
    for use in (chain.publisher.check, lambda: chain.send([1]), lambda: chain.publisher.declare_queue(chain.queue)):
        with pytest.raises(BrokerError, match="closed"):
            use()


@with_queues
def test_an_exchange_in_use_is_spared_unless_forced(chain, broker):
    chain.declare()
    other = broker.connect()
    assert other.delete_exchange(broker.exchange, force=False) is False
    assert chain.send([1]) == [ROUTED]
    assert other.delete_exchange(broker.exchange, force=True) is True
    assert other.delete_exchange(broker.exchange, force=False) is True
    for use in (lambda: chain.send([2]), chain.publisher.check):
        with pytest.raises(BrokerError, match=f"no exchange '?{broker.exchange}"):
            use()


@with_queues
def test_binding_to_a_missing_exchange_says_what_to_do(broker):
    with pytest.raises(BrokerError, match=r"no exchange xs_absent.*`declare`"):
        broker.connect().declare_queue(Queue(broker.queue, (Binding("xs_absent", "#"),)))


@with_queues
def test_an_existing_queue_is_used_whatever_its_arguments(chain):
    chain.declare(expire=300, message_ttl=600)
    chain.send([1])
    assert chain.declare(expire=None, message_ttl=None, quorum=True) is False
    assert len(chain.inbox().wait(1)) == 1


@with_queues
def test_a_deleted_queue_ends_its_consumer(chain, broker):
    inbox = chain.inbox()
    assert chain.publisher.delete_queue(broker.queue, force=False) is False
    chain.publisher.delete_queue(broker.queue, force=True)
    with pytest.raises(BrokerError, match=f"{broker.queue}.* deleted"):
        wait_until(inbox.connection.check)


@with_queues
def test_backlog(chain, broker):
    assert chain.publisher.backlog(broker.queue) is None
    chain.declare()
    chain.send(range(4))
    assert chain.publisher.backlog(broker.queue) == 4


@with_queues
@pytest.mark.parametrize(("limit", "left"), [("message_ttl", 0), ("expire", None)])
def test_a_queue_or_its_messages_expire(chain, broker, limit, left):
    chain.declare(**{limit: 0.2})
    chain.send([1])
    wait_until(lambda: time.sleep(0.4) or chain.publisher.backlog(broker.queue) == left)  # looking counts as use


@with_queues
def test_one_connection_holds_a_lock_until_it_ends(broker):
    first, second = broker.connect(), broker.connect()
    assert [each.take_lock(broker.queue) for each in (first, second, first, second)] == [True, False, True, False]
    assert second.take_lock(f"{broker.queue}.other")
    first.close()
    wait_until(lambda: second.take_lock(broker.queue))


@with_queues
def test_a_topic_that_is_not_utf8_is_delivered(chain):
    inbox = chain.inbox()
    assert chain.send([1], "v02.post.caf\udce9") == [ROUTED]
    assert inbox.wait(1)[0].message.topic == "v02.post.caf\udce9"
