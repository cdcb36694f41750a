"""`delete`: removing a remote file, once it is known that its writer had finished when we fetched it."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, Missing, Postponed, RemoteError
from sr_poll.model import Entry, Message
from sr_poll.remote.pool import Pool
from sr_poll.store.jobs import Job, Jobs
from sr_poll.subscribe.download.remote_files import RemoteFile, remote_file
from sr_poll.subscribe.task import DELETE, Task
from sr_poll.wire import dump_announcement, load_announcement


class Deleter:
    """Each removal is a job, so that it outlasts us and a refusal shows. Nothing here waits for the server."""

    def __init__(self, settings: Settings, pool: Pool, jobs: Jobs, done: Callable[[Task], None]) -> None:
        """`done` is called, on any thread, when a task has its outcome or its error."""
        self._settings, self._pool, self._jobs, self._done = settings, pool, jobs, done

    def add(self, task: Task, now: float) -> None:
        """For a file that is on disk. How long it has been still counts from now: the server's clock may be off."""
        announcement, fetched = task.announcement, task.fetched
        if not (self._settings.delete and fetched):
            return
        is_whole = task.as_announced and announcement.listed and announcement.listed.whole
        params = {
            "announcement": dump_announcement(announcement),
            "fetched": [fetched.size if fetched.size_exact else None, fetched.mtime, fetched.tag],
            "still_since": None if is_whole else now,
        }
        url, wait = announcement.url, self._wait(params, now)
        self._jobs.add(
            DELETE,
            file=url,
            params=params,
            headline=f"delete {url}",
            now=now,
            not_before=wait and now + wait,
            ordered=False,
        )

    def start(self, job: Job) -> Task:
        announcement = load_announcement(job.params["announcement"])
        task = Task(Message("", "", b""), job.added, job=job.id, attempts=job.attempts, step=DELETE)
        task.announcement = announcement
        with self._ending_on_error(task):
            if wait := self._wait(job.params, time.time()):
                raise Postponed("delete_after", wait)
            file = remote_file(announcement, self._pool, self._settings)
            if file.query:
                raise BadMessage("its address has a query, so a DELETE of its path might remove something else")
            file.site.stat(file.path).add_done_callback(partial(self._looked, task, file, job.params["fetched"]))
        return task

    def _wait(self, params: dict[str, Any], now: float) -> float:
        since = params["still_since"]
        return 0 if since is None else max(0, self._settings.delete_after - abs(now - since))

    def _looked(self, task: Task, file: RemoteFile, fetched: list[Any], answer: Future[Entry]) -> None:
        with self._ending_on_error(task):
            if _is_the_same(answer.result(), *fetched):
                file.site.remove(file.path).add_done_callback(partial(self._removed, task))
            else:
                self._end(task, "left on the server, as it has changed since it was downloaded")

    def _removed(self, task: Task, removal: Future[None]) -> None:
        with self._ending_on_error(task):
            removal.result()
            self._end(task, "deleted from the server")

    def _end(self, task: Task, outcome: str) -> None:
        task.outcome = outcome
        self._done(task)

    @contextmanager
    def _ending_on_error(self, task: Task) -> Iterator[None]:
        try:
            yield
        except Missing:
            self._end(task, "already gone from the server")
        except (Exception, CancelledError) as error:
            task.error = error if isinstance(error, Exception) else RemoteError("stopped")
            self._done(task)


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
