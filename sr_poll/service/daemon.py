"""Starting a supervisor in the background, and stopping it."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from sr_poll.config.load import load
from sr_poll.errors import ConfigError, Error
from sr_poll.service.worker import Plan
from sr_poll.system.pidfile import AlreadyRunning, Pidfile

Flags = Sequence[tuple[str, str]]


def load_plan(program: str, name: str, flags: Flags, writing: bool = True) -> Plan:
    config = load(program, name, flags, writing)
    return Plan(config, load("work", config.settings.work, writing=writing) if config.settings.work else None)


def start(program: str, path: str, flags: Flags) -> None:
    """Returns once the workers are up. The flags go by a pipe: they may hold a password, which `ps` would show."""
    argv = [sys.executable, "-P", "-m", "sr_poll.service.daemon", f"sr_{program}", path]
    process = subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
    )
    output = process.communicate(json.dumps([program, path, flags]).encode())[0].decode(errors="replace")
    verdict, _, reason = output.rpartition("\0")[2].partition(" ")
    if verdict != "up":
        kind = {kind.__name__: kind for kind in (ConfigError, AlreadyRunning)}.get(verdict, Error)
        raise kind(reason if "\0" in output else f"the service ended as it started: {output}")


def stop(pidfile: Pidfile) -> bool:
    """Returns when it has stopped: False if it was not running."""
    pid = pidfile.pid()
    if not pidfile.signal(signal.SIGTERM):
        return False
    pidfile.signal(signal.SIGCONT)  # it may have been suspended
    while pidfile.pid() == pid:
        time.sleep(0.02)
    return True


def reload(pidfile: Pidfile) -> bool:
    """False if no supervisor is running. Raises ConfigError if it runs on with the old config."""
    notes, pid = pidfile.notes(), pidfile.pid()
    before = notes.get("reloads")
    if before is None or notes.get("pid", pid) != pid or not pidfile.signal(signal.SIGHUP):
        return False
    while (notes := pidfile.notes()).get("reloads") == before:
        if pidfile.pid() is None:
            raise Error("it stopped meanwhile")
        time.sleep(0.02)
    if notes.get("reload_error"):
        raise ConfigError(f"{notes['reload_error']}\nIt runs on with the config that it had.")
    return True


def _answer(verdict: str) -> None:
    """Our starter reads until we let go of its pipe."""
    print(f"\0{verdict}", end="", flush=True)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)


def _main() -> None:
    from sr_poll.service.supervisor import Supervisor

    program, path, flags = json.load(sys.stdin)
    if os.fork():  # so that our starter has no child left to wait for
        os._exit(0)
    try:
        Supervisor(lambda: load_plan(program, path, flags), foreground=False).run(lambda: _answer("up"))
    except Error as error:
        _answer(f"{type(error).__name__} {error}")


if __name__ == "__main__":
    _main()
