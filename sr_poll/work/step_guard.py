"""Starts the scripts and tasks of one StepProcess, and kills them if the worker dies or stops renewing its leases.

It runs as a script that leads a process group. Orders come on standard input and endings go to standard output, each
a line of JSON. It inherits the worker's lock on its jobs, so they are not taken over until the scripts are dead.
"""

import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psutil import Process

TAIL = 4000
IGNORED = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
NO_INPUT = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)


class StepGuard:
    def __init__(self, deadline: float, task_directories: list[str]) -> None:
        self._deadline, self._task_directories = deadline, task_directories
        self._environment = dict(os.environb)
        self._output, self._output_end = os.pipe()
        self._child_ended, alarm = os.pipe()
        for descriptor in (self._output, alarm):
            os.set_blocking(descriptor, False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        self._unread = self._tail = b""
        self._running = 0  # the pid of the script, or of the task host while it has a task
        self._host: tuple[int, socket.socket] | None = None
        self._doomed: dict[Process, None] = {}

    def serve(self) -> None:
        """Until the worker is gone, or its leases are about to expire."""
        while (left := self._deadline - time.time()) > 0:
            reply = [self._host[1]] if self._host and self._running else []
            sources: list[Any] = [0, self._output, self._child_ended, *reply]
            # In short waits, as this clock stands still while the machine sleeps.
            ready = select.select(sources, [], [], min(left, 5))[0]
            if self._output in ready:
                self._read_output()
            if reply and reply[0] in ready:
                self._hear_host(reply[0])
            if self._child_ended in ready:
                os.read(self._child_ended, 4096)
                self._reap()
            if 0 in ready and not self._obey():
                return

    def extend(self, deadline: float) -> None:
        self._deadline = deadline

    def run(self, argv: list[str], variables: dict[str, str]) -> None:
        self._tail = b""
        try:
            self._running = self._spawn(argv, variables, NO_INPUT)
        except (OSError, ValueError) as error:
            self._ended(f"cannot start {argv[0]}: {getattr(error, 'strerror', error)}")

    def call(self, *request: object) -> None:
        self._tail = b""
        self._host = self._host or self._start_host()
        self._running = self._host[0]
        with suppress(ConnectionError):  # it has died, which `_reap` reports
            self._host[1].sendall(json.dumps(request).encode() + b"\n")

    def interrupt(self, number: int) -> None:
        """Signal the group, and descendants that have left it. Whatever outlasts the script is killed."""
        import psutil

        me = os.getpid()
        # Parents first: a script whose child died before it would go on to its next command, or end without tidying.
        self._doomed |= dict.fromkeys(psutil.Process().children(recursive=True))
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid not in (0, me) and os.getpgid(process.pid) == me:
                    self._doomed |= dict.fromkeys([process, *process.children(recursive=True)])
        for process in self._doomed:
            with suppress(psutil.Error):
                process.send_signal(number)

    def _obey(self) -> bool:
        data = os.read(0, 65536)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for order, *details in map(json.loads, lines):
            getattr(self, order)(*details)
        return bool(data)

    def _hear_host(self, channel: socket.socket) -> None:
        with suppress(ConnectionError):
            if reply := channel.recv(65536):
                self._ended(json.loads(reply))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                was_host = self._host is not None and self._host[0] == pid
                if self._host and was_host:
                    self._host[1].close()
                    self._host = None
                if pid == self._running:
                    self._ended(_describe(os.waitstatus_to_exitcode(status)) if status or was_host else None)

    def _ended(self, failure: str | None) -> None:
        self._running = 0
        if self._doomed:
            self.interrupt(signal.SIGKILL)
        self._read_output()
        sys.stdout.write(json.dumps([failure, self._tail.decode(errors="replace").strip()]) + "\n")
        sys.stdout.flush()

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            self._tail = (self._tail + os.read(self._output, 65536))[-TAIL:]

    def _start_host(self) -> tuple[int, socket.socket]:
        ours, theirs = socket.socketpair()
        host = os.path.join(os.path.dirname(__file__), "task_host.py")
        with theirs:
            argv = [sys.executable, "-P", "-u", host, *self._task_directories]
            return self._spawn(argv, {}, (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)), ours

    def _spawn(self, argv: list[str], variables: dict[str, str], stdin: tuple[Any, ...]) -> int:
        return os.posix_spawnp(
            argv[0],
            argv,
            self._environment | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()},
            file_actions=[stdin, *((os.POSIX_SPAWN_DUP2, self._output_end, number) for number in (1, 2))],
            setsigdef=IGNORED,
        )


def _describe(status: int) -> str:
    return f"exit {status}" if status >= 0 else f"killed by signal {-status} ({signal.strsignal(-status)})"


def main(ownership: str, deadline: str, *task_directories: str) -> None:
    os.set_inheritable(int(ownership), False)
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    guard = StepGuard(float(deadline), list(task_directories))
    try:
        with suppress(BrokenPipeError):
            guard.serve()
        guard.interrupt(signal.SIGKILL)
    except Exception:
        sys.excepthook(*sys.exc_info())
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
