"""The TLS context of every connection that we open: to a file server, a broker or a mail server."""

import os
import ssl

from sr_poll.errors import Unreachable


def client_context(
    ca_file: str | None,
    cert: str | None = None,
    key: str | None = None,
    passphrase: str | None = None,
    *,
    verify: bool = True,
    system: bool = True,
) -> ssl.SSLContext:
    """Trusts the system's authorities and those of `ca_file`. Without `verify`, the caller must check a pin.

    Raises Unreachable if a file cannot be loaded.
    """
    # Not create_default_context, whose rules change with Python's version: 3.13 refuses many private authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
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
