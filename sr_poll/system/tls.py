"""The TLS context of every connection that we open: to a file server, a broker or a mail server."""

import os
import ssl

from sr_poll.errors import Unreachable

LEGACY_CIPHERS = "DEFAULT:@SECLEVEL=0"  # with RSA key exchange, SHA-1 and short keys, but none that is anonymous
LEGACY_ADVICE = "If the server is old and cannot be updated, add legacy_crypto to its line in credentials.conf"
_LEGACY_SERVER_CONNECT = 0x4  # to one without secure renegotiation. Python names it from 3.12


def client_context(
    ca_file: str | None,
    cert: str | None = None,
    key: str | None = None,
    passphrase: str | None = None,
    *,
    verify: bool = True,
    system: bool = True,
    legacy: bool = False,
) -> ssl.SSLContext:
    """Trusts the system's authorities and those of `ca_file`. Without `verify`, the caller must check a pin.

    Raises Unreachable if a file cannot be loaded.
    """
    # Not create_default_context, whose rules change with Python's version: 3.13 refuses many private authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if legacy:
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers(LEGACY_CIPHERS)
        context.options |= _LEGACY_SERVER_CONNECT
    loading = [ca_file]
    try:
        if verify:
            if system:
                context.load_default_certs()
            if ca_file:
                context.load_verify_locations(os.path.expanduser(ca_file))
        else:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        if cert:
            loading = [cert, key]
            # Never None, at which OpenSSL would ask on the terminal.
            context.load_cert_chain(os.path.expanduser(cert), key and os.path.expanduser(key), passphrase or "")
    except OSError as error:
        files = ", ".join(filter(None, loading))
        raise Unreachable(f"cannot load {files}: {error.strerror or error}") from error
    return context
