"""How a process ends."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn


def leave(status: int) -> NoReturn:
    """At once, whatever other threads are doing."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def as_a_process(main: Callable[..., int], *args: object) -> int:
    """Ends the process after Python's exit handlers, and before those of C libraries.

    OpenSSL's frees what other threads still use, also as they end, and so may turn a success into a crash.
    """
    status = 1
    atexit.register(lambda: leave(status))  # the first runs last
    try:
        status = main(*args)
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise
    return status
