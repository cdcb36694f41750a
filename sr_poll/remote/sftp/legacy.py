"""What `legacy_crypto` offers after all else: the SHA-1 and DSA algorithms that paramiko has dropped."""

import copy
import hashlib
from typing import Any

import paramiko
from cryptography.hazmat.primitives import hashes
from paramiko.common import MSG_EXT_INFO
from paramiko.kex_gex import KexGexSHA256
from paramiko.kex_group14 import KexGroup14SHA256  # type: ignore[attr-defined, unused-ignore]

from sr_poll.remote.sftp.known_hosts import CERTIFICATE


class _Group14(KexGroup14SHA256):
    hash_algo = hashlib.sha1


class _Group1(_Group14):
    P = int(  # RFC 2409, section 6.2
        "FFFFFFFFFFFFFFFFC90FDAA22168C234C4C6628B80DC1CD129024E088A67CC74020BBEA63B139B22514A08798E3404DD"
        "EF9519B3CD3A431B302B0A6DF25F14374FE1356D6D51C245E485B576625E7EC6F44C42E9A637ED6B0BFF5CB6F406B7ED"
        "EE386BFB5A899FA5AE9F24117C4B1FE649286651ECE65381FFFFFFFFFFFFFFFF",
        16,
    )


class _GroupExchange(KexGexSHA256):
    hash_algo = hashlib.sha1
    min_bits = 1024


class _RsaKey(paramiko.RSAKey):
    HASHES = paramiko.RSAKey.HASHES | dict.fromkeys(("ssh-rsa", f"ssh-rsa{CERTIFICATE}"), hashes.SHA1)  # type: ignore[misc]


class _DsaHostKey(paramiko.PKey):
    """RFC 4253, section 6.6, checked as in FIPS 186-2. The cryptography package is dropping DSA."""

    def __init__(self, message: paramiko.Message) -> None:
        self.public_blob, self._blob = None, message.asbytes()
        message.get_text()
        self._numbers = [message.get_mpint() for _ in range(4)]

    def get_name(self) -> str:
        return "ssh-dss"

    def asbytes(self) -> bytes:
        return self._blob

    def verify_ssh_sig(self, data: bytes, msg: paramiko.Message) -> bool:
        msg.get_text()
        both = msg.get_binary()
        (p, q, g, y), r, s = self._numbers, int.from_bytes(both[:20]), int.from_bytes(both[20:])
        if not (0 < r < q and 0 < s < q and q.bit_length() == 160 and 1024 <= p.bit_length() <= 4096):
            return False
        w, digest = pow(s, -1, q), int.from_bytes(hashlib.sha1(data).digest())
        return pow(g, digest * w % q, p) * pow(y, r * w % q, p) % p % q == r


EXCHANGES = {
    "diffie-hellman-group-exchange-sha1": _GroupExchange,
    "diffie-hellman-group14-sha1": _Group14,
    "diffie-hellman-group1-sha1": _Group1,
}
HOST_KEYS = {"ssh-rsa": _RsaKey, "ssh-dss": _DsaHostKey}


def allow(transport: Any) -> None:
    """For this connection alone."""
    transport._kex_info = transport._kex_info | EXCHANGES
    transport._key_info = transport._key_info | HOST_KEYS
    transport._preferred_kex += tuple(EXCHANGES)
    transport._preferred_keys += tuple(HOST_KEYS)
    transport._preferred_pubkeys += ("ssh-rsa",)
    _expect_sha1(transport)


def _expect_sha1(transport: Any) -> None:
    """paramiko assumes RSA with SHA-2. A server that names no signatures, or itself signed with SHA-1, is older.

    The names come on the transport's thread, and may do so after the login has begun.
    """
    transport.server_extensions = only_sha1 = {"server-sig-algs": b"ssh-rsa"}

    def read_names(message: paramiko.Message) -> None:
        transport._parse_ext_info(message)
        if "server-sig-algs" not in transport.server_extensions or transport.host_key_type == "ssh-rsa":
            transport.server_extensions = only_sha1

    transport._handler_table[MSG_EXT_INFO] = read_names


def ready_to_sign(key: paramiko.PKey) -> paramiko.PKey:
    if isinstance(key, paramiko.RSAKey):
        key = copy.copy(key)  # other connections share it
        key.HASHES = _RsaKey.HASHES  # type: ignore[misc]
    return key
