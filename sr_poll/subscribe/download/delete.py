"""`delete` and `move_source_to`: taking a file off its source, once its writer is known to have finished."""

import posixpath
import re
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

from sr_poll.config import patterns
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, ChangedMeanwhile, Missing, Postponed, RemoteError, Unreachable
from sr_poll.model import SECOND, Announcement, Entry
from sr_poll.remote.pool import Pool
from sr_poll.remote.sequence import Asking, follow
from sr_poll.runtime.remote_files import RemoteFile, remote_file
from sr_poll.store.database import Database
from sr_poll.subscribe.deliver import DOWNLOAD, Deliverer, Done
from sr_poll.subscribe.download.fingerprint import Fingerprint, needs_a_second_read
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.repeats import Repeats
from sr_poll.subscribe.retries import params_of
from sr_poll.subscribe.task import ANEW, FollowUp, Outage, Result, State, Task

DELETE = "delete"
LARGEST_MARKER = 64 << 10  # a larger one is data, of which we have no copy
CHANGED = "left on the server, as it has changed since it was downloaded"
REPLACED = "to be downloaded again, as it has been replaced by another of the same size and time"


def deletion(transfer: Transfer, settings: Settings, now: float) -> FollowUp | None:
    """For a file that is on disk. How long it has been still counts from now: the server's clock may be off."""
    listed, fetched = transfer.task.announcement.listed, transfer.fetched
    if not fetched:
        return None
    is_whole = transfer.as_announced and listed and listed.whole
    params: dict[str, Any] = {
        "fetched": [fetched.size if fetched.size_exact else None, fetched.mtime, fetched.tag],
        "still_since": None if is_whole else now,
        "move_to": settings.move_source_to,
    }
    url, wait = transfer.task.announcement.url, settings.delete_after
    if wait and transfer.digest and needs_a_second_read(url, fetched, now, wait):
        params["digest"] = transfer.digest
        if not transfer.task.has_digest:  # else other bytes need an announcement of their own
            params[DOWNLOAD] = params_of(transfer.task)
    return FollowUp(DELETE, params, 0 if is_whole else wait)


def is_moved_aside(announcement: Announcement, pool: Pool, settings: Settings) -> bool:
    """Whether it lies in `move_source_to` already. A poll that lists that would have it collected without end."""
    if settings.move_source_to:
        with suppress(BadMessage):  # only a plugin can get it, and so it is never moved
            directory = posixpath.dirname(remote_file(announcement, pool, settings).path)
            masked = patterns.expand(settings.move_source_to, time.time(), escape=partial(re.sub, r"\d", "\0"))
            pattern = re.escape(re.sub(r"^(\.\./)+", "", posixpath.normpath(masked))).replace("\0", r"\d")
            return bool(re.fullmatch(pattern if masked.startswith("/") else f".*/{pattern}", directory, re.DOTALL))
    return False


class Deleter(Deliverer):
    """Each removal is a job, so that it outlasts us and a refusal shows. Nothing here waits for the server."""

    step, event = DELETE, "removed"

    def __init__(self, settings: Settings, database: Database, pool: Pool, done: Done) -> None:
        self._settings, self._repeats, self._pool, self._done = settings, Repeats(database), pool, done
        self._taken_names: dict[tuple[str, str], object] = {}  # on each server, by the moves under way

    def start(self, task: Task) -> None:
        follow(self._collect(task), partial(self._ended, task))

    def finish(self, tasks: Sequence[Task]) -> None:
        """One that has changed counts too: it may be a correction that ends with the size and time of ours."""
        self._repeats.note_collected([task for task in tasks if task.state is not State.FAILED], time.time())

    def close(self) -> None:
        self._pool.close()

    def _ended(self, task: Task, error: Exception | None) -> None:
        if error:
            task.fail(error, Outage(task.server, str(error)) if isinstance(error, Unreachable) else None)
        self._done([task])

    def _collect(self, task: Task) -> Asking[None]:
        """The file goes before its marker, as a partner may take the marker's going as leave to send the next."""
        assert task.job
        params, result = task.job.params, Result(working=(task.server,))
        if (since := params["still_since"]) is not None:
            wait = self._settings.delete_after - abs(time.time() - since)
            if wait > 0:
                raise Postponed("delete_after", wait)
        file = remote_file(task.announcement, self._pool, self._settings)
        if file.query:
            raise BadMessage("its address has a query, so a DELETE of its path might remove something else")
        file = file._replace(site=file.site.in_a_row())
        marker = _marker_of(task, file)
        marked = marker and (yield from _look(marker))  # first, as a later one may be the next file's
        state, outcome = State.APPLIED, "already gone from the server"
        with suppress(Missing):
            found = yield file.site.stat(file.path)
            if not params["fetched"]:
                return task.end(
                    State.APPLIED, "its marker is left on the server, for the file that is there now", result
                )
            if not _is_the_same(found, *params["fetched"]):
                return task.end(State.APPLIED, CHANGED, result)
            is_read_again = "digest" in params and self._settings.delete_after
            if is_read_again and (why := (yield from _compare(task, file, found, marked))):
                return task.end(State.APPLIED, why, result)
            try:
                state, outcome = State.DELIVERED, (yield from self._take(task, file, found, params))
            except ChangedMeanwhile:
                return task.end(State.APPLIED, CHANGED, result)
        try:
            with _explained("it is gone, but its marker is not"):
                yield from self._take_marker(task, marker, marked, params)
        except RemoteError:
            if not params["fetched"]:
                raise
            # A job of its own, since a retry of this one would take a file that is sent again for the same.
            task.follow_up = FollowUp(DELETE, {"fetched": None, "still_since": None, "move_to": params.get("move_to")})
        return task.end(state, outcome, result)

    def _take_marker(
        self, task: Task, marker: RemoteFile | None, stamp: str | None, params: Mapping[str, Any]
    ) -> Asking[None]:
        if marker and stamp:
            with suppress(Missing):
                found = yield marker.site.stat(marker.path)
                if found.kind == "file" and found.stamp == stamp and (found.size or 0) <= LARGEST_MARKER:
                    yield from self._take(task, marker, found, params)

    def _take(self, task: Task, file: RemoteFile, seen: Entry, params: Mapping[str, Any]) -> Asking[str]:
        """A move replaces nothing: where the name is in use, it gets a number."""
        if not (move_to := self._settings.move_source_to or params.get("move_to")):
            yield file.site.remove(file.path, seen=seen)
            return "deleted from the server"
        directory, name = posixpath.split(file.path)
        wanted = posixpath.normpath(posixpath.join(directory, patterns.expand(move_to, task.received), name))
        for path in (f"{wanted}.~{number}~" if number else wanted for number in _numbers(task)):
            if self._taken_names.setdefault(key := (task.server, path), task) is task:
                try:
                    with _explained(f"it cannot be moved to {path}"):
                        if not (yield from _look(file._replace(path=path))):
                            yield file.site.rename(file.path, path, seen=seen)
                            break
                finally:
                    del self._taken_names[key]
        return f"moved on the server to {path}"


def _numbers(task: Task) -> Generator[int, None, None]:
    """The job's own is all but sure to be free, however often that name has been sent."""
    assert task.job
    yield 0
    yield from count(task.job.id)


def _marker_of(task: Task, file: RemoteFile) -> RemoteFile | None:
    (directory, name), listed = posixpath.split(file.path), task.announcement.listed
    marker = patterns.marker_of(listed.marker, name) if listed and listed.marker else name
    return None if "/" in marker or marker == name else file._replace(path=posixpath.join(directory, marker))


def _compare(task: Task, file: RemoteFile, found: Entry, marked: str | None) -> Asking[str | None]:
    """Reads it a second time. Says why it must stay, if it must. `marked` is its marker's stamp."""
    assert task.job
    params, marker = task.job.params, _marker_of(task, file)
    if not (yield from _has_digest(file, found, *params["digest"])):
        if DOWNLOAD not in params:
            return CHANGED
        task.follow_up = FollowUp(DOWNLOAD, {**params[DOWNLOAD], ANEW: True})
        return REPLACED
    # The read may have taken long, and has gone on with the old file if another was renamed over it.
    if marker and marked != (yield from _look(marker)):
        raise Postponed("done_file", SECOND)
    return None if _is_the_same((yield file.site.stat(file.path)), *params["fetched"]) else CHANGED


def _has_digest(file: RemoteFile, found: Entry, method: str, value: str) -> Asking[bool]:
    with closing(Fingerprint(method)) as sink, _explained("it is read once more first, unless `delete_after` is 0"):
        try:
            if found.size in (None, (yield file.site.fetch(file.path, sink, found.size)).size):
                return sink.digest() == value.lower()
        except ChangedMeanwhile:
            pass  # its advice is for a download
        except Missing as error:
            yield file.site.stat(file.path)  # a server that allows one download may say so of a file that it has
            raise RemoteError(str(error)) from error
        raise RemoteError("it changed or was cut short during that read")


def _look(file: RemoteFile) -> Asking[str | None]:
    """Its stamp, or None if it is not there."""
    try:
        found: Entry = yield file.site.stat(file.path)
    except Missing:
        return None
    return found.stamp


@contextmanager
def _explained(step: str) -> Iterator[None]:
    """A bare refusal would be taken for that of the file's delete."""
    try:
        yield
    except (Missing, Unreachable, ChangedMeanwhile):
        raise
    except RemoteError as error:
        raise RemoteError(f"{step}: {error}") from error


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
