"""What is in a remote directory. Apart from `inspect`, so that it starts without the readers of states."""

import time
from collections.abc import Sequence

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.urls import split_url
from sr_poll.errors import ConfigError, Unsupported
from sr_poll.model import Listing
from sr_poll.remote.pool import Pool


def ls(url: str, flags: Sequence[tuple[str, str]] = ()) -> Listing:
    """A remote directory, sorted by name. `flags` are settings as a config would write them."""
    credentials, config, read_page = Credentials(), bare_config(flags), None
    if any(line.hook != "on_line" for line in config.plugins):
        from sr_poll.hooks import Hooks

        hooks = Hooks(config, credentials)
        read_page = lambda page: hooks.read_page(page, time.time())  # noqa: E731
    with Pool(credentials, insists=True) as pool:
        try:
            site = pool.site(url, config.settings)
        except Unsupported as error:
            raise ConfigError(str(error)) from None
        path = credentials.endpoint(url).path or site.home().result()
        listing = site.list(path.rstrip("/") or "/", split_url(url).query or None, read_page=read_page).result()
    return listing._replace(entries=sorted(listing.entries))
