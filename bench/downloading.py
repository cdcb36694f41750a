"""Downloads from a queue that is already full, and the delay of a fresh file through the whole chain."""

import filecmp
import math
import os
import random
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.peers import start_aria2, start_lftp, start_rclone, start_s5cmd, start_sr3
from bench.process import Failed, verify
from bench.queues import AmqpQueue
from bench.table import Timing, speed, under
from bench.trees import Tree
from sr_poll.config.settings import Settings

SMALL = 4096
MIB = 2**20
CAP = 5


@contextmanager
def announced(lab, source, *lines):
    """A user, a queue that holds an announcement of each file, and an empty directory."""
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue, *lines)
        user.run("sr_poll", "once", "bench")
        verify("messages to start from", queue.count(), source.files)
        (user.home / "got").mkdir()
        yield user, queue, user.home / "got"


def subscribe(lab, source, *lines):
    with announced(lab, source) as (user, queue, target):
        user.configure_reader("subscribe", queue, target, source.server.config_lines, *lines)
        timing = user.run("sr_subscribe", "once", "bench", count=source.files)
        verify("whole files, and messages left", (whole(source, target), queue.count()), (source.files, 0))
        return timing


def sarra(lab, source):
    with announced(lab, source) as (user, queue, target), AmqpQueue(lab, user) as onward:
        posting = [f"post_broker {onward.url}", f"post_exchange {onward.exchange}", "post_base_url http://127.0.0.1/"]
        user.configure_reader("sarra", queue, target, *posting)
        timing = user.run("sr_sarra", "once", "bench", count=source.files)
        found = whole(source, target / source.path.lstrip("/")), onward.count(), queue.count()
        verify("whole files, messages passed on, and messages left", found, (source.files, source.files, 0))
        return timing


def sr3(lab, source):
    with announced(lab, source) as (user, queue, target):
        where = [f"broker {queue.url}", f"exchange {queue.exchange}", f"queueName {queue.name}"]
        lines = ["topicPrefix v02.post", "subtopic #", f"directory {target}", f"messageCountMax {source.files}"]
        with start_sr3(user, "subscribe", *where, *lines) as process:
            return until_done_or_cut_off(lab, process, source, target)


def copy_small(start, lab, source):
    with lab.user() as user:
        (target := user.home / "got").mkdir()
        with start(user, source, target) as process:
            return until_done_or_cut_off(lab, process, source, target)


def copy_large(start, lab, source):
    """To its exit, since the file has its name and its length before it is whole."""
    with lab.user() as user:
        (target := user.home / "got").mkdir()
        with start(user, source, target) as process:
            timing = process.finish()
        verify("whole files of the peer", whole(source, target), source.files)
        return timing


def _rclone_copy(user, source, target):
    return start_rclone(user, "copy", source, target)


SMALL_FILE_PEERS = {
    "sr3": sr3,
    "rclone": partial(copy_small, _rclone_copy),
    "lftp": partial(copy_small, start_lftp),
    "s5cmd": partial(copy_small, start_s5cmd),
}


def until_done_or_cut_off(lab, process, source, target):
    """To its last file, so that a peer is not charged for a slow exit."""

    def arrived():
        return sum(name.endswith(".grib2") for _, _, names in os.walk(target) for name in names)

    early = process.wait_until(arrived, every=0.05)
    began, limit = process.elapsed(), lab.options.peer_limit or math.inf
    process.wait_until(lambda: arrived() == source.files or process.elapsed() > began + limit, every=0.05)
    late, ended = arrived(), process.elapsed()
    process.wait_until(lambda: whole(source, target) >= late, seconds=30)
    if late == source.files:
        return Timing(ended, late)
    if late == early:
        raise Failed("the peer got no file after its first ones; raise --peer-limit")
    return Timing(ended - began, late - early, note=f"cut off at {late:,} files, timed from its first")


def whole(source, target):
    filecmp.clear_cache()
    names = [os.path.relpath(f"{folder}/{name}", target) for folder, _, names in os.walk(target) for name in names]
    return len(filecmp.cmpfiles(source.root, target, names, shallow=False)[0])


def small_files(kind, lab, far=False, files=2000, **targets):
    source = lab.source(kind, Tree(lab.scaled(files), size=SMALL), far)
    work = f"Download {source.files:,} files of 4 KiB, {'far' if far else 'near'} {kind.upper()}"
    ours = lab.median(subscribe, lab, source)
    for name, at_least in targets.items():
        yield speed(work, ours, name, lab.peer(SMALL_FILE_PEERS[name], source), at_least)


def big_file(lab):
    size = lab.scaled(400)
    source, tenth = (lab.source("sftp", Tree(1, size=size * MIB // part)) for part in (1, 10))
    ours = in_mib(lab.median(subscribe, lab, source), size)
    peer = in_mib(lab.peer(partial(copy_large, _rclone_copy), source), size)
    yield speed(f"Download one file of {size} MiB, near SFTP", ours, "rclone", peer, at_least=1)
    growth = ours.memory - lab.median(subscribe, lab, tenth).memory
    yield under("Memory beyond that for a tenth of the size", max(0, growth), 20, "MB")


def capped(kind, lab):
    size = lab.scaled(200)
    source = lab.source(kind, Tree(1, size=size * MIB), far=True, rate=CAP * MIB)
    work = f"Download one file of {size} MiB, far {kind.upper()}, {CAP} MiB/s for each connection"

    def ours(*lines):
        return in_mib(lab.median(subscribe, lab, source, *lines), size)

    def peer(start, **options):
        return in_mib(lab.peer(partial(copy_large, partial(start, **options)), source), size)

    if kind == "s3":
        yield speed(work, ours(), "s5cmd", peer(start_s5cmd), at_least=1)
        return
    usual, widest = ours(), peer(start_aria2, connections=16)
    yield speed(work, usual, "aria2 on 16", widest, at_least=1)
    yield speed(work, usual, "aria2 on 4", peer(start_aria2, connections=4))
    yield speed(f"{work}, `max_connections 16`", ours("max_connections 16"), "aria2 on 16", widest)


def in_mib(timing, size):
    return timing and timing._replace(count=size, unit=" MiB")


def added_sarra(lab):
    source = lab.source("http", Tree(lab.scaled(2000), size=SMALL))
    work = f"Download and announce {source.files:,} files with `sr_sarra`, near HTTP"
    yield speed(work, lab.median(sarra, lab, source), "our sr_subscribe", lab.median(subscribe, lab, source))


def fresh_file(lab):
    old, fresh = lab.scaled(10_000), lab.scaled(200, least=5)
    timing = lab.median(_delay_of_fresh_files, lab, old, fresh)
    work = f"Fresh file to disk, p99 of {fresh}, `sleep 1`, among {old:,} old ones, SFTP"
    yield under(work, timing.seconds, 1 + Settings().settle + 0.5, "s", timing)


def _delay_of_fresh_files(lab, old, fresh):
    with tempfile.TemporaryDirectory(dir=lab.served) as private:
        source = lab.source("sftp", Tree(old), root=Path(private) / "live")
        with lab.user(source) as user, AmqpQueue(lab, user) as queue:
            target = user.home / "got"
            user.configure_poll(source, queue, "sleep 1")
            user.configure_reader("subscribe", queue, target)
            user.run("sr_poll", "baseline", "bench")
            with (
                user.start("sr_poll", "foreground", "bench") as poller,
                user.start("sr_subscribe", "foreground", "bench") as subscriber,
            ):
                _drop_and_await(subscriber, source.root, target, ["warm_up"])
                delays = _drop_and_await(subscriber, source.root, target, [f"fresh_{n}" for n in range(fresh)])
                cpu, memory = poller.cpu() + subscriber.cpu(), poller.peak_memory + subscriber.peak_memory
            verify("whole files", whole(source, target), fresh + 1)
    return Timing(statistics.quantiles(delays, n=100, method="inclusive")[-1], cpu=cpu, memory=memory)


def _drop_and_await(subscriber, root, target, names):
    """Writes about twenty files a second, at uneven times, and returns how long each took to arrive."""
    noise, unwritten, waiting, delays, due = random.Random(0), list(names), {}, [], 0

    def step():
        nonlocal due
        now = time.perf_counter()
        if unwritten and now >= due:
            name = unwritten.pop()
            (root / name).write_bytes(noise.randbytes(SMALL))
            waiting[name], due = now, now + noise.uniform(0, 0.1)
        for name in [name for name in waiting if (target / name).exists()]:
            delays.append(time.perf_counter() - waiting.pop(name))
        return len(delays) == len(names)

    subscriber.wait_until(step, every=0.01, seconds=60 + len(names))
    return delays


ROWS = {
    "download-far-sftp": partial(small_files, "sftp", far=True, rclone=5),
    "download-far-ftp": partial(small_files, "ftp", far=True, files=300, lftp=1.25, rclone=1),
    "download-far-https": partial(small_files, "https", far=True, rclone=1),
    "download-far-plain-http": partial(small_files, "http", far=True, rclone=None),
    "download-far-s3": partial(small_files, "s3", far=True, s5cmd=0.5),
    "download-near-http": partial(small_files, "http", sr3=4, rclone=0.4),
    "download-near-ftp": partial(small_files, "ftp", sr3=4),
    "download-near-sftp": partial(small_files, "sftp", rclone=1, sr3=None),
    "download-big": big_file,
    "download-capped-https": partial(capped, "https"),
    "download-capped-s3": partial(capped, "s3"),
    "download-s3": partial(small_files, "s3", s5cmd=None),
    "added-sarra": added_sarra,
    "fresh-file": fresh_file,
}
