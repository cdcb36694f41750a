"""Faults: programs that are killed. Each function's docstring is its row in the table."""

import time

from sr_poll.store.database import Database
from sr_poll.store.outbox import Outbox
from tests.rig.commands import DAY_OLD

BURST = 5000


def kill_in_every_way(chain, node):
    for whom in ("worker", "supervisor", "group"):
        chain.traffic.burst(100)
        time.sleep(chain.random.uniform(0.3, 1.0))
        node.kill(whom)
        if whom != "worker":
            node.start()


def poller_killed(chain):
    """`kill -9` of the poller: worker, supervisor, then all"""
    kill_in_every_way(chain, chain.poller)


def subscriber_killed(chain):
    """`kill -9` of the subscriber: worker, supervisor, then all"""
    kill_in_every_way(chain, chain.subscriber)


def relay_killed(chain):
    """`kill -9` of sr_sarra: worker, supervisor, then all"""
    kill_in_every_way(chain, chain.relays[0])


def outbox_size(node):
    with Database(next(node.state.glob("*.db")), read_only=True) as database:
        return Outbox(database).backlog()


def _kill_in_a_burst(chain, node):
    """The way to the broker must have a delay, or it would be over too soon."""
    chain.traffic.burst(BURST)
    chain.wait(lambda: outbox_size(node) > BURST - 1500)
    chain.wait(lambda: outbox_size(node) < BURST - 1500)
    time.sleep(0.25)  # for the next window to reach the broker
    node.kill()
    assert outbox_size(node) > 100, "the kill came too late"


def poller_killed_in_a_burst(chain):
    """`kill -9` of the poller amid 5,000 announcements"""
    _kill_in_a_burst(chain, chain.poller)
    chain.poller.start()


def subscriber_killed_in_a_burst(chain):
    """`kill -9` of the subscriber amid 2,000 downloads"""
    chain.traffic.burst(2000)
    before = chain.landings.stat().st_size
    chain.wait(lambda: chain.landings.stat().st_size > before + 20_000)
    chain.subscriber.kill()
    chain.subscriber.start()


def one_subscriber_dies(chain):
    """One of two hosts that share a queue dies for good"""
    chain.traffic.burst(600)
    chain.wait(lambda: any(chain.traffic.outputs[1].glob("burst*/*")))
    chain.subscribers[1].kill()


def await_download(chain, name, size):
    """Until this much of the file is on disk."""
    chain.wait(lambda: any(path.stat().st_size >= size for path in chain.traffic.outputs[0].glob(f".{name}.*")))


def killed_in_a_large_download(chain):
    """`kill -9` during a large download, which then resumes"""
    await_download(chain, chain.traffic.write("resumed", 16 << 20, DAY_OLD), 14 << 20)
    chain.subscriber.kill()
    chain.subscriber.start()
    chain.wait(lambda: any("/resumed" in line and " 206 " in line for line in chain.source.requests()))


def killed_with_a_parked_download(chain):
    """`kill -9` during a download so long that its message was acknowledged"""
    chain.traffic.write("parked", 10 << 20, DAY_OLD)
    chain.wait(lambda: chain.subscriber.json("jobs", "--status", "running"))
    chain.subscriber.kill()
    chain.subscriber.start()


def active(chain):
    """The active poller, and then the others, once each knows its role."""

    def in_order():
        roles = {node: node.status()["role"] for node in chain.pollers if node.pidfile.pid()}
        return sorted(roles.values()) == ["active", *["standby"] * (len(roles) - 1)] and sorted(roles, key=roles.get)

    return chain.wait(in_order)


def active_poller_killed(chain):
    """Failover: the active poller is killed"""
    node = active(chain)[0]
    node.kill()
    chain.afterwards.callback(node.start)


def active_poller_killed_in_a_burst(chain):
    """Failover: the active poller is killed amid 5,000 announcements"""
    node = active(chain)[0]
    _kill_in_a_burst(chain, node)
    chain.afterwards.callback(node.start)


def active_poller_cut_off(chain):
    """Failover: the active poller falls into a black hole"""
    node = active(chain)[0]
    chain.wires[node].black_hole()
    chain.afterwards.callback(chain.wires[node].restore)
