"""status, list and log."""

import os
import time

from sr_poll.cli.call import Call
from sr_poll.cli.output import print_json, print_table, say
from sr_poll.cli.targets import advice_on_sr3s
from sr_poll.config.programs import PROGRAMS
from sr_poll.errors import ConfigError, Error
from sr_poll.operations.status import Summary, installed, summaries
from sr_poll.operations.words import ago, moment, span
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

EXIT_STATUS = {"ok": 0, "paused": 0, "failing": 1, "late": 1, "stopped": 3}
TAIL = 50


def chosen_feeds(call: Call) -> list[Summary]:
    """Of every config of the command line. A feed that is asked for must be in one of them."""
    asked = [(each.options.get("feed"), summaries(each.program, each.known_name())) for each in call.each()]
    for wanted in filter(None, dict.fromkeys(wanted for wanted, _ in asked)):
        known = [feed.feed for other, feeds in asked if other == wanted for feed in feeds if feed.feed]
        if wanted not in known:
            raise ConfigError(f"there is no feed {wanted} on record; there are: {', '.join(known) or 'none'}")
    return [feed for wanted, feeds in asked for feed in feeds if wanted in (None, feed.feed)]


def status(call: Call) -> int:
    found = chosen_feeds(call)
    now = time.time()
    if call.json:
        print_json(summary.as_json() for summary in found)
    elif found:
        header = ("NAME", "HEALTH", "PID", "GOOD PASS", "NEW FILE", "BACKLOG", "OLDEST", "HELD", "FAILED", "TROUBLE")
        print_table(header, (_row(summary, call.over_all, now) for summary in found))
    else:
        root = places.config_root()
        where = f"under {root}" if call.over_all else f"in {root / call.program}"
        say(f"there is no config {where}{advice_on_sr3s(PROGRAMS if call.over_all else [call.program])}")
    statuses = {
        0 if each.traits.is_a_command and each.health == "stopped" else EXIT_STATUS[each.health] for each in found
    }
    return 1 if 1 in statuses else max(statuses, default=3)


def _row(summary: Summary, with_program: bool, now: float) -> tuple[object, ...]:
    health = f"{summary.health} ({summary.role})" if summary.role else summary.health
    notes = [f"since {moment(trouble.since)}: {trouble.text}" for trouble in summary.troubles]
    if summary.paused_until:
        notes.insert(
            0, f"paused until {'`resume`' if summary.paused_until > now + 1e10 else moment(summary.paused_until)}"
        )
    times = (ago(summary.good_pass_at, now), ago(summary.new_file_at, now))
    return (
        f"{summary.program}/{summary.label}" if with_program else summary.label,
        health,
        summary.pid,
        *times,
        f"{summary.backlog}{'' if summary.queue_counted else '+'}",
        summary.waiting_since and span(now - summary.waiting_since),
        summary.held,
        summary.failed,
        "; ".join(notes) or None,
    )


def list_configs(call: Call) -> int:
    found = [(each, installed(each.program, each.known_name())) for each in call.each()]
    if call.json:
        print_json(({"program": f"sr_{each.program}"} if call.over_all else {}) | it._asdict() for each, it in found)
    else:
        rows = ((each.shown(it.name), "running" if it.running else "stopped", it.path) for each, it in found)
        print_table(("NAME", "STATE", "PATH"), rows)
    return 0


def log(call: Call) -> int:
    pidfile = Pidfile(places.state_dir(call.program, call.known_name()))
    path, lines = pidfile.notes().get("log", str(pidfile.log_file)), call.options.get("lines", str(TAIL))
    if not lines.isdecimal():
        raise ConfigError("--lines takes a number")
    if not os.path.exists(path):
        raise Error(f"there is no log {path}; only `start` writes one")
    os.execvp("tail", ["tail", "-n", lines, *(["-F"] if "follow" in call.options else []), path])
