"""Noticing that a thread or its work has stopped moving. It is looked at from outside, so it pays nothing for that."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from types import FrameType
from typing import NamedTuple

from sr_poll.config.model import Config
from sr_poll.model import MINUTE
from sr_poll.runtime.routines import Routine

LONGEST_CALL = 10 * MINUTE  # in sr_work, `timeout` may be that of a long step
OPAQUE_TIMES = 12  # times `stall_after`, for work whose progress we cannot see: a pass, or a step


class Stall(NamedTuple):
    text: str
    since: float


class Stillness:
    """How long a value has been the same. Neither a suspend nor a step of the clock counts."""

    def __init__(self) -> None:
        self._value: object = self
        self._since = time.monotonic()

    def seconds(self, value: object) -> float:
        if value != self._value:
            self._value, self._since = value, time.monotonic()
        return time.monotonic() - self._since

    def stall(self, value: object, patience: float, text: str) -> Stall | None:
        seconds = self.seconds(value)
        return Stall(text, time.time() - seconds) if seconds > patience else None


Check = Callable[[], Stall | None]


class ThreadCheck:
    """A thread is stuck when it stays in one and the same call. Within a plugin, that is our call of the plugin."""

    def __init__(
        self,
        config: Config,
        thread: threading.Thread | Routine,
        what: str,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        """`progress` changes while a long call is getting somewhere."""
        self._thread, self._what, self._progress = thread, what, progress
        self._settings, self._plugins = config.settings, {line.path for line in config.plugins}
        self._still = Stillness()

    def __call__(self) -> Stall | None:
        thread = self._thread
        if isinstance(thread, Routine):
            if (running_on := thread.thread) is None and thread.is_alive:
                self._still.seconds(object())
                return None
            ident = running_on and running_on.ident
        else:
            ident = thread.ident
        innermost = sys._current_frames().get(ident or 0)
        if innermost is None:
            return self._still.stall(None, self._settings.stall_after, f"{self._what} has died; `restart` it")
        patience, call = self._settings.stall_after, _outermost_in(self._plugins, innermost)
        if call is None:
            patience, call = patience + min(self._settings.timeout, LONGEST_CALL), innermost
        text = f"{self._what} is stuck in {call.f_code.co_name}, of {call.f_code.co_filename}"
        return self._still.stall((call, self._progress()), patience, text)


def _outermost_in(files: Collection[str | None], innermost: FrameType) -> FrameType | None:
    frames = [frame for frame, _ in traceback.walk_stack(innermost) if frame.f_code.co_filename in files]
    return frames[-1] if frames else None
