"""The installed commands, run as a user runs them."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from sr_poll.service import daemon
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile
from tests.rig.processes import Daemon, program, wait_until

DAY_OLD = 86400 + 3600


class Program:
    """One config of one program. `lines` may hold several lines each."""

    def __init__(self, kind, name, *lines, suffix=".conf", environment=None):
        self.kind, self.name, self.environment = kind, name, environment or {}
        self.path = places.config_root() / kind / f"{name}{suffix}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.state = (
            Path(self.environment.get("XDG_STATE_HOME") or os.environ["XDG_STATE_HOME"]) / "sr_poll" / kind / name
        )
        self.write(*lines)

    def write(self, *lines):
        self.path.write_text("".join(f"{line}\n" for line in lines))

    def add(self, *lines):
        self.write(self.path.read_text(), *lines)

    def run(self, action, *words, expect=0):
        return run(f"sr_{self.kind}", action, self.name, *words, expect=expect, environment=self.environment)

    def json(self, action, *words, expect=0):
        return [json.loads(line) for line in self.run(action, *words, "--json", expect=expect).stdout.splitlines()]

    def status(self):
        return self.json("status", expect=None)[0]

    def foreground(self, *words):
        self.state.parent.mkdir(parents=True, exist_ok=True)
        argv = [program(f"sr_{self.kind}"), "foreground", self.name, *words]
        return Daemon(argv, self.state.with_suffix(".out"), env=os.environ | self.environment)

    def log(self):
        logs = [self.state / "log", self.state.with_suffix(".out")]
        return "".join(path.read_text() for path in logs if path.exists())

    def wait(self, condition, seconds=40):
        return wait_until(condition, seconds, lambda: self.log()[-4000:])


def run(command, *words, expect=0, environment=None):
    done = subprocess.run(
        [program(command), *map(str, words)],
        env=os.environ | (environment or {}),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=150,
    )
    assert expect is None or done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def poller(source, broker, *lines, name="feed", **options):
    """Polls the source's directory; with no broker, it prints announcements. Rules may follow in `lines`."""
    outlet = [f"broker {broker.url}", f"exchange {broker.exchange}"] if broker else ["outlet url"]
    directory = [] if any(line.startswith("directory") for line in lines) else [f"directory {source.path}"]
    return Program(
        "poll", name, *outlet, f"destination {source.url}", source.config_lines, *directory, *lines, **options
    )


def subscriber(source, broker, directory, *lines, name="fetch", kind="subscribe", **options):
    """Its queue is bound when this returns."""
    broker.connect().declare_exchange(broker.exchange)
    reach = [source.config_lines, f"base_dir {source.root}" if source.kind == "file" else ""] if source else []
    queue = [f"broker {broker.url}", f"exchange {broker.exchange}", f"queue_name {broker.queue}.{name}"]
    made = Program(kind, name, *queue, *reach, f"directory {directory}", *lines, **options)
    made.run("setup")
    return made


def put(root, name, data=b"data", age=DAY_OLD):
    """Old enough, by default, for a first pass not to wait for it to settle."""
    path = Path(root) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if age is not None:
        os.utime(path, (time.time() - age,) * 2)
    return path


def files_below(root):
    """Unlike `rglob`, it bears with directories that vanish meanwhile."""
    paths = (Path(directory, name) for directory, _, names in os.walk(root) for name in names)
    return sorted(filter(Path.is_file, paths))


def tree(root):
    """Every file below `root`, with its content."""
    found = {}
    for path in files_below(root):
        with contextlib.suppress(FileNotFoundError):
            found[str(path.relative_to(root))] = path.read_bytes()
    return found


@pytest.fixture(autouse=True)
def no_service_outlives_its_test(home):
    yield
    for pid_file in home.glob("**/sr_poll/*/*/pid"):
        if Pidfile(pid_file.parent).pid() not in (None, os.getpid()):
            daemon.stop(Pidfile(pid_file.parent))
