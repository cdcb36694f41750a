"""Plugins assume one thread, so calls take turns. A do_poll may take any time, so it gives way, and can be left."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue

from sr_poll.errors import Error
from sr_poll.hooks.deadlines import progress
from sr_poll.hooks.dialect import Hook, List, Post, listing
from sr_poll.model import Announcement

_TICK = 0.1
_STOP_GRACE = 0.5  # for a do_poll to end, or to reach its next post
_BETWEEN_CALLS = 0.005  # a thread that has more files for the hooks is back within this
_LOAN = 1.0  # for a do_poll to reach its next post, before others run beside it
_LONGEST_PAUSE = 1.0  # of a do_poll, at one post


class _Held(threading.local):
    def __init__(self) -> None:
        self.locks: list[threading.RLock | None] = []


class Turns:
    """A re-entrant lock, which a do_poll or a transfer only borrows: nobody waits long for those.

    A turn that has lasted for `patience` is left to itself, and the others go on taking theirs.
    """

    def __init__(self, patience: float = 0) -> None:
        self._lock = threading.RLock()
        self._patience, self._taken_at, self._replacing = patience, 0.0, threading.Lock()
        self._held = _Held()
        self._is_wanted = False
        self._borrower, self._lent_until = 0, 0.0
        self._returned = threading.Event()

    def __enter__(self) -> None:
        if self._borrower and self._borrower == threading.get_ident():
            return self._held.locks.append(None)
        self._is_wanted = True
        self._held.locks.append(self._take())
        if self._borrower:
            self._returned.wait(self._lent_until - time.monotonic())
        return None

    def __exit__(self, *_: object) -> None:
        if lock := self._held.locks.pop():
            lock.release()

    def _take(self) -> "threading.RLock":
        # Not at once, as a holder may have yet to note when it began.
        not_before = time.monotonic() + min(self._patience, _LOAN)
        while True:
            if (lock := self._lock).acquire(timeout=_TICK if self._patience else -1):
                if lock is self._lock:
                    self._taken_at = time.monotonic()
                    return lock
                lock.release()
            with self._replacing:
                if lock is self._lock and time.monotonic() > max(not_before, self._taken_at + self._patience):
                    self._lock, self._taken_at = threading.RLock(), time.monotonic()

    def is_taken(self) -> bool:
        """By another thread."""
        if is_free := (lock := self._lock).acquire(blocking=False):
            lock.release()
        return not is_free or bool(self._borrower)

    def give_back(self) -> bool:
        """False in a thread that a plugin has started, which has no turn of its own."""
        if self._borrower != threading.get_ident():
            return False
        self._borrower = 0
        self._returned.set()
        return True

    def borrow(self) -> None:
        """After the others, since a lock is not fair."""
        until = time.monotonic() + _LONGEST_PAUSE
        while self._is_wanted and time.monotonic() < until:
            lock = self._take()
            self._is_wanted = False
            lock.release()
            time.sleep(_BETWEEN_CALLS)
        lock = self._take()
        self._returned.clear()
        self._borrower, self._lent_until = threading.get_ident(), time.monotonic() + _LOAN
        lock.release()


class Stopped(BaseException):
    """Ends a do_poll from within a post, past the plugin's `except Exception`."""


class PollRun:
    """One call of a do_poll. Others have their turns while it posts, which is when Sarracenia calls on_post."""

    def __init__(self, hook: Hook, turns: Turns, post: Post, listed: List) -> None:
        self._hook, self._turns, self._post, self._listed = hook, turns, post, listed
        self._ended: Future[bool] = Future()
        self._failure: Error | None = None
        self._must_stop = self._is_left = False
        self._posts = 0
        self._lock = threading.Lock()  # around the calls to whoever asked for the poll

    def run(self) -> None:
        progress.set(lambda: self._posts)
        listing.set(self._listed)
        self._turns.borrow()
        try:
            if not self._must_stop:
                self._hook.dialect.poll(self._hook, self._take_post)
            self._ended.set_result(not self._must_stop)
        except Stopped:
            self._ended.set_result(False)
        except BaseException as error:
            self._ended.set_exception(error)
        self._turns.give_back()

    def watch(self, keep_waiting: Callable[[], bool]) -> bool:
        """From another thread than `run`. Whether the hook came to its end."""
        try:
            while wait([self._ended], _TICK).not_done:
                with self._lock:
                    if not keep_waiting():
                        break
        finally:
            self._must_stop = True
            wait([self._ended], _STOP_GRACE)
            with self._lock:
                self._is_left = not self._ended.done()
        if self._failure:  # even if the plugin has caught it
            raise self._failure
        return not self._is_left and self._ended.result()

    def _take_post(self, announcement: Announcement) -> bool:
        self._posts += 1
        has_turn = self._turns.give_back()
        try:
            with self._lock:
                # At a stop this one still counts, as the plugin may have removed the file from its source.
                is_new = not self._is_left and self._post(announcement)
        except Error as error:
            self._failure = error
            raise
        finally:
            if has_turn:
                self._turns.borrow()
        if self._must_stop:
            raise Stopped
        return is_new


class PollThread:
    """The same one for every pass, since a plugin may keep a connection that is bound to its thread."""

    def __init__(self) -> None:
        self._runs: SimpleQueue[PollRun | None] = SimpleQueue()
        # A daemon, so that a plugin that hangs does not keep the process.
        threading.Thread(target=_serve, args=(self._runs,), name="do_poll", daemon=True).start()
        weakref.finalize(self, self._runs.put, None)

    def start(self, run: PollRun) -> None:
        self._runs.put(run)


def _serve(runs: SimpleQueue[PollRun | None]) -> None:
    while run := runs.get():
        run.run()
        del run  # or it would keep alive the owner of this thread
