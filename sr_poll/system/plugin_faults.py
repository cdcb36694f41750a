"""The calls of plugins that have hung or crashed. They are kept in small files, which outlast the process."""

import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sr_poll.backoff import Backoff
from sr_poll.errors import PluginCrashed, PluginStuck
from sr_poll.model import DAY, MINUTE
from sr_poll.system.files import write_whole
from sr_poll.system.places import make_private_dir

FOLDER = "plugin_faults"
SHORTEST_WAIT = 10.0
AFTER_A_CRASH = Backoff(10 * MINUTE, DAY)
KEPT_FOR = 7 * DAY


class Fault(NamedTuple):
    key: str = ""  # the hook, and what it was called about
    crashes: int = 0
    hangs: int = 0
    until: float = 0  # the call is not made before then

    def error(self, plugin: str, hook: str) -> PluginStuck:
        if self.crashes > 1:
            return PluginCrashed(f"plugin {plugin} failed in {hook}: it crashed the worker {self.crashes} times")
        return PluginStuck(f"plugin {plugin} failed in {hook}: it did not return within `plugin_timeout`")


class Faults:
    """Shared by the instances of a config, since a message may come back to any of them."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / FOLDER
        self.known: dict[str, Fault] = {}
        self._changed_at = 0
        self.refresh()

    def refresh(self) -> None:
        with suppress(OSError):
            if (changed_at := self._folder.stat().st_mtime_ns) != self._changed_at:
                self._changed_at = changed_at
                found = filter(None, map(_read, self._folder.glob("*.json")))
                self.known = {fault.key: fault for fault in found}

    def of(self, key: str) -> Fault:
        """As it is now, for `retry` may have removed it."""
        return _read(self._path(key)) or Fault(key)

    def note_hang(self, key: str, timeout: float) -> Fault:
        """It waits for longer each time, since the rest wait while it is tried."""
        fault = self.of(key)
        wait = Backoff(max(2 * timeout, SHORTEST_WAIT), DAY).delay(fault.hangs + 1)
        return self._keep(fault._replace(hangs=fault.hangs + 1, until=time.time() + wait))

    def note_crash(self, key: str) -> Fault:
        """The first may have been a kill from outside, so it is tried again at once."""
        fault = self.of(key)
        wait = AFTER_A_CRASH.delay(fault.crashes) if fault.crashes else 0
        return self._keep(fault._replace(crashes=fault.crashes + 1, until=time.time() + wait))

    def forget(self, key: str) -> None:
        self.known.pop(key, None)
        with suppress(OSError):
            self._path(key).unlink()

    def _keep(self, fault: Fault) -> Fault:
        self.known[fault.key] = fault
        with suppress(OSError):
            make_private_dir(self._folder)
            write_whole(self._path(fault.key), json.dumps(fault).encode(), synced=False)
        return fault

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:32]}.json"


def forget_faults(state_dir: Path) -> None:
    shutil.rmtree(state_dir / FOLDER, ignore_errors=True)


def _read(path: Path) -> Fault | None:
    with suppress(OSError, ValueError, TypeError):
        fault = Fault(*json.loads(path.read_bytes()))
        if -KEPT_FOR < fault.until - time.time() <= DAY:  # further off, the clock has been set back
            return fault
        os.unlink(path)
    return None
