"""How long a healthy file waits behind what is unrelated to it."""

import os
import time
from contextlib import closing, contextmanager

from bench.queues import AmqpQueue
from bench.table import under
from sr_poll.broker import connect
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.model import Announcement
from sr_poll.wire import Encoder
from tests.rig.faulty_sources import Web, hang

MOST = 5  # seconds
LARGE = 1 << 30


def _answer(exchange):
    """By the start of the name."""
    name = exchange.path[1:]
    if name.startswith("hung"):
        return hang(exchange.connection)
    if name.startswith("large"):
        exchange.reply(Content_Length=LARGE)
        for _ in range(LARGE >> 16):
            exchange.wfile.write(bytes(1 << 16))
            time.sleep(0.05)
        return None
    is_first_try = name == "late" and sum(path == "/late" for _, path, _ in exchange.server.seen) == 1
    if name.startswith("gone") or is_first_try:
        return exchange.reply(404)
    time.sleep(2 if name.startswith("slow") else 0)
    return exchange.reply(body=bytes(1024))


class Scene:
    """A running subscriber, and two sources."""

    def __init__(self, user, queue, broker, process, sites):
        self.user, self.process, (self.site, self.other) = user, process, sites
        self._broker, self._encoder = broker, Encoder(Settings(post_exchange=queue.exchange), "localhost")

    def announce(self, site, names, **facts):
        files = (Announcement(site.url, name, version=os.urandom(8).hex(), **facts) for name in names)
        self._broker.publish(list(map(self._encoder.encode, files))).result()

    def fill(self, stem, count, **facts):
        for start in range(0, count, 2000):
            self.announce(self.site, (f"{stem}{n}" for n in range(start, min(count, start + 2000))), **facts)
        self.process.wait_until(lambda: self.site.seen)

    def wait_of(self, site, name="healthy", **facts):
        began = time.perf_counter()
        self.announce(site, [name], size=1024, **facts)
        self.process.wait_until((self.user.home / "in" / name).exists)
        return time.perf_counter() - began


@contextmanager
def _scene(lab):
    with lab.user() as user, AmqpQueue(lab, user) as queue, Web(_answer) as site, Web(_answer) as other:
        user.configure_reader("subscribe", queue, user.home / "in")
        with (
            closing(connect((lab.rabbitmq.credentials_line,), Settings(), Credentials(), name="bench")) as broker,
            user.start("sr_subscribe", "foreground", "bench") as process,
        ):
            process.wait_until(lambda: "taking messages" in process.output())
            yield Scene(user, queue, broker, process, (site, other))


def _behind(stem, words):
    def row(lab):
        with _scene(lab) as scene:
            scene.fill(stem, count := lab.scaled(10_000))
            yield under(f"A file behind {count:,} of {words}", scene.wait_of(scene.other), MOST, "s")

    return row


def behind_large(lab):
    with _scene(lab) as scene:
        scene.fill("large", count := lab.scaled(450), size=LARGE)
        yield under(f"A small file behind {count} large ones of its source", scene.wait_of(scene.site), MOST, "s")


def during_reload(lab):
    with _scene(lab) as scene:
        scene.fill("large", 20, size=LARGE)
        with scene.user.start("sr_subscribe", "reload", "bench") as reload:
            scene.process.wait_until(lambda: reload.ended.is_set() or "reloading" in scene.process.output())
            yield under("A file during `reload`, with 20 large ones under way", scene.wait_of(scene.other), MOST, "s")


def behind_vanished(lab):
    with _scene(lab) as scene:
        scene.fill("gone", count := lab.scaled(2000))
        scene.process.wait_until(lambda: len(scene.site.seen) > count)
        work = f"A file whose first try fails, behind {count:,} retries of its source's vanished files"
        yield under(work, scene.wait_of(scene.site, "late"), 2, "s")  # it backs off for a second


def behind_backlog(lab):
    with _scene(lab) as scene:
        scene.fill("old", count := lab.scaled(50_000), size=1024, is_backlog=True)
        work = f"A file of priority 9 behind a backlog of {count:,} in the queue"
        yield under(work, scene.wait_of(scene.site, "warning", priority=9), MOST, "s")


ROWS = {
    "wait-slow-source": _behind("slow", "a source that takes 2 s for each"),
    "wait-hung-source": _behind("hung", "a hung source"),
    "wait-large-files": behind_large,
    "wait-reload": during_reload,
    "wait-vanished": behind_vanished,
    "wait-backlog": behind_backlog,
}
