"""credentials.conf as plugins of either Sarracenia look into it."""

from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlparse

from sr_poll.config.credentials import Credentials
from sr_poll.config.endpoint import Endpoint


class PluginCredentials:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials

    def get(self, url: str) -> tuple[bool, Any]:
        """Whether credentials.conf adds anything to the URL, and the details. `details.url` holds the password."""
        if ":" not in (url or ""):
            return False, None
        endpoint = self._credentials.endpoint(url)
        asked = urlparse(url)
        details = SimpleNamespace(**vars(endpoint), url=asked._replace(netloc=_netloc(endpoint)), prot_p=endpoint.tls)
        bare = Endpoint(endpoint.scheme, endpoint.host, asked.port, asked.username, path=endpoint.path)
        return endpoint != bare, details


def _netloc(endpoint: Endpoint) -> str:
    netloc = endpoint.origin.partition("://")[2]
    if endpoint.password is None:
        return netloc
    user, _, server = netloc.rpartition("@")
    # Plugins use `url.password` as it stands, so only what would break the URL is escaped.
    password = "".join(quote(char, safe="") if char in "/?#[]" else char for char in endpoint.password)
    return f"{user}:{password}@{server}"
