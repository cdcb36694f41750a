"""Keeps the pipeline going while its thread is in a call of a plugin that does not return.

A hook runs on the thread that loaded it, and a quick one pays for no hand-over. One thread at a time has the
pipeline. It lets go of it for such a call, and if that lasts, a stand-in takes the pipeline until a thread is back.
"""

import threading
import time
from collections.abc import Callable

from sr_poll.hooks.files import own_working_directory

MOST = 8  # calls that are passed at once


class StandIns:
    """`with` it around what may call a plugin, where the pipeline has nothing else half done."""

    def __init__(self, patience: float) -> None:
        """With no `patience`, there are none."""
        self._patience = patience
        self._pipeline = threading.Lock()
        self._pipeline.acquire()
        self._left_at: float | None = None
        self._back: set[int] = set()  # threads that wait to have it again
        self._ended = threading.Event()
        self._failure: BaseException | None = None

    def start(self, one_round: Callable[[], None]) -> None:
        if self._patience:
            threading.Thread(target=self._watch, args=(one_round,), name="stand-ins", daemon=True).start()

    def close(self) -> None:
        """The caller keeps the pipeline, so a call that returns later counts for nothing."""
        self._ended.set()

    def __enter__(self) -> None:
        self._left_at = time.monotonic()
        self._pipeline.release()

    def __exit__(self, *_: object) -> None:
        if not self._pipeline.acquire(blocking=False):
            self._back.add(threading.get_ident())
            self._pipeline.acquire()
            self._back.remove(threading.get_ident())
        self._left_at = None

    def give_way(self) -> None:
        """Between rounds, so that a thread whose call has returned can finish its own."""
        if self._failure:
            raise self._failure
        if self._back:
            with self:
                time.sleep(0.01)

    def _watch(self, one_round: Callable[[], None]) -> None:
        threads: list[threading.Thread] = []
        while not self._ended.wait(min(1.0, self._patience / 4)):
            threads = [thread for thread in threads if thread.is_alive()]
            is_late = (left_at := self._left_at) is not None and time.monotonic() - left_at > self._patience
            if is_late and len(threads) < MOST and self._pipeline.acquire(blocking=False):
                self._left_at = None
                threads.append(threading.Thread(target=self._run, args=(one_round,), name="stand-in", daemon=True))
                threads[-1].start()

    def _run(self, one_round: Callable[[], None]) -> None:
        try:
            own_working_directory()
            while not self._back:
                one_round()
        except BaseException as error:
            self._failure = error
        finally:
            self._pipeline.release()
