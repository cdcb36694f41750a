"""Checksums as each format writes them."""

import base64
import hashlib
import re
from functools import lru_cache
from typing import Any

from sr_poll.model import Checksum
from sr_poll.wire.names import sendable

DIGESTS = frozenset({"md5", "sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512"})
NO_CHECKSUM = Checksum("random", "0")
UNKNOWN_CHECKSUM = Checksum("cod", "sha512")  # Sarracenia needs one, and takes this for none

_LETTERS = {"random": "0", "arbitrary": "a", "md5": "d", "sha512": "s", "md5name": "n", "cod": "z"}
_METHODS = {letter: method for method, letter in _LETTERS.items()}
_LONGEST_TAG = 1024
_HEX = re.compile("[0-9a-fA-F]+")


@lru_cache(maxsize=1)  # all of a poller's are alike
def to_sum(checksum: Checksum) -> str:
    """Sarracenia knows two digests. Any other still tells it one version from the next, as an opaque tag."""
    method, value = checksum
    if method == "cod":
        value = "d" if value == "md5" else "s"
    return f"{_LETTERS.get(method, 'a')},{sendable(value)}"


def from_sum(text: str) -> Checksum:
    letter, _, value = text.partition(",")
    method = _METHODS.get(letter, "")
    return _checked(method, _METHODS.get(value, value) if method == "cod" else value)


def to_identity(checksum: Checksum) -> dict[str, str]:
    method, value = checksum
    if method in ("md5", "sha512", "md5name"):
        return {"method": method, "value": to_base64(value)}
    return {"method": method if method in _LETTERS else "arbitrary", "value": value}


def from_identity(identity: dict[str, Any]) -> Checksum:
    method, value = str(identity["method"]).lower().replace("sha3-", "sha3_"), str(identity.get("value", ""))
    if method == "cod":
        value = _METHODS.get(value, value)
    elif method in DIGESTS and not _is_hex_digest(method, value):
        value = base64.b64decode(value).hex()
    return _checked(method, value)


def to_base64(digest: str) -> str:
    return base64.b64encode(bytes.fromhex(digest)).decode()


def hex_digest(method: str, content: bytes) -> str:
    return hashlib.new(method, content, usedforsecurity=False).hexdigest()


def known_size(size: int | None, checksum: Checksum | None) -> int | None:
    """0 is also how an unknown size is announced, so it counts only beside the digest of an empty file."""
    if size == 0 and not (checksum and checksum.method in DIGESTS and checksum.value == hex_digest(checksum[0], b"")):
        return None
    return size


def _is_hex_digest(method: str, value: str) -> bool:
    return len(value) == 2 * hashlib.new(method, usedforsecurity=False).digest_size and bool(_HEX.fullmatch(value))


def _checked(method: str, value: str) -> Checksum:
    if method == "cod" or (method in DIGESTS and not value):  # a v2 poll with `sum d` announces a bare `d`
        wanted = value or method
        return Checksum("cod", wanted if wanted in DIGESTS else "sha512")
    if method in DIGESTS and not _is_hex_digest(method, value):
        raise ValueError(f"its checksum is no {method} digest")
    if method in DIGESTS:
        return Checksum(method, value.lower())
    if len(value) > _LONGEST_TAG:
        raise ValueError(f"its checksum is longer than {_LONGEST_TAG} characters")
    # A digest of the name, or one of a kind unknown here, must not be taken for a version of the file.
    return Checksum("arbitrary" if method == "arbitrary" else "random", value)
