"""The body of a large file, in ranges that come side by side on as many connections as are to spare."""

import asyncio
import threading
from collections.abc import Awaitable, Callable

from sr_poll.remote.download import Download
from sr_poll.remote.failures import Lost, RequestOnlyError
from sr_poll.remote.http.host import Job
from sr_poll.remote.http.loop import aside
from sr_poll.remote.http.response import Response

SHORTEST = 2 << 20
WORTH_AN_EXTRA = 8 << 20  # the shortest range for which a connection is opened beyond the usual
LONGEST = 64 << 20  # what has come beyond a gap is lost to a download that is resumed
OpenRange = Callable[[int, int], Awaitable[Response]]


class Ranges:
    """The first reply has the whole rest of the file, and is read for as long as no helper has taken what follows.

    So where the server fails the helpers, nothing is lost. Spans are taken in order, which keeps the gaps near.
    """

    def __init__(self, job: Job, download: Download, size: int, open_range: OpenRange) -> None:
        self._job, self._download, self._open_range = job, download, open_range
        lanes, left = job.host.most_large, size - download.position
        widest = min(lanes + job.host.most_extra, left // WORTH_AN_EXTRA)
        self._most_extra, lanes = max(0, widest - lanes), max(lanes, widest)
        rounds = -(-left // (lanes * LONGEST))
        length = max(SHORTEST, -(-left // (lanes * rounds)))
        self._untaken = {start: min(start + length, size) for start in range(download.position, size, length)}
        self._ahead: dict[int, int] = {}  # the starts and ends of what is written beyond a gap
        self._writing = threading.Lock()
        self._helpers: dict[asyncio.Task[None], bool] = {}  # whether each is on an extra connection
        self._wants_help = True
        self._sink_error: Exception | None = None

    async def read(self, first: Response) -> None:
        try:
            start = self._download.position
            await self._read(first, start, self._untaken.pop(start), goes_on=True)
            while self._untaken or self._helpers:
                if self._untaken:
                    await self._read(None, *self._take())
                else:
                    await asyncio.wait(self._helpers, return_when=asyncio.FIRST_COMPLETED)
            if self._sink_error:
                raise self._sink_error
        finally:
            for helper in self._helpers:
                helper.cancel()
            if self._helpers:
                await asyncio.wait(self._helpers)

    def _take(self) -> tuple[int, int]:
        start = min(self._untaken)
        return start, self._untaken.pop(start)

    def _find_helpers(self) -> None:
        host = self._job.host
        while self._wants_help and self._untaken:
            is_extra = not host.borrow_slot()
            if is_extra and not (sum(self._helpers.values()) < self._most_extra and host.borrow_extra()):
                return
            must_stop = (lambda: not host.most_extra) if is_extra else host.wants_slots_back
            helper = asyncio.create_task(self._help(*self._take(), must_stop))
            self._helpers[helper] = is_extra
            helper.add_done_callback(self._dismiss)

    async def _help(self, start: int, end: int, must_stop: Callable[[], bool]) -> None:
        while await self._read(None, start, end, must_stop=must_stop) and self._untaken:
            start, end = self._take()

    def _dismiss(self, helper: "asyncio.Task[None]") -> None:
        """What it has failed to get is left to the download's own slot, whose failure counts."""
        host, is_extra = self._job.host, self._helpers.pop(helper)
        error = None if helper.cancelled() else helper.exception()
        (host.return_extra if is_extra else host.return_slot)(error)
        if error or helper.cancelled():
            self._wants_help = False
        if isinstance(error, RequestOnlyError):
            self._sink_error = self._sink_error or error

    async def _read(
        self,
        response: Response | None,
        position: int,
        end: int,
        *,
        goes_on: bool = False,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> bool:
        """False if a helper has stopped short, to give its slot back."""
        try:
            self._find_helpers()
            response = response or await self._open_range(position, end)
            while position < end:
                if self._sink_error:
                    raise self._sink_error
                if must_stop():
                    return False
                if not (data := await response.read()):
                    raise Lost("the reply was cut short")
                while goes_on and position + len(data) >= end and end in self._untaken:
                    end = self._untaken.pop(end)
                await aside(self._write, position, data := data[: end - position])
                position += len(data)
                self._find_helpers()
            if not goes_on and await response.read():  # read to its end, its connection is kept
                raise Lost("the reply is longer than the range that it states")
            return True
        finally:
            if position < end:
                self._untaken[position] = end
            if response:
                response.close()

    def _write(self, start: int, data: bytes) -> None:
        download = self._download
        with self._writing:
            if start != download.position:
                download.write_ahead(start, data)
                self._ahead[start] = start + len(data)
                return
            download.write(data)
            reached = download.position
            while reached in self._ahead:
                reached = self._ahead.pop(reached)
            if reached > download.position:
                download.catch_up(reached)
