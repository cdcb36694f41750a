"""What each program has done to each version of a file: recording it, and finding it again.

An event is committed to the state with what it tells of. `store/transfers` then moves it to the day's log.
"""

import gzip
import json
import time
import zlib
from array import array
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from json.encoder import encode_basestring as quoted
from pathlib import Path
from typing import NamedTuple

from sr_poll.config.redaction import redacted
from sr_poll.errors import StateError
from sr_poll.model import DAY, to_bytes, to_text
from sr_poll.store.database import Database
from sr_poll.store.name_query import END, NameQuery, folded, joined, mark
from sr_poll.system.places import transfers_dir

KEPT = 35 * DAY
BLOCK = 500  # events
VERSION_BYTES = 8
NAMES = 3  # of an event
FEW = 16  # so many are looked for one by one
LONGEST_TEXT = 1000
IN_A_BLOCK = "at, versions, names FROM history_block"


class Event(NamedTuple):
    at: float
    event: str  # a word or two: announced, stored, sent, removed, rejected, failed...
    version: str
    url: str  # of the file as it came to this program. Empty where an earlier event of this program tells
    size: int | None = None
    mtime: float | None = None
    to: str = ""  # where it was put or announced, if that is elsewhere
    text: str = ""
    step: str = ""
    job: int | None = None
    relayed_as: str = ""  # the URL by which the next program knows it


class Names(NamedTuple):
    """Those by which an event is found."""

    at: float
    url: str
    to: str = ""
    relayed_as: str = ""


def log_file(state_file: Path, at: float) -> Path:
    return transfers_dir(state_file) / time.strftime("%Y-%m-%d.jsonl.gz", time.gmtime(at))


def marks_of(names: bytes) -> bytes:
    return array("I", set(map(mark, set(folded(to_text(names)).split(END))))).tobytes()


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, events: Sequence[Event]) -> None:
        """Call it in the transaction that commits what they tell of."""
        for at, same_time in groupby(events, lambda event: event.at):
            run = list(same_time)
            for start in range(0, len(run), BLOCK):
                self._spool(at, run[start : start + BLOCK])

    def names(self, query: NameQuery) -> Iterator[Names]:
        """Of the events that fit, newest first."""
        for at, _, text in self._names(query.marks if query.whole else None):
            if places := query.places(text):
                names = text.split(END)
                for event in sorted({place // NAMES for place in places}, reverse=True):
                    yield Names(at, *names[NAMES * event : NAMES * (event + 1)])

    def versions(self, urls: Collection[str]) -> Iterator[tuple[float, str, Names]]:
        """Of the files that came to this program by one of these URLs, or left it by one. Newest first."""
        wanted = set(urls)
        for at, versions, text in self._names({mark(folded(url)) for url in wanted}):
            if not wanted.isdisjoint(names := text.split(END)):
                for event in sorted({place // NAMES for place, name in enumerate(names) if name in wanted})[::-1]:
                    version = versions[VERSION_BYTES * event : VERSION_BYTES * (event + 1)]
                    yield at, version.hex(), Names(at, *names[NAMES * event : NAMES * (event + 1)])

    def events(self, versions: Collection[str]) -> list[Event]:
        """Oldest first. A day's log that someone has removed is passed over."""
        wanted = set(array("Q", bytes.fromhex("".join(versions))))
        spooled: list[Event] = []
        logged: list[Event] = []
        # In this order, so that none is missed that moves to the log meanwhile.
        for held, lines in self._database.rows("SELECT versions, lines FROM history_spool"):
            if _has_any(held, wanted, "Q"):
                spooled += _chosen(held, lines, wanted)
        for at, start, length, held in self._database.rows("SELECT at, start, length, versions FROM history_block"):
            if _has_any(held, wanted, "Q"):
                logged += _chosen(held, self._read(at, start, length), wanted)
        return list(dict.fromkeys(logged + spooled))

    def _spool(self, at: float, events: Sequence[Event]) -> None:
        start = '{"at":"' + datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")[:-6] + 'Z","event":"'
        names = joined([f"{event.url}{END}{event.to}{END}{event.relayed_as}" for event in events])
        if names.count(END) != NAMES * len(events):  # a server has listed a name that no file can have
            names = joined([name.replace(END, "") for each in events for name in (each.url, each.to, each.relayed_as)])
        self._database.execute(
            "INSERT INTO history_spool (at, versions, names, lines) VALUES (?, ?, ?, ?)",
            at,
            bytes.fromhex("".join([event.version for event in events])),
            to_bytes(names),
            # What is not UTF-8 becomes an escape of JSON.
            "".join([_line(start, event) for event in events]).encode("utf-8", "backslashreplace"),
        )

    def _names(self, marks: set[int] | None) -> Iterator[tuple[float, bytes, str]]:
        """In blocks, newest first. With `marks`, it leaves out blocks that have none of those base names."""
        database = self._database
        for at, versions, names in database.rows("SELECT at, versions, names FROM history_spool ORDER BY id DESC"):
            yield at, versions, to_text(names)
        for id, held in database.rows("SELECT id, marks FROM history_block ORDER BY id DESC"):
            if marks is None or _has_any(held, marks, "I"):
                for at, versions, names in database.query(f"SELECT {IN_A_BLOCK} WHERE id = ?", id):
                    yield at, versions, to_text(zlib.decompress(names))

    def _read(self, at: float, start: int, length: int) -> bytes:
        path = log_file(self._database.path, at)
        try:
            with path.open("rb") as file:
                file.seek(start)
                return gzip.decompress(file.read(length))
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
            return b""  # removed, and perhaps begun anew
        except OSError as error:
            raise StateError(f"cannot read {path}: {error.strerror}") from error


def _line(start: str, event: Event) -> str:
    """By hand, as `json.dumps` would slow announcing by a fifth."""
    _, word, version, url, size, mtime, to, text, step, job, relayed_as = event
    line = f'{start}{word}","version":"{version}","url":{quoted(url)}'
    if size is not None:
        line += f',"size":{size}'
    if mtime is not None:
        line += f',"mtime":{int(mtime)}'
    if to:
        line += f',"to":{quoted(to)}'
    if relayed_as:
        line += f',"relayed_as":{quoted(relayed_as)}'
    if job:
        line += f',"job":{job},"step":{quoted(step)}'
    if text:
        line += f',"text":{quoted(redacted(text)[:LONGEST_TEXT])}'
    return line + "}\n"


def _has_any(held: bytes, wanted: set[int], code: str) -> bool:
    if len(wanted) > FEW:
        return not wanted.isdisjoint(array(code, held))
    return any(array(code, [each]).tobytes() in held for each in wanted)


def _chosen(versions: bytes, lines: bytes, wanted: set[int]) -> Iterator[Event]:
    for version, line in zip(array("Q", versions), lines.split(b"\n")[:-1], strict=False):
        if version in wanted:
            fields = {name: value for name, value in json.loads(line).items() if name in Event._fields}
            if array("Q", bytes.fromhex(fields["version"]))[0] == version:
                fields["at"] = datetime.fromisoformat(fields["at"]).timestamp()
                yield Event(**fields)
