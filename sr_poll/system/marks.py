"""What is wrong with a service as a whole. It is kept in small files, as its state may be unusable or locked."""

import os
import time
from contextlib import suppress
from pathlib import Path

from sr_poll.system.pidfile import Pidfile
from sr_poll.system.places import make_private_dir

DIED, KILLED = "died", "it was not stopped: it was killed, or its machine went down"  # a topic, and its text


class Marks:
    """They can be made and removed on a full disk, if not filled."""

    def __init__(self, state_dir: Path) -> None:
        self._directory = state_dir
        self._running, self._refused, self._told = (
            state_dir / "running",
            state_dir / "refused",
            state_dir / "death-told",
        )

    def pulse(self) -> None:
        """From a service's start until it is told to stop, so a mark that is left over tells of its death."""
        self._write(self._running, f"{time.monotonic():<20.1f}")

    def end_pulse(self) -> None:
        self._remove(self._running)

    def refuse(self, text: str) -> None:
        self.end_refusal()
        self._write(self._refused, text)

    def end_refusal(self) -> None:
        self._remove(self._refused)

    def clear(self) -> None:
        self.end_pulse()
        self.end_refusal()
        self._remove(self._told)

    def note_death_told(self) -> None:
        self._write(self._told, "")

    def has_untold_death(self) -> bool:
        """For the next supervisor to ask, before its first pulse."""
        return self._running.exists() and not self._told.exists()

    def any(self) -> bool:
        return self._running.exists() or self._refused.exists()

    def troubles(self, feed: str) -> list[tuple[str, str, float]]:
        """The topic, the text and since when."""
        pidfile, found = Pidfile(self._directory), []
        is_up, notes = pidfile.pid() is not None, pidfile.notes()
        if is_up:
            found += [("worker", text, since) for text, since in notes.get("troubles", ())]
            if reason := notes.get("not_started", {}).get(feed):
                found.append(("start", reason, notes["started"]))
        with suppress(OSError):
            text = self._refused.read_text(errors="replace") or "it could not be started or reloaded"
            found.append(("refused", text, self._refused.stat().st_mtime))
        with suppress(OSError, ValueError, KeyError):
            at = self._running.stat().st_mtime
            if not is_up and pidfile.pid() is None:  # again, as it may just have started
                found.append((DIED, f"{KILLED}. `start` it, or `stop` it for good", at))
            # By both clocks: one may be set, or go on through a suspend, and the other is not that of other hosts.
            elif min(time.time() - at, abs(time.monotonic() - float(self._running.read_text()))) > notes["stall_after"]:
                found.append(("frozen", "its supervisor does not move: was it suspended, as by Ctrl-Z?", at))
        return found

    def _write(self, path: Path, text: str) -> None:
        with suppress(OSError):
            make_private_dir(self._directory)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:  # over the old text
                file.write(text.encode(errors="backslashreplace"))

    def _remove(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()
