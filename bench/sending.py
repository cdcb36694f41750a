"""Uploads to one customer, from a queue that is already full."""

import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.downloading import MIB, SMALL, announced, in_mib, until_done_or_cut_off, whole
from bench.lab import Source
from bench.peers import start_rclone, start_sr3
from bench.process import verify
from bench.table import speed
from bench.trees import Tree
from tests.rig.source_servers import S3


@contextmanager
def customer(lab, server, local):
    """An empty directory on the server, where `local` is mirrored to."""
    with tempfile.TemporaryDirectory(
        dir=lab.served, ignore_cleanup_errors=True
    ) as root:  # a killed peer's may still arrive
        Path(root + local.path).mkdir(parents=True)
        yield Source(server, f"{server.path}/{Path(root).name}{local.path}", Path(root + local.path), local.files)


def arrived_whole(local, far):
    if not isinstance(far.server, S3):
        return whole(local, far.root)
    pages = far.server.client.get_paginator("list_objects_v2").paginate(Bucket=far.server.bucket, Prefix=far.path[1:])
    sizes = {each["Key"][len(far.path) :]: each["Size"] for page in pages for each in page.get("Contents", ())}
    return sum((local.root / name).stat().st_size == size for name, size in sizes.items())


def placement(local, far):
    return ["mirror True", f"directory {far.path.removesuffix(local.path)}", "accept .*"]


def send(lab, local, server):
    with announced(lab, local) as (user, queue, _), customer(lab, server, local) as far:
        user.meet(server)
        where = [f"broker {queue.url}", f"exchange {queue.exchange}", f"queue_name {queue.name}"]
        user.configure("sender", *where, "base_dir /", f"destination {server.url}", *placement(local, far))
        timing = user.run("sr_sender", "once", "bench", count=local.files)
        verify("whole files, and messages left", (arrived_whole(local, far), queue.count()), (local.files, 0))
        return timing


def sr3(lab, local, server):
    with announced(lab, local) as (user, queue, _), customer(lab, server, local) as far:
        user.meet(server)
        where = [f"broker {queue.url}", f"exchange {queue.exchange}", f"queueName {queue.name}"]
        lines = ["topicPrefix v02.post", "subtopic #", "baseDir /", f"sendTo {server.url}/", "accelThreshold 0"]
        with start_sr3(
            user, "sender", *where, *lines, "timeCopy off", "permCopy off", *placement(local, far)
        ) as process:
            return until_done_or_cut_off(lab, process, local, far.root)


def rclone(lab, local, server):
    with (
        lab.user() as user,
        customer(lab, server, local) as far,
        start_rclone(user, "copy", far, sends=local.root) as process,
    ):
        if local.files > 1 and not isinstance(server, S3):
            return until_done_or_cut_off(lab, process, local, far.root)
        timing = process.finish(local.files)
        verify("whole files of the peer", arrived_whole(local, far), local.files)
        return timing


PEERS = {"rclone": rclone, "sr3": sr3}


def small_files(kind, lab, files=2000, per_directory=0, **targets):
    local = lab.source("file", Tree(lab.scaled(files), per_directory, size=SMALL))
    server = lab.server(kind, far=True)
    ours = lab.median(send, lab, local, server)
    spread = f", {per_directory} to a directory" if per_directory else ""
    work = f"Send {local.files:,} files of 4 KiB{spread}, far {kind.upper()}"
    for name, at_least in targets.items():
        yield speed(work, ours, name, lab.peer(PEERS[name], local, server), at_least)


def big_file(kind, lab, far=True, at_least=None):
    size = lab.scaled(400)
    local, server = lab.source("file", Tree(1, size=size * MIB)), lab.server(kind, far)
    ours, peer = in_mib(lab.median(send, lab, local, server), size), in_mib(lab.peer(rclone, local, server), size)
    yield speed(
        f"Send one file of {size} MiB, {'far' if far else 'near'} {kind.upper()}", ours, "rclone", peer, at_least
    )


ROWS = {
    "send-far-sftp": partial(small_files, "sftp", rclone=5, sr3=5),
    # rclone asks about its directory before each file, one file at a time in each, so this suits it better.
    "send-spread-sftp": partial(small_files, "sftp", per_directory=10, rclone=5),
    "send-far-ftp": partial(small_files, "ftp", files=300, rclone=None, sr3=5),
    "send-far-s3": partial(small_files, "s3", rclone=None),
    "send-big-far-sftp": partial(big_file, "sftp", at_least=1),
    "send-big-near-sftp": partial(big_file, "sftp", far=False),
    "send-big-far-s3": partial(big_file, "s3"),
}
