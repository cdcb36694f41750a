"""The rig's proxy, on which fault tests and benchmarks rest."""

import ftplib
import io
import random
import socket
import threading
import time

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from tests.rig.proxy import Proxy

DELAY = 0.03


@pytest.fixture
def ftp_port(tmp_path):
    authorizer = DummyAuthorizer()
    authorizer.add_anonymous(str(tmp_path))
    server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": authorizer}), IOLoop())
    stopping = threading.Event()

    def serve():
        while not stopping.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve)
    thread.start()
    yield server.address[1]
    stopping.set()
    thread.join()


def test_ftp_data_goes_whole_and_late_through_the_proxy(ftp_port, tmp_path):
    content, got = random.Random(1).randbytes(5_000_000), io.BytesIO()
    (tmp_path / "file").write_bytes(content)
    with Proxy(ftp_port, DELAY, ftp=True) as proxy, ftplib.FTP(timeout=30) as client:
        start = time.monotonic()
        client.connect("127.0.0.1", proxy.port)
        assert time.monotonic() - start >= 2 * DELAY
        client.login()
        client.retrbinary("RETR file", got.write)
        assert got.getvalue() == content
        start = time.monotonic()
        with socket.create_connection(ftplib.parse229(client.sendcmd("EPSV"), ("127.0.0.1", 0))) as data:
            client.putcmd("RETR file")
            assert data.recv(1) == content[:1]
        assert time.monotonic() - start >= 3 * DELAY  # the command, the connection and the first byte
        client.close()
