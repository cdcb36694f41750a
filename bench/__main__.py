"""Time the installed commands beside their peers, on real loopback servers, and print a Markdown table."""

import argparse
import os
import platform
import signal
import sqlite3
import subprocess
import sys
import traceback
from importlib.metadata import version
from pathlib import Path

import psutil

from bench import (
    announcing,
    collecting,
    downloading,
    footprint,
    latency,
    listing,
    passing_on,
    processing,
    reporting,
    sending,
    table,
    waiting,
    watching,
)
from bench.lab import Lab
from tests.rig.peers import SR3, peer_program
from tests.rig.processes import TOOLS, program

FAMILIES = (
    announcing,
    latency,
    listing,
    downloading,
    collecting,
    sending,
    passing_on,
    footprint,
    processing,
    reporting,
    waiting,
    watching,
)
ROWS = {name: row for family in FAMILIES for name, row in family.ROWS.items()}


def main():
    options = parse_arguments()
    if options.list:
        print("\n".join(options.rows))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    print(*describe(options), "", table.HEADER, sep="\n", flush=True)
    with Lab(options) as lab:
        measured = [run_row(lab, name) for name in options.rows]
    return 0 if all(measured) else 1


def run_row(lab, name):
    """Whether it could be measured. A missed target is a result, and no failure."""
    try:
        for line in ROWS[name](lab):
            print(line.markdown(name), flush=True)
    except Exception:
        traceback.print_exc()
        print(table.Line("see the error above", verdict="FAILED").markdown(name), flush=True)
        return False
    return True


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row's name, or the start of several; all if none is given")
    add("--list", action="store_true", help="name the rows, and run nothing")
    add("--scale", type=float, default=1, metavar="F", help="multiply the size of each input; targets are set for 1")
    add("--repeat", type=int, default=1, metavar="N", help="take the median of N timings")
    add("--no-peers", dest="peers", action="store_false", help="time only ours")
    add("--peer-limit", type=float, default=25, metavar="SECONDS", help="the time a slow peer gets (25); 0 for no end")
    add("--work", type=Path, metavar="DIR", help="keep the generated trees here, and use them again")
    options = parser.parse_args()
    if not (options.scale > 0 and options.repeat > 0 and options.peer_limit >= 0):
        parser.error("--scale and --repeat must be above 0, and --peer-limit 0 or more")
    chosen = []
    for word in options.rows or [""]:
        chosen += [name for name in ROWS if name.startswith(word)] or parser.error(f"no row {word}; see --list")
    options.rows = list(dict.fromkeys(chosen))
    return options


def describe(options):
    memory = psutil.virtual_memory().total / 2**30
    yield f"- Machine: {platform.platform()}, {os.cpu_count()} cores, {memory:.0f} GiB"
    packages = ", ".join(f"{name} {version(name)}" for name in ("sr-poll", "pika", "paramiko", "pycurl"))
    yield f"- Ours: {packages}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    if options.peers:
        ask = "from importlib.metadata import version; print(version('metpx-sr3'))"
        sr3, rclone = first_line(peer_program(SR3, "python"), "-c", ask), first_line(program("rclone"), "version")
        lftp = first_line(program("lftp"), "--version").split(" | ")[1].removeprefix("Version ")
        conda = (TOOLS / "conda/conda-meta").glob("*.json")  # s5cmd does not know its own version
        others = sorted(
            " ".join(path.name.split("-")[:2]) for path in conda if path.name.startswith(("aria2", "s5cmd"))
        )
        yield f"- Peers: sr3 {sr3}, {rclone}, lftp {lftp}, {', '.join(others)}"
    yield f"- Scale {options.scale:g}, median of {options.repeat}. Memory is the sampled RSS of all our processes"


def first_line(*argv):
    return subprocess.check_output(argv, text=True).splitlines()[0]


if __name__ == "__main__":
    sys.exit(main())
