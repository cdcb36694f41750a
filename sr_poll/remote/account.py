"""One way of logging in to a server: its waiting requests, and whether it is being backed off from."""

import time
from collections import deque
from typing import TYPE_CHECKING, Any, Protocol

from sr_poll import backoff
from sr_poll.config import places
from sr_poll.config.endpoint import Endpoint
from sr_poll.config.settings import Settings
from sr_poll.errors import Error, LoginRefused, Unreachable
from sr_poll.remote.lending import lent
from sr_poll.remote.pins import file_stamps
from sr_poll.remote.request import Request

if TYPE_CHECKING:
    from sr_poll.remote.connection import Connection

PROOF_LASTS = 10.0  # seconds after a login in which others may be tried side by side
LONGEST_RETRY_AFTER = 3600.0


class Secrets(Protocol):
    def endpoint(self, url: str) -> Endpoint:
        """The URL completed from credentials.conf as it is now."""


class Account:
    """Its queues and counters are guarded by its host's lock."""

    def __init__(
        self, url: str, settings: Settings, credentials: Secrets, protocol: "type[Connection]", via: str | None = None
    ) -> None:
        self.url = url
        self.via = via  # the other host whose link led here
        self.settings = settings  # of the latest request
        self.credentials = credentials
        self.protocol = protocol
        self.small: deque[Request] = deque()
        self.big: deque[Request] = deque()
        self.learned: dict[str, Any] = {}  # shared by its connections: a server's features, cookies, tokens
        self.login_urls: frozenset[str] = frozenset()  # other hosts whose entries take part in logging in
        self.refused_logins = 0
        self._logged_in_at = -PROOF_LASTS
        self._failures = 0
        self._refusal: tuple[float, Unreachable, object] | None = None

    def endpoint(self) -> Endpoint:
        try:
            endpoint = self.credentials.endpoint(self.url)
            return lent(endpoint, self.via) if self.via else endpoint
        except Error as error:
            raise Unreachable(str(error)) from error

    def enqueue(self, request: Request, *, first: bool = False) -> None:
        queue = self.big if request.big else self.small
        queue.appendleft(request) if first else queue.append(request)

    def drain(self) -> list[Request]:
        requests = [*self.small, *self.big]
        self.small.clear()
        self.big.clear()
        return requests

    @property
    def waiting_since(self) -> float:
        return min(queue[0].made for queue in (self.small, self.big) if queue)

    @property
    def proven(self) -> bool:
        return time.monotonic() - self._logged_in_at < PROOF_LASTS

    def logged_in(self) -> None:
        self._logged_in_at = time.monotonic()
        if self.protocol.logs_in:
            self.refused_logins = 0

    def worked(self) -> None:
        self._failures = 0
        if not self.protocol.logs_in and not self._refusal:
            self.refused_logins = 0

    def back_off(self, error: Unreachable, identity: object) -> None:
        """`identity` is what was in use when the failed attempt began."""
        self._logged_in_at = -PROOF_LASTS
        if error.retry_after is not None:
            delay = min(error.retry_after, LONGEST_RETRY_AFTER)
        elif self.refusal():
            return  # the same failure, seen by another connection
        elif isinstance(error, LoginRefused):
            self.refused_logins += 1
            delay = backoff.LOGIN.delay(self.refused_logins)
        else:
            self._failures += 1
            delay = backoff.RECONNECT.delay(self._failures)
        self._refusal = (time.monotonic() + delay, error, identity)

    def refusal(self) -> Unreachable | None:
        """The error to fail with at once, while backing off. New secrets or pins end that early."""
        if not self._refusal:
            return None
        until, error, identity = self._refusal
        left = until - time.monotonic()
        if left <= 0 or (error.retry_after is None and identity != self.identity()):
            self._refusal = None
            return None
        return copy_of(error, left)

    def identity(self) -> object:
        """Differs once an operator has changed something that could mend a refusal."""
        try:
            own = self.credentials.endpoint(self.url)
            others = [self.credentials.endpoint(url) for url in sorted(self.login_urls)]
        except Error:
            return None
        files = (own.ssh_keyfile, own.client_cert, self.settings.ca_file, "~/.ssh/config", "~/.ssh/known_hosts")
        return own, others, file_stamps(places.pins_dir(), *files)


def copy_of(error: Unreachable, retry_after: float | None) -> Unreachable:
    """Each request gets an error of its own, since one that is raised again and again grows its traceback."""
    public = next(kind for kind in type(error).__mro__ if kind.__module__ == Unreachable.__module__)
    copy: Unreachable = public(str(error), retry_after)
    return copy
