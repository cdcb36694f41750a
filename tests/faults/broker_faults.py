"""Faults of the broker, and of the way to it."""

import re
import time

from tests.faults.kills import await_download, outbox_size
from tests.rig.commands import DAY_OLD


def _outage(chain, begin, end, seconds=0):
    """Polling must go on into the outbox meanwhile, and `status` must tell."""
    began = time.monotonic()
    begin()
    chain.wait(lambda: chain.poller.status()["health"] == "failing" and outbox_size(chain.poller) >= 20)
    time.sleep(max(0, began + seconds - time.monotonic()))
    end()


def _on_wires(chain, action):
    return lambda: [getattr(wire, action)() for wire in chain.wires.values()]


def cut(chain):
    """Broker cut off"""
    _outage(chain, _on_wires(chain, "cut"), _on_wires(chain, "restore"))


def long_cut(chain):
    """Broker cut off for 20 s"""
    _outage(chain, _on_wires(chain, "cut"), _on_wires(chain, "restore"), 20)


def black_hole(chain):
    """Broker in a silent black hole, until that is noticed"""
    _outage(chain, _on_wires(chain, "black_hole"), _on_wires(chain, "restore"))


def restart(chain):
    """Broker restarted"""
    _outage(chain, chain.broker.server.stop, chain.broker.server.start)


def crash(chain):
    """Broker killed with `kill -9`, and started again"""
    _outage(chain, chain.broker.server.kill, chain.broker.server.start)


def memory_alarm(chain):
    """Memory alarm"""
    server = chain.broker.server
    try:
        server.memory_alarm()
        chain.poller.says("holds publishers back")
    finally:
        server.memory_alarm(on=False)


def nack(chain):
    """A full queue refuses announcements (nack)"""
    server, policy = chain.broker.server, '{"max-length": 5, "overflow": "reject-publish"}'
    chain.traffic.pause()  # RabbitMQ drops what a queue already holds beyond a new limit
    assert chain.catch_up()
    server.ctl("set_policy", chain.broker.queue, f"^{re.escape(chain.broker.queue)}$", policy)
    chain.subscriber.stop()
    chain.traffic.resume()
    chain.poller.says("nack")
    server.ctl("clear_policy", chain.broker.queue)
    chain.subscriber.start()


def exchange_deleted(chain):
    """Exchange deleted, and the binding with it"""
    assert chain.broker.connect().delete_exchange(chain.broker.exchange, force=True)


def queue_deleted(chain):
    """Queue deleted while empty"""
    chain.traffic.pause()
    assert chain.catch_up()
    assert chain.broker.connect().delete_queue(chain.broker.queue, force=True)
    chain.traffic.resume()
    chain.subscriber.says("replay")
    chain.subscriber.run("dismiss")


def full_queue_deleted(chain):
    """Queue deleted with messages in it, and then `replay`"""
    chain.subscriber.stop()
    broker = chain.broker.connect()
    chain.wait(lambda: broker.backlog(chain.broker.queue) >= 10)
    assert broker.delete_queue(chain.broker.queue, force=True)
    chain.subscriber.start()
    chain.subscriber.says("replay")
    chain.poller.run("replay", "--since", "1h")
    chain.subscriber.run("dismiss")


def slow_download(chain):
    """A download outlasts heartbeats and `consumer_timeout`"""
    setting = (
        "application:set_env(rabbit, consumer_timeout, {}), application:set_env(rabbit, channel_tick_interval, {})."
    )
    try:
        chain.broker.server.ctl("eval", setting.format(3000, 500))
        for wire in chain.wires.values():  # only a new channel takes the setting
            wire.cut()
            wire.restore()
        name = chain.traffic.write("slow", 22 << 20, DAY_OLD)
        await_download(chain, name, 1)
        chain.wait(lambda: "timed out" in chain.subscriber.log())
        chain.wait((chain.traffic.outputs[0] / name).exists)
    finally:
        chain.broker.server.ctl("eval", setting.format(1_800_000, 60_000))


def first_url_dies(chain):
    """The first of two broker URLs goes dead for good"""
    for node in chain.nodes:
        node.write(f"{node.lines[0]} {chain.broker.url}", *node.lines[1:])
        node.run("reload")
    assert chain.catch_up()
    for wire in chain.wires.values():
        wire.cut()
