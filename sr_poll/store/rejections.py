"""The files that a poller does not take. Every pass finds them again, and only the first tells of them."""

import zlib
from array import array
from collections.abc import Mapping, Sequence

from sr_poll.identity import hashed
from sr_poll.model import DAY, to_bytes
from sr_poll.store.database import Database
from sr_poll.store.history import KEPT, Event, History
from sr_poll.store.record import Record

TOLD_AGAIN_AFTER = KEPT - 2 * DAY


class Rejections:
    def __init__(self, database: Database) -> None:
        self._database = database

    def tell(self, directory: str, rejected: Mapping[str, Sequence[str]], now: float) -> None:
        """`rejected` holds the names in all of the directory, by the reason. Call it in a transaction."""
        marks = array("I")
        for reason, names in rejected.items():
            start = zlib.crc32(to_bytes(reason))
            marks.extend([zlib.crc32(name.encode("utf-8", "surrogateescape"), start) for name in names])
        sql = "SELECT marks, since FROM rejections WHERE directory = ? AND since > ?"
        ((before, since),) = self._database.query(sql, to_bytes(directory), now - TOLD_AGAIN_AFTER) or [(b"", now)]
        if marks.tobytes() == before:
            return
        told, start_of_url = set(array("I", before)), Record(self._database).origin().url(directory + "/")
        files = ((reason, start_of_url + name) for reason, names in rejected.items() for name in names)
        events = [
            Event(now, "rejected", hashed(b"%b %d" % (to_bytes(url), now * 1000)), url, text=reason)
            for mark, (reason, url) in zip(marks, files, strict=True)
            if mark not in told
        ]
        History(self._database).add(events)
        self._database.execute("REPLACE INTO rejections VALUES (?, ?, ?)", to_bytes(directory), since, marks.tobytes())

    def forget(self, before: float) -> None:
        self._database.execute("DELETE FROM rejections WHERE since < ?", before)
