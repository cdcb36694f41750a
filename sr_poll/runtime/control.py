"""What a running program is told from outside."""

import threading
from collections.abc import Callable


class Control:
    """Handed to each program's `run(config, control) -> bool`, which returns whether all went well."""

    def __init__(self, once: bool = False, instance: int = 0, on_ready: Callable[[], None] = lambda: None) -> None:
        self.once = once  # do what is there to do, finish it and return
        self.instance = instance
        self.ready = on_ready  # the program calls this when its state is open and its plugins are loaded
        self.not_started: Callable[[str, str | None], None] = lambda _feed, _reason: None  # None: it has now
        self.progress: Callable[[], str] = lambda: ""  # the program may set this, for a terminal to show
        self.stopping = threading.Event()
        self._listeners: list[Callable[[], None]] = []

    def listen(self, listener: Callable[[], None]) -> None:
        """Have `listener` called, from any thread, on a stop and when a command has changed the stored state."""
        self._listeners.append(listener)

    def wake(self) -> None:
        for listener in self._listeners:
            listener()

    def stop(self) -> None:
        self.stopping.set()
        self.wake()
