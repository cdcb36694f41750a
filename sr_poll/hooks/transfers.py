"""A plugin that downloads or sends may take any time, so it has a thread of its own, and can be left at a stop."""

import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from sr_poll.hooks.files import own_working_directory
from sr_poll.hooks.turns import Turns

T = TypeVar("T")
Queue = SimpleQueue[tuple[Future[Any], Callable[[], object]] | None]


class Transfers:
    """One at a time and on one thread, since such a plugin often keeps a connection. Other hooks run beside them."""

    def __init__(self, turns: Turns) -> None:
        self._turns, self._starting, self._has_thread = turns, threading.Lock(), False
        self._queue: Queue = SimpleQueue()
        self._open: set[Future[Any]] = set()

    def submit(self, transfer: Callable[[], T]) -> Future[T]:
        """`transfer` calls the hooks. Until it is running, its future can be cancelled."""
        future: Future[T] = Future()
        self._open.add(future)
        future.add_done_callback(self._open.discard)
        self._queue.put((future, partial(contextvars.copy_context().run, transfer)))
        with self._starting:
            if not self._has_thread:  # a daemon, so that a plugin that hangs does not keep the process
                threading.Thread(target=_serve, args=(self._queue, self._turns), name="transfers", daemon=True).start()
                weakref.finalize(self, self._queue.put, None)
                self._has_thread = True
        return future

    def close(self) -> None:
        """All end with a CancelledError. What the running one does from now on counts for nothing."""
        for future in self._open.copy():
            if not future.cancel():
                with suppress(InvalidStateError):
                    future.set_exception(CancelledError())


def _serve(queue: Queue, turns: Turns) -> None:
    own_working_directory()
    while item := queue.get():
        _run(*item, turns)
        del item  # or it would keep alive the owner of this thread


def _run(future: Future[Any], transfer: Callable[[], object], turns: Turns) -> None:
    if not future.set_running_or_notify_cancel():
        return
    turns.borrow()
    try:
        end = partial(future.set_result, transfer())
    except BaseException as error:
        end = partial(future.set_exception, error if isinstance(error, Exception) else RuntimeError(repr(error)))
    turns.give_back()
    with suppress(InvalidStateError):  # it was left at a stop
        end()
