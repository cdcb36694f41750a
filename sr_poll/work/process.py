"""A place where one script or task runs at a time, under a guard, so that it cannot outlive the worker."""

import json
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sr_poll.config.model import Config
from sr_poll.system import places, terminal


class Ending(NamedTuple):
    failure: str | None
    output: str = ""


class StepProcess:
    """While it has a guard it is in `selector`, as the data of a descriptor. When that is ready, call `poll`."""

    def __init__(self, config: Config, selector: selectors.BaseSelector, ownership: int, deadline: float) -> None:
        self._config, self._selector, self._ownership, self._deadline = config, selector, ownership, deadline
        self._guard: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._busy = self._interrupted = False

    def extend(self, deadline: float) -> None:
        """Say when whatever runs must be dead, unless there is another call first."""
        self._deadline = deadline
        self._order("extend", deadline)

    def run(self, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        """Like `call`, raises OSError if no guard can be started."""
        self._prepare()
        self._order("run", argv, variables)

    def call(
        self, task: str, path: str | Sequence[str] | None, params: Mapping[str, Any], variables: Mapping[str, str]
    ) -> None:
        self._prepare()
        self._order("call", task, path, params, variables)

    def interrupt(self, number: int) -> None:
        """Signal the script and its children."""
        self._interrupted = True
        self._order("interrupt", number)

    def poll(self) -> Ending | None:
        """How it ended, once it has."""
        if not (self._guard and self._guard.stdout):
            return None
        try:
            data = os.read(self._guard.stdout.fileno(), 65536)
        except BlockingIOError:
            return None
        self._unread += data
        if data and not data.endswith(b"\n"):
            return None
        failure, output = json.loads(self._unread) if data else ("killed, with its whole process group", "")
        self._unread, self._busy = b"", False
        if self._interrupted or not data:
            self.close()
        return Ending(failure, terminal.plain(output))

    def close(self) -> None:
        guard, self._guard = self._guard, None
        if not (guard and guard.stdin and guard.stdout):
            return
        self._selector.unregister(guard.stdout)
        guard.stdin.close()
        guard.stdout.close()
        if self._busy:  # let it hunt down the children that have left the group
            with suppress(subprocess.TimeoutExpired):
                guard.wait(5)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(guard.pid, signal.SIGKILL)
        guard.wait()

    def _prepare(self) -> None:
        self.poll()  # finds a guard that died while idle
        self._guard = self._guard or self._start_guard()
        self._busy, self._interrupted = True, False

    def _start_guard(self) -> subprocess.Popen[bytes]:
        task_directories = Path(self._config.path).parent, places.config_root() / "plugins"
        words = Path(__file__).with_name("step_guard.py"), self._ownership, self._deadline, *task_directories
        guard = subprocess.Popen(
            [sys.executable, "-P", *map(str, words)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **self._config.environment},
            pass_fds=[self._ownership],
            start_new_session=True,
        )
        assert guard.stdout
        os.set_blocking(guard.stdout.fileno(), False)
        self._selector.register(guard.stdout, selectors.EVENT_READ, self)
        return guard

    def _order(self, *words: object) -> None:
        unsent = json.dumps(words).encode() + b"\n"
        with suppress(BrokenPipeError):  # it has died, which `poll` reports
            while unsent and self._guard and self._guard.stdin:
                unsent = unsent[self._guard.stdin.write(unsent) :]
