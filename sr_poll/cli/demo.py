"""demo: the real programs, on sample files that a web server on loopback offers."""

import json
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.config.credentials import Credentials
from sr_poll.errors import Error

PATIENCE = 60
SHOWN = ("announced ", "downloaded ", "uploaded ", "[WARNING]", "[ERROR]")
MEASURE = """import os, sys
print(f"{os.path.basename(sys.argv[2])}: {os.path.getsize(sys.argv[2])} bytes", file=open(sys.argv[1], "a"))"""


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def demo(call: Call) -> int:
    broker = next((value for name, value in call.flags if name in ("broker", "b")), "local:")
    with tempfile.TemporaryDirectory(prefix="sr_poll-demo-") as scratch, ExitStack() as running:
        chain = _Demo(Path(scratch))
        chain.put("radar/CASBV_0000.gif", 48_000)
        chain.put("radar/notes.tmp", 10)
        chain.put("gribs/model 00Z #1.grib2", 2_500_000)
        url = running.enter_context(_served(chain.partner))
        chain.write_configs(broker, url)
        say(f"A partner offers files at {url}. The poller's config:")
        for line in chain.configs["poll"].read_text().splitlines()[2:]:
            say(f"    {line}")
        for program in ("poll", "subscribe", "sender"):
            chain.run(program, "setup")
            running.callback(chain.run, program, "cleanup", "--force")
        for program in ("sender", "work", "subscribe", "poll"):
            running.enter_context(chain.running(program))
        _act(chain)
    _heading(
        "Done: every file arrived byte for byte, was processed and was sent on. Try your own partner: sr_poll probe URL"
    )
    return 0


def _heading(text: str) -> None:
    say("")
    say(text)


def _act(chain: "_Demo") -> None:
    _heading("1. The first pass finds what is there, and waits 2 s to see it hold still.")
    chain.await_delivery()
    _heading("2. The partner adds a file.")
    chain.put("radar/CASBV_0010.gif", 51_000)
    chain.await_delivery()
    _heading("3. The partner rewrites a file, at the same size.")
    chain.put("radar/CASBV_0000.gif", 48_000)
    chain.await_delivery()
    _heading("4. Why was notes.tmp not sent?   $ sr_poll why partner notes.tmp")
    say("   " + chain.run("poll", "why", "notes.tmp").strip())
    _heading("5. sr_work has run a step on each download:")
    report = chain.root / "report"
    chain.wait(lambda: report.exists() and len(report.read_text().splitlines()) >= 4)
    for line in report.read_text().splitlines():
        say(f"   {line}")
    _heading("6. sr_sender has delivered each to a customer, and a marker after it:")
    for path in sorted(filter(Path.is_file, chain.customer.rglob("*"))):
        say(f"   {path.relative_to(chain.root)}")


class _Demo:
    def __init__(self, root: Path) -> None:
        self.root, self.partner, self.inbox = root, root / "partner", root / "inbox"
        self.configs = {"poll": root / "partner.conf", "subscribe": root / "fetch.conf", "work": root / "measure.yaml"}
        self.customer, self.configs["sender"] = root / "customer", root / "push.conf"
        self._environment = {**os.environ, "XDG_STATE_HOME": str(root / "state"), "no_proxy": "127.0.0.1"}
        self._processes: list[subprocess.Popen[str]] = []

    def put(self, name: str, size: int) -> None:
        (self.partner / name).parent.mkdir(parents=True, exist_ok=True)
        (self.partner / name).write_bytes(random.randbytes(size))

    def write_configs(self, broker: str, url: str) -> None:
        user, unique = Credentials().endpoint(broker).user or "local", secrets.token_hex(4)
        common = [f"broker {broker}", f"exchange xs_{user}_demo_{unique}"]
        poll = [f"destination {url}", "sleep 1", "directory /", r"reject .*\.tmp", "accept .*"]
        stored = f"xs_{user}_demo_{unique}_stored"
        sender = [
            f"broker {broker}",
            f"exchange {stored}",
            f"queue_name q_{user}.demo.{unique}.push",
            f'base_dir "{self.inbox}"',
            "destination file:",
            "done_file ${name}.done",
            f'directory "{self.customer}"',
        ]
        subscribe = [
            f"queue_name q_{user}.demo.{unique}",
            "mirror True",
            f'directory "{self.inbox}"',
            f'work "{self.configs["work"]}"',
            f"post_broker {broker}",
            f"post_exchange {stored}",
            "post_base_url file:/",
            f'post_base_dir "{self.inbox}"',
        ]
        step = {"name": "measure", "files": [".*"], "run": [sys.executable, "-c", MEASURE, str(self.root / "report")]}
        self.configs["poll"].write_text("\n".join([*common, *poll]))
        self.configs["subscribe"].write_text("\n".join([*common, *subscribe]))
        self.configs["sender"].write_text("\n".join(sender))
        self.configs["work"].write_text(json.dumps({"steps": [step]}))

    def run(self, program: str, action: str, *words: str) -> str:
        done = subprocess.run(
            self._argv(program, action, *words), env=self._environment, capture_output=True, text=True
        )
        if done.returncode:
            raise Error(done.stderr.strip())
        return done.stdout.replace(f"{self.root}/", "")

    @contextmanager
    def running(self, program: str) -> Iterator[None]:
        argv = self._argv(program, "foreground")
        process = subprocess.Popen(argv, env=self._environment, stderr=subprocess.PIPE, text=True)
        self._processes.append(process)
        threading.Thread(target=self._show, args=(program, process), daemon=True).start()
        try:
            yield
        finally:
            process.terminate()
            process.wait()

    def await_delivery(self) -> None:
        wanted = [path for path in self.partner.rglob("*.g*") if path.is_file()]
        copies = [self.customer / path.relative_to(self.partner) for path in wanted]
        self.wait(
            lambda: all(
                Path(f"{copy}.done").exists() and copy.read_bytes() == path.read_bytes()
                for path, copy in zip(wanted, copies, strict=True)
            )
        )
        time.sleep(0.3)  # for the log lines to come through

    def wait(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self._processes):
                raise Error("the demo did not get through; the lines above say why")
            time.sleep(0.05)

    def _argv(self, program: str, action: str, *words: str) -> list[str]:
        start = f"import sys; from sr_poll.cli.main import sr_{program} as main; sys.exit(main())"
        return [sys.executable, "-P", "-c", start, action, str(self.configs[program]), *words]

    def _show(self, program: str, process: "subprocess.Popen[str]") -> None:
        for line in process.stderr or ():
            if any(word in line for word in SHOWN) or not line[:1].isdigit():
                say(f"   {'sr_' + program:<13}{line.rstrip().partition(': ')[2].replace(f'{self.root}/', '')}")


@contextmanager
def _served(directory: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=str(directory))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/"
        server.shutdown()
