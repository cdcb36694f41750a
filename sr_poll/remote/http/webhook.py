"""Sending an alert to a webhook."""

import json
from collections.abc import Mapping
from contextlib import closing
from urllib.parse import urlsplit

from sr_poll.config.settings import Settings
from sr_poll.errors import RemoteError
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Lost
from sr_poll.remote.http.browser import HEADERS
from sr_poll.remote.http.client import WebAddress, WebClient
from sr_poll.remote.http.login import WebLogin
from sr_poll.remote.scheduler import Secrets

LONGEST_WAIT = 10


def post(url: str, content: Mapping[str, object], settings: Settings, credentials: Secrets) -> None:
    """Errors name only the host, since a webhook's path is its secret."""
    endpoint = credentials.endpoint(url)
    address = WebAddress.parse(url)
    if urlsplit(url).port is None and endpoint.port:
        address = address._replace(origin=address.origin._replace(port=endpoint.port))
    with (
        Deadline(min(settings.timeout, LONGEST_WAIT)) as deadline,
        closing(WebClient(deadline, settings.ca_file)) as client,
    ):
        try:
            headers = {**HEADERS, "Content-Type": "application/json", **WebLogin().headers(address, endpoint, client)}
            response = client.send("POST", address, endpoint, headers, json.dumps(content).encode())
        except Lost as error:
            raise RemoteError(f"{address.origin}: {'timed out' if deadline.expired else error}") from error
        client.head_of(response)
    if response.status >= 300:
        raise RemoteError(f"{address.origin} answered {response.status} {response.reason}")
