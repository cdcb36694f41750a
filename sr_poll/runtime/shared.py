"""What the feeds of one process share, once they are too many for each to have its own."""

import threading
from collections.abc import Hashable

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.runtime.post_link import PostLink
from sr_poll.runtime.routines import Routine, SharedThreads
from sr_poll.store.database import OpenFiles

FEW = 16
MOST_OPEN = 128  # state files, at three descriptors each
UNHURRIED_FROM = 200


class Shared:
    def __init__(self, feeds: int = 1) -> None:
        self._threads = SharedThreads() if feeds > FEW else None
        self.open_files = OpenFiles(MOST_OPEN) if feeds > MOST_OPEN else None
        self.leisure = max(1.0, feeds / UNHURRIED_FROM)  # stretches the waits between looks that seldom find anything
        self._links: dict[Hashable, PostLink] = {}
        self._lock = threading.Lock()

    def routine(self, name: str) -> Routine:
        return Routine(name, self._threads)

    def link(self, config: Config, credentials: Credentials, alone: bool = False) -> PostLink:
        """One for each exchange, since a broker that refuses an exchange ends the whole connection."""
        if alone or not self._threads:
            return PostLink(config.settings, credentials, f"post.{config.label}")
        settings = config.settings
        key = (settings.post_broker, settings.post_exchange, settings.post_exchange_split, settings.declare_exchange)
        with self._lock:
            if (whole := (*key, settings.timeout, settings.ca_file)) not in self._links:
                self._links[whole] = PostLink(settings, credentials, f"post.{config.name}")
            return self._links[whole]
