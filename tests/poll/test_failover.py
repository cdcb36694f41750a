import json

import pytest

from sr_poll.broker.base import Queue
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import load
from sr_poll.config.model import Binding
from sr_poll.model import Message
from sr_poll.poll.failover import node_queue
from tests.faults import kills
from tests.faults.chain import Chain
from tests.faults.scenarios import FAILOVER
from tests.rig.brokers import Tap
from tests.rig.commands import Program, poller, put
from tests.rig.proxy import Proxy
from tests.rig.sources import Source

OURS, ELSEWHERE = "127.0.0.1", "192.0.2.1"  # only ever compared with this host's own addresses


@pytest.fixture
def web(source_server):
    return Source("http", source_server("http"))


@pytest.fixture
def node(web, home):
    def make(name, broker, *lines):
        own = {"XDG_STATE_HOME": str(home / name)}
        return poller(web, broker, "sleep 0.3", "settle 0.2", *lines, name=broker.exchange, environment=own)

    return make


def becomes(node, role):
    node.wait(lambda: node.status()["role"] == role)


def knows(node, name):
    node.wait(lambda: "announced by the node" in node.run("why", name, expect=None).stdout)


def names(tap):
    return sorted(message.body.decode().split()[2].rpartition("/")[2] for message in tap.drain())


def backlog(web, count):
    return [put(web.root, f"old{number:04}").name for number in range(count)]


def test_a_standby_takes_over_after_a_kill_and_after_a_cut(tmp_path, web, amqp):
    with Chain(tmp_path, web, amqp, **FAILOVER) as chain:
        chain.traffic.burst(300)
        assert chain.catch_up()
        for fault in (kills.active_poller_killed, kills.active_poller_cut_off):
            result = chain.endure(fault)
            assert result.is_sound and result.repeated < 50, f"{result}\n{chain.logs()}"
        for each in chain.pollers:  # what the cut-off one found meanwhile, the other has announced
            each.wait(lambda each=each: each.status()["backlog"] == 0)
        assert len(kills.active(chain)) == 2


def test_a_late_joiner_with_the_rights_of_a_source_repeats_nothing(web, amqp, node):
    user = amqp.as_role("source")
    tap, old = user.tap(), backlog(web, 2500)
    first, second = (node(name, user, "failover on") for name in "ab")
    first.run("start")
    tap.wait(len(old))
    second.run("start")
    becomes(second, "standby")
    assert "(active)" in first.run("status").stdout
    assert "(standby)" in second.run("status").stdout
    knows(second, old[-1])
    first.run("stop")
    put(web.root, "zzz")
    tap.wait(len(old) + 1)
    assert names(tap) == [*old, "zzz"]
    assert second.status()["role"] == "active"


@pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)
def test_what_nobody_is_bound_to_is_still_held_after_a_takeover(web, broker, node, home):
    old = backlog(web, 5)
    if broker.kind == "local":
        broker.url = f"local:{home}/broker.db"
    first, second = (node(name, broker, "failover on") for name in "ab")
    first.run("start")
    first.wait(lambda: first.status()["held"] == 5)
    second.run("start")
    becomes(second, "standby")
    first.run("stop")
    second.wait(lambda: second.status()["held"] == 5)
    tap = broker.tap()
    tap.wait(5)
    assert names(tap) == old


def test_once_sends_a_backlog_of_several_windows_and_the_next_node_repeats_none(web, amqp, node):
    tap, old = amqp.tap(), backlog(web, 4500)
    first, second = (node(name, amqp, "failover on") for name in "ab")
    second.run("start", "-vip", ELSEWHERE)
    becomes(second, "standby")
    second.run("stop")
    first.run("once")
    second.run("once")
    assert names(tap) == old


def test_the_node_with_the_vip_is_the_active_one(web, amqp, node):
    tap, old = amqp.tap(), backlog(web, 20)
    first, second = node("a", amqp), node("b", amqp)
    second.run("start", "-vip", ELSEWHERE)
    becomes(second, "standby")
    assert not names(tap)
    first.run("start", "-vip", OURS)
    knows(second, old[-1])
    first.run("stop")
    put(web.root, "zzz")
    second.run("restart", "-vip", OURS)
    tap.wait(len(old) + 1)
    assert names(tap) == [*old, "zzz"]


def test_a_standby_outlives_nonsense_and_the_deletion_of_its_exchange(web, amqp, node):
    tap = amqp.tap()
    first, second = (node(name, amqp, "failover on") for name in "ab")
    for each, role in ((first, "active"), (second, "standby")):
        each.run("start")
        becomes(each, role)
    exchange = node_queue(load("poll", first.name, []), Credentials(), "").bindings[0].exchange
    nonsense = [[], {}, {"node": "x", "files": 1}, {"node": "x", "files": [[1, [1] * 7]]}, {"node": "x", "covered": []}]
    nonsense.append({"node": "x", "files": [["/d", ["name", None, None, None, None, None, None]]]})
    broker = amqp.connect()
    broker.publish([Message(exchange, "x", json.dumps(body).encode()) for body in nonsense]).result()
    second.wait(lambda: second.log().count("ignored a message") == len(nonsense))
    broker.delete_exchange(exchange, force=True)
    put(web.root, "later")
    tap.wait(1)
    for each in (first, second):
        each.wait(lambda each=each: "announced" in each.run("why", "later", expect=None).stdout)
        each.wait(lambda each=each: each.status()["health"] == "ok")


STOP_BEFORE_SAVING = """
import os, threading, time
from sr_poll.store.database import Database

class Stop:
    def __init__(self, parent):
        self.lister, transaction = None, Database.transaction
        gate = os.environ["XDG_STATE_HOME"] + "/gate"

        def after_the_gate(database):
            if threading.current_thread() is self.lister and os.path.exists(gate):
                open(gate + ".reached", "w").close()
                while os.path.exists(gate):
                    time.sleep(0.01)
            return transaction(database)

        Database.transaction = after_the_gate

    def on_line(self, parent):
        self.lister = threading.current_thread()
        return True

self.plugin = "Stop"
"""


def test_a_pass_does_not_queue_what_the_active_node_announced_meanwhile(web, local, node, home):
    """The last pass of a node that comes back from a cut is like this one."""
    local.url = f"local:{home}/broker.db"
    tap, plugin = local.tap(), put(home, "stop.py", STOP_BEFORE_SAVING.encode())
    first, second = (node(name, local, "failover on", "settle 0", f"plugin {plugin}") for name in "ab")
    for each, role in ((first, "active"), (second, "standby")):
        each.run("start")
        becomes(each, role)
    first.run("pause")
    put(web.root, "both")
    gate = put(home / "b", "gate")
    try:
        second.run("now")
        second.wait(gate.with_suffix(".reached").exists)
        first.run("resume")
        tap.wait(1)
        knows(second, "both")
    finally:
        gate.unlink()
    second.wait(lambda: "1 to announce" in second.log())
    assert second.status()["backlog"] == 0


def test_a_standby_with_a_backlog_is_healthy_again_when_the_broker_is_back(web, amqp, node):
    with Proxy(amqp.port) as wire:
        standby = node("a", amqp, f"broker {amqp.url_through(wire)}", "settle 0", f"vip {ELSEWHERE}")
        standby.run("start")
        becomes(standby, "standby")
        put(web.root, "waits")
        standby.run("now")
        standby.wait(lambda: standby.status()["backlog"] == 1)
        wire.cut()
        standby.wait(lambda: len(standby.status()["troubles"]) == 2)  # of failover, and of the announcer
        wire.restore()
        standby.wait(lambda: standby.status()["health"] == "ok")


def test_with_several_post_brokers_the_nodes_meet_on_the_first_that_is_there(web, amqp, local, home):
    def node(name):
        polling = "dialect sr3", f"pollUrl {web.url}/", f"path {web.path}", "scheduled_interval 0.3", "failover on"
        posting = (f"post_broker {url}\npost_exchange {amqp.exchange}" for url in urls)
        return Program("poll", amqp.exchange, *polling, *posting, environment={"XDG_STATE_HOME": str(home / name)})

    def names_at(tap):
        return sorted({json.loads(message.body)["relPath"].rpartition("/")[2] for message in tap.messages})

    with Proxy(amqp.port) as proxy:
        urls = amqp.url_through(proxy), f"local:{home}/broker"
        near = Tap(local.connect(urls[1]), Queue("q_tap", (Binding(amqp.exchange, "#"),)))
        first, second, far = node("a"), node("b"), amqp.tap()
        proxy.cut()
        put(web.root, "a")
        first.run("start")
        first.wait(lambda: names_at(near) == ["a"])
        second.run("start")
        becomes(second, "standby")
        knows(second, "a")
        proxy.restore()
        first.wait(lambda: all("failover is back" in each.log() for each in (first, second)))
        first.wait(lambda: sorted(each.status()["role"] for each in (first, second)) == ["active", "standby"])
        put(web.root, "b")
        first.wait(lambda: names_at(near) == names_at(far) == ["a", "b"])
