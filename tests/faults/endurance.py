"""The soak's two long runs: a chain that must stay flat, and a cluster that loses nodes."""

import sqlite3
import time
from contextlib import closing
from statistics import median

import psutil

from tests.faults import broker_faults, source_faults

# What the last third of the run may have beyond the middle third: a factor, and then an amount.
ALLOWED = {"memory, MiB": (1.03, 1), "descriptors": (1, 4), "state, KiB": (1.1, 32), "its journal, KiB": (1.1, 0)}
OPTIONS = {"poll": "history 5s", "fetch": "history 5s", "wired": True, "meddled": True, "rate": 60}
# These two tables go with the `transfers` log, and so grow for 35 days.
STATE = """SELECT page_count * page_size - (SELECT sum(pgsize) FROM dbstat WHERE name IN ('history_block', 'delivered'))
           FROM pragma_page_count, pragma_page_size"""


def sample(node):
    worker = psutil.Process(node.workers()[0])
    with closing(sqlite3.connect(f"file:{node.state}/state.db?mode=ro", uri=True)) as database:
        ((state,),) = database.execute(STATE)
    journal = (node.state / "state.db-wal").stat().st_size
    return worker.memory_info().rss / 2**20, worker.num_fds(), state / 1024, journal / 1024


def churn(seconds, samples):
    """A fault that fills `samples` with a list for each program."""

    def fault(chain):
        """Files come and go, with broker and source cuts in between"""
        end, seconds_gone = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            time.sleep(1)
            seconds_gone += 1
            chain.traffic.remove_delivered(keep=300)
            for node in chain.nodes:
                samples.setdefault(f"sr_{node.kind}", []).append(sample(node))
            if seconds_gone % 10 == 0:
                (source_faults.cuts if seconds_gone % 20 else broker_faults.cut)(chain)

    return fault


def growth(samples):
    """Rows of program, measure, its median in each third of the run, and whether that is flat."""
    for program, rows in samples.items():
        third = len(rows) // 3
        for (measure, (factor, amount)), values in zip(ALLOWED.items(), zip(*rows, strict=True), strict=True):
            first, middle, last = (median(values[n * third : (n + 1) * third]) for n in range(3))
            yield program, measure, first, middle, last, last <= middle * factor + amount


def node_killed(cluster):
    def fault(chain):
        """One node of three is killed under load: quorum queues, two pollers, two subscribers"""
        chain.traffic.burst(2000)
        before = chain.landings.stat().st_size
        chain.wait(lambda: chain.landings.stat().st_size > before + 20_000)
        cluster.nodes[0].kill()  # all are connected to it, and so it leads their queues

    return fault
