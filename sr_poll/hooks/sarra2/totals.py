"""Running totals, for plugins that log them."""

import json
import time
from pathlib import Path

from sr_poll.hooks.sarra2.parent import Parent
from sr_poll.system.files import write_whole


class Totals:
    """Logs a count, bytes and lag every `NAME_interval`, and warns of a lag above `NAME_maxlag`."""

    def __init__(self, parent: Parent, name: str, *, keep: bool = False, restart: bool = False) -> None:
        """`keep` carries the totals across restarts. `restart` starts them from zero after each line."""
        self._name = name
        self._parent = parent
        self._interval = parent.duration_from_str(parent.option(f"{name}_interval", "5"))
        self._most_lag = parent.duration_from_str(parent.option(f"{name}_maxlag", "60"))
        self._keep = keep
        self._restart = restart
        self._logged = self._since = time.time()
        self._files, self._bytes, self._lag = 0, 0, 0.0

    @property
    def _file(self) -> Path:
        return Path(self._parent.user_cache_dir) / f"{self._name}_{self._parent.instance}.json"

    def on_start(self, _parent: Parent) -> bool:
        if self._keep and self._file.exists():
            self._since, self._files, self._bytes, self._lag = json.loads(self._file.read_text())
        return True

    def count(self, parent: Parent) -> bool:
        lag = parent.msg.get_elapse()
        self._files += 1
        self._bytes += parent.msg.filesize or 0
        self._lag += lag
        if time.time() - self._logged >= self._interval:
            self._log()
            if lag > self._most_lag:
                parent.logger.warning("%s: falling behind, the last message was %.1f s old", self._name, lag)
        return True

    def on_stop(self, _parent: Parent) -> bool:
        if self._files:
            self._log()
        return True

    def _log(self) -> None:
        self._logged = time.time()
        seconds = max(self._logged - self._since, 0.001)
        self._parent.logger.info(
            "%s: %d files (%.1f/s), %d bytes (%.0f/s), mean lag %.1f s",
            *(self._name, self._files, self._files / seconds, self._bytes, self._bytes / seconds),
            self._lag / self._files,
        )
        if self._keep:
            totals = [self._since, self._files, self._bytes, self._lag]
            write_whole(self._file, json.dumps(totals).encode(), synced=False)
        if self._restart:
            self._since, self._files, self._bytes, self._lag = self._logged, 0, 0, 0.0
