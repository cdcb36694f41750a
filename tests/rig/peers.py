"""The Sarracenia programs that tests and benchmarks run beside ours. Each has an environment of its own."""

import os
import re
from pathlib import Path

from sr_poll.system.places import config_root
from tests.rig import selection
from tests.rig.processes import TOOLS, Daemon, wait_until

SARRA2 = TOOLS / "sarra2"  # metpx-sarracenia 2.24
SR3 = TOOLS / "sr3"  # metpx-sr3 3.3


def peer_program(environment, name):
    """As in `peer_program(SARRA2, "sr_subscribe")` or `peer_program(SR3, "sr3")`."""
    selection.note_use(name)
    path = environment / "bin" / name
    if not path.exists():
        raise RuntimeError(f"{path} is not installed: ./run test installs it")
    return path


class Peer(Daemon):
    """One running config of Sarracenia's `v2` or `sr3`, with the logins that the test's user has so far.

    It is ended by its process id: their `stop` and `sanity` go through the whole process table.
    """

    def __init__(self, version, kind, name, *lines):
        self.home = Path(os.environ["HOME"]) / "peers" / f"{version}-{kind}-{name}"
        root = self.home / ".config" / ("sarra" if version == "v2" else "sr3")
        (root / kind).mkdir(parents=True)
        (root / kind / f"{name}.conf").write_text("".join(f"{line}\n" for line in lines))
        logins = (config_root() / "credentials.conf").read_text()
        (root / "credentials.conf").write_text(re.sub(r"(?m)^(\w+://[^/\s]+)(?=\s)", r"\1/", logins))
        if version == "v2":
            argv = [peer_program(SARRA2, f"sr_{kind}"), "foreground", name]
        else:  # the worker that `sr3 start` would detach; in the foreground, sr3 takes nothing from MQTT
            argv = [peer_program(SR3, "python"), "-m", "sarracenia.instance", "--no", "1", "start", f"{kind}/{name}"]
        places = {"HOME": self.home, "XDG_CONFIG_HOME": self.home / ".config", "XDG_CACHE_HOME": self.home / ".cache"}
        environment = os.environ | places | {"LANG": "C.UTF-8", "TZ": "UTC", "PYTHONUNBUFFERED": "1"}
        super().__init__(argv, self.home / "output.log", env=environment, cwd=self.home)

    def output(self):
        logs = self.home.glob(".cache/sr3/log/*")
        return super().output() + "".join(path.read_text(errors="replace") for path in logs)

    def wait(self, condition, explain=lambda: ""):
        return wait_until(condition, 60, lambda: f"{self.home.name}\n{explain()}\n{self.output()[-5000:]}")

    def __exit__(self, *_):
        self.kill()
