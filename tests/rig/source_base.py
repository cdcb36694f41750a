"""What the source servers have in common: a scratch directory, a port, certificates, starting and stopping."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import psutil
import trustme

from tests.rig.processes import Daemon, free_port, port_is_open, wait_until


class Server:
    scheme = ""
    user = None
    password = None
    options = ""  # of its entry in credentials.conf
    path = ""
    host_key = None

    def __init__(self, root=None, *, extra="", tls=False):
        """`extra` is added to the server's configuration. A `root` must be open to every user."""
        # Not pytest's directory, which is closed to the users that servers turn into.
        self.directory = Path(tempfile.mkdtemp(prefix="sr-source-")).resolve()
        self.directory.chmod(0o755)
        self.root = Path(root) if root else self.directory / "root"
        self.root.mkdir(exist_ok=True)
        self.port = free_port()
        self.extra = extra
        self.tls = tls
        self.log = self.directory / "requests.log"
        self.ca_file = self.directory / "ca.pem"
        self.certificate = self.directory / "server.pem"
        self.daemon = None
        if tls:
            self.authority = trustme.CA()
            self.authority.cert_pem.write_to_path(self.ca_file)
            self.issue_certificate(self.authority)

    def issue_certificate(self, authority, names=("127.0.0.1", "localhost")):
        authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(self.certificate)

    @property
    def url(self):
        return f"{self.scheme}://{self.user + '@' if self.user else ''}127.0.0.1:{self.port}"

    @property
    def credentials_line(self):
        url = self.url.replace("@", f":{self.password}@") if self.password else self.url
        return f"{url} {self.options}".strip() + "\n"

    @property
    def known_hosts_line(self):
        return f"[127.0.0.1]:{self.port} {self.host_key}\n" if self.host_key else ""

    @property
    def config_lines(self):
        return f"ca_file {self.ca_file}\n" if self.tls else ""

    def requests(self, offset=0):
        if not self.log.exists():
            return []
        with self.log.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace").splitlines()

    def await_rest(self, patience=2):
        """A server logs a request after its reply, so the log is whole only once none of its threads wants to run."""
        due = time.monotonic() + patience
        while self._has_a_running_thread() and time.monotonic() < due:
            time.sleep(0.005)

    def _has_a_running_thread(self):
        with contextlib.suppress(psutil.Error, OSError):
            parent = psutil.Process(self.daemon.process.pid) if self.daemon else None
            for process in (parent, *parent.children(recursive=True)) if parent else ():
                for thread in Path(f"/proc/{process.pid}/task").glob("*/stat"):
                    with contextlib.suppress(OSError):  # it has ended
                        if thread.read_text().rpartition(") ")[2][:1] in ("R", "D"):
                            return True
        return False

    def command(self):
        raise NotImplementedError

    def is_ready(self):
        return port_is_open(self.port)

    def start(self):
        self.daemon = Daemon(self.command(), self.directory / "output.log", cwd=self.directory)
        wait_until(lambda: self.daemon.process.poll() is not None or self.is_ready(), 90, self.daemon.output)
        assert self.daemon.process.poll() is None, self.daemon.output()
        return self

    def stop(self):
        """It can be started again, on the same port."""
        if self.daemon:
            children = _descendants(self.daemon.process.pid)  # sessions leave the daemon's process group
            self.daemon.kill()
            _kill_all(children)
            wait_until(lambda: not port_is_open(self.port))
            self.daemon = None

    def close(self):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def write(self, name, text):
        (self.directory / name).write_text(text)
        return self.directory / name

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()


def _descendants(pid):
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def _kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
