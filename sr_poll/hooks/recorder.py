"""Notes the calls of plugins that are under way, in mapped memory, so that the next process learns which ended this."""

import faulthandler
import logging
import mmap
import os
import re
import struct
from pathlib import Path

from sr_poll.system.files import try_lock
from sr_poll.system.places import make_private_dir
from sr_poll.system.plugin_faults import Faults

log = logging.getLogger(__name__)

LONGEST_KEY = 500  # characters, of at most 4 bytes
_SLOTS = 64
_HEAD = struct.Struct("=dQH")  # when the call began, its thread, and the length of its key; 0 if the slot is free
_SLOT = 2048
_FROZEN_GRACE = 10.0


class Recorder:
    """One for each process. Raises OSError."""

    def __init__(self, state_dir: Path, instance: int, timeout: float) -> None:
        make_private_dir(state_dir)
        self._path, self._trace_path = (state_dir / f"plugin_{name}.{instance}" for name in ("calls", "trace"))
        self._timeout = timeout
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        if not try_lock(self._file):
            os.close(self._file)
            raise BlockingIOError(f"another process has {self._path}")
        self._trace = os.open(self._trace_path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._blame(Faults(state_dir))
        os.ftruncate(self._trace, 0)
        if os.pwrite(self._file, bytes(_SLOTS * _SLOT), 0) < _SLOTS * _SLOT:  # or a full disk would be a SIGBUS
            raise OSError(f"no room for {self._path}")
        self._memory = mmap.mmap(self._file, _SLOTS * _SLOT)
        self._free = list(range(0, _SLOTS * _SLOT, _SLOT))
        faulthandler.enable(self._trace)

    def begin(self, key: str, began: float, thread: int) -> int | None:
        try:
            at = self._free.pop()
        except IndexError:
            return None
        data = key.encode("utf-8", "surrogatepass")
        data = _HEAD.pack(began, thread, len(data)) + data
        self._memory[at : at + len(data)] = data
        return at

    def end(self, at: int) -> None:
        _HEAD.pack_into(self._memory, at, 0, 0, 0)
        self._free.append(at)

    def show_life(self) -> None:
        """C code that keeps the interpreter's lock stops all our threads, but not the one that this sets."""
        faulthandler.dump_traceback_later(self._timeout + _FROZEN_GRACE, file=self._trace, exit=True)

    def close(self) -> None:
        """No call that is still under way is to blame for this end."""
        faulthandler.cancel_dump_traceback_later()
        self._path.unlink(missing_ok=True)
        self._trace_path.unlink(missing_ok=True)

    def _blame(self, faults: Faults) -> None:
        """The call on the thread that died, if that is known, and else the one that began last."""
        left, trace = self._path.read_bytes(), self._trace_path.read_text(errors="replace")
        died = re.search(r"Current thread (0x\w+)", trace)
        calls = []
        for at in range(0, len(left) - _SLOT + 1, _SLOT):
            began, thread, length = _HEAD.unpack_from(left, at)
            if length:
                has_died = died is not None and int(died[1], 16) == thread
                calls.append((has_died, began, left[at + _HEAD.size :][:length]))
        if trace:
            log.error("the last process ended with: %s", trace.strip())
        if calls:
            key = max(calls)[2].decode("utf-8", "surrogatepass")
            faults.note_hang(key, self._timeout) if trace.startswith("Timeout") else faults.note_crash(key)
            log.error("the last process ended in a call of a plugin: %r", key)
