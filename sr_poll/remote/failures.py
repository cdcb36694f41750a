"""What a connection tells its host about a failure, beyond the public errors."""

import re

from sr_poll.errors import LoginRefused, RemoteError, Unreachable, Untrusted


class Lost(RemoteError):
    """The connection broke or fell out of step. A new one may work."""


class Busy(Unreachable):
    """The server answered that it has too much to do."""


class Throttled(Busy):
    """It says that we ask too often, and not for how long to wait."""


class LoginNeeded(LoginRefused):
    """No credentials were sent, so there is no account to protect by backing off."""


class Unpinned(Untrusted):
    """A key or certificate that `trust` could pin, by writing `record` to the pin called `name`."""

    def __init__(self, problem: str, url: str, fingerprint: str, name: str, record: str) -> None:
        super().__init__(f"{problem}. Its fingerprint is {fingerprint}. If that is right, run: sr_poll trust {url}")
        self.fingerprint = fingerprint
        self.name = name
        self.record = record


class Requeued(Exception):
    """The request goes back to the queue, and nothing is held against it."""


class RequestOnlyError(Exception):
    """Carries an error that says nothing about this server, such as a sink's, unchanged to its one request."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def timed_out(seconds: float) -> str:
    return f"timed out: no answer, or only a trickle, for {seconds:g} s"


def without_queries(text: str) -> str:
    """For words that are not ours, and may repeat an address with its key."""
    return re.sub(r"(/[^\s?]*)\?\S+", r"\1", text)


def reason(error: BaseException) -> str:
    """The words of a library's or the system's error."""
    return getattr(error, "strerror", None) or str(error) or "the connection was closed"
