"""Whether an SSH host key is trusted: by a known_hosts file, by an authority named there, or by a pin."""

import base64
import binascii
import fnmatch
import hmac
import os
import time
from collections.abc import Iterable, Iterator

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from paramiko import PKey

from sr_poll.errors import Untrusted
from sr_poll.remote.failures import Unpinned
from sr_poll.remote.pins import fingerprint, pin_name, read_pin

CERTIFICATE = "-cert-v01@openssh.com"


class KnownHost:
    """paramiko's own reader knows neither patterns nor markers. Keys are held as `type base64`."""

    def __init__(self, host: str, port: int, files: Iterable[str]) -> None:
        self._host = host.lower()
        self._label = self._host if port == 22 else f"[{self._host}]:{port}"
        self._pin = pin_name("ssh", host, port)
        self._keys: dict[str, list[str]] = {"": [], "@cert-authority": [], "@revoked": []}
        for marker, patterns, key in _lines(files):
            if marker in self._keys and _matches(patterns, self._label):
                self._keys[marker].append(key)
        if pinned := read_pin(self._pin):
            self._keys[""].insert(0, pinned)

    def preferred(self, algorithms: Iterable[str]) -> tuple[str, ...]:
        """A server has several keys: ask first for one that can be checked."""
        known = [key.partition(" ")[0] for key in self._keys[""]]

        def rank(algorithm: str) -> int:
            if algorithm.endswith(CERTIFICATE):
                return -1 if self._keys["@cert-authority"] else len(known) + 1
            key_type = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
            return known.index(key_type) if key_type in known else len(known)

        return tuple(sorted(algorithms, key=rank))

    def check(self, key: PKey, url: str) -> str:
        """Returns the fingerprint."""
        record, found = f"{key.get_name()} {key.get_base64()}", fingerprint(key.asbytes())
        if record in self._keys["@revoked"]:
            raise Untrusted(f"the host key of {self._label}, {found}, is marked as revoked in known_hosts")
        if record in self._keys[""] or self._is_certified(key):
            return found
        problem = "has CHANGED, which may be an attack" if self._keys[""] else "is not known"
        raise Unpinned(f"the host key of {self._label} {problem}", url, found, self._pin, record)

    def _is_certified(self, key: PKey) -> bool:
        if not key.public_blob:
            return False
        blob = key.public_blob
        try:
            certificate = serialization.load_ssh_public_identity(
                blob.key_type.encode() + b" " + base64.b64encode(blob.key_blob)
            )
            if not isinstance(certificate, serialization.SSHCertificate):
                return False
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return False
        openssh = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        authority = certificate.signature_key().public_bytes(*openssh).decode()
        names = [name.decode("latin-1").lower() for name in certificate.valid_principals]
        return (
            authority in self._keys["@cert-authority"]
            and authority not in self._keys["@revoked"]
            and certificate.type is serialization.SSHCertificateType.HOST
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
            and (not names or any(_is_like(self._host, name) for name in names))
        )


def _lines(files: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    for path in files:
        try:
            with open(os.path.expanduser(path), encoding="utf-8-sig", errors="replace") as file:
                rows = [line.split() for line in file]
        except OSError:
            continue
        for words in rows:
            marker = words.pop(0) if words and words[0].startswith("@") else ""
            if len(words) >= 3 and not words[0].startswith("#"):
                yield marker, words[0], f"{words[1]} {words[2]}"


def _matches(patterns: str, label: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            salt, digest = map(base64.b64decode, patterns[3:].split("|"))
        except (ValueError, binascii.Error):
            return False
        return hmac.digest(salt, label.encode(), "sha1") == digest
    hits = [pattern for pattern in patterns.lower().split(",") if _is_like(label, pattern.removeprefix("!"))]
    return bool(hits) and not any(pattern.startswith("!") for pattern in hits)


def _is_like(name: str, pattern: str) -> bool:
    if "*" in pattern or "?" in pattern:
        return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))
    return name == pattern
