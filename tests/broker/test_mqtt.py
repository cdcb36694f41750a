import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.broker.base import Outcome, Queue
from sr_poll.broker.mqtt.messages import filter_of, topic_of
from sr_poll.config.model import Binding
from sr_poll.errors import BrokerError
from sr_poll.model import Message, to_text
from tests.rig.brokers import Mosquitto
from tests.rig.peers import SR3, peer_program
from tests.rig.processes import Daemon, wait_until

ROUTED, RETURNED, REFUSED = Outcome


@pytest.fixture
def broker(mqtt):
    return mqtt


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("v03.a b.é", "xs_u/v03/a b/é"),
        ("v03.c++.#1.a\nb.\udce9", "xs_u/v03/c%2B%2B/%231/a%0Ab/%E9"),
        ("origin/a/wis2/ca.x/data", "origin/a/wis2/ca.x/data"),
    ],
)
def test_topics_on_the_wire(topic, expected):
    assert topic_of(Message("xs_u", topic, b"")) == expected


def test_filters_on_the_wire():
    assert filter_of(Binding("xs_u", "v03.*.c++.#")) == "xs_u/v03/+/c%2B%2B/#"
    assert filter_of(Binding("xpublic", "cache/a/+/ca.x/#")) == "cache/a/+/ca.x/#"
    with pytest.raises(BrokerError, match="only as the last word"):
        filter_of(Binding("xs_u", "v03.#.radar"))


def test_no_name_makes_the_broker_end_the_connection(chain):
    names = st.text() | st.binary().map(to_text) | st.sampled_from(["." * 250, "\ufeff", "\U0001ffff", "\x85", "$SYS"])

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(names)
    def publish(name):
        plain = Message(chain.access.exchange, f"v03.{name}", b"")
        outcomes = chain.publisher.publish([plain, plain._replace(headers={"rename": name})]).result(30)
        assert outcomes in ([RETURNED, RETURNED], [RETURNED, REFUSED])

    publish()


def test_a_topic_with_a_slash_is_used_as_it_stands(chain, mqtt):
    chain.queue = Queue(mqtt.queue, (Binding("ignored", f"{mqtt.exchange}/+/ca.x/#"),))
    inbox, topic = chain.inbox(), f"{mqtt.exchange}/a/ca.x/data"
    assert chain.send([1], topic) == [ROUTED]
    assert inbox.wait(1)[0].message[:2] == ("", topic)


def test_a_header_that_paho_cannot_read_does_not_block_the_queue(chain, monkeypatch):
    inbox = chain.inbox()
    monkeypatch.setattr("sr_poll.broker.mqtt.messages._string", lambda text: b"\0\3\xef\xbb\xbf")
    chain.send([1])
    monkeypatch.undo()
    chain.send([2])
    inbox.wait(2)
    assert inbox.numbers == [1, 2]


def test_declaring_again_leaves_the_consumer_alone(chain):
    inbox = chain.inbox()
    assert inbox.connection.declare_queue(chain.queue) is False
    chain.send([1])
    assert len(inbox.wait(1)) == 1


def test_declaring_beside_a_running_consumer_makes_no_session_that_takes_a_share(chain):
    inbox = chain.inbox()
    assert chain.declare() is False
    chain.send(range(10))
    assert len(inbox.wait(10)) == 10


@pytest.fixture
def three_stopped_instances(chain):
    for inbox in [chain.inbox(instances=3) for _ in range(3)]:
        inbox.connection.close()
    chain.send(range(30))


@pytest.mark.usefixtures("three_stopped_instances")
def test_nothing_is_stranded_when_instances_become_fewer(chain):
    inbox = chain.inbox(instances=1)
    chain.send(range(30, 60))
    inbox.wait(60)
    assert sorted(inbox.numbers) == list(range(60))


@pytest.mark.usefixtures("three_stopped_instances")
def test_one_process_drains_the_shares_of_all(chain, mqtt):
    inbox = chain.inbox(instances=3, prefetch=4)
    inbox.drain()
    assert sorted(inbox.numbers) == list(range(30))
    inbox.connection.close()
    assert chain.publisher.delete_queue(mqtt.queue, force=False)
    assert chain.send([1]) == [RETURNED]


def test_two_state_directories_share_a_queue_without_throwing_each_other_out(chain, monkeypatch, tmp_path):
    first = chain.inbox()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    second = chain.inbox()
    chain.send(range(10))
    assert [len(inbox.wait(5)) for inbox in (first, second)] == [5, 5]


def test_there_are_no_locks(mqtt):
    with pytest.raises(BrokerError, match="`failover` needs an AMQP broker"):
        mqtt.connect().take_lock("lock")


def test_a_session_outlives_a_restart_of_the_broker(chain, mqtt):
    inbox = chain.inbox(prefetch=10)
    chain.send(range(50))
    inbox.wait(10)
    mqtt.server.restart()
    with pytest.raises(BrokerError):
        wait_until(inbox.connection.check)
    inbox.connection.close()
    inbox = chain.inbox(prefetch=10)
    inbox.drain()
    assert inbox.numbers == list(range(50))


def test_the_brokers_limits_refuse_single_messages(mqtt, tmp_path, caplog):
    (tmp_path / "acl").write_text(f"user {mqtt.user}\ntopic readwrite open/#\n")
    with Mosquitto(tmp_path, f"acl_file {tmp_path}/acl\nmax_packet_size 1000") as server:
        batch = [Message("open", "a", bytes(1000)), Message("closed", "a", b""), Message("open", "a", b"")]
        assert mqtt.connect(mqtt.url_at(server.port)).publish(batch).result(30) == [REFUSED, REFUSED, RETURNED]
    assert "Not authorized" in caplog.text


def test_the_real_sr3_subscriber_takes_what_we_publish(mqtt, home, tmp_path):
    (home / ".config/sr3/subscribe").mkdir(parents=True)
    (home / ".config/sr3/credentials.conf").write_text(mqtt.server.credentials_line + "\n")
    (home / ".config/sr3/subscribe/t.conf").write_text(
        f"broker {mqtt.url}\nexchange {mqtt.exchange}\nqueueName {mqtt.queue}\nsubtopic radar/#\n"
        f"directory {tmp_path}/got\nmessageCountMax 1\n"
    )
    (tmp_path / "radar").mkdir()
    (tmp_path / "radar/a.txt").write_text("echo")
    fields = {"pubTime": "20270101T000000", "baseUrl": f"file:{tmp_path}/", "relPath": "radar/a.txt", "size": 4}
    message = Message(mqtt.exchange, "v03.radar", json.dumps(fields).encode(), content_type="application/json")
    connection, got = mqtt.connect(), tmp_path / "got/a.txt"
    # In the foreground, sr3 only declares MQTT sessions. This is the worker that `sr3 start` would detach.
    worker = [peer_program(SR3, "python"), "-m", "sarracenia.instance", "--no", "1", "start", "subscribe/t"]
    sr3 = Daemon(worker, tmp_path / "sr3.log")

    def logs():
        return sr3.output() + "".join(path.read_text() for path in home.glob(".cache/sr3/log/*"))

    try:
        wait_until(lambda: connection.publish([message]).result(30) == [ROUTED], 30, logs)
        wait_until(lambda: got.exists() and got.read_text() == "echo", 30, logs)
    finally:
        sr3.kill()
