"""Trying one step of a long exchange again, since its failure would throw away all the others."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sr_poll import backoff
from sr_poll.errors import RemoteError, Unavailable
from sr_poll.remote.failures import Busy, Lost
from sr_poll.remote.http.host import Job
from sr_poll.remote.scheduler import SHORT_WAIT

T = TypeVar("T")
TRIES = 4


async def patiently(
    job: Job,
    step: Callable[[], Awaitable[T]],
    tries: int = TRIES,
    passing: tuple[type[RemoteError], ...] = (Unavailable, Busy, Lost),
) -> T:
    for failures in range(1, tries):
        try:
            return await step()
        except passing as error:
            wait = getattr(error, "retry_after", None) or backoff.RECONNECT.delay(failures)
            if wait > SHORT_WAIT or job.deadline.expired:
                raise
        await asyncio.sleep(wait)
        await job.count_request()
    return await step()
