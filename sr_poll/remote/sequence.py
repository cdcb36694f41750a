"""Requests that follow one another, written as a generator, so that no thread waits for a server."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
Asking = Generator[Future[Any], Any, T]  # each future's result is sent back, or its error thrown
Ended = Callable[[Exception | None], None]


def follow(steps: Asking[None], ended: Ended, answered: Future[Any] | None = None) -> Future[Any] | None:
    """Returns its next request, if it has one. Whichever thread ends a request makes the one after."""
    try:
        try:
            result = answered and answered.result()
        except Exception as error:
            request = steps.throw(error)
        else:
            request = steps.send(result)
    except Exception as error:
        ended(None if isinstance(error, StopIteration) else error)
        return None
    request.add_done_callback(partial(follow, steps, ended))
    return request
