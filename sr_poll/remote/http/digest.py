"""HTTP Digest logins, RFC 7616. libcurl keeps a challenge for each handle, and so would send most requests twice."""

import hashlib
import itertools
import re
import secrets
from email.utils import quote, unquote

from sr_poll.model import to_bytes

HASHES = {"MD5": "md5", "SHA-256": "sha256"}
_SCHEME = re.compile(r"(?i)(?:^|,) *+(basic|digest)\b(?!=)")
_FIELD = re.compile(r'\b(\w++) *+= *+(?:"((?:[^"\\]|\\.)*+)"|([^ ,]*+))')


class Digest:
    """A server's challenge, which serves until the server sends another."""

    def __init__(self, fields: dict[str, str], hash_name: str) -> None:
        self._fields, self._hash_name = fields, hash_name
        self._counts = itertools.count(1)

    @classmethod
    def asked_by(cls, header: str) -> "Digest | None":
        """From `WWW-Authenticate`. None if Basic will do, as that is sent unasked."""
        parts = _SCHEME.split(header)
        if "basic" in map(str.lower, parts[1::2]):
            return None
        for challenge in filter(str.isprintable, parts[2::2]):
            found = reversed(_FIELD.findall(challenge))
            fields = {name.lower(): unquote(f'"{quoted}"') or bare for name, quoted, bare in found}
            if "nonce" in fields and (hash_name := HASHES.get(fields.get("algorithm", "MD5").upper())):
                return cls(fields, hash_name)
        return None

    def answer(self, user: str, password: str, method: str, target: str) -> str:
        """The `Authorization` of one request."""
        fields, count, ours = self._fields, f"{next(self._counts):08x}", secrets.token_hex(8)
        counted = (count, ours, "auth") if "qop" in fields else ()
        secret = self._hash(user, fields.get("realm", ""), password)
        proof = self._hash(secret, fields["nonce"], *counted, self._hash(method, target))
        quoted = {"username": user, "uri": target, "response": proof}
        quoted |= {name: fields[name] for name in ("realm", "nonce", "opaque") if name in fields}
        words = [f'{name}="{quote(value)}"' for name, value in quoted.items()]
        words += [f"algorithm={fields['algorithm']}"] if "algorithm" in fields else []
        words += [f'qop=auth, nc={count}, cnonce="{ours}"'] if counted else []
        return "Digest " + ", ".join(words)

    def _hash(self, *parts: str) -> str:
        return hashlib.new(self._hash_name, to_bytes(":".join(parts)), usedforsecurity=False).hexdigest()
