"""Runs every fault against the real chain and prints the table. Exits 1 on any loss, corruption or growth."""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.faults import endurance
from tests.faults.chain import Chain
from tests.faults.histories import History
from tests.faults.scenarios import AS_ROOT, LONG, SHORT, on
from tests.rig.brokers import Access, Cluster, Mosquitto, RabbitMQ
from tests.rig.source_servers import SERVERS
from tests.rig.sources import Source

SCENARIOS = SHORT | LONG | AS_ROOT
NAMES = ["endurance", "histories", "cluster", *SCENARIOS]
PROTOCOLS = {"mlsd": "ftp"}


def be_a_new_user(home):
    (home / ".config/sarra").mkdir(parents=True)
    os.environ.update(HOME=str(home), XDG_CONFIG_HOME=str(home / ".config"), XDG_STATE_HOME=str(home / "state"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "SSH_AUTH_SOCK"]:
        del os.environ[name]


def prepare(name, folder, seconds, samples, cleanup):
    """The scenario, and the way to its broker."""
    if name == "cluster":
        cluster = cleanup.enter_context(Cluster(folder / "cluster"))
        access = Access("rabbitmq", cluster.nodes[0], cleanup)
        urls, quorum = " ".join(access.url_at(node.port) for node in cluster.nodes), "queue_type quorum"
        options = {"pollers": 2, "subscribers": 2, "poll": f"failover on\n{quorum}", "fetch": quorum, "urls": urls}
        return on("http", "amqp", endurance.node_killed(cluster), **options), access
    scenario = SCENARIOS.get(name) or on("http", "amqp", endurance.churn(seconds, samples), **endurance.OPTIONS)
    server = (Mosquitto if scenario.broker == "mqtt" else RabbitMQ)(folder / "broker")
    return scenario, Access(scenario.broker, cleanup.enter_context(server), cleanup)


def endure(name, folder, seed, seconds, rows, samples):
    with ExitStack() as cleanup:
        scenario, broker = prepare(name, folder, seconds, samples, cleanup)
        source = Source(scenario.source, cleanup.enter_context(SERVERS[scenario.source]()))
        chain = cleanup.enter_context(Chain(folder, source, broker, seed, **scenario.options))
        for result in map(chain.endure, scenario.faults):
            counts = (result.files, len(result.lost), len(result.corrupt), result.repeated)
            over = f"{PROTOCOLS.get(scenario.source, scenario.source)}, {scenario.broker}"
            rows.append((result.fault, over, *counts, f"{result.recovery:.1f}"))
            print(name, *rows[-1], sep=" | ", file=sys.stderr)
            assert result.is_sound, result


def play_histories(folder, first_seed, seconds):
    """One seed after another, until the time is up. A history that breaks the rule raises."""
    began, writes = time.monotonic(), 0
    with ExitStack() as cleanup:
        server = cleanup.enter_context(RabbitMQ(folder / "broker"))
        for played in itertools.count(1):
            seed = 1000 * first_seed + played
            print("histories", f"seed {seed}", sep=" | ", file=sys.stderr)
            be_a_new_user(folder / f"{seed}/home")
            with History(folder / str(seed), Access("rabbitmq", server, cleanup), seed) as history:
                history.play(rounds=6)
            writes += sum(len(partner.held) for partner in history.partners)
            if time.monotonic() - began > seconds:
                break
    return f"{played} random histories on servers that answer wrongly", "http, ftp, sftp, amqp", writes, 0, 0, "", ""


def run(name, seed, seconds):
    """With servers of its own. Returns the rows of both tables, and whether all went well."""
    folder, rows, samples, fine = Path(tempfile.mkdtemp(prefix=f"sr-soak-{name}-")), [], {}, True
    be_a_new_user(folder / "home")
    try:
        if name == "histories":
            rows.append(play_histories(folder, seed, seconds))
        else:
            endure(name, folder, seed, seconds, rows, samples)
    except Exception:
        fine = False
        print(f"{name} failed; its state and logs are in {folder}\n{traceback.format_exc()}", file=sys.stderr)
    else:
        shutil.rmtree(folder)
    return rows, list(endurance.growth(samples)) if fine else [], fine


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows) if rows else ():
        print("|", " | ".join(f"{cell:,.0f}" if isinstance(cell, int | float) else cell for cell in row), "|")
    print()


def main():
    parser = argparse.ArgumentParser(prog="./run soak", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"all, unless some of: {' '.join(NAMES)}")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=5, help="of the endurance run, and of the histories")
    parser.add_argument("--jobs", type=int, default=4, help="scenarios that run at once")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no such scenario: {' '.join(unknown)}")
    names = arguments.names or [name for name in NAMES if name not in AS_ROOT or os.geteuid() == 0]
    if not arguments.names and os.geteuid():
        print(f"not run, as mounting needs root: {' '.join(AS_ROOT)}", file=sys.stderr)
    with ProcessPoolExecutor(arguments.jobs) as processes:
        running = [processes.submit(run, name, arguments.seed, arguments.minutes * 60) for name in names]
    faults, growths, verdicts = zip(*(each.result() for each in running), strict=True)
    growth = [row for rows in growths for row in rows]
    header = ("Fault", "Over", "Files", "Lost", "Corrupt", "Repeated", "Recovery, s")
    print_table(header, [row for rows in faults for row in rows])
    header = ("Worker", "Measure", "First third", "Middle third", "Last third", "Flat")
    print_table(header, [(*row[:-1], "yes" if row[-1] else "NO") for row in growth])
    if failed := [name for name, fine in zip(names, verdicts, strict=True) if not fine]:
        print("failed:", *failed)
    return 0 if not failed and all(row[-1] for row in growth) else 1


if __name__ == "__main__":
    sys.exit(main())
