"""One customer's server: the way to it, what its paths are called, and what was last done there."""

import posixpath

from sr_poll.config.destinations import DESTINATION_SCHEMES, LOGIN_DIRECTORY, server_part
from sr_poll.config.model import Config
from sr_poll.errors import ConfigError, PluginError
from sr_poll.hooks import Hooks
from sr_poll.model import Announcement
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Site
from sr_poll.runtime.context import Context
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.subscribe.relayed import relayed
from sr_poll.system.files import is_inside


def check_protocol(config: Config, hooks: Hooks) -> None:
    scheme = config.settings.destination.partition(":")[0].lower()
    if scheme not in DESTINATION_SCHEMES and not hooks.sends("do_send"):
        where = config.origins.get("destination", config.path)
        advice = f"write a `destination` by one of {', '.join(DESTINATION_SCHEMES)}, or add a do_send plugin"
        raise ConfigError(f"{where}: nothing here sends to {scheme + ':' if scheme else 'a customer'}; {advice}")


class Destination:
    def __init__(self, context: Context) -> None:
        check_protocol(context.config, context.hooks)
        self._settings, self._credentials = context.config.settings, context.credentials
        self._receipts = Receipts(context.database)
        self.origin = server_part(self._settings.destination) or "plugin:"
        self.home: str | None = None  # once it has been asked for
        self._connect(insists=False)

    @property
    def is_built_in(self) -> bool:
        return self._site is not None

    @property
    def site(self) -> Site:
        if not self._site:
            raise PluginError(f"no plugin has sent it, and {self.origin} needs one")
        return self._site

    def start_afresh(self) -> None:
        """Whatever the back-off, as an operator has asked."""
        self._pool.close()
        self._connect(insists=True)

    def close(self) -> None:
        self._pool.close()

    def url(self, target: str) -> str:
        return self.origin + target

    def receipt(self, target: str) -> Receipt | None:
        return self._receipts.at(self.url(target))

    def needs_home(self, target: str) -> bool:
        """To announce it."""
        return self.home is None and self.is_built_in and is_inside(target, LOGIN_DIRECTORY)

    def announcement(self, file: Announcement, target: str) -> Announcement:
        """Of the file as it is there. One beneath the login directory is announced from there, for another server."""
        settings = self._settings
        if is_inside(target, LOGIN_DIRECTORY):
            target = target.removeprefix(LOGIN_DIRECTORY)
            whole, served = (self.home or "").rstrip("/") + target, settings.post_base_dir or "/"
            if server_part(settings.post_base_url or "") == self.origin or (served != "/" and is_inside(whole, served)):
                target = whole
        return relayed(file, target, settings)

    def _connect(self, insists: bool) -> None:
        self._pool, url = Pool(self._credentials, insists=insists), self._settings.destination
        is_built_in = url.partition(":")[0].lower() in DESTINATION_SCHEMES
        self._site = self._pool.site(url, self._settings) if is_built_in else None


def on_site(target: str) -> str:
    """As a `Site` takes it."""
    return "." + target.removeprefix(LOGIN_DIRECTORY) if is_inside(target, LOGIN_DIRECTORY) else target


def for_plugin(target: str) -> str:
    """As the config wrote it."""
    return posixpath.normpath(on_site(target))
