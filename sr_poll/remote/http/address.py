"""Web addresses, in the parts that decide where a request and its secrets go."""

import functools
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError


class WebOrigin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, scheme: str, host: str, port: int | None) -> "WebOrigin":
        return cls(scheme, host.lower(), port or (443 if scheme == "https" else 80))

    @property
    def ascii(self) -> bytes:
        """With a name that is not ASCII as DNS has it."""
        if self.host.isascii():
            return str(self).encode()
        try:
            return str(self._replace(host=self.host.encode("idna").decode())).encode()
        except UnicodeError:
            raise RemoteError(f"{self}: this is not the name of a host") from None

    @functools.lru_cache(maxsize=4096)  # noqa: B019 - a value
    def __str__(self) -> str:
        usual = self == self.of(self.scheme, self.host, None)
        return Endpoint(self.scheme, self.host, None if usual else self.port).origin


class WebAddress(NamedTuple):
    origin: WebOrigin
    path: str  # escaped
    query: str | None = None

    @classmethod
    def parse(cls, url: str) -> "WebAddress":
        """Drops any user and password."""
        try:
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname:
                return cls(
                    WebOrigin.of(parts.scheme, parts.hostname, parts.port), parts.path or "/", parts.query or None
                )
        except ValueError:
            pass
        raise RemoteError(f"an address beginning with {re.split('[:?]', url)[0][:20]!r} is not a valid web address")

    def with_slash(self) -> "WebAddress":
        return self if self.path.endswith("/") else self._replace(path=self.path + "/")

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def url(self) -> str:
        return f"{self.origin}{self.target}"

    def __str__(self) -> str:
        """Without the query, which may hold a token, as may a parameter like `;jsessionid=`."""
        return f"{self.origin}{re.sub(';[^/=]*+=[^/]*+', '', self.path)}"
