"""How soon new files are announced."""

import random
import shutil
import time

from bench.process import verify
from bench.queues import AmqpQueue
from bench.table import Line, Timing, under, verdict
from bench.trees import Tree
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts

SLEEP, SETTLE, PER_MINUTE = 3, 2, 1200
ARRIVALS = 8


def busy_directory(lab):
    """The first file makes its directory busy, and is not timed."""
    tree = Tree(lab.scaled(1200), per_directory=1)
    source = lab.source("http", tree, root=lab.served / "busy")
    busy, waits, dice = source.root / tree.path(tree.files // 2).partition("/")[0], [], random.Random(1)
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue, f"sleep {SLEEP}", f"max_requests_per_minute {PER_MINUTE}")
        with user.start("sr_poll", "foreground", "bench") as poller:
            poller.wait_until(queue.count)
            with user.state("poll") as state:
                poller.wait_until(lambda: Facts(state).get(Fact.GOOD_PASS_AT))
            walk = Timing(poller.elapsed(), note="with start-up")
            poller.wait_until(lambda: queue.count() == tree.files)
            for number in range(1 + ARRIVALS):
                time.sleep(dice.uniform(0, SLEEP))
                (busy / f"new_{number}.grib2").write_bytes(bytes(1024))
                written, wanted = time.perf_counter(), tree.files + number + 1
                poller.wait_until(lambda wanted=wanted: queue.count() >= wanted)
                waits.append(time.perf_counter() - written)
        verify("our messages", queue.count(), tree.files + len(waits))
    shutil.rmtree(source.root)
    work = (
        f"A new file in one busy directory of {tree.files:,}, HTTP, {PER_MINUTE:,} requests a minute, `sleep {SLEEP}`"
    )
    mean, worst, most = sum(waits[1:]) / ARRIVALS, max(waits[1:]), SLEEP + SETTLE + 2
    ours = Timing(worst, note=f"the slowest of {ARRIVALS}; mean {mean:.2f} s")
    ratio = f"{walk.seconds / worst:.2f}x sooner"
    yield Line(work, str(ours), f"ours, a full walk: {walk}", ratio, f"under {most} s", verdict(worst < most))


def fresh_files(lab):
    files = lab.scaled(500)
    ours = lab.median(_fresh_batch, lab, files)
    yield under(f"Announce {files:,} fresh files, far FTP, from the start of `once`", ours.seconds, 4, "s", ours)


def _fresh_batch(lab, files):
    source = lab.source("ftp", Tree(1), far=True, root=lab.served / "fresh")
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue)
        user.run("sr_poll", "baseline", "bench")
        for number in range(files):
            (source.root / f"new_{number:07}.grib2").write_bytes(bytes(4096))
        ours = user.run("sr_poll", "once", "bench")
        verify("our messages", queue.count(), files)
    shutil.rmtree(source.root)
    return ours


ROWS = {"busy-directory": busy_directory, "fresh-files": fresh_files}
