"""Sending an alert to a webhook."""

import json
from collections.abc import Mapping
from urllib.parse import urlsplit

from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError
from sr_poll.remote.http import post as posting
from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.http.login import ask_for_token, secret_headers
from sr_poll.remote.scheduler import Secrets

LONGEST_WAIT = 10


def post(url: str, content: Mapping[str, object], settings: Settings, credentials: Secrets) -> None:
    """Errors name only the host, since a webhook's path is its secret."""
    endpoint = credentials.endpoint(url)
    address = WebAddress.parse(url)
    if urlsplit(url).port is None and endpoint.port:
        address = address._replace(origin=address.origin._replace(port=endpoint.port))
    timeout = min(settings.timeout, LONGEST_WAIT)
    token = ask_for_token(endpoint, settings.ca_file, timeout)[0] if endpoint.oauth_token_url else None
    headers = {"Content-Type": "application/json", **secret_headers(endpoint, token)}
    response = posting.post(address, endpoint, headers, json.dumps(content).encode(), settings.ca_file, timeout)
    if response.status >= 300:
        raise RemoteError(f"{address.origin} answered {response.status} {response.reason}")
