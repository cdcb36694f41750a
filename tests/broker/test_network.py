"""Logging in, TLS and a bad network, on both kinds of server."""

import logging
import threading
from contextlib import ExitStack

import psutil
import pytest

from sr_poll.broker.base import Outcome, Queue
from sr_poll.config.model import Binding
from sr_poll.errors import BrokerError
from sr_poll.model import Message
from tests.rig.processes import free_port, wait_until
from tests.rig.proxy import Proxy

on_servers = pytest.mark.parametrize("broker", ["rabbitmq", "mqtt"], indirect=True)


@on_servers
def test_a_wrong_password_is_refused_in_the_brokers_words_and_never_shown(broker, caplog):
    caplog.set_level(logging.DEBUG)
    broker.connect()
    with pytest.raises(BrokerError, match=r"ACCESS_REFUSED - Login was refused|Not authorized") as refusal:
        broker.connect(broker.url.replace("@", ":wr0ng@"))
    assert f"{broker.user}@127.0.0.1:{broker.port}" in str(refusal.value)
    assert not [secret for secret in ("wr0ng", broker.password) if secret in f"{refusal.value} {caplog.text}"]


@on_servers
def test_nobody_listening(broker):
    with pytest.raises(BrokerError, match=r"127.0.0.1:\d+: .*Connection refused$"):
        broker.connect(broker.url_at(free_port()))


@on_servers
def test_tls_is_verified(broker):
    url, ca_file = broker.url_at(broker.server.tls_port, secure=True), str(broker.server.ca_file)
    with pytest.raises(BrokerError, match=r"certificate is not trusted.*`ca_file`"):
        broker.connect(url)
    with pytest.raises(BrokerError, match="cannot load /absent"):
        broker.connect(url, ca_file="/absent")
    tap = broker.tap()
    batch = [Message(broker.exchange, "a", bytes(size)) for size in (0, 100, 3_000_000)]
    assert broker.connect(url, ca_file=ca_file).publish(batch).result(30) == [Outcome.ROUTED] * 3
    assert tap.wait(3) == batch


@on_servers
def test_a_cut_fails_what_is_in_flight_and_loses_nothing(chain, broker):
    with Proxy(broker.port) as proxy:
        inbox = chain.inbox(url=broker.url_through(proxy))
        chain.send(range(3))
        inbox.wait(3)
        proxy.black_hole()
        in_flight = inbox.connection.publish(chain.messages([99]))
        inbox.ack_all()
        proxy.cut()
        assert isinstance(in_flight.exception(30), BrokerError)
        with pytest.raises(BrokerError):
            wait_until(inbox.connection.check)
        inbox.connection.close()
        with pytest.raises(BrokerError):
            broker.connect(broker.url_through(proxy))
    assert [delivery.redelivered for delivery in chain.inbox().wait(3)] == [True] * 3


def test_a_black_hole_is_noticed_at_both_ends_while_a_quiet_line_stays_up(amqp, mqtt):
    """All at once, because it takes its time."""
    with ExitStack() as stack:
        quiet = [access.connect() for access in (amqp, mqtt)]
        proxies = [stack.enter_context(Proxy(access.port)) for access in (amqp, mqtt)]
        urls = [amqp.url_through(proxies[0]), mqtt.url_through(proxies[1])]
        cut_off = [amqp.connect(urls[0]), mqtt.connect(urls[1])]
        assert cut_off[0].take_lock(amqp.queue)
        for proxy in proxies:
            proxy.black_hole()
        in_flight = [each.publish([Message(amqp.exchange, "a", b"")]) for each in cut_off]
        assert not quiet[0].take_lock(amqp.queue)
        with pytest.raises(BrokerError, match=r"no answer in 0.5 s$"):
            mqtt.connect(urls[1], timeout=0.5)
        with pytest.raises(BrokerError, match=r"no answer in \d s$"):
            amqp.connect(urls[0])
        for future in in_flight:
            assert "silent" in str(future.exception(30))
        wait_until(lambda: quiet[0].take_lock(amqp.queue))
        assert quiet[1].publish([Message(mqtt.exchange, "a", b"")]).result(30) == [Outcome.RETURNED]


@on_servers
def test_a_confirm_has_a_deadline(chain, broker):
    with Proxy(broker.port) as proxy:
        connection = broker.connect(broker.url_through(proxy), timeout=4)
        proxy.black_hole()
        assert "confirmed nothing for 4 s" in str(connection.publish(chain.messages([1])).exception(30))


def test_connections_leave_no_thread_or_descriptor_behind(broker):
    def use():
        connection = broker.connect()
        queue = Queue(broker.queue, (Binding(broker.exchange, "#"),))
        connection.declare_exchange(broker.exchange)
        connection.declare_queue(queue)
        connection.consume(queue, 1, lambda _delivery: None)
        connection.close()
        if broker.server:
            with pytest.raises(BrokerError):
                broker.connect(broker.url.replace("@", ":wrong@"))

    use()
    threads, descriptors = threading.active_count(), psutil.Process().num_fds()
    for _ in range(5):
        use()
    wait_until(lambda: threading.active_count() <= threads and psutil.Process().num_fds() <= descriptors)
