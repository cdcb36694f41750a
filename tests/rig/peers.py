"""The Sarracenia programs that tests and benchmarks run beside ours. Each has an environment of its own."""

import os
import re
from pathlib import Path

from sr_poll.config.places import config_root
from tests.rig.processes import TOOLS, Daemon, wait_until
from tests.rig.source_base import _descendants as descendants
from tests.rig.source_base import _kill_all as kill_all

SARRA2 = TOOLS / "sarra2"  # metpx-sarracenia 2.24
SR3 = TOOLS / "sr3"  # metpx-sr3 3.3


def peer_program(environment, name):
    """As in `peer_program(SARRA2, "sr_subscribe")` or `peer_program(SR3, "sr3")`."""
    path = environment / "bin" / name
    if not path.exists():
        raise RuntimeError(f"{path} is not installed: ./run test installs it")
    return path


class Peer:
    """One config of Sarracenia's `v2` or `sr3`, with the logins that the test's user has so far.

    Both keep their configs apart from ours, so that neither sees the other's.
    """

    def __init__(self, version, kind, name, *lines):
        self.version, self.kind, self.name = version, kind, name
        self.home = Path(os.environ["HOME"]) / "peers" / f"{version}-{kind}-{name}"
        root = self.home / ".config" / ("sarra" if version == "v2" else "sr3")
        (root / kind).mkdir(parents=True)
        (root / kind / f"{name}.conf").write_text("".join(f"{line}\n" for line in lines))
        # Their lookup wants the final slash.
        logins = re.sub(r"(?m)^(\w+://[^/\s]+)(?=\s|$)", r"\1/", (config_root() / "credentials.conf").read_text())
        (root / "credentials.conf").write_text(logins)
        self._daemon = None

    def start(self):
        """Only ever in the foreground: their `stop` and `sanity` go through the whole process table."""
        if self.version == "v2":
            argv = [peer_program(SARRA2, f"sr_{self.kind}"), "foreground", self.name]
        else:
            argv = [peer_program(SR3, "sr3"), "foreground", f"{self.kind}/{self.name}"]
        places = {"HOME": self.home, "XDG_CONFIG_HOME": self.home / ".config", "XDG_CACHE_HOME": self.home / ".cache"}
        environment = os.environ | places | {"LANG": "C.UTF-8", "TZ": "UTC"}
        self._daemon = Daemon(argv, self.home / "output.log", env=environment, cwd=self.home)
        return self

    def log(self):
        return self._daemon.output()

    def wait(self, condition, seconds=60, explain=lambda: ""):
        return wait_until(condition, seconds, lambda: f"{self.home.name}\n{explain()}\n{self.log()[-5000:]}")

    def wait_until_bound(self):
        return self.wait(lambda: re.search(r"reading from|Binding queue|binding q_|binding .* with", self.log()))

    def close(self):
        # sr3 runs the flow as a child, in a session of its own.
        children = descendants(self._daemon.process.pid) if self._daemon.process.poll() is None else []
        self._daemon.kill()
        kill_all(children)
