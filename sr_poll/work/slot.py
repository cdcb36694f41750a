"""A place where one script or task runs at a time, in a process group that cannot outlive the worker."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sr_poll.config import places
from sr_poll.config.model import Config
from sr_poll.work import keeper

if TYPE_CHECKING:
    from psutil import Process

TAIL = 4000
RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Ending(NamedTuple):
    failure: str | None
    output: str = ""


class Slot:
    """Its descriptors are in `selector` with the slot as their data. When one is ready, call `poll`."""

    def __init__(self, config: Config, selector: selectors.BaseSelector, ownership: int, deadline: float) -> None:
        self._config, self._selector, self._ownership = config, selector, ownership
        self._environment = {**os.environb, **{os.fsencode(k): os.fsencode(v) for k, v in config.environment.items()}}
        self._output, self._output_end = os.pipe()
        os.set_blocking(self._output, False)
        selector.register(self._output, selectors.EVENT_READ, self)
        self._orders = tempfile.TemporaryFile(dir=config.state_dir)  # noqa: SIM115
        self._tail = b""
        self._script = 0  # or the task host, while it has a task
        self._exit_notice: int | None = None
        self._host: tuple[int, socket.socket] | None = None
        self._doomed: set[Process] = set()
        self.extend(deadline)
        self._keeper = self._start_keeper()

    @property
    def needs_polling(self) -> bool:
        """Whether a script could end without a descriptor saying so."""
        return self._exit_notice is None

    def extend(self, deadline: float) -> None:
        self._deadline = deadline
        os.pwrite(self._orders.fileno(), keeper.ORDERS.pack(deadline, self._script), 0)

    def run(self, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        """Raises OSError if it cannot be started."""
        self._prepare()
        self._track(self._spawn(argv, variables, (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)))

    def call(self, task: str, path: str | None, params: Mapping[str, Any], variables: Mapping[str, str]) -> None:
        self._prepare()
        if self._host and _has_ended(self._host[0]):
            self._drop_host()
        self._host = self._host or self._start_host()
        pid, channel = self._host
        self._selector.register(channel, selectors.EVENT_READ, self)
        self._track(pid)
        with suppress(ConnectionError):  # it has died, which `poll` reports
            channel.sendall(json.dumps([task, path, params, variables]).encode() + b"\n")

    def poll(self) -> Ending | None:
        """How it ended, once it has."""
        self._read_output()
        if not self._script:
            return None
        host = self._host if self._host and self._host[0] == self._script else None
        if host:
            with suppress(BlockingIOError, ConnectionError):
                if reply := host[1].recv(65536, socket.MSG_DONTWAIT):
                    return self._ended(json.loads(reply))
        pid, status = os.waitpid(self._script, os.WNOHANG)
        if not pid:
            return None
        return self._ended(_describe(os.waitstatus_to_exitcode(status)) if status or host else None)

    def interrupt(self, number: int) -> None:
        """Signal the script and its children. Those that are left when it has ended are killed."""
        self._doomed |= keeper.family(self._keeper.pid, self._script)
        keeper.signal_all(self._doomed, number)

    def close(self) -> None:
        if self._script:
            self.interrupt(signal.SIGKILL)
            os.waitpid(self._script, 0)
            self._ended(None)
        self._end_group()
        self._selector.unregister(self._output)
        for descriptor in (self._output, self._output_end):
            os.close(descriptor)
        self._orders.close()

    def _prepare(self) -> None:
        if self._keeper.poll() is not None:
            self._end_group()
            self._keeper = self._start_keeper()

    def _start_keeper(self) -> subprocess.Popen[bytes]:
        orders = self._orders.fileno()
        return subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, str(orders)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=(orders, self._ownership),
            process_group=0,
        )

    def _start_host(self) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        directories = (Path(self._config.path).parent, places.config_root() / "plugins")
        argv = [sys.executable, "-P", "-u", str(Path(__file__).with_name("task_host.py")), *map(str, directories)]
        with theirs:
            return self._spawn(argv, {}, (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)), ours

    def _spawn(self, argv: Sequence[str], variables: Mapping[str, str], stdin: tuple[Any, ...]) -> int:
        # The child is in the keeper's group from before it runs, so there is no instant in which it could be orphaned.
        return os.posix_spawnp(
            argv[0],
            list(argv),
            self._environment | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            file_actions=[stdin, *((os.POSIX_SPAWN_DUP2, self._output_end, number) for number in (1, 2))],
            setpgroup=self._keeper.pid,
            setsigdef=RESET_SIGNALS,
            setsigmask=(),
        )

    def _track(self, pid: int) -> None:
        self._script, self._tail = pid, b""
        self.extend(self._deadline)
        with suppress(AttributeError, OSError):  # only on Linux
            self._exit_notice = os.pidfd_open(pid)
            self._selector.register(self._exit_notice, selectors.EVENT_READ, self)

    def _ended(self, failure: str | None) -> Ending:
        if self._exit_notice is not None:
            self._selector.unregister(self._exit_notice)
            os.close(self._exit_notice)
        if self._host and self._host[0] == self._script:
            self._selector.unregister(self._host[1])
            if _has_ended(self._script):
                self._drop_host()
        self._script, self._exit_notice = 0, None
        if self._doomed:
            self.interrupt(signal.SIGKILL)
            self._doomed = set()
            self._end_group()
        self.extend(self._deadline)
        self._read_output()
        return Ending(failure, self._tail.decode(errors="replace").strip())

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(self._output, 1 << 20))[-TAIL:]

    def _end_group(self) -> None:
        if self._keeper.stdin and not self._keeper.stdin.closed:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.communicate()
        if self._host:
            os.kill(self._host[0], signal.SIGKILL)
            os.waitpid(self._host[0], 0)
            self._drop_host()

    def _drop_host(self) -> None:
        if self._host:
            self._host[1].close()
            self._host = None


def _has_ended(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _describe(status: int) -> str:
    return f"exit {status}" if status >= 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"
