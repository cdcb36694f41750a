"""A refused login, as other processes and later runs learn of it, so that together they do not lock the account."""

import dataclasses
import hashlib
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sr_poll import backoff
from sr_poll.remote.shared import FRESH, NO_NOTE, Note, SharedNotes

TURN = 10.0  # seconds that one process has for the next try, while the others go on waiting


class Refused(NamedTuple):
    until: float
    by: str  # who tried, or is trying
    times: int
    text: str
    login_urls: list[str]


class RefusedLogins:
    """Of one user at one server. A refusal is about the secrets of an `identity`, and binds no others."""

    def __init__(self, shared: SharedNotes, origin: str, insists: bool = False) -> None:
        self._insists = insists
        self._shared, self._prefix = shared, f"login {origin} "
        self._name: str | None = None
        self._looked_at = -FRESH

    def tell(self, identity: object, times: int, delay: float, text: str, login_urls: Collection[str]) -> None:
        self._name = self._prefix + _mark(identity)
        with self._shared.changing() as notes:
            notes[self._name] = _note(Refused(time.time() + delay, self._shared.me, times, text, sorted(login_urls)))

    def forget(self) -> None:
        if name := self._name:
            self._name = None
            with self._shared.changing() as notes:
                notes.pop(name, None)

    def of_others(self, identity: Callable[[Collection[str]], object]) -> Refused | None:
        """One that has run out makes the next try ours. `identity` is called with the other hosts that took part."""
        if time.monotonic() - self._looked_at < FRESH:
            return None
        self._looked_at = time.monotonic()
        for name, note in self._shared.read().items():
            if name.startswith(self._prefix) and name.endswith(_mark(identity(Refused(*note.value).login_urls))):
                self._name = name
                if self._insists:
                    return Refused(*note.value)._replace(until=0)
                with self._shared.changing() as notes:
                    if not (value := notes.get(name, NO_NOTE).value):
                        return None
                    if (refused := Refused(*value)).until <= time.time():
                        notes[name] = _note(refused._replace(until=time.time() + TURN, by=self._shared.me))
                        return refused
                return None if refused.by == self._shared.me else refused
        return None


def _note(refused: Refused) -> Note:
    return Note(refused.until + backoff.LOGIN.longest, refused)


def _mark(identity: object) -> str:
    """Long enough to tell a new password from the old, and too short to give either away."""

    def plain(part: Any) -> object:
        if dataclasses.is_dataclass(part):
            return {**vars(part), "path": ""}
        return list(map(plain, part)) if isinstance(part, list | tuple) else part

    return hashlib.sha256(ascii(plain(identity)).encode()).hexdigest()[:5]
