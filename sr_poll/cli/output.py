"""Printing. Whatever came from a server is made printable here."""

import json
import sys
from collections.abc import Iterable, Sequence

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
    cells = [list(header), *(["-" if cell is None else printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header) - 1)]
    layout = "".join(f"{{:<{width}}}  " for width in widths) + "{}\n"
    sys.stdout.writelines(layout.format(*row) for row in cells)
