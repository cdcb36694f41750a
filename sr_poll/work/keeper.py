"""Leads the process group of one slot, and kills it if the worker dies or stops renewing its leases.

It runs as a script, so that it stays small. It inherits the worker's lock on its jobs, so they are not taken over
until the scripts are dead.
"""

import os
import select
import signal
import struct
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

# What the worker keeps up to date in a file: when the scripts must be dead, and the pid of the one that runs.
ORDERS = struct.Struct("dq")


def family(group: int, script: int) -> "set[Process]":
    """The group but for its leader, and the descendants that have left it."""
    import psutil

    found: set[Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            pid = process.pid
            if pid not in (0, group) and (pid == script or os.getpgid(pid) == group) and process not in found:
                found |= {process, *process.children(recursive=True)}
    return found


def signal_all(processes: "set[Process]", number: int) -> None:
    import psutil

    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def keep(orders: int) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    script, worker_gone = 0, False
    try:
        while True:
            deadline, script = ORDERS.unpack(os.pread(orders, ORDERS.size, 0))
            if worker_gone or (left := deadline - time.time()) <= 0:
                break
            # In short waits, as this clock stands still while the machine sleeps.
            worker_gone = bool(select.select([sys.stdin], [], [], min(left, 5))[0])
        signal_all(family(os.getpid(), script), signal.SIGKILL)
    finally:
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    keep(int(sys.argv[1]))
