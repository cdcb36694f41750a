"""Starting, awaiting and ending the processes that tests and benchmarks need."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.rig import selection

CHECKOUT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("SR_POLL_TOOLS", CHECKOUT / ".tools"))
OWN = Path(sys.executable).parent
SEARCH_PATH = os.pathsep.join([str(OWN), str(TOOLS / "conda/bin"), os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"])
_ports = random.SystemRandom()


def program(name, conda=False):
    path = shutil.which(name, path=SEARCH_PATH)
    if not path:
        command = "./run test --all" if conda else "./run test"
        raise RuntimeError(f"{name} is not installed: {command} installs it, or says what to install")
    if Path(path).parent != OWN:
        selection.note_use(name, conda)
    return path


def free_port():
    """Below the range that the kernel hands to outgoing connections, so that none takes it meanwhile."""
    while True:
        port = _ports.randrange(10000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_until(condition, seconds=30, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s\n{explain()}"
        time.sleep(0.02)
    return result


def port_is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_port(port, seconds=30, explain=lambda: ""):
    wait_until(lambda: port_is_open(port), seconds, explain)


class Daemon:
    """A process in a group of its own, with its output in a file."""

    def __init__(self, argv, log, **options):
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [str(word) for word in argv],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    def output(self):
        return self.log.read_text(errors="replace")

    def signal_group(self, number):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def kill(self):
        if self.process.returncode is None:
            self.signal_group(signal.SIGKILL)
        return self.process.wait()

    def stop(self, seconds=20):
        if self.process.returncode is None:
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.signal_group(signal.SIGKILL)
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
