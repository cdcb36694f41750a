"""What a fault must not cause besides loss: a subscriber left out, a storm of alerts or repeats, a stalled schedule."""

import base64
import itertools
import json
import time

import pytest

from sr_poll.model import DAY, Message
from tests.faults.chain import Chain
from tests.rig.commands import poller, put, subscriber, tree
from tests.rig.sources import Source

# Once the exchange is found gone, the announcer's clock runs past one more try, then stands until the path exists.
GRACE_UNTIL = """
import os, time, types
from sr_poll.runtime import announcer, post_link

class Grace:
    def __init__(self, parent):
        self.stopped_at = None
        announcer.time = types.SimpleNamespace(time=time.time, monotonic=self.monotonic)
        post_link.log.addFilter(self.watch)

    def watch(self, record):
        if "was gone" in record.msg:
            self.stopped_at = time.monotonic() + announcer.PROBE_EVERY + 0.1
        return True

    def monotonic(self):
        if self.stopped_at and not os.path.exists({path!r}):
            return min(self.stopped_at, time.monotonic())
        return time.monotonic()

    def on_start(self, parent):
        return True

self.plugin = "Grace"
"""

# Widens the gap between a file's rename and its receipt.
SLOW_DIRECTORY = """
import time
from sr_poll.subscribe.download import commit

class Slow:
    def __init__(self, parent):
        commit.sync_path = lambda path: time.sleep(0.4)

    def on_start(self, parent):
        return True

self.plugin = "Slow"
"""


@pytest.fixture
def web(source_server):
    return Source("http", source_server("http"))


def test_every_subscriber_gets_the_files_that_came_while_the_exchange_was_gone(web, amqp, tmp_path):
    fetchers = {name: subscriber(web, amqp, tmp_path / name, "accept .*", name=name) for name in ("early", "late")}
    plugin = put(tmp_path, "grace.py", GRACE_UNTIL.format(path=str(tmp_path / "bound")).encode())
    feed = poller(web, amqp, "sleep 0.3", "settle 0", f"plugin {plugin}")
    put(web.root, "before")
    for program in (*fetchers.values(), feed):
        program.run("start")
    feed.wait(lambda: all(tree(tmp_path / name) for name in fetchers))
    fetchers["late"].run("stop")
    amqp.connect().delete_exchange(amqp.exchange, force=True)
    put(web.root, "after")
    feed.wait(lambda: "was gone" in feed.log())
    fetchers["early"].run("setup")
    time.sleep(2.2)  # a held announcement would have been tried again by now
    fetchers["late"].run("start")
    (tmp_path / "bound").touch()
    feed.wait(lambda: all("after" in tree(tmp_path / name) for name in fetchers))


def test_one_unwritable_subdirectory_raises_one_alert_while_other_files_flow(web, amqp, tmp_path):
    with Chain(tmp_path, web, amqp) as chain:
        locked = chain.traffic.outputs[0] / "locked"
        locked.mkdir(mode=0o555)
        alerts = chain.subscriber.log().count("alert: ")
        put(web.root, "locked/a")
        chain.subscriber.says("Permission denied")
        for _ in range(3):
            chain.traffic.write()
            assert chain.catch_up()
        assert chain.subscriber.log().count("alert: ") == alerts + 1
        locked.chmod(0o755)
        chain.wait(lambda: tree(locked) == {"a": b"data"} and chain.subscriber.status()["health"] == "ok")


def test_a_full_state_disk_does_not_repeat_what_was_confirmed(web, amqp, tmp_path):
    with Chain(tmp_path, web, amqp, wired=True) as chain:
        tap, wire = amqp.tap(), chain.wires[chain.poller]
        wire.cut()
        chain.traffic.write()
        chain.wait(lambda: chain.poller.status()["backlog"])
        chain.poller.suffer(disk_full=True)
        chain.poller.says("cannot write")
        wire.restore()
        tap.wait(1)
        time.sleep(3)  # several tries to note the confirm
        chain.poller.suffer()
        chain.wait(lambda: chain.poller.status()["backlog"] == 0 and chain.poller.status()["health"] == "ok")
        assert len(tap.drain()) == 1


def test_a_schedule_goes_on_after_the_clock_is_set_back(web, amqp, tmp_path):
    with Chain(tmp_path, web, amqp) as chain:
        chain.poller.add("schedule * * * * *")
        chain.poller.run("reload")
        chain.traffic.write()
        chain.poller.suffer(clock_ahead=-DAY - time.time() % 60 + 53)  # so that a minute is soon full
        assert chain.catch_up()


def test_older_inline_content_never_replaces_newer(web, amqp, tmp_path):
    plugin = put(tmp_path, "slow.py", SLOW_DIRECTORY.encode())
    lines = ("topic_prefix v03", "instances 3", "prefetch 1", f"plugin {plugin}", "accept .*")
    fetch = subscriber(web, amqp, tmp_path / "out", *lines)
    fetch.run("start")

    def version(name, number):
        content = {"encoding": "base64", "value": base64.b64encode(b"%d" % number).decode()}
        body = {"pubTime": f"20270102T03040{number}.0", "baseUrl": web.url, "relPath": name, "content": content}
        return Message(amqp.exchange, "v03.x", json.dumps(body).encode())

    names = [f"f{number}" for number in range(6)]
    broker = amqp.connect()
    orders = zip(names, itertools.permutations((1, 2, 3)), strict=True)
    broker.publish([version(name, number) for name, order in orders for number in order]).result()
    fetch.wait(lambda: broker.backlog(f"{amqp.queue}.fetch") == 0)
    fetch.run("stop")
    fetch.run("once")
    assert tree(tmp_path / "out") == dict.fromkeys(names, b"3")
