"""What the rows share: the options, the trees, and servers that start when they are first needed."""

import copy
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from bench.user import User
from tests.rig.broker_servers import Mosquitto, RabbitMQ
from tests.rig.processes import CHECKOUT, Daemon, wait_until
from tests.rig.source_base import Server
from tests.rig.source_servers import Files, Nginx, OpenSsh, Seaweed, Vsftpd
from tests.rig.web_servers import Http2

ROUND_TRIP = 0.03
QUIET_FTP = "xferlog_enable=NO log_ftp_protocol=NO"
SERVERS = {
    "file": Files,
    "sftp": lambda root: OpenSsh(root, log_requests=False),
    "ftp": lambda root: Vsftpd(root, extra=QUIET_FTP),
    "ftps": lambda root: Vsftpd(root, extra=QUIET_FTP, tls="explicit"),
    "http": lambda root: Nginx(root, extra="access_log off;"),
    "https": lambda root: Http2(root, extra="access_log off;"),
    "s3": lambda _: Seaweed(),
}


class Source(NamedTuple):
    """`path` on the server is `root` on this machine."""

    server: Server
    path: str
    root: Path
    files: int

    @property
    def url(self):
        return f"{self.server.url}{self.path}/"


class Lab(ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options, self._made = options, {}
        if options.work:
            options.work.mkdir(parents=True, exist_ok=True)
        self._scratch = Path(tempfile.mkdtemp(prefix="sr-bench-", dir=options.work)).resolve()
        self.callback(shutil.rmtree, self._scratch)
        self.served = (options.work or self._scratch).resolve() / "trees"
        self.served.mkdir(exist_ok=True)

    def scaled(self, count, least=2):
        return max(least, round(count * self.options.scale))

    def median(self, measure, *arguments, times=1, **keywords):
        timings = [measure(*arguments, **keywords) for _ in range(times * self.options.repeat)]
        return sorted(timings, key=lambda timing: timing.rate)[(len(timings) - 1) // 2]

    def peer(self, measure, *arguments):
        return self.median(measure, self, *arguments) if self.options.peers else None

    def once(self, key, make):
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    @contextmanager
    def user(self, source=None):
        """A new user, who has no state and knows the source."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as home:
            user = User(Path(home))
            if source:
                user.meet(source.server)
            yield user

    @property
    def rabbitmq(self):
        return self.once("rabbitmq", lambda: self.enter_context(RabbitMQ(self._scratch / "rabbitmq")))

    @property
    def mosquitto(self):
        return self.once("mosquitto", lambda: self.enter_context(Mosquitto(self._scratch / "mosquitto")))

    def source(self, kind, tree, far=False, root=None, rate=0):
        """`rate` caps each connection of a far one, in bytes a second."""
        root = tree.build(root or self.served / tree.name)
        server = self.server(kind)
        path = f"{server.path}/{root.relative_to(self.served)}"
        if kind == "s3":
            self.once((kind, tree), lambda: _upload(server, root, path, tree))
        return Source(self.server(kind, far, rate), path, root, tree.files)

    def server(self, kind, far=False, rate=0):
        server = self.once(kind, lambda: self.enter_context(SERVERS[kind](self.served)))
        return self.once((kind, "far", rate), lambda: self._far_from(server, rate)) if far else server

    def _far_from(self, server, rate):
        argv = [sys.executable, "-m", "tests.rig.proxy", server.port, "--delay", ROUND_TRIP, "--rate", rate]
        argv += ["--ftp"] if server.scheme == "ftp" else []
        proxy = self.enter_context(Daemon(argv, self._scratch / f"proxy{server.port}-{rate}.log", cwd=CHECKOUT))
        far = copy.copy(server)
        far.port = int(wait_until(proxy.output))
        return far


def _upload(server, root, path, tree):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: server.put(f"{path}/{name}", (root / name).read_bytes()), tree.paths()))
