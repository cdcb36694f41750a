"""Listing, beside `rclone lsl`."""

import time
from functools import partial
from itertools import zip_longest

from bench.announcing import announce
from bench.peers import start_rclone
from bench.process import verify
from bench.queues import AmqpQueue
from bench.table import Timing, speed, under
from bench.trees import Tree
from sr_poll.store.facts import Facts

BLOCK = 4096


def rclone_lsl(lab, source):
    with lab.user() as user, start_rclone(user, "lsl", source) as process:
        timing = process.finish(source.files)
        verify("files listed by rclone", process.output().count(".grib2\n"), source.files)
        return timing


def ls(lab, source):
    with lab.user(source) as user:
        timing = user.run("sr_poll", "ls", source.url, count=source.files)
        verify("files listed by us", user.output.count(".grib2"), source.files)
        return timing


def nothing_new(lab):
    source = lab.source("sftp", Tree(lab.scaled(100_000)))
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue)
        user.run("sr_poll", "baseline", "bench")
        with user.start("sr_poll", "foreground", "bench") as poller, user.state("poll") as state:
            facts, written = Facts(state), []
            poller.wait_until(lambda: facts.get("good_pass_at"))
            ours = lab.median(_ordered_pass, user, poller, facts, source.files, written, times=3)
            verify(
                "files on record", state.query("SELECT count(*) FROM files WHERE gone_at IS NULL"), [(source.files,)]
            )
        verify("messages", queue.count(), 0)
    work = f"Pass with nothing new, {source.files:,} files, SFTP"
    yield speed(work, ours, "rclone lsl", lab.peer(rclone_lsl, source), at_least=2)
    yield under("State written by that pass", max(written) / 1000, 100, "kB")


def _ordered_pass(user, poller, facts, files, written):
    """From when the order is in the state to the poller's own record of a good pass."""
    before, cpu = _state_files(user), poller.cpu()
    passed, asked = facts.get("good_pass_at"), facts.get("now")
    with user.start("sr_poll", "now", "bench") as order:
        poller.wait_until(lambda: facts.get("now") != asked, every=0.001)
        started = time.time()
        poller.wait_until(lambda: facts.get("good_pass_at") != passed, every=0.02)
        timing = Timing(facts.get("good_pass_at") - started, files, poller.cpu() - cpu, poller.peak_memory)
        order.finish()
    pairs = (pair for old, new in zip(before, _state_files(user), strict=True) for pair in zip_longest(old, new))
    written.append(BLOCK * sum(old != new for old, new in pairs))
    return timing


def _state_files(user):
    contents = (user.state_file("poll").with_suffix(suffix).read_bytes() for suffix in (".db", ".db-wal"))
    return [[data[start : start + BLOCK] for start in range(0, len(data), BLOCK)] for data in contents]


def far_tree(lab):
    directories = lab.scaled(200)
    source = lab.source("sftp", Tree(directories * 10, per_directory=10), far=True)
    work = f"`once`, {directories:,} directories of 10 files, far SFTP"
    yield speed(work, lab.median(announce, lab, source), "rclone lsl", lab.peer(rclone_lsl, source), at_least=2)


def baseline(lab, source):
    with lab.user(source) as user, AmqpQueue(lab, user) as queue:
        user.configure_poll(source, queue)
        timing = user.run("sr_poll", "baseline", "bench", count=source.files)
        with user.state("poll") as state:
            verify("files on record", state.query("SELECT count(*) FROM files"), [(source.files,)])
        return timing


def far_web_tree(kind, lab, at_least=None):
    parents = lab.scaled(20)
    source = lab.source(kind, Tree(parents * 30 * 4, per_directory=4, per_parent=30), far=True)
    work = f"`baseline`, {parents * 31:,} directories on two levels, far {kind.upper()}"
    yield speed(work, lab.median(baseline, lab, source), "rclone lsl", lab.peer(rclone_lsl, source), at_least)


def one_directory(kind, files, lab, far=False, at_least=None):
    source = lab.source(kind, Tree(lab.scaled(files)), far)
    work = f"`ls`, {source.files:,} files, {'far ' * far}{kind.upper()}"
    yield speed(work, lab.median(ls, lab, source), "rclone lsl", lab.peer(rclone_lsl, source), at_least)


ROWS = {
    "nothing-new": nothing_new,
    "list-far-tree": far_tree,
    "list-far-directory": partial(one_directory, "sftp", 20_000, far=True, at_least=2),
    "list-far-https": partial(far_web_tree, "https", at_least=1),
    "list-far-s3": partial(far_web_tree, "s3"),
    "list-s3": partial(one_directory, "s3", 10_000),
}
