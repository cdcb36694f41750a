"""What passes between a running program and whoever runs it."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol


class Run(NamedTuple):
    """All the files that an `expect` line names for one day."""

    key: str  # it is queued once, however often it is offered
    expect: str
    date: str
    sources: Sequence[str]  # the remote file of each


class Offer(Protocol):
    def __call__(self, paths: Sequence[str], run: Run | None = None, /) -> None:
        """Queues files for sr_work, durably: each by itself, or else all together as that run."""


class Control:
    """One for each process. Every entry point is `run(config, control, offer) -> bool`: whether all went well."""

    def __init__(
        self,
        once: bool = False,
        instance: int = 0,
        on_ready: Callable[[], None] = lambda: None,
        on_not_started: Callable[[str, str | None], None] = lambda _feed, _reason: None,
    ) -> None:
        self.once = once  # do what is there to do, finish it and return
        self.instance = instance
        self.stopping = threading.Event()
        self.is_reloading = False  # it is stopped only to start again, so what can be resumed is not waited for
        self.completed = False  # it has come to `message_count_max`, which ends the service too
        self.progress: Callable[[], str] = lambda: ""
        self.watched: set[Callable[[], None]] = set()  # called every few seconds, by a thread that does no work
        self._on_ready, self._on_not_started = on_ready, on_not_started
        self._listeners: dict[str, list[Callable[[], None]]] = {}  # by feed

    @property
    def is_first(self) -> bool:
        """The first instance does what is done once for all."""
        return self.instance <= 1

    @property
    def number(self) -> int:
        """Counted from 1, also where it runs with no supervisor."""
        return max(1, self.instance)

    def ready(self, progress: Callable[[], str] = lambda: "") -> None:
        """The program has started. `progress` says how far it has come, for a terminal to show."""
        self.progress = progress
        self._on_ready()

    def not_started(self, feed: str, reason: str | None) -> None:
        """With no reason, it has started after all."""
        self._on_not_started(feed, reason)

    def listen(self, listener: Callable[[], None], feed: str = "") -> None:
        """Have `listener` called, from any thread, on a stop and when another process has changed the state."""
        self._listeners.setdefault(feed, []).append(listener)

    def wake(self, *feeds: str) -> None:
        """Those feeds, or else all."""
        for feed in feeds or list(self._listeners):
            for listener in self._listeners.get(feed, ()):
                listener()

    def stop(self) -> None:
        self.stopping.set()
        self.wake()
