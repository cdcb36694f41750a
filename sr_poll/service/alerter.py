"""Alerts that no worker can send: it keeps dying or is stuck, or a whole service was killed or is stopped."""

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
from sr_poll.system import places
from sr_poll.system.marks import DIED, KILLED, Marks
from sr_poll.system.pidfile import LOCK_PATIENCE, Pidfile

LASTED = 5.0  # a worker that is replaced within this is no news
AGAIN = MINUTE  # for an alert that could not be delivered
FOR_THE_ABSENT = "sr_poll.operations.absent"  # a process of its own, as it needs all of `status`


class Alerter:
    def __init__(self) -> None:
        self._troubled, self._due = False, math.inf
        self._thread: threading.Thread | None = None
        self._others_at = time.monotonic()

    def note(self, config: Config, troubled: bool) -> None:
        """Call it often. It never waits."""
        now = time.monotonic()
        if troubled != self._troubled:
            self._troubled, self._due = troubled, now + min(LASTED, config.settings.stall_after) * troubled
        if now >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = now + AGAIN if troubled else math.inf
            self._start(config)
        if now - self._others_at >= min(AGAIN, config.settings.stall_after):
            self._others_at = now
            threading.Thread(target=_alert_for_the_absent, name="alert", daemon=True).start()

    def note_restart(self, config: Config) -> None:
        """After a death that nothing outlived to tell of."""
        self._start(config, f"{KILLED}. It has been started again")

    def _start(self, config: Config, past: str | None = None) -> None:
        self._thread = threading.Thread(target=_alert, args=[config, past], name="alert", daemon=True)
        self._thread.start()


def alerts(config: Config) -> bool:
    return any(each.settings.alert_url or each.settings.alert_email for each in config.members)


def _alert_for_the_absent() -> None:
    """This user's services that are not running. Of those that are, the first to come by sees to each."""
    labels = []
    for state_dir in (file.parent for file in places.state_root().glob("*/*/service.json")):
        pidfile, seen_to = Pidfile(state_dir), state_dir / "seen-to"
        if (notes := pidfile.notes()).get("alerts") and "reloads" in notes and pidfile.pid() is None:
            with suppress(OSError):
                if not seen_to.exists() or abs(time.time() - seen_to.stat().st_mtime) >= min(
                    AGAIN, notes["stall_after"]
                ):
                    seen_to.touch()
                    labels.append(f"{state_dir.parent.name}/{state_dir.name}")
    if labels:
        argv, nowhere = [sys.executable, "-P", "-m", FOR_THE_ABSENT, *labels], subprocess.DEVNULL
        with suppress(OSError):
            subprocess.run(argv, stdin=nowhere, stdout=nowhere, stderr=nowhere, check=False)


def alert_of_death(config: Config) -> None:
    """For a worker whose supervisor has died. It must end at once, so another process does the sending."""
    import tempfile

    if alerts(config):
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
