"""Alerts that no worker can send: it keeps dying or is stuck, or the whole service was killed."""

import math
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.errors import Error
from sr_poll.model import MINUTE
from sr_poll.system.marks import DIED, KILLED, Marks
from sr_poll.system.pidfile import LOCK_PATIENCE

LASTED = 5.0  # a worker that is replaced within this is no news
AGAIN = MINUTE  # for an alert that could not be delivered


class Alerter:
    def __init__(self) -> None:
        self._troubled, self._due = False, math.inf
        self._thread: threading.Thread | None = None

    def note(self, config: Config, troubled: bool) -> None:
        """Call it often. It never waits."""
        now = time.monotonic()
        if troubled != self._troubled:
            self._troubled, self._due = troubled, now + min(LASTED, config.settings.stall_after) * troubled
        if now >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = now + AGAIN if troubled else math.inf
            self._start(config)

    def note_restart(self, config: Config) -> None:
        """After a death that nothing outlived to tell of."""
        self._start(config, f"{KILLED}. It has been started again")

    def _start(self, config: Config, past: str | None = None) -> None:
        self._thread = threading.Thread(target=_alert, args=[config, past], name="alert", daemon=True)
        self._thread.start()


def alert_of_death(config: Config) -> None:
    """For a worker whose supervisor has died. It must end at once, so another process does the sending."""
    import tempfile

    if any(each.settings.alert_url or each.settings.alert_email for each in config.members):
        with tempfile.TemporaryFile() as file:
            pickle.dump(config, file)
            file.seek(0)
            argv, nowhere = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            subprocess.Popen(argv, stdin=file, stdout=nowhere, stderr=nowhere, start_new_session=True)


def _alert(config: Config, past: str | None = None) -> None:
    from sr_poll.runtime.health import from_outside  # seldom needed, and a supervisor should be small

    for member in config.members:
        with suppress(Error), from_outside(member) as health:
            health.was_failing(DIED, past) if past else health.review()


def _main() -> None:
    config = pickle.load(sys.stdin.buffer)
    marks, deadline = Marks(config.state_dir), time.monotonic() + LOCK_PATIENCE
    while time.monotonic() < deadline:  # until the last worker has ended
        if any(topic == DIED for topic, *_ in marks.troubles("")):
            marks.note_death_told()
            return _alert(config)
        time.sleep(0.05)
    return None


if __name__ == "__main__":
    _main()
