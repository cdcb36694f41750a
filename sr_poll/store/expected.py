"""Finding on record the files that an `expect` line names."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database

WILDCARD = re.compile(r"[*?\[]")


class Files(NamedTuple):
    """Where they are looked for, as SQL."""

    columns: str  # the last three of `Match`
    tables: str


LISTED = Files("arrived_at, x'', x''", "directories CROSS JOIN files ON directory = id AND removal IS NULL AND")
STORED = Files("at, target, source", "stored ON")


class Match(NamedTuple):
    wanted: str
    name: str  # with as many directories as `wanted` has
    arrived_at: float
    at: float  # when we had it
    target: str  # of a subscriber's: where it was stored
    source: str


def matches(database: Database, files: Files, wanted: Sequence[str], since: float) -> Iterator[Match]:
    """Each is a name, or the end of a path, or a whole one. In each part, wildcards work as in a shell."""
    rows = database.execute_rows(
        f"""SELECT column1, path, name, arrived_at, {files.columns} FROM (SELECT ?1 AS since), (VALUES {{rows}})
            CROSS JOIN {files.tables} name BETWEEN column2 AND column3
            WHERE arrived_at >= since AND instr(name, column4)""",
        [(index, *_bounds(os.path.basename(each))) for index, each in enumerate(wanted)],
        since,
    )
    for index, directory, name, arrived_at, at, target, source in rows:
        parts = wanted[index].split("/")
        found = to_text(directory + b"/" + name).split("/")[-len(parts) :]
        if len(found) == len(parts) and all(map(_fits, found, parts)):
            yield Match(wanted[index], "/".join(found), arrived_at, at, to_text(target), to_text(source))


def _bounds(pattern: str) -> tuple[bytes, bytes, bytes]:
    """The first and the last name that can fit, and a piece that each has."""
    start, *rest = WILDCARD.split(pattern)
    pieces = [start] if "[" in pattern else [start, *rest]
    return to_bytes(start), to_bytes(start) + b"\xff" * 255 * bool(rest), to_bytes(max(pieces, key=len))


def _fits(name: str, pattern: str) -> bool:
    return name == pattern or (bool(WILDCARD.search(pattern)) and fnmatchcase(name, pattern))
