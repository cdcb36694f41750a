"""What every download has in common: resuming, counting, pacing, and the checks at the end."""

import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from sr_poll.errors import ChangedMeanwhile, RemoteError
from sr_poll.model import Entry
from sr_poll.remote.failures import RequestOnlyError, Requeued
from sr_poll.remote.request import BIG, LARGE, Request
from sr_poll.remote.scheduler import Carrier

CHUNK = 256 << 10
SETTLED = 30.0  # a younger stamp could hide a rewrite within its second, given clocks that differ a little

P = ParamSpec("P")
T = TypeVar("T")


class Download:
    def __init__(self, request: Request, carrier: Carrier) -> None:
        assert request.sink is not None
        self.position = 0
        self._request = request
        self._sink = request.sink
        self._carrier = carrier
        self._facts = Entry(request.name)
        self.kept = self._call_sink(self._sink.kept)

    def resumable_from(self, facts: Entry) -> int:
        """How much of the earlier download belongs to the file with these facts. At least a byte is left to ask for."""
        if not self.kept or not facts.size or self.kept[0] != facts.stamp:
            return 0
        return min(self.kept[1], facts.size - 1)

    def begin(self, facts: Entry, offset: int = 0, *, provable: bool | None = None) -> None:
        """`provable` says whether any rewrite would change the stamp. By default its age decides."""
        size = facts.size or 0
        if size >= BIG and not self._request.big and not self._carrier.host.admits_big(self._request, size):
            raise Requeued
        if provable is None:
            provable = is_settled(facts, time.time())
        self._facts, self.position = facts, offset
        self._request.answered = True
        self._call_sink(self._sink.begin, facts.stamp if offset or (provable and size >= LARGE) else None, offset)

    def write(self, data: bytes | memoryview) -> None:
        self.position += len(data)
        self._carrier.deadline.progress(len(data))
        self._call_sink(self._sink.write, data)
        if rate := self._request.settings.kbytes_ps:
            self._carrier.count_bytes(len(data), rate * 1024)

    def write_ahead(self, offset: int, data: bytes) -> None:
        self._call_sink(self._sink.write_ahead, offset, data)

    def catch_up(self, position: int) -> None:
        self._call_sink(self._sink.catch_up, position)
        self.position = position

    def finish(self, after: Entry | None = None, *, may_be_longer: bool = False) -> Entry:
        """The result, given what the server says now that the last byte is here.

        With `may_be_longer`, more bytes than stated are the file if its facts have held still: the size is out of date.
        So are fewer, with `accept_size_wrong`.
        """
        self._carrier.deadline.check()
        held_still = may_be_longer and after and (after.size, after.mtime) != (None, None)
        before = self._facts
        after = after or before
        for fact in ("size", "mtime", "tag"):
            old, new = getattr(before, fact), getattr(after, fact)
            if old != new and old is not None and new is not None:
                raise self._changed(f"its {fact} went from {old} to {new}")
        stated = after.size if before.size is None else before.size
        may_differ = held_still and (self.position > (stated or 0) or self._request.settings.accept_size_wrong)
        if stated not in (None, self.position) and not may_differ:
            advice = "; `accept_size_wrong on` would store it" if held_still else ""
            raise self._changed(f"{self.position} bytes came, and the server stated {stated}{advice}")
        dated = after if before.mtime is None else before
        return before._replace(size=self.position, size_exact=True, mtime=dated.mtime, precision=dated.precision)

    def _changed(self, how: str) -> ChangedMeanwhile:
        return ChangedMeanwhile(f"{self._request.path} changed or was cut short during the download: {how}")

    def _call_sink(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        deadline = self._carrier.deadline
        deadline.check()  # the request may have been given up on, and its sink with it
        deadline.pause()
        try:
            return method(*args, **kwargs)
        except Exception as error:
            raise RequestOnlyError(error) from error
        finally:
            deadline.resume()


def is_settled(facts: Entry, now: float) -> bool:
    return facts.mtime is not None and now - facts.mtime > SETTLED


def not_a_file(request: Request) -> RemoteError:
    return RemoteError(f"{request.path} is not a regular file")
