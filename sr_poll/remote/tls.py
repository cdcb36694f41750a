"""Checking a server's certificate, against the authorities or against its pin."""

import functools
import re
import ssl
from collections.abc import Callable
from typing import NamedTuple

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Unreachable
from sr_poll.remote.failures import Unpinned
from sr_poll.remote.pins import file_stamps, fingerprint, pin_name, read_pin, write_pin
from sr_poll.system.tls import LEGACY_ADVICE, client_context

CHANGED = "it is NOT the one that was pinned"
PRIVATE_AUTHORITY = "(ca_file names a private authority)"
TOO_OLD = re.compile(  # in the words of OpenSSL
    "handshake failure|protocol version|unsupported protocol|insufficient security|dh key too small|unsafe legacy"
    "|wrong signature type|legacy sigalg"
)


class Tls(NamedTuple):
    """How to secure the connections to one server."""

    context: ssl.SSLContext
    origin: str
    name: str
    pin: str | None  # None: the context itself verifies
    doubt: str = CHANGED

    def check(self, sock: ssl.SSLSocket) -> str:
        """After the handshake, and before anything is sent. Returns the fingerprint."""
        found = fingerprint(sock.getpeercert(binary_form=True) or b"")
        if self.pin not in (None, found):
            raise unpinned(self.origin, self.name, found, self.doubt)
        return found


def unpinned(origin: str, name: str, found: str, doubt: str) -> Unpinned:
    return Unpinned(f"the certificate of {origin} is not trusted: {doubt}", origin, found, name, found)


def secure(endpoint: Endpoint, port: int, ca_file: str | None, connect: Callable[[Tls], str], *, repin: bool) -> str:
    """Call `connect`, which makes a handshake and returns its `check`. It is called again to see a refused certificate.

    With `repin`, a pin is dropped if the server has moved to a certificate that the authorities vouch for.
    """
    name = pin_name("tls", endpoint.host, port)

    def attempt(pin: str | None, doubt: str = CHANGED) -> str:
        files = (ca_file, endpoint.client_cert, endpoint.client_key)
        context = _context(pin is None, endpoint.legacy_crypto, *files, endpoint.passphrase, file_stamps(*files))
        try:
            return connect(Tls(context, endpoint.origin, name, pin, doubt))
        except ssl.SSLError as error:
            if endpoint.legacy_crypto or not TOO_OLD.search(str(error)):
                raise
            raise Unreachable(f"{endpoint.origin} shares no TLS with us: {error}. {LEGACY_ADVICE}") from error

    if (pin := read_pin(name)) is not None:
        try:
            return attempt(pin)
        except Unpinned:
            if not repin:
                raise
    try:
        found = attempt(None)
    except ssl.SSLCertVerificationError as error:
        return attempt("", f"{error.verify_message.rstrip('.')} {PRIVATE_AUTHORITY}")
    if pin is not None:
        write_pin(name, None)
    return found


@functools.lru_cache(maxsize=32)
def _context(
    verify: bool,
    legacy: bool,
    ca_file: str | None,
    cert: str | None,
    key: str | None,
    passphrase: str | None,
    _stamps: object,
) -> ssl.SSLContext:
    return client_context(ca_file, cert, key, passphrase, verify=verify, legacy=legacy)
