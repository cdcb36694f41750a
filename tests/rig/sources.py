"""A fresh directory on a real source server, known to the test's user."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.rig import selection
from tests.rig.source_servers import S3, SERVERS, Apache, Files, Nginx, OpenSsh, Pyftpdlib, Seaweed, Vsftpd

__all__ = ["KINDS", "Apache", "Files", "Nginx", "OpenSsh", "Pyftpdlib", "Seaweed", "Source", "Vsftpd", "introduce"]

KINDS = [kind for kind in SERVERS if kind not in ("s3", "seaweed")]
_numbers = itertools.count()


def introduce(server, home=None):
    """Give the user at `home` the server's entry in credentials.conf, and its host key."""
    home = Path(home or os.environ["HOME"])
    for name, line in (
        (".config/sarra/credentials.conf", server.credentials_line),
        (".ssh/known_hosts", server.known_hosts_line),
    ):
        if line:
            path = home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            with path.open("a") as file:
                file.write(line)


class Source:
    """`root` is the directory on this machine, and `path` is the same directory on the server at `url`."""

    def __init__(self, kind, server):
        name = f"d{next(_numbers)}"
        self.kind = kind = "s3" if isinstance(server, S3) else kind
        self.server = server
        self.url = server.url
        self.port = server.port
        self.path = f"{server.path}/{name}"
        self.config_lines = server.config_lines
        self.ca_file = str(server.ca_file) if server.tls else None
        self.root = None if kind == "s3" else server.root / name
        if self.root:
            self.root.mkdir()
        self._earlier = server.log.stat().st_size if server.log.exists() else 0
        introduce(server)

    def put(self, name, data=b""):
        if not self.root:
            self.server.put(f"{self.path}/{name}", data)
            return
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(data)

    def contents(self):
        """Of every file, hidden or not, by its path from here."""
        if self.root:
            return {
                str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()
            }
        client, bucket, prefix = self.server.client, self.server.bucket, f"{self.path[1:]}/"
        keys = [each["Key"] for each in client.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", ())]
        return {key.removeprefix(prefix): client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def requests(self):
        """The server's own log lines since this test began."""
        self.server.await_rest()
        return self.server.requests(self._earlier)


@pytest.fixture(scope="session")
def source_server():
    """Returns the shared server of a kind, started at first use."""
    started = {}
    with contextlib.ExitStack() as stack:

        def server(kind):
            if kind not in selection.SOURCES_FROM_PIP:
                selection.note_use(kind, conda=kind == "seaweed")
            if kind not in started:
                started[kind] = stack.enter_context(SERVERS[kind]())
            return started[kind]

        yield server


@pytest.fixture(params=KINDS)
def source(request, source_server, home):
    made = Source(request.param, source_server(request.param))
    yield made
    if made.root:
        shutil.rmtree(made.root, ignore_errors=True)


@pytest.fixture(params=["s3", "seaweed"])
def s3(request, source_server, home):
    return Source("s3", source_server(request.param))
