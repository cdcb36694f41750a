"""Python's garbage collector, for a process that is ours alone."""

import gc
import time
from contextlib import suppress

COLLECT_EVERY = 10.0


def relax() -> None:
    """Imports and listings make many objects and little garbage, and the collector would go over them many times."""
    gc.set_threshold(300_000, 5, 5)


def collect_by_the_clock() -> None:
    """For a thread of a process that runs for long."""
    relax()
    spent = 0.0
    while True:
        time.sleep(max(COLLECT_EVERY, 100 * spent))
        began = time.thread_time()
        gc.collect()
        _return_free_memory()
        spent = time.thread_time() - began


def _return_free_memory() -> None:
    """glibc keeps what each thread has ever needed, which for many feeds is most of our size."""
    import ctypes

    with suppress(AttributeError):  # other C libraries have no such call
        ctypes.CDLL(None).malloc_trim(0)
