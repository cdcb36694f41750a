"""Sarracenia's `vip`: an address that the cluster manager gives to one host at a time."""

import socket
from contextlib import suppress


def has_address(vips: str) -> bool:
    """Any of those, which are parted by blanks."""
    import psutil

    own = {address.address.partition("%")[0] for addresses in psutil.net_if_addrs().values() for address in addresses}
    for vip in vips.split():
        with suppress(OSError):
            if any(found[4][0] in own for found in socket.getaddrinfo(vip, None)):
                return True
    return False
