"""Sleeping until the kernel tells of a change, or another thread has something to say."""

import logging
import selectors
import socket
from contextlib import ExitStack, closing, suppress

from sr_poll.watch.fs_events import FsEvents, open_fs_events

log = logging.getLogger(__name__)


class EventWait:
    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self.selector = resources.enter_context(selectors.DefaultSelector())
        self._wakeup, self._waker = map(resources.enter_context, socket.socketpair())
        self._waker.setblocking(False)
        self.selector.register(self._wakeup, selectors.EVENT_READ, "wakeup")

    def open_events(self, removals: bool = False) -> FsEvents | None:
        try:
            events = self._resources.enter_context(closing(open_fs_events(self.wake, removals)))
        except OSError as error:
            log.error("cannot watch for changes (%s), so files wait for a rescan", error.strerror)
            return None
        if events.descriptor is not None:
            self.selector.register(events.descriptor, selectors.EVENT_READ, "events")
        return events

    def wait(self, seconds: float) -> set[object]:
        """Returns the `data` of whatever is ready."""
        ready = {key.data for key, _ in self.selector.select(max(0, seconds))}
        if "wakeup" in ready:
            self._wakeup.recv(65536)
        return ready

    def wake(self) -> None:
        with suppress(OSError):  # it is awake already, or has ended
            self._waker.send(b"!")
