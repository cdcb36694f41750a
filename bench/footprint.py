"""A million files, thousands of feeds, and the time to start."""

import json
import sys
import time
from contextlib import contextmanager
from functools import partial

from bench.announcing import plain_pass
from bench.process import verify
from bench.queues import AmqpQueue
from bench.table import Line, Timing, duration, under, verdict
from bench.trees import Tree

IDLE = 15
OPEN_FILES = 1024  # a limit that the program cannot raise
NETWORK_LIBRARIES = {"paramiko", "pika", "pycurl", "requests", "ftplib", "ssl", "boto3", "botocore", "paho", "flask"}


def million(shape, per_directory, most_memory, lab):
    many, tenth = (Tree(lab.scaled(files), per_directory) for files in (1_000_000, 100_000))
    fewer, ours = plain_pass(lab, "sftp", tenth), plain_pass(lab, "sftp", many)
    work = f"First pass, {many.files:,} files as {shape}, SFTP"
    yield duration(work, ours, f"ours, {tenth.files:,} files", fewer, at_most=12)
    yield under("Memory of that pass", ours.memory, most_memory, "MB")


@contextmanager
def polling(lab, feeds):
    """A service with that many SFTP feeds of ten files each, once it has announced them all."""
    source = lab.source("sftp", Tree(feeds * 10, per_directory=10))
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        members = [{"name": path.name, "directory": f"{source.path}/{path.name}"} for path in source.root.iterdir()]
        config = {"broker": queue.url, "exchange": queue.exchange, "destination": source.server.url, "feeds": members}
        user.configure("poll", json.dumps(config), suffix=".yaml")
        with user.start("sh", "-c", f"ulimit -n {OPEN_FILES} && exec sr_poll foreground bench") as poller:
            poller.wait_until(lambda: queue.count() >= source.files, every=0.2, seconds=300)
            yield user, poller
        verify("messages", queue.count(), source.files)


def idle(poller):
    cpu = poller.cpu()
    time.sleep(IDLE)
    return Timing(IDLE, cpu=poller.cpu() - cpu, memory=poller.peak_memory)


def idle_feeds(lab):
    with polling(lab, feeds := lab.scaled(200)) as (user, poller):
        usage, memory = idle(poller), poller.memory()
        user.run("sr_poll", "status", "bench")
    yield under(f"{feeds} SFTP feeds in one process, idle for {IDLE} s", memory, 200, "MB", usage)


def many_feeds(lab):
    with polling(lab, feeds := lab.scaled(2000)) as (user, poller):
        first = Timing(poller.elapsed(), cpu=poller.cpu(), memory=poller.peak_memory)
        yield under(f"First pass of {feeds:,} new SFTP feeds in one config", first.seconds, 60, "s", first)
        usage = idle(poller)
        yield under(f"Most memory, with {IDLE} s of idling", poller.peak_memory, 400, "MB", usage)
        yield under("Most threads", poller.peak_threads, 100, "threads")
        status = user.run("sr_poll", "status", "bench")
        yield Line("`status` of them all", str(status), usage=status)
        stop = user.run("sr_poll", "stop", "bench")
        yield Line("`stop`", str(stop))


def start_up(lab):
    source = lab.source("http", Tree(10))
    with lab.user(source) as user:
        user.configure("poll", "outlet url", f"destination {source.url}")
        user.run("sr_poll", "once", "bench")
        bare = lab.median(user.run, sys.executable, "-c", "", times=9)
        for word, status, says in (("status", 3, "stopped"), ("--help", 0, "foreground")):
            ours = lab.median(user.run, "sr_poll", word, status=status, times=9)
            verify(f"`{word}` says {says}", says in user.output, True)
            yield duration(f"`sr_poll {word}`", ours, "bare interpreter", bare, at_most=10)
            user.run("env", "PYTHONPROFILEIMPORTTIME=1", "sr_poll", word, status=status)
            imported = {line.rpartition("|")[2].strip() for line in user.output.splitlines()}
            verify("imports are shown", "sr_poll" in imported, True)
            found = ", ".join(sorted(imported & NETWORK_LIBRARIES))
            yield Line("Network libraries it imports", found or "none", target="none", verdict=verdict(not found))


ROWS = {
    "million-directory": partial(million, "one directory", 0, 600),
    "million-tree": partial(million, "directories of 1,000", 1000, 300),
    "idle-feeds": idle_feeds,
    "many-feeds": many_feeds,
    "start-up": start_up,
}
