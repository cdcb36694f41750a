"""Every failure that we expect. The text names the cause and what to do, and never holds a secret."""


class Error(Exception):
    """The root. Anything else that is raised is a bug."""


class ConfigError(Error):
    """Bad usage or a bad config. Exit status 2."""


class StateError(Error):
    """The stored state cannot be read or written."""


class RemoteError(Error):
    """One request to a source failed. Others may work."""


class Missing(RemoteError):
    """The server says that there is no such file or directory."""


class NoKeys(Missing):
    """Nothing has this prefix. In a bucket, that is also what an empty directory looks like."""


class Unsupported(RemoteError):
    """The server does not offer this kind of request."""


class NotAListing(RemoteError):
    """The reply was a login page, an error, cut short or past a limit. It proves nothing."""


class ChangedMeanwhile(RemoteError):
    """The file changed while it was being read."""


class InUse(RemoteError):
    """Another upload from this machine is writing that remote file. Try again shortly."""


class Unreachable(RemoteError):
    """The server as a whole cannot be used now."""

    def __init__(self, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Unavailable(Unreachable):
    """An outage behind this one address, such as a 502. It is no fault of the file, and other addresses may work."""


class LoginRefused(Unreachable):
    """The server does not accept the credentials."""


class Untrusted(Unreachable):
    """The certificate or host key is not one that we trust."""


class BrokerError(Error):
    """The broker is away or refused something. The connection is of no further use."""


class BadMessage(Error):
    """A message that cannot be read, written or safely obeyed. Trying again will not help."""


class PluginError(Error):
    """A plugin raised. The file waits for the next try."""


class PluginStuck(PluginError):
    """A call of a plugin has hung or crashed, and is not made for a while."""


class PluginCrashed(PluginStuck):
    """A plugin has ended the process on this very file, and more than once. The file is set aside."""


class Vetoed(Error):
    """A plugin returned false. The text is the plugin's name."""


class Postponed(Error):
    """A plugin asked for a message to be offered again later. It is no failure. The text is the plugin's name."""

    def __init__(self, text: str, seconds: float = 0) -> None:
        super().__init__(text)
        self.seconds = seconds


class LockError(Error):
    """The directory of a lock cannot be read or written."""


class LockTaken(LockError):
    """Another holder kept the lock for longer than our patience."""


def stops_everything(error: Exception) -> bool:
    """Whether there is no use in asking that server about anything else now."""
    return isinstance(error, Unreachable) and not isinstance(error, Unavailable)
