"""A written `max_connections`, shared among processes. A slot is a locked file, so it is free once its holder ends."""

import math
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from sr_poll.remote.shared import Note, SharedNotes
from sr_poll.system import places
from sr_poll.system.files import try_lock

ASK_EVERY = 0.05  # for a slot, while all are taken
WISH_LASTS = 1.5
STARVED = 1.0  # seconds that a process waits with no slot, before others give up their last
WISH = "wish of "  # starts the name of a note


class Wish(NamedTuple):
    """Of a process that would like another slot."""

    has: int
    most: int
    since: float


class Slots:
    """Its host's lock, or its loop, guards it. With no `most`, there is always another."""

    def __init__(self, shared: SharedNotes) -> None:
        self.most = 0
        self._shared, self._name = shared, WISH + shared.me
        self._held: dict[int, int | None] = {}  # the descriptor of each; None if its file cannot be used
        self._wish: Wish | None = None
        self._wished_at = 0.0

    def reserve(self, count: int) -> bool:
        """Have that many. If not, the others are told, and it is to be asked for again soon."""
        self.release_beyond(self.most)  # it may have been lowered
        while self.most and len(self._held) < count:
            if not self._take():
                self._tell_wish()
                return False
            if self._wish and not self._wish.has:
                self._wish = None
                with self._shared.changing() as notes:
                    notes.pop(self._name, None)
        return True

    def release_beyond(self, count: int) -> None:
        """The lowest first, which those with a stricter limit can use too."""
        while len(self._held) > count:
            if (descriptor := self._held.pop(min(self._held))) is not None:
                os.close(descriptor)

    def is_wanted(self) -> bool:
        return bool(self._held) and any(self._wishes())

    def is_owed(self) -> bool:
        """Whether another process has a better right to one of ours, even if it is in use."""
        return bool(self._held) and self._left_to_others(len(self._held) - 1) > min(self._held)

    def _take(self) -> bool:
        for number in reversed(range(self._left_to_others(len(self._held)), self.most)):
            if number not in self._held and self._lock(number):
                return True
        return False

    def _lock(self, number: int) -> bool:
        try:
            assert self._shared.path
            places.make_private_dir(self._shared.path.parent)
            descriptor = os.open(f"{self._shared.path}.slot{number}", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError:  # the limit then holds for this process alone
            self._held[number] = None
            return True
        if is_ours := try_lock(descriptor):
            self._held[number] = descriptor
        else:
            os.close(descriptor)
        return is_ours

    def _left_to_others(self, has: int) -> int:
        """The slots below this go to those that have fewer, or have had none for longer."""
        ours = self._wish.since if self._is_wishing() and self._wish and not self._wish.has else math.inf
        starved_from = min(ours, time.time() - STARVED)
        ahead = (each for each in self._wishes() if each.has < has or (not each.has and each.since < starved_from))
        return max((each.most for each in ahead), default=0)

    def _wishes(self) -> Iterator[Wish]:
        notes = self._shared.read().items()
        return (Wish(*note.value) for name, note in notes if name.startswith(WISH) and name != self._name)

    def _is_wishing(self, within: float = WISH_LASTS) -> bool:
        return time.monotonic() - self._wished_at < within

    def _tell_wish(self) -> None:
        if not (self._wish and self._wish.has == len(self._held) and self._is_wishing()):
            self._wish = Wish(len(self._held), self.most, time.time())
        elif self._is_wishing(WISH_LASTS / 3):
            return
        self._wished_at = time.monotonic()
        with self._shared.changing() as notes:
            notes[self._name] = Note(time.time() + WISH_LASTS, self._wish)
