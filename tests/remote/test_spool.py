"""Endless listings are refused, by a process that may not grow past a cap."""

import gzip
import subprocess
import sys

from tests.rig import odd_sftp
from tests.rig.faulty_sources import Ftp, Web
from tests.rig.sources import OpenSsh, introduce

CLIENT = """
import resource, sys
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.remote.pool import Pool
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
print(repr(Pool(Credentials()).site(sys.argv[1], Settings()).list("/endless").exception()))
"""


def refusal(server):
    return subprocess.check_output([sys.executable, "-c", CLIENT, server.url], text=True)


def test_a_compression_bomb():
    bomb = gzip.compress(bytes(16 << 20)) * 500
    with Web(lambda exchange: exchange.reply(200, bomb, Content_Encoding="gzip")) as server:
        assert refusal(server) == "NotAListing('the listing of /endless unpacks to over 300 times its size')\n"


def test_an_endless_page():
    def endless(exchange):
        exchange.reply(200, Content_Length=None)
        while True:
            exchange.wfile.write(bytes(1 << 20))

    with Web(endless) as server:
        assert "larger than the limit of 768 MiB" in refusal(server)


def test_an_endless_ftp_listing():
    def endless(sock):
        while True:
            sock.sendall(b"-rw-r--r-- 1 u g 5 Jan  2  2020 a\r\n" * 10_000)

    with Ftp(LIST=lambda session, _: session.send(endless)) as server:
        assert "limit of 5,000,000 entries" in refusal(server)


def test_an_endless_sftp_listing():
    with OpenSsh(sftp_command=f"{sys.executable} {odd_sftp.__file__}") as server:
        introduce(server)
        assert "limit of 5,000,000 entries" in refusal(server)
