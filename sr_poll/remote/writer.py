"""Writing to a server that has directories and renames: the steps and their order, for every such protocol.

They are coroutines so that SFTP can have many under way on one connection. Those of a protocol that blocks never
suspend, and `run_through` runs them.
"""

import contextlib
import logging
import posixpath
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Literal

from sr_poll.errors import InUse, Missing, RemoteError, Unavailable, Unsupported, stops_everything
from sr_poll.model import MINUTE, Entry
from sr_poll.remote.failures import Lost, RequestOnlyError, Requeued
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Carrier
from sr_poll.remote.shortcut import Shortcut
from sr_poll.remote.temporary_names import Locks, temporary_name, the_locks

log = logging.getLogger(__name__)

TURNS = 4  # temporary names for one path. After a lost connection the next is used: its last requests may yet arrive
SPARE = TURNS  # the name that a file has while the one in its way is removed
MOST_UNFINISHED = 10_000
ABANDONED = 10 * MINUTE  # after which a leftover is removed without waiting for its file's next try
ABOUT_THE_NAME = re.compile(r"file ?name|extension|file type", re.I)
Attribute = Literal["mode", "times"]


class NotCreated(Exception):
    """The server would not open the file, so there is nothing of ours under that name."""

    def __init__(self, refusal: RemoteError) -> None:
        self.refusal = refusal


class _Vanished(Missing):
    """The temporary file was written whole, and was gone before its rename."""


@dataclass(slots=True)
class _Attempt:
    turn: int
    path: str  # where the file is, short of its final name
    version: object
    lost_replies: int = 0  # to earlier renames of this version
    renaming: Entry | None = None  # it is whole, and the reply to its last rename has not come
    spare: str | None = None  # another name that it may have
    ended_at: float = 0.0


@dataclass(slots=True)
class _Learned:
    """Of one login. Each shortcut is closed when the server turns out not to allow it."""

    locks: Locks
    origin: str
    attributes: dict[Attribute, Shortcut] = field(default_factory=lambda: {"mode": Shortcut(), "times": Shortcut()})
    renaming_over: Shortcut = field(default_factory=Shortcut)
    temporary_names: Shortcut = field(default_factory=Shortcut)
    unfinished: dict[str, _Attempt] = field(default_factory=dict)  # cut off with their connection; oldest first


class Writer(ABC):
    """Made for each request. Has a coroutine for each of `Site`'s ways of writing, with the same contract.

    A protocol adds the single steps. They raise a RemoteError for a refusal, and Missing only if the server says so.
    """

    def __init__(self, request: Request, carrier: Carrier) -> None:
        self.request, self.carrier = request, carrier
        account = carrier.account
        self._learned: _Learned = account.learned.get("writing") or account.learned.setdefault(
            "writing", _Learned(the_locks(), account.endpoint().origin)
        )
        self._attempt: _Attempt | None = None

    def answer(self) -> Coroutine[Any, Any, object]:
        answer: Coroutine[Any, Any, object] = getattr(self, self.request.action)()
        return answer

    # A protocol's steps.

    @abstractmethod
    async def store(self, path: str, file: Outgoing, is_retry: bool) -> int | None:
        """Write it, and set the `wanted` attributes. Returns the length that the server then states, if it does."""

    @abstractmethod
    async def look(self, path: str) -> Entry: ...

    @abstractmethod
    async def move(self, path: str, to: str) -> None:
        """Over a file that is there, if the server will."""

    @abstractmethod
    async def delete(self, path: str) -> None: ...

    @abstractmethod
    async def add_directory(self, path: str) -> None:
        """Unless it is there. With the request's `directory_mode`, as far as the server allows."""

    @abstractmethod
    async def remove_directory(self) -> None: ...

    async def add_link(self, path: str, target: str, hard: bool) -> None:
        raise Unsupported(f"{self.request.path}: no link can be made on {self._learned.origin}")

    def wanted(self) -> list[Attribute]:
        upload, attributes = self.request.upload, self._learned.attributes
        return [name for name, allowed in attributes.items() if getattr(upload, name) is not None and allowed.is_open]

    def note_setting(self, attribute: Attribute, refusal: Exception | None) -> None:
        """The file is delivered all the same."""
        allowed = self._learned.attributes[attribute]
        if not refusal:
            allowed.successes += 1
        elif allowed.is_open and not isinstance(refusal, Missing | Unavailable):
            log.warning("%s does not let us set the %s of files: %s", self._learned.origin, attribute, refusal)
            allowed.close()

    # What a site offers.

    async def upload(self) -> Entry:
        assert self.request.upload
        target, inflight, learned = self.request.path, self.request.upload.inflight, self._learned
        if not self.request.name or target.endswith("/"):
            raise RemoteError(f"{target} is a directory")
        with learned.locks.holding(learned.origin + target):
            await self._remove_abandoned()
            try:
                file = Outgoing(self.request, self.carrier)
            except RequestOnlyError:  # there may be no later try, to use what a kill has left
                await refusal_of(self.delete(temporary_name(self._learned.origin, target, inflight, 0)))
                raise
            with contextlib.closing(file):
                if inflight == "none" or not learned.temporary_names.is_open or not await self._by_rename(file):
                    await self._in_place(file)
        return file.facts

    async def rename(self) -> None:
        path, to = self.request.path, self.request.other_path
        if posixpath.normpath(path) == posixpath.normpath(to):
            await self.look(path)
        else:
            await self._replace(path, to, ".")

    async def make_directory(self) -> None:
        refusal = await self._make_directories(self.request.path.rstrip("/"))
        if refusal and not ((found := await self._found(self.request.path)) and found.kind == "dir"):
            raise refusal

    async def link(self, hard: bool = False) -> None:
        path, target = self.request.path, self.request.other_path
        if not (refusal := await refusal_of(self.add_link(path, target, hard))):
            return
        if isinstance(refusal, Unsupported):
            raise refusal
        await self._make_directories(posixpath.dirname(path))
        temporary = temporary_name(self._learned.origin, path, ".", 0)
        with self._learned.locks.holding(self._learned.origin + path):
            await refusal_of(self.delete(temporary))
            await self.add_link(temporary, target, hard)  # the proof that it can be made, before anything is removed
            refusal = await refusal_of(self._replace(temporary, path, ".")) if hard else None
            await refusal_of(self.delete(temporary))  # a rename between two names of one file leaves both
            if refusal:
                raise refusal
            if not hard:  # asked to rename a symbolic link, ProFTPD renames its target
                await refusal_of(self.delete(path))
                await self.add_link(path, target, hard)

    async def hard_link(self) -> None:
        await self.link(hard=True)

    # Uploading.

    async def _by_rename(self, file: Outgoing) -> bool:
        """False if the server takes away each file that is closed, whatever its name."""
        learned, target = self._learned, self.request.path
        attempt = _Attempt(0, self._temporary(0), file.version)
        if earlier := learned.unfinished.get(target):
            if earlier.renaming and earlier.version == file.version:
                if await self._has_arrived(earlier, file.size):
                    file.facts = earlier.renaming
                    learned.unfinished.pop(target, None)
                    return True
                attempt.lost_replies = earlier.lost_replies + 1
            await self._remove_leftover(target, earlier)
            self._next_turn(attempt, earlier.turn)
        self._attempt = attempt
        for _ in range(2):  # once may be somebody's tidying up
            try:
                await self._store_and_rename(file, attempt)
            except _Vanished:
                continue
            learned.temporary_names.successes += 1
            return True
        if learned.temporary_names.is_open:
            log.warning("%s takes files away before they are renamed, so they go under their own names", learned.origin)
            learned.temporary_names.close()
        return False

    async def _store_and_rename(self, file: Outgoing, attempt: _Attempt) -> None:
        assert self.request.upload
        try:
            try:
                await self._create(attempt.path, file, attempt)
                await self._replace(attempt.path, self.request.path, self.request.upload.inflight, file.facts)
            except NotCreated as failure:
                raise failure.refusal from None
            except Exception as error:
                if not _is_in_step(error):
                    raise
                if isinstance(error, Missing) and isinstance(await refusal_of(self.look(attempt.path)), Missing):
                    raise _Vanished(str(error)) from None
                await refusal_of(self.delete(attempt.path))
                raise _not_missing(error, str(error)) if isinstance(error, Missing) else error from None
        except BaseException as error:
            if not _is_in_step(error):
                self._note_unfinished(attempt)
            raise

    async def _in_place(self, file: Outgoing) -> None:
        try:
            await self._create(self.request.path, file, None)
        except NotCreated as failure:
            raise failure.refusal from None
        except (RemoteError, RequestOnlyError) as error:
            if _is_in_step(error):
                await refusal_of(self.delete(self.request.path))
            raise

    async def _create(self, path: str, file: Outgoing, attempt: _Attempt | None) -> None:
        """Nothing is asked beforehand: a directory that is there costs no request, and one that has gone is made."""
        with contextlib.suppress(NotCreated):
            return await self._store_whole(path, file, is_retry=False)
        no_directory = await self._make_directories(posixpath.dirname(path))
        try:
            return await self._store_whole(path, file, is_retry=True)
        except NotCreated as failure:
            refusal = failure.refusal
        if not isinstance(refusal, Missing) and (attempt or not isinstance(refusal, Unavailable)):
            kept = await refusal_of(self.delete(path))  # one that is read-only, or that the server will not overwrite
            with contextlib.suppress(NotCreated):
                if not kept:
                    return await self._store_whole(path, file, is_retry=True)
                if attempt and not isinstance(kept, Missing):
                    return await self._store_whole(self._next_turn(attempt, attempt.turn), file, is_retry=True)
        why = f" (nor could its directory be made: {no_directory})" if no_directory else ""
        if attempt and ABOUT_THE_NAME.search(str(refusal).replace(path, "").replace(self.request.path, "")):
            why += ". If this server allows no such temporary name, write another `inflight`"
        raise NotCreated(_not_missing(refusal, f"{refusal}{why}"))

    async def _store_whole(self, path: str, file: Outgoing, *, is_retry: bool) -> None:
        file.rewind()
        try:
            stated = await self.store(path, file, is_retry)
        except Missing as error:
            raise RemoteError(str(error)) from None
        if stated not in (None, file.size):
            raise Unavailable(f"{self.request.path}: the server has {stated} of {file.size} bytes. Is its disk full?")

    def _temporary(self, turn: int) -> str:
        assert self.request.upload
        return temporary_name(self._learned.origin, self.request.path, self.request.upload.inflight, turn)

    def _next_turn(self, attempt: _Attempt, after: int) -> str:
        attempt.turn = (after + 1) % TURNS
        attempt.path = self._temporary(attempt.turn)
        return attempt.path

    # After a lost connection.

    def _note_unfinished(self, attempt: _Attempt) -> None:
        attempt.ended_at = time.monotonic()
        if len(self._learned.unfinished) < MOST_UNFINISHED:
            self._learned.unfinished[self.request.path] = attempt

    async def _has_arrived(self, earlier: _Attempt, size: int) -> bool:
        """The reply to its rename was lost. If it is under neither name, it is sent once more, and only once."""
        target = self.request.path
        if not isinstance(await refusal_of(self.look(earlier.path)), Missing):
            refusal = await refusal_of(self.move(earlier.path, target))
            if not isinstance(refusal, Missing):
                return not refusal
        if (found := await self._found(target)) and found.size == size:
            return True
        if earlier.lost_replies:
            log.warning("%s%s was taken away twice with no reply, and counts as sent", self._learned.origin, target)
        return bool(earlier.lost_replies)

    async def _remove_leftover(self, target: str, attempt: _Attempt) -> None:
        await refusal_of(self.delete(attempt.path))
        if attempt.spare:
            await refusal_of(self.delete(attempt.spare))
        self._learned.unfinished.pop(target, None)

    async def _remove_abandoned(self) -> None:
        """One before each upload."""
        learned = self._learned
        oldest = None
        with contextlib.suppress(RuntimeError):  # another connection has just changed it
            oldest = next(iter(learned.unfinished.items()), None)
        if oldest and time.monotonic() - oldest[1].ended_at > ABANDONED:
            with contextlib.suppress(InUse), learned.locks.holding(learned.origin + oldest[0]):
                await self._remove_leftover(*oldest)

    # Renaming.

    async def _replace(self, path: str, to: str, inflight: str, facts: Entry | None = None) -> None:
        """`facts` are those of an upload."""
        if not (refusal := await self._final_move(path, to, facts)):
            self._learned.renaming_over.successes += 1
            return
        if isinstance(refusal, Missing) and isinstance(await refusal_of(self.look(path)), Missing):
            raise refusal
        found = None if isinstance(refusal, Missing) else await self._found(to)
        if found and found.kind == "dir":
            raise RemoteError(f"{to} is a directory")
        if not found and (not facts or inflight.endswith("/")):  # else it is in that directory already
            no_directory = await self._make_directories(posixpath.dirname(to))
            if not (refusal := await self._final_move(path, to, facts)):
                return
            if no_directory and isinstance(refusal, Missing):
                raise _not_missing(no_directory, str(no_directory))
        if isinstance(refusal, Missing):
            raise refusal
        if facts and found and not self._learned.renaming_over.is_open:
            await refusal_of(self.delete(to))
            refusal = await self._final_move(path, to, facts)
        else:
            form = "." if inflight.startswith("/") else inflight  # which may be on another file system
            refusal = await self._remove_and_move(
                path, to, temporary_name(self._learned.origin, to, form, SPARE), facts
            )
        if refusal:
            raise refusal

    async def _remove_and_move(self, path: str, to: str, spare: str, facts: Entry | None) -> RemoteError | None:
        """For a server that will not rename over a file. That is removed only once a rename has proved possible."""
        if self._attempt:
            self._attempt.spare = spare
        await refusal_of(self.delete(spare))
        if refusal := await refusal_of(self.move(path, spare)):
            if isinstance(refusal, Missing | Unavailable) or not facts:
                return refusal
            return RemoteError(f"{str(refusal).rstrip('.')}. If this server allows no renames, write `inflight none`")
        kept = await refusal_of(self.delete(to))
        if refusal := await self._final_move(spare, to, facts):
            await refusal_of(self.move(spare, path))
        elif not kept:
            self._learned.renaming_over.close()
        return refusal

    async def _final_move(self, path: str, to: str, facts: Entry | None) -> RemoteError | None:
        attempt = self._attempt or _Attempt(0, path, None)
        former, attempt.path, attempt.renaming = attempt.path, path, facts
        refusal = await refusal_of(self.move(path, to))
        attempt.path, attempt.renaming = former, None
        return refusal

    # Directories.

    async def _make_directories(self, path: str) -> RemoteError | None:
        """A server that does not describe directories may have this one, though the refusal is returned."""
        if path in ("", "/", ".") or not await refusal_of(self.add_directory(path)):
            return None
        above = await self._make_directories(posixpath.dirname(path))
        if not (refusal := await refusal_of(self.add_directory(path))):
            return None
        refusal = above if above and isinstance(refusal, Missing) else refusal
        return _not_missing(refusal, str(refusal))

    async def _found(self, path: str) -> Entry | None:
        """None also if the server does not tell."""
        try:
            return await self.look(path)
        except RemoteError as error:
            if not _is_in_step(error):
                raise
        return None


async def refusal_of(step: Awaitable[object]) -> RemoteError | None:
    try:
        await step
    except RemoteError as error:
        if not _is_in_step(error):
            raise
        return error
    return None


def run_through(answer: Coroutine[Any, Any, object]) -> object:
    try:
        answer.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a blocking protocol's step was suspended")


def _is_in_step(error: BaseException) -> bool:
    """Whether the connection is still of use."""
    if isinstance(error, RemoteError):
        return not isinstance(error, Lost) and not stops_everything(error)
    return isinstance(error, RequestOnlyError | Requeued)


def _not_missing(refusal: RemoteError, text: str) -> RemoteError:
    """To our caller, Missing would mean that there was nothing to send or to rename."""
    return (Unavailable if isinstance(refusal, Unavailable) else RemoteError)(text)
