"""sr_work configs, and their workers as processes that a test can kill."""

import os
import signal
import sys
import time
from contextlib import ExitStack

import yaml

from sr_poll.config.load import load
from sr_poll.runtime.control import Control
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.system import places
from sr_poll.work.worker import run
from tests.rig.processes import Daemon, wait_until

WORKER = """
import logging, sys
from sr_poll.config.load import load
from sr_poll.runtime.control import Control
from sr_poll.service.worker import Plan, run
logging.basicConfig(level="INFO")
run(Plan(load("work", sys.argv[1])), Control(on_ready=lambda: print("ready", flush=True)))
"""


class Stages(ExitStack):
    """Each step that `script` makes notes its name and its file in `runs`."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.inbox = self.folder("in")
        self._runs = directory / "runs"
        self._runs.touch()
        self._workers = []

    def folder(self, name):
        (self.directory / name).mkdir(parents=True, exist_ok=True)
        return self.directory / name

    def script(self, name, body="", **step):
        path = self.directory / f"{name}.sh"
        path.write_text(f'#!/bin/sh\ncd {self.directory}\nprintf "{name} %s\\0" "$1" >> runs\n{body}\n')
        path.chmod(0o755)
        return {"name": name, "run": str(path), **step}

    def config(self, *steps, name="stage", **settings):
        written = {"watch": [self.inbox], "settle": 0, "retry_delay": 0, "steps": list(steps)} | settings
        path = self.directory / f"{name}.yaml"
        path.write_text(yaml.safe_dump({key: _plain(value) for key, value in written.items() if value != []}))
        return load("work", str(path))

    def once(self, config):
        return run(config, Control(once=True))

    def start(self, config, wait=True):
        worker = Daemon([sys.executable, "-c", WORKER, config.path], self.directory / f"{len(self._workers)}.log")
        self._workers.append(self.enter_context(worker))
        if wait:
            self.until(lambda: "ready" in worker.output())
        return worker

    def jobs(self, config):
        return Jobs(self.enter_context(Database(config.state_file)))

    def runs(self):
        text = os.fsdecode(self._runs.read_bytes())
        return [run.replace(f"{self.directory}/", "").strip(" ") for run in text.split("\0")[:-1]]

    def move_in(self, path, content="data"):
        (self.directory / "draft").write_text(content)
        (self.directory / "draft").rename(path)
        return path

    def download(self, path, content, url):
        """As a subscriber stores a file."""
        self.move_in(path, content)
        receipt = Receipt(str(path), path.name, url, url, "Downloaded", time.time(), size=len(content))
        with Database(places.state_file("subscribe", "feed")) as database:
            Receipts(database).add([receipt], time.time() + 3600)
        return path

    def troubles(self, config):
        with Database(config.state_file, read_only=True) as database:
            return [trouble.text for trouble in Journal(database).troubles()]

    def until(self, condition, seconds=30):
        def explain():
            return f"{self.runs()[-20:]}\n" + "\n".join(worker.output()[-2000:] for worker in self._workers[-4:])

        return wait_until(condition, seconds, explain)

    def barrier(self, directory=None):
        """Return when the worker has dealt with all that it could before this call."""
        path = self.move_in((directory or self.inbox) / f"barrier{len(self.runs())}")
        self.until(lambda: any(run.endswith(path.name) for run in self.runs()))
        return [run for run in self.runs() if "barrier" not in run]


def kill_only(worker):
    """Not its group: whatever it started must end by itself."""
    worker.process.send_signal(signal.SIGKILL)
    worker.process.wait()


def _plain(value):
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, os.PathLike) else value
