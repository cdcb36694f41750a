"""What each program has done to each version of a file: recording it, and finding it again.

An event is committed to the state with what it tells of. `store/transfers` then moves it to the day's log.
"""

import gzip
import json
import time
import zlib
from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from json.encoder import encode_basestring as quoted
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from sr_poll.config.redaction import redacted
from sr_poll.errors import StateError
from sr_poll.model import DAY, to_bytes, to_text
from sr_poll.store.database import Database
from sr_poll.store.name_query import END, NameQuery, joined
from sr_poll.system.places import transfers_dir

KEPT = 35 * DAY
BLOCK = 500  # events
VERSION_BYTES = 8
NAMES = 3  # of an event
FEW = 8  # so many are looked for one by one
LONGEST_TEXT = 1000
IN_THE_LOG = "at, start, length, versions FROM history_block"
IN_A_BLOCK = "times, versions, names FROM history_block"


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
    published: float | None = None  # the time in the announcement that it came by


class Mention(NamedTuple):
    """As much of an event as the index shows."""

    at: float
    version: str
    url: str
    to: str = ""
    relayed_as: str = ""


def log_file(state_file: Path, at: float) -> Path:
    return transfers_dir(state_file) / time.strftime("%Y-%m-%d.jsonl.gz", time.gmtime(at))


def times_of(at: float, versions: bytes) -> bytes:
    """Of events that were committed together."""
    return array("d", [at]).tobytes() * (len(versions) // VERSION_BYTES)


def marks_of(names: bytes) -> bytes:
    return array("I", set(map(zlib.crc32, names.split(b"\0")[:-1:NAMES]))).tobytes()


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, events: Sequence[Event]) -> None:
        """Call it in the transaction that commits what they tell of."""
        for at, same_time in groupby(events, attrgetter("at")):
            run = list(same_time)
            for start in range(0, len(run), BLOCK):
                self._spool(at, run[start : start + BLOCK])

    def mentions(self, query: NameQuery) -> Iterator[Mention]:
        """Of the events with a name that fits, newest first."""
        for times, versions, text in self._names("words", query.may_fit):
            if places := query.places(text):
                yield from _mentions(times, versions, text.split(END), {place // NAMES for place in places})

    def mentions_of(self, urls: Collection[str]) -> Iterator[Mention]:
        """Of the files that came to this program by one of these URLs."""
        marks = {zlib.crc32(to_bytes(url)) for url in urls}
        for times, versions, text in self._names("marks", lambda held: _has_any(held, marks, "I")):
            names = text.split(END)
            yield from _mentions(times, versions, names, [n for n, url in enumerate(names[:-1:NAMES]) if url in urls])

    def events(self, versions: Collection[str], since: float = 0) -> list[Event]:
        """Oldest first. A day's log that someone has removed is passed over."""
        wanted = set(array("Q", bytes.fromhex("".join(versions))))
        spooled: list[Event] = []
        logged: list[Event] = []
        # In this order, so that none is missed that moves to the log meanwhile.
        for held, lines in self._database.rows("SELECT versions, lines FROM history_spool"):
            if _has_any(held, wanted, "Q"):
                spooled += _chosen(held, lines, wanted)
        for at, start, length, held in self._database.rows(f"SELECT {IN_THE_LOG} WHERE at >= ?", since):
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

    def _names(self, column: str, may_fit: Callable[[bytes], bool]) -> Iterator[tuple[bytes, bytes, str]]:
        """In blocks, newest first. Only a block whose `column` says that it `may_fit` is unpacked."""
        database = self._database
        for at, versions, names in database.rows("SELECT at, versions, names FROM history_spool ORDER BY id DESC"):
            yield times_of(at, versions), versions, to_text(names)
        for id, held in database.rows(f"SELECT id, {column} FROM history_block ORDER BY id DESC"):
            if may_fit(held):
                for times, versions, names in database.query(f"SELECT {IN_A_BLOCK} WHERE id = ?", id):
                    yield zlib.decompress(times), versions, to_text(zlib.decompress(names))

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


def _mentions(times: bytes, versions: bytes, names: Sequence[str], events: Collection[int]) -> Iterator[Mention]:
    for event in sorted(events, reverse=True):
        version = versions[VERSION_BYTES * event : VERSION_BYTES * (event + 1)].hex()
        yield Mention(memoryview(times).cast("d")[event], version, *names[NAMES * event : NAMES * (event + 1)])


def _line(start: str, event: Event) -> str:
    """By hand, as `json.dumps` would slow announcing by a fifth."""
    _, word, version, url, size, mtime, to, text, step, job, relayed_as, published = event
    line = f'{start}{word}","version":"{version}","url":{quoted(url)}'
    if size is not None and mtime is not None and not (to or text or job or relayed_as or published):
        return f'{line},"size":{size},"mtime":{int(mtime)}}}\n'  # as most of a poller's are
    if size is not None:
        line += f',"size":{size}'
    if mtime is not None:
        line += f',"mtime":{int(mtime)}'
    if to:
        line += f',"to":{quoted(to)}'
    if relayed_as:
        line += f',"relayed_as":{quoted(relayed_as)}'
    if published:
        line += f',"published":{published:.3f}'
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
