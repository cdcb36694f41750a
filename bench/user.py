"""A home directory with configs and state of its own, and the commands that run in it."""

import itertools

from bench.process import Process
from sr_poll.store.database import Database
from tests.rig.processes import SEARCH_PATH, program
from tests.rig.sources import introduce


class User:
    """Has at most one config for each program, named `bench`."""

    def __init__(self, home):
        self.home = home
        self.environment = {"HOME": str(home), "PATH": SEARCH_PATH, "LANG": "C.UTF-8"}
        self.credentials = self.write(".config/sarra/credentials.conf")
        self.credentials.chmod(0o600)
        self._numbers = itertools.count()

    def meet(self, server):
        introduce(server, self.home)

    def meet_broker(self, server):
        with self.credentials.open("a") as file:
            print(server.credentials_line, file=file)

    def write(self, name, *lines):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    def configure(self, kind, *lines, suffix=".conf"):
        self.write(f".config/sarra/{kind}/bench{suffix}", *lines)

    def configure_poll(self, source, queue, *lines):
        where = [f"destination {source.server.url}", source.server.config_lines, f"directory {source.path}"]
        self.configure("poll", f"broker {queue.url}", f"exchange {queue.exchange}", *where, *lines)

    def configure_reader(self, kind, queue, directory, *lines):
        where = [f"broker {queue.url}", f"exchange {queue.exchange}", f"queue_name {queue.name}"]
        self.configure(kind, *where, f"directory {directory}", *lines)

    def state_file(self, kind):
        return self.home / f".local/state/sr_poll/{kind}/bench/state.db"

    def state(self, kind):
        return Database(self.state_file(kind), read_only=True)

    def start(self, command, *words):
        log = self.home / f"output{next(self._numbers)}"
        return Process([program(str(command)), *words], log, env=self.environment, cwd=self.home)

    def run(self, *argv, count=1, status=0):
        """Returns its timing, and leaves what it printed in `output`."""
        with self.start(*argv) as process:
            timing = process.finish(count, status)
        self.output = process.output()
        return timing
