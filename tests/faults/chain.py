"""The real chain, run through the installed commands: source, pollers, broker, perhaps sr_sarra, and subscribers.

From there it may go on to a customer: see `distribution`.
"""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from sr_poll.service import daemon
from sr_poll.system.pidfile import Pidfile
from tests.faults.distribution import Customer
from tests.faults.meddler import Meddler
from tests.faults.traffic import Traffic
from tests.rig.commands import Program
from tests.rig.processes import wait_until
from tests.rig.proxy import Proxy
from tests.rig.sources import Source, introduce

SHIM = Path(__file__).with_name("shim")
WINDOW = 2000
PATIENCE = 60


class Result(NamedTuple):
    fault: str
    files: int
    lost: list
    corrupt: list
    repeated: int
    recovery: float  # from the end of the fault until all written so far, and one file more, has been delivered

    @property
    def is_sound(self):
        return not self.lost and not self.corrupt and self.repeated <= WINDOW


class Node(Program):
    """A program with a state directory of its own, as on a host of its own."""

    def __init__(self, chain, kind, name, *lines):
        self.folder = chain.folder / name
        self.folder.mkdir()
        self.suffer()
        environment = {
            "XDG_STATE_HOME": str(self.folder),
            "PYTHONPATH": str(SHIM),
            "FAULT_CONDITIONS": str(self.folder / "conditions"),
            "FAULT_LANDINGS": str(chain.landings),
        }
        super().__init__(kind, f"{name}/{chain.broker.exchange}", environment=environment)
        # Nodes of one kind share the config's name, so they are told apart by its path.
        self.name, self.state = str(self.path), self.folder / "sr_poll" / kind / self.path.stem
        self.pidfile, self.lines = Pidfile(self.state), lines
        self.write(*lines)

    def suffer(self, clock_ahead=0, disk_full=False):
        (self.folder / "draft").write_text(json.dumps({"clock_ahead": clock_ahead, "disk_full": disk_full}))
        os.replace(self.folder / "draft", self.folder / "conditions")

    def workers(self):
        return self.pidfile.notes()["workers"]

    def start(self):
        self.run("start")

    def stop(self):
        daemon.stop(self.pidfile)

    def kill(self, whom="group"):
        """A worker is replaced by its supervisor. After the others, `start` it again."""
        if whom == "worker":
            victim = self.workers()[0]
            os.kill(victim, signal.SIGKILL)
            self.wait(lambda: victim not in self.workers())
        elif pid := self.pidfile.pid():
            os.kill(-os.getpgid(pid) if whom == "group" else pid, signal.SIGKILL)
            self.wait(lambda: self.pidfile.pid() is None)

    def says(self, words):
        """Wait until `status` shows a trouble with these words."""
        self.wait(lambda: any(words in trouble["text"] for trouble in self.status()["troubles"]))


class Chain:
    """`poll` and `fetch` are more config lines. Each node reaches the broker through `wires[node]`, if `wired`.

    With `send`, the lines of a sender, a file is delivered only when the customer has it.
    """

    def __init__(
        self, folder, source, broker, seed=1, *, poll="", fetch="", pollers=1, subscribers=1,
        relay=False, wired=False, delay=0.0, meddled=False, urls=None, rate=20, send=None,
    ):  # fmt: skip
        self.folder, self.source, self.broker, self.random = Path(folder), source, broker, random.Random(seed)
        self.cleanup, self.wires, self.meddlers = ExitStack(), {}, {}
        self.afterwards = ExitStack()  # for what a fault leaves broken until the chain has recovered without it
        self.landings = self.folder / "landings"
        self.landings.touch()
        self._wired, self._urls = wired, urls or broker.url
        listed, fetched = (self._meddled(side) if meddled else source.url for side in ("poll", "fetch"))
        polling = [f"destination {listed}", f"post_base_url {fetched}/" * meddled, "sleep 0.3", "settle 0.2", poll]
        self.pollers = [
            self._node("poll", f"poller{n}", broker.exchange, *polling, f"directory {source.path}", delay=delay)
            for n in range(pollers)
        ]
        self.relays = [self._relay()] if relay else []
        self.directories = [self.folder / f"delivered{n}" for n in range(subscribers)]
        fetching = [f"queue_name {broker.queue}", "mirror on", fetch, f"plugin {SHIM}/witness.py"]
        exchange = broker.exchange + "_relayed" * relay
        self.subscribers = [
            self._node("subscribe", f"subscriber{n}", exchange, *fetching, f"directory {directory}", "accept .*")
            for n, directory in enumerate(self.directories)
        ]
        self.poller, self.subscriber = self.pollers[0], self.subscribers[0]
        self.nodes = [*self.pollers, *self.relays, *self.subscribers]
        outputs = [directory / source.path.lstrip("/") for directory in self.directories]
        self.customer = None
        if send is not None:
            outputs = [self._distribute(outputs[0], send)]
        self.traffic = Traffic(source.root, outputs, self.landings, seed, rate)
        self.cleanup.callback(self.traffic.close)

    def __enter__(self):
        try:
            with ThreadPoolExecutor() as threads:
                list(threads.map(Node.start, self.nodes))
            for _ in range(5):
                self.traffic.write()
            assert self.catch_up(), self.logs()
        except BaseException:
            self.cleanup.close()
            raise
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def endure(self, fault):
        """`fault(chain)` returns once it has put right what it broke."""
        written = self.traffic.written
        with self.traffic.flowing(), self.afterwards:
            time.sleep(self.random.uniform(0.3, 0.8))
            fault(self)
            mended = time.monotonic()
            self.traffic.write()
            recovered = self.catch_up()
            recovery = time.monotonic() - mended
        if recovered and self.catch_up():
            for node in filter(lambda node: node.pidfile.pid(), self.nodes):
                node.wait(lambda node=node: node.status()["health"] == "ok")
        compared = self.traffic.compare(set(self.customer.seen) if self.customer else ())
        return Result(fault.__doc__, self.traffic.written - written, *compared, recovery)

    def catch_up(self):
        awaited = self.traffic.awaited()
        with suppress(AssertionError):
            return wait_until(lambda: self.traffic.has_delivered(awaited), PATIENCE)
        return False

    def wait(self, condition):
        return wait_until(condition, PATIENCE, self.logs)

    def logs(self):
        return "\n".join(f"--- {node.folder.name}\n{node.log()[-2500:]}" for node in self.nodes)

    def temporary_files(self):
        return [path for output in self.traffic.outputs for path in output.glob(".*.srpart-*")]

    def _node(self, kind, name, exchange, *lines, delay=0.0):
        wire = self.cleanup.enter_context(Proxy(self.broker.port, delay)) if self._wired else None
        url = self.broker.url_through(wire) if wire else self._urls
        node = Node(self, kind, name, f"broker {url}", f"exchange {exchange}", self.source.config_lines, *lines)
        self.wires[node] = wire
        self.cleanup.callback(node.kill)
        return node

    def _relay(self):
        """It stores files where the source's server serves them."""
        stored = self.source.root.with_name(self.source.root.name + ".relayed")
        return self._node(
            "sarra", "relay", self.broker.exchange, f"queue_name {self.broker.queue}.relay", "instances 2",
            f"post_exchange {self.broker.exchange}_relayed", f"post_base_url {self.source.url}/{stored.name}/",
            f"directory {stored}",
        )  # fmt: skip

    def _distribute(self, stored, send):
        """The customer's directory is on the source's server."""
        stored.mkdir(parents=True)
        exchange, queue, far = (
            self.broker.exchange,
            f"queue_name {self.broker.queue}",
            Source(self.source.kind, self.source.server),
        )
        watching = f"path {stored}", f"post_base_dir {stored}", "settle 0.2"
        self.watches = [self._node("watch", f"watch{n}", f"{exchange}_watched", *watching) for n in range(2)]
        self.winnow = self._node(
            "winnow", "winnow", f"{exchange}_watched", f"{queue}.winnow", f"post_exchange {exchange}_once"
        )
        sending = f"base_dir {stored}", f"destination {far.url}", f"directory {far.path}", "accept .*"
        self.sender = self._node("sender", "sender", f"{exchange}_once", f"{queue}.sender", send, *sending)
        self.nodes += [*self.watches, self.winnow, self.sender]
        self.customer = self.cleanup.enter_context(closing(Customer(far.root)))
        return far.root

    def _meddled(self, side):
        server = self.source.server
        meddler = self.meddlers[side] = self.cleanup.enter_context(Meddler(server.port))
        url, credentials_line, known_hosts_line = (
            text.replace(f":{server.port}", f":{meddler.port}")
            for text in (server.url, server.credentials_line, server.known_hosts_line)
        )
        introduce(SimpleNamespace(credentials_line=credentials_line, known_hosts_line=known_hosts_line))
        return url
