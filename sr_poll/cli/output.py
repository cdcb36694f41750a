"""Printing. Whatever came from a server is made printable here."""

import json
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from sr_poll.model import printable


def say(text: str) -> None:
    print(printable(text), flush=True)


def complain(text: str) -> None:
    print("\n".join(printable(line) for line in text.split("\n")), file=sys.stderr)


def print_json(values: Iterable[object]) -> None:
    """One value a line."""
    sys.stdout.writelines(json.dumps(value) + "\n" for value in values)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that grep and awk can read. A table library takes seconds over a long listing."""
    columns = [_texts(column) for column in zip(header, *rows, strict=False)]
    layout = "".join(f"%-{max(map(len, column))}s  " for column in columns[:-1]) + "%s\n"
    sys.stdout.writelines(map(layout.__mod__, zip(*columns, strict=True)))


def _texts(cells: Iterable[object]) -> list[str]:
    texts = ["-" if cell is None else str(cell) for cell in cells]
    return texts if "".join(texts).isprintable() else list(map(printable, texts))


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
