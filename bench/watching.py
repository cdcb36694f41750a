"""sr_watch: how soon a moved-in file is announced, and a first pass with checksums."""

import time

from bench.peers import start_sr3
from bench.process import verify
from bench.queues import AmqpQueue
from bench.table import Timing, speed, under
from bench.trees import Tree

ARRIVALS = 50


def _lines(queue, root):
    return f"post_broker {queue.url}", f"post_exchange {queue.exchange}", f"path {root}", "post_base_url file:/"


def _tree(lab, tree):
    return tree.build(lab.served / tree.name)


def moved_in(lab):
    """From the rename until the message is in its queue, alone and while a huge file is read for its checksum."""
    for beside, huge in (("", 0), (", beside a checksum of 100 GB", 100 * 10**9)):
        waits = _arrivals(lab, lab.scaled(ARRIVALS), huge)
        work = f"sr_watch announces a moved-in file{beside}: the slowest of {len(waits)}"
        yield under(f"{work}; mean {1000 * sum(waits) / len(waits):.0f} ms", max(waits), 0.2, "s")


def _arrivals(lab, count, huge):
    waits = []
    with lab.user() as user, AmqpQueue(lab, user) as queue:
        (root := user.home / "watched").mkdir()
        user.configure("watch", *_lines(queue, root))

        def move_in(name, size):
            with open(user.home / name, "wb") as file:
                file.truncate(size)
            (user.home / name).rename(root / name)

        with user.start("sr_watch", "foreground", "bench") as watch:
            move_in("first", 1024)
            watch.wait_until(queue.count)
            if huge:
                move_in("huge", huge)
            for number in range(count):
                time.sleep(0.05)
                began = time.perf_counter()
                move_in(f"{number}.grib2", 50_000)
                watch.wait_until(lambda number=number: queue.count() > number + 1, every=0.001)
                waits.append(time.perf_counter() - began)
        verify("our messages", queue.count(), count + 1)
    return waits


def first_pass(lab):
    tree = Tree(lab.scaled(20_000), per_directory=500, size=10_000)
    ours = lab.median(_ours, lab, tree)
    yield speed(f"sr_watch, first pass, {tree.files:,} files of 10 kB, SHA-512", ours, "sr3", lab.peer(_sr3, tree))


def _ours(lab, tree):
    with lab.user() as user, AmqpQueue(lab, user) as queue:
        user.configure("watch", *_lines(queue, _tree(lab, tree)), "sum s", "post_format v03", "settle 0")
        with user.start("sr_watch", "foreground", "bench") as watch:
            watch.wait_until(lambda: queue.count() >= tree.files)
            return Timing(watch.elapsed(), tree.files)


def _sr3(lab, tree):
    """It announces the directories too. It would keep each checksum in an attribute, and so read no file next time."""
    with lab.user() as user, AmqpQueue(lab, user) as queue:
        lines = "post_on_start True", "sleep 0.01", "batch 1000", "xattr_disable True", "logEvents none"
        with start_sr3(user, "watch", *_lines(queue, _tree(lab, tree)), *lines) as watch:
            watch.wait_until(lambda: queue.count() >= tree.files)
            return Timing(watch.elapsed(), tree.files)


ROWS = {"watch-moved-in": moved_in, "watch-first-pass": first_pass}
