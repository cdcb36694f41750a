"""Ends the calls of plugins that outlast `plugin_timeout`, and keeps back those that have hung or crashed before.

A hook runs on its caller's thread, so a quick one pays for no hand-over. One that is overdue has an exception raised in
it. If that does not end it, as in C code, the process ends, and the next leaves that call out.
"""

import logging
import os
import signal
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from sr_poll.config.model import Config
from sr_poll.hooks.recorder import LONGEST_KEY, Recorder
from sr_poll.model import Announcement, Entry
from sr_poll.system.plugin_faults import Fault, Faults

log = logging.getLogger(__name__)

TRANSFERS = ("do_download", "do_get", "do_send", "do_put", "do_poll", "gather")
TRANSFER_TIMES = 6  # times `plugin_timeout`
_TICK = 0.5
_LOOKS_OF_GRACE = 6  # for an interrupted call to end
_WAKE = signal.SIGURG  # which is ignored wherever it has no handler

subject: ContextVar[str] = ContextVar("subject", default="")  # what the next calls are about
progress: ContextVar[Callable[[], object]] = ContextVar("progress", default=lambda: None)  # changes while one gets on


def about_file(file: Announcement) -> str:
    """Another version is another subject."""
    return f"{file.base_url}{file.path} {file.fetch_query or ''} {file.size} {file.mtime}"


def about_entry(directory_url: str, entry: Entry) -> str:
    return f"{directory_url}{entry.name} {entry.size}"


def has_own_plugins(config: Config) -> bool:
    return any(line.path and line.origin.file != "default" for line in config.plugins)


class Overdue(BaseException):
    """Ends a hook, past its `except Exception`."""


@dataclass(slots=True, eq=False)
class _Call:
    deadlines: "Deadlines"
    key: str
    thread: int
    began: float
    limit: float
    progress: Callable[[], object]
    slot: int | None = None
    seen: object = None  # its progress, at the last look
    late_looks: int = 0


class Deadlines:
    """For one config or feed."""

    def __init__(self, config: Config, is_a_trial: bool) -> None:
        """A trial, as by `why`, makes no call that has ever been kept back."""
        self.timeout, self.faults, self._is_a_trial = (
            config.settings.plugin_timeout,
            Faults(config.state_dir),
            is_a_trial,
        )
        # A plugin that has been mended starts with no faults.
        self._marks = {line.path: f"{config.feed} {zlib.crc32(line.source):08x}" for line in config.plugins}
        _watcher.add(self)

    def call(self, path: str, hook: str, moment: str, function: Callable[[Any], object], argument: Any) -> object:
        """What the function returns, or a Fault in its place."""
        key = f"{hook} {self._marks.get(path)} {subject.get()}"
        if len(key) > LONGEST_KEY:
            key = f"{key[: LONGEST_KEY - 8]}{zlib.crc32(ascii(key).encode()):08x}"
        if is_known := key in self.faults.known:
            fault = self.faults.of(key)
            if fault.until > time.time() or (self._is_a_trial and (fault.hangs or fault.crashes > 1)):
                return fault
        limit = self.timeout * TRANSFER_TIMES if moment in TRANSFERS else self.timeout
        call = _Call(self, key, threading.get_ident(), time.monotonic(), limit, progress.get())
        if recorder := _watcher.recorder:
            call.slot = recorder.begin(key, call.began, call.thread)
        result = None
        try:
            try:
                _watcher.calls.add(call)
                result = function(argument)
            finally:
                _watcher.leave(call)
        except BaseException:
            _watcher.leave(call)  # again, as Overdue may have come in the midst of that
            if not call.late_looks:
                raise
        finally:
            if recorder and call.slot is not None:
                recorder.end(call.slot)
            if is_known and not call.late_looks:
                self.faults.forget(key)
        # Whatever it returned: a plugin that catches everything must not drop the file.
        return self.note_hang(call) if call.late_looks else result

    def note_hang(self, call: _Call) -> Fault:
        log.error("a call of a plugin did not return within %g s: %r", call.limit, call.key)
        return self.faults.note_hang(call.key, self.timeout)


class _Watcher:
    """One thread for the process, and none until a config has plugins."""

    def __init__(self) -> None:
        self.calls: set[_Call] = set()
        self.recorder: Recorder | None = None
        self._all: weakref.WeakSet[Deadlines] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, deadlines: Deadlines) -> None:
        with self._lock:
            self._all.add(deadlines)
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="plugin deadlines", daemon=True)
                self._thread.start()

    def leave(self, call: _Call) -> None:
        self.calls.discard(call)
        if call.late_looks:
            with self._lock:
                _raise_in(call.thread, None)  # one that has yet to arrive would hit our own code

    def record_with(self, recorder: Recorder | None) -> None:
        with self._lock:
            if self.recorder:
                self.recorder.close()
            self.recorder = recorder

    def _run(self) -> None:
        while True:
            self._look()
            time.sleep(_TICK)

    def _look(self) -> None:
        with self._lock:
            if self.recorder:
                self.recorder.show_life()
            faults = [each.faults for each in self._all]
        for each in faults:
            each.refresh()
        for call in self.calls.copy():
            if not call.late_looks and (seen := call.progress()) != call.seen:
                call.seen, call.began = seen, time.monotonic()
            if time.monotonic() - call.began > call.limit:
                self._end(call)

    def _end(self, call: _Call) -> None:
        with self._lock:
            call.late_looks += 1  # before the test, so that `leave` either sees this or has come first
            if call not in self.calls:
                return
            if call.late_looks > _LOOKS_OF_GRACE and self.recorder:
                call.deadlines.note_hang(call)
                log.error("that call cannot be interrupted, so this process ends; the next leaves it out")
                self.recorder.close()
                os._exit(1)
            if call.late_looks == 1:  # once, so that its own cleaning up is not broken off
                _raise_in(call.thread, Overdue)
                if self.recorder and call.thread == threading.main_thread().ident:
                    signal.pthread_kill(call.thread, _WAKE)


_watcher = _Watcher()


@contextmanager
def guarding_the_process(config: Config, instance: int) -> Iterator[None]:
    """On the main thread of a process that is ours to end. It learns which call ended the last, and notes its own."""
    if timeouts := [each.settings.plugin_timeout for each in config.members if has_own_plugins(each)]:
        signal.signal(_WAKE, lambda *_: None)  # it breaks a wait, and the handler is where Overdue arrives
        try:
            _watcher.record_with(Recorder(config.state_dir, instance, max(timeouts)))
        except OSError as error:
            log.warning("%s: a plugin that crashes or hangs in C code will not be found: %s", config.label, error)
    try:
        yield
    finally:
        _watcher.record_with(None)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    import ctypes  # which few processes ever need

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error and ctypes.py_object(error))
