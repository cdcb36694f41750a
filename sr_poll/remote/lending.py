"""Which logins may be used at a host that another host sent us to, by a link or a redirect."""

import dataclasses
import re
from urllib.parse import unquote

from sr_poll.config.credentials import DEFAULT_PORTS
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.urls import Url, split_url
from sr_poll.errors import RemoteError

LOGIN_WORDS = re.compile(
    r"(?<![a-z])(log[-_]?[io]n|sign[-_]?[io]n|sso|saml2?|o?auth2?|authori[sz]e|authenticate)(?![a-z])"
)
_NO_LOGIN = {
    "user": None, "password": None, "bearer_token": None, "headers": (), "oauth_token_url": None, "client_cert": None,
    "client_key": None, "s3_access_key": None, "s3_default_credentials": False,
}  # fmt: skip


def host_of(server: Url | Endpoint | str) -> str:
    """As `for=` writes it. A scheme's own port is left out, so that http and https at one name are one host."""
    if isinstance(server, str):
        try:
            server = split_url(server if "://" in server else f"any://{server}")
        except ValueError as error:
            raise RemoteError(str(error)) from None
    name = f"[{server.host.lower()}]" if ":" in server.host else server.host.lower()
    own = (DEFAULT_PORTS.get(server.scheme),) if server.scheme in DEFAULT_PORTS else (21, 22, 80, 443)
    return name if server.port in (None, *own) else f"{name}:{server.port}"


def lent(endpoint: Endpoint, first_host: str) -> Endpoint:
    """The endpoint without its login, unless that may serve what `first_host` points at."""
    if first_host == host_of(endpoint) or first_host in map(host_of, endpoint.lent_to):
        return endpoint
    if endpoint.scheme == "file":
        raise RemoteError(f"{first_host} points at a file of this machine")
    advice = (
        f"{first_host} sent us to {host_of(endpoint)}, whose login is not used on another host's word. "
        f"To allow that, add for={first_host} to its line in credentials.conf"
    )
    if endpoint.scheme == "sftp":  # which would log in with the user's own keys
        raise RemoteError(advice)
    if not any(getattr(endpoint, name) for name in _NO_LOGIN):
        return endpoint
    return dataclasses.replace(endpoint, withheld=advice, **_NO_LOGIN)  # type: ignore[arg-type]


def login_words(text: str) -> set[str]:
    return set(LOGIN_WORDS.findall(unquote(text).lower()))
