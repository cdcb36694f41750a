"""Sarracenia's `vip`: an address that the cluster manager gives to one host at a time."""

import socket


def has_address(vip: str) -> bool:
    import psutil

    own = {address.address.partition("%")[0] for addresses in psutil.net_if_addrs().values() for address in addresses}
    try:
        return any(found[4][0] in own for found in socket.getaddrinfo(vip, None))
    except OSError:
        return False
