"""The servers that the saved state knows: source.example, secure.example, relay.example and ssh.example.

They are reached through a proxy on loopback, so that no port gets into the state and no name is looked up.
"""

import datetime
import html
import io
import os
import posixpath
import ssl
import sys
import tempfile
from urllib.parse import quote, unquote, urlsplit

import paramiko
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.rig.faulty_sources import Exchange, Web

ENDINGS = (".dat", " two  words ", "#1?a=b", "100%41", "\udce9.dat", "é.dat", "\nline")
LARGE, LARGE_SIZE, CUT_AT = "/files/large.bin", 3 << 19, 5 << 18
MODIFIED = "Thu, 02 Jan 2020 10:00:00 GMT"
TUNNEL = """import os, socket, sys, threading
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
link.sendall(b"CONNECT ssh.example:22 HTTP/1.1\\r\\n\\r\\n")
reply = link.makefile("rb", 0)
while reply.readline().strip(): pass
threading.Thread(target=lambda: [link.sendall(data) for data in iter(lambda: os.read(0, 9999), b"")], daemon=1).start()
while data := link.recv(9999): os.write(1, data)
"""


def oddly_named(start):
    return [start + ending for ending in ENDINGS]


def content(path):
    text = os.fsencode(f"the content of {posixpath.basename(path)} in {posixpath.dirname(path)[:3]}\n")
    return (text * LARGE_SIZE)[:LARGE_SIZE] if path == LARGE else text


class Partner(Web):
    """Lists `files`, but refuses to send those in `missing`. Its keys and its certificate follow from `seed`."""

    def __init__(self, home):
        self.files, self.missing, self.cuts, self.seed = set(), set(), False, 1
        self.downloads = []  # host, path and offset
        super().__init__(self._answer)
        self.environment = {"http_proxy": self.url, "https_proxy": self.url, "no_proxy": "", "NO_PROXY": ""}
        (home / ".ssh").mkdir(exist_ok=True)
        (home / ".ssh/tunnel.py").write_text(TUNNEL)
        (home / ".ssh/config").write_text(f"ProxyCommand {sys.executable} {home}/.ssh/tunnel.py {self.port}\n")

    def _answer(self, exchange):
        if exchange.command == "CONNECT":
            exchange.reply(Content_Length=None)
            exchange.close_connection = True
            return (self._ssh if exchange.path.endswith(":22") else self._tls)(exchange.connection)
        path = unquote(urlsplit(exchange.path).path, errors="surrogateescape")
        if path in self.files and (path not in self.missing or exchange.command == "HEAD"):
            return self._send(exchange, path)
        names = sorted(file.removeprefix(path) for file in self.files if posixpath.dirname(file) + "/" == path)
        rows = "".join(
            f'<a href="{quote(os.fsencode(name))}">{html.escape(ascii(name)[1:-1])}</a>'
            f"  02-Jan-2020 10:00  {len(content(path + name))}\n"
            for name in names
        )
        page = f'<title>Index of {path}</title><pre><a href="../">../</a>\n{rows}</pre>'
        return exchange.reply(200, page.encode(), Content_Type="text/html") if names else exchange.reply(404)

    def _send(self, exchange, path):
        data, start = content(path), int(exchange.headers.get("Range", "bytes=0-")[6:-1])
        if exchange.command == "GET":
            self.downloads.append((exchange.headers["Host"], path, start))
        cut = self.cuts and path == LARGE
        exchange.reply(
            206 if start else 200,
            data[start : CUT_AT if cut else None],
            Content_Length=len(data) - start,
            Content_Range=f"bytes {start}-{len(data) - 1}/{len(data)}" if start else None,
            Last_Modified=MODIFIED,
        )
        exchange.close_connection |= cut

    def _key(self):
        """Ed25519 signs without randomness, so the pinned certificate can be made again and no key is saved."""
        return Ed25519PrivateKey.from_private_bytes(bytes([self.seed]) * 32)

    def _tls(self, sock):
        key, name = self._key(), x509.Name.from_rfc4514_string("CN=secure.example")
        dates = datetime.datetime(2020, 1, 1), datetime.datetime(2049, 1, 1)
        certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates).sign(key, None)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile(buffering=0) as pem:
            pem.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            pem.write(certificate.public_bytes(Encoding.PEM))
            context.load_cert_chain(pem.name)
        with context.wrap_socket(sock.dup(), server_side=True) as secure:
            Exchange(secure, ("", 0), self)

    def _ssh(self, sock):
        """Shows its key, and lets nobody in."""
        text = self._key().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
        with paramiko.Transport(sock) as transport:
            transport.add_server_key(paramiko.Ed25519Key(file_obj=io.StringIO(text)))
            transport.start_server(server=paramiko.ServerInterface())
            transport.join()
