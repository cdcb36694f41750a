"""Signs of life during long work."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(describe: Callable[[], str]) -> Iterator[None]:
    """On a terminal, shows how work that takes over a second is getting on."""
    done = threading.Event()

    def show() -> None:
        if done.wait(1):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner

        spinner = Spinner("dots")
        with Live(spinner, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()):
            while not done.wait(0.2):
                spinner.update(text=describe())

    thread = threading.Thread(target=show, daemon=True)
    if sys.stderr.isatty():
        thread.start()
    try:
        yield
    finally:
        done.set()
        if thread.is_alive():
            thread.join()
