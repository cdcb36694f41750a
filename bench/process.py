"""A process whose time, CPU and memory are measured, with those of its descendants."""

import contextlib
import os
import signal
import threading
import time

import psutil

from bench.table import Timing
from tests.rig.processes import Daemon

PATIENCE = 900
SAMPLE_EVERY = 0.02
SAMPLES_PER_CENSUS = 10  # finding descendants reads the whole process table


class Failed(Exception):
    """The work was not done, so its time means nothing."""


def verify(what, found, wanted):
    if found != wanted:
        raise Failed(f"{what}: found {found}, and wanted {wanted}")


class Process:
    def __init__(self, argv, log, **options):
        self.started = time.perf_counter()
        self._daemon = Daemon(argv, log, **options)
        self._pid, self.output = self._daemon.process.pid, self._daemon.output
        self._root = psutil.Process(self._pid)
        self.ended = threading.Event()
        self.peak_memory = self.peak_threads = 0
        for watch in (self._reap, self._sample):
            threading.Thread(target=watch, daemon=True).start()

    def finish(self, count=1, status=0):
        """Wait for it to exit."""
        if not self.ended.wait(PATIENCE) or self._daemon.process.returncode != status:
            raise self._failure(f"did not exit with {status}")
        return Timing(self._seconds, count, self._cpu, self.peak_memory)

    def wait_until(self, condition, every=0.02, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while True:
            was_over = self.ended.is_set() or time.monotonic() > deadline
            if result := condition():
                return result
            if was_over:
                raise self._failure("did not do its work")
            self.ended.wait(every)

    def elapsed(self):
        return time.perf_counter() - self.started

    def cpu(self):
        """Seconds so far."""
        return _total(self._family(), lambda process: sum(process.cpu_times()[:4]))

    def memory(self, family=None):
        return _total(family or self._family(), lambda process: process.memory_info().rss) / 1e6

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if not self.ended.is_set():
            for process in self._family():
                with contextlib.suppress(psutil.Error):
                    process.send_signal(signal.SIGKILL)
            self.ended.wait()

    def _reap(self):
        _, status, usage = os.wait4(self._pid, 0)
        self._seconds, self._cpu = self.elapsed(), usage.ru_utime + usage.ru_stime
        self._daemon.process.returncode = os.waitstatus_to_exitcode(status)
        self.ended.set()

    def _sample(self):
        """The peak in `wait4` would not do: it counts one process, and starts from our own size."""
        family, seen, samples = [self._root], [self._root], 0
        while not self.ended.wait(SAMPLE_EVERY):
            samples += 1
            if samples % SAMPLES_PER_CENSUS == 0:
                # Only those seen twice: until its exec, a short-lived script shows all its parent's memory.
                earlier, seen = seen, self._family()
                family = [process for process in seen if process in earlier]
                self.peak_threads = max(self.peak_threads, _total(family, psutil.Process.num_threads))
            self.peak_memory = max(self.peak_memory, self.memory(family))

    def _family(self):
        with contextlib.suppress(psutil.Error):
            return [self._root, *self._root.children(recursive=True)]
        return [self._root]

    def _failure(self, text):
        process = self._daemon.process
        return Failed(f"{' '.join(process.args)} {text} (exit {process.returncode}):\n{self.output()[-3000:]}")


def _total(family, measure):
    total = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            total += measure(process)
    return total
