"""Faults of the machine that a program runs on."""

import os
import subprocess
import time
from contextlib import suppress

from sr_poll.model import DAY, HOUR
from sr_poll.subscribe.download.partial import temporary_path
from tests.faults import meddler
from tests.rig.commands import put


def _cannot_write(chain, node):
    node.suffer(disk_full=True)
    node.says("cannot write")
    time.sleep(2)
    node.suffer()


def poller_cannot_write(chain):
    """The poller can write nothing (`RLIMIT_FSIZE`)"""
    _cannot_write(chain, chain.poller)


def subscriber_cannot_write(chain):
    """The subscriber can write nothing (`RLIMIT_FSIZE`)"""
    _cannot_write(chain, chain.subscriber)


def _fill(chain, node, folder):
    """Moves the folder to a small file system, and fills that for a while. It takes root."""
    node.stop()
    aside = folder.rename(folder.with_name("aside"))
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True)
    chain.cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
    chain.cleanup.callback(node.kill)  # first, while its pid file can be found
    subprocess.run(["cp", "-a", f"{aside}/.", folder], check=True)
    aside.rename(aside.with_name(f"was_{folder.name}"))
    node.start()
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        while filler.write(bytes(1 << 20)):
            pass
    node.says("cannot write")
    time.sleep(5)
    (folder / "filler").unlink()


def download_disk_full(chain):
    """The download disk is full (tmpfs)"""
    _fill(chain, chain.subscriber, chain.directories[0])


def subscriber_state_disk_full(chain):
    """The subscriber's state and log disk is full (tmpfs)"""
    _fill(chain, chain.subscriber, chain.subscriber.state)


def poller_state_disk_full(chain):
    """The poller's state and log disk is full (tmpfs)"""
    _fill(chain, chain.poller, chain.poller.state)


def unwritable_directory(chain):
    """The download directory is unwritable"""
    chain.traffic.outputs[0].chmod(0o555)
    chain.subscriber.says("Permission denied")
    chain.traffic.outputs[0].chmod(0o755)


def leftovers(chain):
    """Leftover temporary files: long, and read-only"""
    output = chain.traffic.outputs[0]
    for name, mode in (("long", 0o644), ("read_only", 0o444)):
        put(output, temporary_path(str(output / name), ".tmp"), b"junk" * 1000, age=None).chmod(mode)
        chain.traffic.write(name, 100)


def clock_steps(chain):
    """The clock steps a month ahead, then an hour behind, while retries wait"""
    for step in (30 * DAY, 0, -HOUR):
        chain.meddlers["fetch"].spoil(meddler.cut, after=60)
        chain.wait(lambda: chain.meddlers["fetch"].spoiled)
        time.sleep(0.5)
        for node in chain.nodes:
            node.suffer(clock_ahead=step)
        chain.meddlers["fetch"].mend()
        time.sleep(0.5)


def one_path_rewritten(chain):
    """One path is rewritten again and again, under three instances"""
    for number in range(6):
        # The older is the larger, so that it would finish last.
        chain.traffic.write("contested", (6 - number) << 19)
        time.sleep(chain.random.uniform(0.5, 0.8))
    assert chain.catch_up()
    chain.wait(lambda: not any(name.startswith(".contested") for name in os.listdir(chain.traffic.outputs[0])))
