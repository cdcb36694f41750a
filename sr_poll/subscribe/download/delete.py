"""`delete`: removing a remote file, once it is known that its writer had finished when we fetched it."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, Missing, Postponed, RemoteError, Unreachable
from sr_poll.model import Entry
from sr_poll.remote.pool import Pool
from sr_poll.subscribe.deliver import Deliverer, Done
from sr_poll.subscribe.download.remote_files import RemoteFile, remote_file
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.task import FollowUp, Outage, Result, State, Task

DELETE = "delete"


def deletion(transfer: Transfer, settings: Settings, now: float) -> FollowUp | None:
    """For a file that is on disk. How long it has been still counts from now: the server's clock may be off."""
    listed, fetched = transfer.task.announcement.listed, transfer.fetched
    if not fetched:
        return None
    is_whole = transfer.as_announced and listed and listed.whole
    params = {
        "fetched": [fetched.size if fetched.size_exact else None, fetched.mtime, fetched.tag],
        "still_since": None if is_whole else now,
    }
    return FollowUp(DELETE, params, 0 if is_whole else settings.delete_after)


class Deleter(Deliverer):
    """Each removal is a job, so that it outlasts us and a refusal shows. Nothing here waits for the server."""

    step, event = DELETE, "removed"

    def __init__(self, settings: Settings, pool: Pool, done: Done) -> None:
        self._settings, self._pool, self._done = settings, pool, done

    def start(self, task: Task) -> None:
        assert task.job
        params = task.job.params
        with self._ending_on_error(task):
            if (since := params["still_since"]) is not None:
                wait = self._settings.delete_after - abs(time.time() - since)
                if wait > 0:
                    raise Postponed("delete_after", wait)
            file = remote_file(task.announcement, self._pool, self._settings)
            if file.query:
                raise BadMessage("its address has a query, so a DELETE of its path might remove something else")
            file.site.stat(file.path).add_done_callback(partial(self._looked, task, file, params["fetched"]))

    def close(self) -> None:
        self._pool.close()

    def _looked(self, task: Task, file: RemoteFile, fetched: list[Any], answer: Future[Entry]) -> None:
        with self._ending_on_error(task):
            if _is_the_same(answer.result(), *fetched):
                file.site.remove(file.path).add_done_callback(partial(self._removed, task))
            else:
                self._end(task, "left on the server, as it has changed since it was downloaded")

    def _removed(self, task: Task, removal: Future[None]) -> None:
        with self._ending_on_error(task):
            removal.result()
            self._end(task, "deleted from the server", State.DELIVERED)

    def _end(self, task: Task, outcome: str, state: State = State.APPLIED) -> None:
        task.end(state, outcome, Result(working=(task.server,)))
        self._done([task])

    @contextmanager
    def _ending_on_error(self, task: Task) -> Iterator[None]:
        try:
            yield
        except Missing:
            self._end(task, "already gone from the server")
        except Exception as error:
            task.fail(error, Outage(task.server, str(error)) if isinstance(error, Unreachable) else None)
            self._done([task])


def _is_the_same(now: Entry, size: int | None, mtime: float | None, tag: str | None) -> bool:
    """Raises if nothing shows whether it is: a changed file is announced again, but this one would stay unseen."""
    pairs = [(now.mtime, mtime), (now.tag, tag)]
    if now.kind != "file" or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return False
    if size is None or now.size is None:
        if None in pairs[0]:
            raise RemoteError("the server tells neither its size nor its time, so it may still be being written")
    elif now.size != size and None in pairs[0]:
        return False
    elif now.size != size:
        raise RemoteError(f"the server says that it has {now.size:,} bytes, and {size:,} were downloaded")
    return True
