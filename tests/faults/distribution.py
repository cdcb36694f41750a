"""The chain's other half: what the subscriber stores goes by two watches, a winnow and a sender to a customer."""

import os
import threading
from contextlib import suppress
from pathlib import Path

from sr_poll.system.files import TEMPORARY
from tests.faults import kills
from tests.faults.traffic import digest


class Customer:
    """Reads each file in its directory, again and again, as soon as it has its name."""

    def __init__(self, directory):
        self.directory, self.seen = directory, set()
        self._ending, self._stamps = threading.Event(), {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._ending.set()
        self._thread.join()

    def _run(self):
        while not self._ending.wait(0.005):
            for parent, _, names in os.walk(self.directory):
                for path in (Path(parent, name) for name in names if TEMPORARY not in name):
                    with suppress(FileNotFoundError):
                        self._read(path)

    def _read(self, path):
        status = path.stat()
        if self._stamps.get(path) != (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)):
            self._stamps[path] = stamp
            self.seen.add((path.name, digest(path.read_bytes())))


def watch_killed(chain):
    """`kill -9` of both watches: worker, supervisor, then all"""
    other = chain.watches[1]
    other.kill()
    kills.kill_in_every_way(chain, chain.watches[0])
    chain.afterwards.callback(other.start)  # it then announces all that it has missed, which is no longer news


def winnow_killed(chain):
    """`kill -9` of sr_winnow: worker, supervisor, then all"""
    kills.kill_in_every_way(chain, chain.winnow)


def sender_killed(chain):
    """`kill -9` of sr_sender: worker, supervisor, then all"""
    kills.kill_in_every_way(chain, chain.sender)


def sender_killed_in_a_large_upload(chain):
    """`kill -9` of sr_sender during a large upload"""
    chain.traffic.write("large", 8 << 20)

    def is_under_way():
        with suppress(FileNotFoundError):
            return any(path.stat().st_size for path in chain.customer.directory.glob(f"*large*{TEMPORARY}*"))

    chain.wait(is_under_way)
    chain.sender.kill()
    chain.sender.start()
